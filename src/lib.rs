//! Storage levels, shared memory and checkpoints for every process on a Linux machine.

pub mod checkpoint;
pub mod codec;
pub mod types;

pub use types::{Error, ErrorKind, Info, Kind, Level, Result, Stats, Tier, TierStats, Tiers};
