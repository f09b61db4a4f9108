//! Every limit that a user can meet.

use super::{Error, Result};

/// The longest name, in bytes of UTF-8.
pub const MAX_NAME_BYTES: usize = 1024;

/// The most names in one `put_many`, `get_many` or `delete_many`.
pub const MAX_BATCH_NAMES: usize = 100_000;

/// The largest frame on the socket, which bounds the total length of the names in one batch.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

/// A frame of small values is sent once it is this full.
pub(crate) const BATCH_FRAME_BYTES: usize = 128 << 10;

/// The most connections that a daemon serves at once.
pub const MAX_CONNECTIONS: usize = 4096;

/// Values up to this size are copied through the socket; larger ones are mapped.
pub const MAX_INLINE_BYTES: usize = 64 << 10;

/// This much of the index is part of the daemon's fixed overhead, so that a full memory tier
/// does not stop puts to the other tiers. The rest counts against the memory budget.
pub const INDEX_ALLOWANCE_BYTES: u64 = 16 << 20;

pub(crate) fn check_batch_len(names: usize) -> Result<()> {
    match names {
        ..=MAX_BATCH_NAMES => Ok(()),
        _ => Err(Error::invalid(format!(
            "a batch can have at most {MAX_BATCH_NAMES} names. Split it."
        ))),
    }
}
