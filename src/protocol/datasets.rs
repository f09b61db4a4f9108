//! The messages about datasets, and about the right to compute a block.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::types::{CheckpointInfo, Level};

/// Starts the name of every block that can be computed. No user's name does.
pub const COMPUTED_PREFIX: &str = "\0";

/// Starts the name of a result that belongs to no dataset.
pub const RESULT_PREFIX: &str = "\0r";

/// One handle on a dataset, or one right to compute. It ends with its holder at the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Token {
    pub holder: u64,
    pub serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub token: Token,
    /// Whether its process has the dataset's functions.
    pub computes: bool,
    /// Whether it keeps the partitions from being dropped.
    pub pins: bool,
}

/// What a dataset is. Only a checkpoint changes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub label: String,
    pub partitions: u32,
    pub parents: Vec<Uuid>,
    /// How many shuffle outputs it has. A narrow dataset has none.
    pub shuffle_outputs: u32,
    /// Whether its partitions are computed on any of the daemons.
    pub is_spread: bool,
    pub checkpoint: Option<CheckpointInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Declaration {
    pub id: Uuid,
    pub shape: Shape,
    pub level: Level,
    pub hold: Hold,
}

/// A name to give a dataset, in place of whatever has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Naming {
    pub name: String,
    pub ttl_ms: Option<u64>,
    /// Tells a repeat from a new request, since the name may have been given away in between.
    pub nonce: u64,
    /// The only version that it may replace. Zero is none at all.
    pub only_over: Option<u64>,
}

impl Naming {
    pub fn new(name: String, ttl_ms: Option<u64>) -> Self {
        Self { name, ttl_ms, nonce: Uuid::new_v4().as_u64_pair().1, only_over: None }
    }
}

/// Each is answered with `Datasets`, and may be repeated.
#[derive(Debug, Serialize, Deserialize)]
pub enum DatasetRequest {
    /// Holds the datasets, and adds those that are new. Parents come before their children.
    Declare(#[serde(deserialize_with = "super::batch::bounded")] Vec<Declaration>),
    /// Holds a dataset that another process made.
    Open {
        id: Uuid,
        token: Token,
        pins: bool,
    },
    Release(Vec<(Uuid, Token)>),
    /// Sets the level. With `keep`, its partitions are never dropped while it has a name.
    Persist {
        id: Uuid,
        level: Level,
        ttl_ms: Option<u64>,
        keep: bool,
    },
    /// The caller's own hold, unless it is `unneeded`, keeps partitions that it cannot compute.
    Unpersist {
        id: Uuid,
        unneeded: Option<Token>,
    },
    /// In one step: cuts the lineage at a checkpoint, and gives a name.
    Commit {
        id: Uuid,
        checkpoint: Option<CheckpointInfo>,
        meta: Option<String>,
        name: Option<Naming>,
    },
    /// Records each dataset's time for a partition, and describes `id`.
    Report {
        id: Uuid,
        compute_ns: Vec<(Uuid, u64)>,
    },
    /// Describes these, and as many of their ancestors as fit.
    Describe(Vec<Uuid>),
}

/// Why a `Look` found nothing, and on what terms the block may be stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Miss {
    /// Someone else is computing it. If not, a caller who gave a token now has the right to.
    pub is_busy: bool,
    /// `NONE` if it is not to be stored.
    pub level: Level,
    /// A put is ignored unless its dataset is still at this revision.
    pub revision: u64,
    /// Whether the store may refuse it, and drop it later.
    pub is_droppable: bool,
    pub checkpoint: Option<CheckpointInfo>,
}

/// The two kinds of block that a dataset has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Partition,
    ShuffleOutput,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockId {
    pub dataset: Uuid,
    pub part: Part,
    pub number: u32,
}

impl BlockId {
    /// How much of a name is the same for all the blocks of one dataset and part.
    const FAMILY_BYTES: usize = 34;

    pub fn name(self) -> String {
        let letter = if self.part == Part::Partition { 'p' } else { 's' };
        format!("{COMPUTED_PREFIX}{letter}{}{}", self.dataset.simple(), self.number)
    }

    pub fn parse(name: &str) -> Option<Self> {
        let part = match name.as_bytes() {
            [0, b'p', ..] => Part::Partition,
            [0, b's', ..] => Part::ShuffleOutput,
            _ => return None,
        };
        let (dataset, number) = (name.get(2..Self::FAMILY_BYTES)?, name.get(Self::FAMILY_BYTES..)?);
        Some(Self { dataset: Uuid::try_parse(dataset).ok()?, part, number: number.parse().ok()? })
    }

    /// What the names of its siblings start with.
    pub fn family(name: &str) -> Option<&str> {
        Self::parse(name).map(|_| &name[..Self::FAMILY_BYTES])
    }
}

/// Any name, as an error shows it.
pub struct Shown<'a>(pub &'a str);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match BlockId::parse(self.0) {
            Some(BlockId { dataset, part, number }) => {
                let what = if part == Part::Partition { "partition" } else { "shuffle output" };
                write!(f, "{what} {number} of dataset {:08x}", dataset.as_fields().0)
            }
            None if self.0.starts_with(RESULT_PREFIX) => f.write_str("a cached result"),
            None => write!(f, "{:?}", self.0),
        }
    }
}
