//! What one thread has read of shuffle outputs, and its next partitions will need too.
//!
//! Every partition reads every output. Where its share is a few rows, asking the daemon and mapping
//! the output would take most of the time.

use foldhash::HashMap;
use uuid::Uuid;

use super::{
    node::Node,
    shuffle::{Bucket, GROUP_BYTES, Group},
};
use crate::{client::Value, types::Result};

/// A larger group is mostly one partition's.
const MAX_GROUP_BYTES: u64 = 4 * GROUP_BYTES;

const MAX_BYTES: u64 = 96 << 20;

#[derive(Default)]
pub struct ThinOutputs {
    /// The latest of each output. They are copies: a mapping would keep the store from spilling it.
    groups: HashMap<(Uuid, u32), Group>,
    bytes: u64,
    revisions: HashMap<Uuid, u64>,
}

impl ThinOutputs {
    pub fn get(&self, node: &Node, output: u32, partition: u32) -> Option<Bucket> {
        let group = self.groups.get(&(node.id, output))?;
        group.partitions.contains(&partition).then(|| group.bucket(partition))
    }

    /// A partition's share of an output. Its neighbours' are kept if they are thin and there is room.
    pub fn read(
        &mut self,
        node: &Node,
        output: u32,
        value: Value,
        partition: u32,
    ) -> Result<Bucket> {
        self.bytes -= self.groups.remove(&(node.id, output)).map_or(0, |old| old.bytes);
        let room = (MAX_BYTES / node.client.threads() as u64).saturating_sub(self.bytes);
        let max_kept_bytes = room.min(MAX_GROUP_BYTES);
        let group = value.with_bytes(|bytes| Group::read(bytes, partition, max_kept_bytes))?;
        let bucket = group.bucket(partition);
        if group.is_copy {
            self.bytes += group.bytes;
            self.groups.insert((node.id, output), group);
        }
        Ok(bucket)
    }

    /// What was read before a dataset was first claimed at a revision may be from an earlier one.
    pub fn note_claim(&mut self, dataset: Uuid, revision: u64) {
        if self.revisions.insert(dataset, revision) != Some(revision) {
            self.groups.clear();
            self.bytes = 0;
        }
    }
}
