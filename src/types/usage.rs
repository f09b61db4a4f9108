//! What an operator asks of a store: who holds its bytes, whether they are sound, what slows it.

use serde::{Deserialize, Serialize};

use super::{Level, Stats, Tier, Tiers};

/// What takes the space in a store, and which processes hold it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct UsageReport {
    /// The tiers and the counts.
    #[serde(flatten)]
    pub stats: Stats,
    /// Largest first.
    pub largest: Vec<Share>,
    /// The stored bytes that are not among the largest.
    pub rest: Tiers<u64>,
    /// Those that are connected or map a block, the one that pins most first.
    pub clients: Vec<Process>,
}

/// Which shares a [`UsageReport`] lists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageOptions {
    /// Ranks by the bytes in this tier, and not by those in whichever tier has most.
    pub tier: Option<Tier>,
    /// Only the names that start with this.
    pub prefix: String,
    /// At most this many, and never more than [`MAX_SHARES`](super::limits::MAX_SHARES).
    pub limit: usize,
}

impl Default for UsageOptions {
    fn default() -> Self {
        Self { tier: None, prefix: String::new(), limit: 10 }
    }
}

/// The bytes of one value, one dataset or one cached function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// A dataset with no name goes by its label and the start of its id.
    pub name: String,
    /// A value's [`Kind`](super::Kind), or `dataset`, or `function`.
    pub kind: String,
    /// A function's results may be at several levels, and a dataset at none.
    pub level: Option<Level>,
    /// How many values, partitions, shuffle outputs or results are stored.
    pub blocks: u64,
    /// What they occupy. A dataset's disk includes its automatic checkpoint.
    pub stored: Tiers<u64>,
    /// The processes that map some of it.
    pub pinned_by: Vec<u32>,
}

/// A process that uses the store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// One in another PID namespace has no id here.
    pub pid: Option<u32>,
    /// Its user.
    pub uid: u32,
    /// Its command line, if that can be read.
    pub command: Option<String>,
    /// A process keeps its views after it has closed them all.
    pub connections: u32,
    /// Only its own user and root can see what a process maps.
    pub pins: Option<Pins>,
}

/// The bytes that one process maps. The store can neither evict nor reuse them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pins {
    /// In shared memory.
    pub memory: u64,
    /// In off-heap files.
    pub off_heap: u64,
    /// The part of both that has been deleted or replaced, and is kept only for its readers.
    pub stale: u64,
}

/// What checking the stored bytes found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scrub {
    /// How many copies and automatic checkpoints were checked.
    pub copies: u64,
    /// Their size.
    pub bytes: u64,
    /// Those that failed.
    pub damage: Vec<Damage>,
}

/// A copy that failed its check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Damage {
    /// What it is a copy of, as an error would name it.
    pub of: String,
    /// Where it is.
    pub tier: Tier,
    /// What is wrong with it, and what became of the value.
    pub problem: String,
}

/// How one thing about the daemon's machine or settings stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// What was looked at, such as `huge pages`.
    pub topic: String,
    /// How much it matters.
    pub verdict: Verdict,
    /// What was found.
    pub found: String,
    /// How to mend it, unless it is fine.
    pub remedy: Option<String>,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// There is nothing to do.
    Fine,
    /// It slows or limits the store.
    Slow,
    /// It can lose values or get the daemon killed.
    Danger,
}
