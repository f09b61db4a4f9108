//! The thin shuffle outputs that one thread has read, kept for its other partitions.
//!
//! Every partition reads every output. Where its share is a few rows, asking the daemon and mapping
//! the output would take most of the time.

use std::collections::HashMap;

use arrow_buffer::Buffer;
use uuid::Uuid;

use super::{node::Node, shuffle::Bucket};
use crate::{client::Value, types::Result};

/// An output is thin if it has less than this for each partition.
const THIN_BUCKET_BYTES: u64 = 4 << 10;

/// With fewer, little would be saved.
const MIN_PARTITIONS: u32 = 32;

const MAX_BYTES: u64 = 96 << 20;

#[derive(Default)]
pub struct ThinOutputs {
    /// Copies, since a mapping would keep the store from spilling them.
    copies: HashMap<(Uuid, u32), Buffer>,
    bytes: u64,
    revisions: HashMap<Uuid, u64>,
}

impl ThinOutputs {
    pub fn get(&self, node: &Node, output: u32, partition: u32) -> Option<Result<Bucket>> {
        self.copies.get(&(node.id, output)).map(|copy| Bucket::of_bytes(copy, partition))
    }

    /// A partition's share of an output, which is kept if it is thin and there is room.
    pub fn read(
        &mut self,
        node: &Node,
        output: u32,
        value: Value,
        partition: u32,
    ) -> Result<Bucket> {
        let size = value.meta().size;
        if node.partitions < MIN_PARTITIONS
            || size > THIN_BUCKET_BYTES * u64::from(node.partitions)
            || self.bytes + size > MAX_BYTES / node.client.threads() as u64
        {
            return value.with_bytes(|bytes| Bucket::of_bytes(bytes, partition));
        }
        self.bytes += size;
        let copy = Buffer::from(&*value.into_view()?);
        Bucket::of_bytes(self.copies.entry((node.id, output)).or_insert(copy), partition)
    }

    /// What was read before a dataset was first claimed at a revision may be from an earlier one.
    pub fn note_claim(&mut self, dataset: Uuid, revision: u64) {
        if self.revisions.insert(dataset, revision) != Some(revision) {
            self.copies.clear();
            self.bytes = 0;
        }
    }
}
