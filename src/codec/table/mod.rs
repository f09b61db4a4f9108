//! The packed form of a table: row groups, each with one chunk for each column.
//!
//! A column's dictionaries have a chunk of their own, written only when they change, so a large
//! dictionary is stored and decoded once however many groups use it.

pub(super) mod column;
mod decoder;
mod encoder;
mod groups;
mod index;
mod scan;

pub use decoder::{ColumnUsage, TableDecoder};
pub use encoder::TableEncoder;
pub(super) use groups::joinable;

/// About the most that a row group has of one column, before encoding. A chunk is one thread's
/// work, so this spreads even a table of one column over several cores.
const CHUNK_BYTES: usize = 4 << 20;

/// In less, what each chunk costs outweighs its values. Only a group that fills a wave has less.
const MIN_CHUNK_BYTES: usize = 8 << 10;

/// Groups are encoded and decoded several at a time, in waves of at most this many.
const WAVE_GROUPS: usize = 64;

/// The most plain bytes that are encoded or decoded in a wave, unless one group has more.
const WAVE_BYTES: u64 = 48 << 20;

/// What a writer trades between size, time and memory.
#[derive(Clone, Copy)]
pub struct Tuning {
    /// About the most that a row group has of all the columns, before encoding.
    group_bytes: usize,
    compact: bool,
}

impl Tuning {
    /// For the daemon and its clients, which have little memory to work in.
    fn block(columns: usize) -> Self {
        Self::new(columns, 8 << 20, false)
    }

    /// Larger groups give a wide table enough rows in each chunk.
    pub fn checkpoint(columns: usize, compact: bool) -> Self {
        Self::new(columns, 24 << 20, compact)
    }

    fn new(columns: usize, least_bytes: usize, compact: bool) -> Self {
        Self {
            group_bytes: (columns * MIN_CHUNK_BYTES).clamp(least_bytes, WAVE_BYTES as usize),
            compact,
        }
    }

    /// The most plain bytes that are encoded in a wave, unless one group has more.
    fn wave_bytes(self) -> usize {
        (2 * self.group_bytes).min(WAVE_BYTES as usize)
    }
}
