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

/// The most connections that a daemon serves at once, if it may open four times as many files.
pub const MAX_CONNECTIONS: usize = 4096;

/// Values up to this size are copied through the socket; larger ones are mapped.
pub const MAX_INLINE_BYTES: usize = 64 << 10;

/// This much of the index is part of the daemon's fixed overhead, so that a full memory tier
/// does not stop puts to the other tiers. The rest counts against the memory budget.
pub const INDEX_ALLOWANCE_BYTES: u64 = 16 << 20;

/// The most partitions in a dataset.
pub const MAX_PARTITIONS: usize = 1_000_000;

/// The most datasets in one union.
pub const MAX_PARENTS: usize = 100_000;

/// A dataset's label is cut to this many bytes.
pub const MAX_LABEL_BYTES: usize = 200;

/// The longest `meta` of a checkpoint.
pub const MAX_META_BYTES: usize = 1 << 20;

/// The most values, datasets and functions that one report of usage ranks.
pub const MAX_SHARES: usize = 1000;

/// One in `parts` of the files that this process may open, and at most `most`.
pub(crate) fn share_of_descriptors(parts: u64, most: usize) -> usize {
    let open_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    (open_files.unwrap_or(u64::MAX) / parts).clamp(1, most as u64) as usize
}

/// Fewer than [`MAX_CONNECTIONS`], if so many would leave the store no descriptors of its own.
pub(crate) fn max_connections() -> usize {
    share_of_descriptors(4, MAX_CONNECTIONS)
}

pub(crate) fn check_partitions(count: usize) -> Result<u32> {
    match count {
        1..=MAX_PARTITIONS => Ok(count as u32),
        _ => Err(Error::invalid(format!(
            "a dataset cannot have {count} partitions. Choose from 1 to {MAX_PARTITIONS}."
        ))),
    }
}

pub(crate) fn check_parents(count: usize) -> Result<()> {
    match count {
        ..=MAX_PARENTS => Ok(()),
        _ => Err(Error::invalid(format!("a union can join at most {MAX_PARENTS} datasets"))),
    }
}

pub(crate) fn check_meta(meta: &str) -> Result<()> {
    match meta.len() {
        ..=MAX_META_BYTES => Ok(()),
        len => Err(Error::invalid(format!(
            "meta has {len} bytes, and the limit is {MAX_META_BYTES}. Put large values by name."
        ))),
    }
}

pub(crate) fn check_batch_len(names: usize) -> Result<()> {
    match names {
        ..=MAX_BATCH_NAMES => Ok(()),
        _ => Err(Error::invalid(format!(
            "a batch can have at most {MAX_BATCH_NAMES} names. Split it."
        ))),
    }
}

pub(crate) fn check_batch_name_bytes(bytes: usize) -> Result<()> {
    match bytes {
        ..=MAX_FRAME_BYTES => Ok(()),
        _ => Err(Error::invalid(format!(
            "the names in one call can add up to at most {MAX_FRAME_BYTES} bytes. Split it."
        ))),
    }
}
