//! The packed form of a table: row groups, each with one chunk for each column.
//!
//! A column's dictionaries have a chunk of their own, written only when they change, so a large
//! dictionary is stored and decoded once however many groups use it.

mod column;
mod decoder;
mod encoder;
mod groups;
mod index;
mod scan;

pub use decoder::{ColumnUsage, TableDecoder};
pub use encoder::TableEncoder;
pub use groups::slices;

/// About how large a row group is before encoding.
const GROUP_BYTES: usize = 8 << 20;

/// Groups are encoded and decoded several at a time, so that a table of one column uses several
/// cores too. A wave ends once it has this many plain bytes, or this many groups.
const WAVE_BYTES: u64 = 24 << 20;
const WAVE_GROUPS: usize = 64;
