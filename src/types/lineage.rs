//! What the daemon knows of a dataset.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Level, Tiers};

/// One node of the lineage graph.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatasetInfo {
    /// Never reused.
    pub id: Uuid,
    /// What made it, for people to read.
    pub label: String,
    /// The names that it is stored under.
    pub names: Vec<String>,
    /// What it is computed from. A checkpoint has no parents.
    pub parents: Vec<Uuid>,
    /// `NONE` unless it is persisted.
    pub level: Level,
    /// Its partitions.
    pub partitions: Blocks,
    /// If it needs all of its parent for each partition, the parent's sorted-out partitions.
    pub shuffle: Option<Blocks>,
    /// Where its checkpoint is.
    pub checkpoint: Option<CheckpointInfo>,
    /// The mean time that its own function has taken for a partition, or reading its checkpoint.
    pub compute_ns: u64,
    /// How often a shuffle above it came out different, so that it had to be made again.
    pub redone: u64,
    /// How many of its partitions have fewer copies than its level asks for.
    pub under_replicated: u32,
}

/// How much of a set of blocks is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocks {
    /// How many there are in all.
    pub count: u32,
    /// How many are stored.
    pub stored: u32,
    /// The rows in those.
    pub rows: u64,
    /// Their size before compression.
    pub size: u64,
    /// What they occupy in each tier.
    pub bytes: Tiers<u64>,
}

impl Blocks {
    /// Whether every one is stored.
    pub fn is_whole(&self) -> bool {
        self.stored == self.count
    }
}

/// Where a partition is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// The addresses of its holders. There are none unless the daemon has peers.
    pub daemons: Vec<String>,
    /// Its size before compression.
    pub size: u64,
}

/// The checkpoint of a dataset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointInfo {
    /// Its directory or URL.
    pub path: PathBuf,
    /// What its manifest must say.
    pub id: Uuid,
    /// Whether the daemon keeps it, counts it against the disk budget, and deletes it.
    pub automatic: bool,
    /// How many rows it has.
    pub rows: u64,
    /// Its size before encoding.
    pub size: u64,
    /// The size of its files.
    pub bytes: u64,
}
