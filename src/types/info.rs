use std::{
    fmt,
    ops::{Index, IndexMut},
};

use serde::{Deserialize, Serialize};

use super::{Level, Tier};

/// What a value is, which decides how its bytes are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Bytes as they are.
    Bytes,
    /// An Arrow table, as an uncompressed IPC stream.
    Table,
    /// UTF-8 text.
    Text,
    /// An n-dimensional array, laid out as a NumPy `.npy` file.
    Array,
    /// An object that only the binding that wrote it can read, such as a pickle.
    Object,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bytes => "bytes",
            Self::Table => "table",
            Self::Text => "text",
            Self::Array => "array",
            Self::Object => "object",
        })
    }
}

/// One `T` for each tier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tiers<T> {
    /// For shared memory.
    pub memory: T,
    /// For the off-heap files.
    pub off_heap: T,
    /// For RocksDB.
    pub disk: T,
}

impl<T> Tiers<T> {
    /// What `make` gives for each tier.
    pub fn from_fn(mut make: impl FnMut(Tier) -> T) -> Self {
        Self { memory: make(Tier::Memory), off_heap: make(Tier::OffHeap), disk: make(Tier::Disk) }
    }

    /// Each tier with its `T`, fastest first.
    pub fn iter(&self) -> impl Iterator<Item = (Tier, &T)> {
        Tier::ALL.into_iter().map(|tier| (tier, &self[tier]))
    }
}

impl<T> Index<Tier> for Tiers<T> {
    type Output = T;

    fn index(&self, tier: Tier) -> &T {
        match tier {
            Tier::Memory => &self.memory,
            Tier::OffHeap => &self.off_heap,
            Tier::Disk => &self.disk,
        }
    }
}

impl<T> IndexMut<Tier> for Tiers<T> {
    fn index_mut(&mut self, tier: Tier) -> &mut T {
        match tier {
            Tier::Memory => &mut self.memory,
            Tier::OffHeap => &mut self.off_heap,
            Tier::Disk => &mut self.disk,
        }
    }
}

/// What is known of one version of a name, wherever it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// Different for every put, and never reused.
    pub version: u64,
    /// Its storage level.
    pub level: Level,
    /// What the value is.
    pub kind: Kind,
    /// Bytes before compression.
    pub size: u64,
    /// Rows, for a table.
    pub rows: u64,
    /// The id of the user who put it. A value restored from a file has none.
    pub author: Option<u32>,
}

/// What the store knows about one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Info {
    /// The name.
    pub name: String,
    /// What the value is.
    pub kind: Kind,
    /// Its storage level.
    pub level: Level,
    /// Different for every put, and never reused.
    pub version: u64,
    /// Bytes before compression.
    pub size: u64,
    /// Rows, for a table.
    pub rows: Option<u64>,
    /// The bytes that it occupies in each tier, rounding included.
    pub stored: Tiers<u64>,
    /// Whether it failed to survive a restart or was found damaged.
    pub lost: bool,
    /// When it was put, in milliseconds since the Unix epoch.
    pub created_ms: u64,
    /// When its TTL ends, in milliseconds since the Unix epoch.
    pub expires_ms: Option<u64>,
    /// How many partitions it has, if it is a dataset.
    pub partitions: Option<u32>,
    /// In a cluster, the addresses of the daemons that hold it, or some of its partitions.
    pub copies: Vec<String>,
    /// What keeping it has been worth, if it is a computed block.
    pub reuse: Option<Reuse>,
}

/// The use that has been made of a computed block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reuse {
    /// How often it has been read since the daemon started.
    pub hits: u64,
    /// How long it took to compute.
    pub cost_ns: u64,
}

impl Info {
    /// Of a value that is not lost, and takes no room here.
    pub(crate) fn of(name: String, meta: &Meta, created_ms: u64, expires_ms: Option<u64>) -> Self {
        let &Meta { version, level, kind, size, rows, .. } = meta;
        Self {
            name,
            kind,
            level,
            version,
            size,
            rows: (kind == Kind::Table).then_some(rows),
            stored: Tiers::default(),
            lost: false,
            created_ms,
            expires_ms,
            partitions: None,
            copies: Vec::new(),
            reuse: None,
        }
    }
}

/// Where the bytes of one tier are. `used` is `stored + reserved + pinned + index`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TierStats {
    /// The budget.
    pub capacity: u64,
    /// Everything that counts against the budget.
    pub used: u64,
    /// The largest value that fits without evicting anything.
    pub free: u64,
    /// How many values have a copy here.
    pub blocks: u64,
    /// Bytes in those copies.
    pub stored: u64,
    /// Bytes set aside for writes in progress and, on disk, for values yet to be spilled.
    pub reserved: u64,
    /// Bytes of deleted, replaced or evicted values that readers still hold.
    pub pinned: u64,
    /// The part of the index beyond its allowance. Memory only.
    pub index: u64,
    /// Free bytes that are kept for reuse. Whole pages of them go back to the system when idle.
    pub pooled: u64,
}

/// The state of a running store. Counts start at zero with each daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// The bytes in each tier.
    pub tiers: Tiers<TierStats>,
    /// How many names there are, lost ones included.
    pub names: u64,
    /// The memory that the whole index takes.
    pub index_bytes: u64,
    /// What the catalog's files take beyond the small values in them.
    pub catalog_bytes: u64,
    /// Reads answered by each tier.
    pub hits: Tiers<u64>,
    /// Reads of names that were missing or lost.
    pub misses: u64,
    /// Values written to disk by eviction, `flush` or `stop`.
    pub spills: u64,
    /// Values brought back from disk by a read.
    pub promotions: u64,
    /// Partitions and cached results that were dropped to make room.
    pub drops: u64,
    /// Partitions, shuffle outputs and cached results that were computed and stored.
    pub computations: u64,
    /// How many datasets the lineage graph has.
    pub datasets: u64,
}
