//! What a block is worth keeping for. Eviction takes the lowest priority first.
//!
//! A block's priority is its tier's *clock* when it was last used, plus its *density*: what
//! getting each byte back would cost. The clock is rent. It advances whenever a new block finds the
//! tier full, by that block's cost spread over the whole tier. So a block that nobody uses stays
//! until the misses have cost about as much as filling the tier with blocks like it.

use crate::types::{Level, Tier};

/// Densities and clocks are in nanoseconds for each byte, times this. Each use also advances the
/// clock by one, which orders blocks of equal density by their last use.
const SCALE: u128 = 1 << 20;

/// Reading a block back from disk takes about a nanosecond for each byte.
const DISK_READ_DENSITY: u64 = SCALE as u64;

/// What even an empty block takes, in the index and the catalog.
const OVERHEAD_BYTES: u64 = 512;

/// Leaves the clock room for thousands of years of misses.
const MAX_DENSITY: u128 = 1 << 56;

/// The density in `tier` of a block that takes `cost_ns` to compute, if it may be dropped. There is
/// none if the block cannot leave the tier.
pub fn density(tier: Tier, level: Level, cost_ns: Option<u64>, bytes: u64) -> Option<u64> {
    if tier != Tier::Disk && level.use_disk() {
        return Some(DISK_READ_DENSITY);
    }
    let density = u128::from(cost_ns?) * SCALE / u128::from(bytes + OVERHEAD_BYTES);
    Some(density.clamp(1, MAX_DENSITY) as u64)
}

/// What a computed block adds to the clock, after being asked for `uses` times.
///
/// One that has not been used again gives way to an equal newcomer. One that has holds its place
/// against it, so that a loop over several datasets keeps some and does not cycle through all.
pub fn credit(density: u64, uses: u64) -> u64 {
    match uses {
        ..=1 => density / 2,
        2 => density * 2,
        _ => density * 4,
    }
}

/// How far the clock advances when `bytes` of this density find the tier full.
pub fn rent(density: u64, bytes: u64, capacity: u64) -> u64 {
    (u128::from(density) * u128::from(bytes.min(capacity)) / u128::from(capacity.max(1))) as u64
}

/// What a new block that can do without the tier offers for a place in it.
#[derive(Clone, Copy)]
pub struct Bid<'a> {
    pub density: u64,
    /// Its siblings' names start with this. They are as good as it is, so it never evicts one.
    pub family: Option<&'a str>,
}
