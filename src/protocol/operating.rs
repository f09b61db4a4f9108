//! The messages with which an operator looks after the daemon.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::types::{CheckpointInfo, Finding, Pins, Scrub, Share, Stats, Tiers, UsageOptions};

/// A store's off-heap directory is named this, and then the store's id.
pub const OFF_HEAP_DIR_PREFIX: &str = "off-heap-";

/// Each is answered with the [`Report`] of the same name, and may be repeated.
#[derive(Debug, Serialize, Deserialize)]
pub enum Inquiry {
    /// The caller says what each process maps, since it may see more of them than the daemon can.
    Usage {
        options: UsageOptions,
        mappers: Vec<Mapper>,
    },
    /// Checks some of the entries before this position, or at first some of the last.
    Scrub {
        before: Option<u64>,
    },
    Doctor,
    Reload,
}

/// A process, and its mappings of any store's blocks.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mapper {
    pub pid: u32,
    /// Each with its length.
    pub spots: Vec<(Spot, u64)>,
}

/// Where a mapping starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Spot {
    Memory { inode: u64, offset: u64 },
    OffHeap { store: Uuid, id: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Usage(Box<Survey>),
    /// With the last page come the automatic checkpoints, which the caller checks.
    Scrub {
        page: Scrub,
        before: u64,
        checkpoints: Vec<(String, CheckpointInfo)>,
    },
    Doctor(Vec<Finding>),
    /// What changed, and what could not, as sentences.
    Reload(Vec<String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub stats: Stats,
    pub largest: Vec<Share>,
    pub rest: Tiers<u64>,
    /// For each mapper.
    pub pins: Vec<Pins>,
    /// Each process with its number of connections.
    pub connected: Vec<(Caller, u32)>,
    pub asker: Caller,
    pub daemon_pid: u32,
}

/// The process at the other end of a connection, as the daemon sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub pid: Option<u32>,
    pub uid: u32,
}
