//! Mappings, pins and the other dealings with the kernel that need `unsafe`.

mod copy;
pub mod fork;
mod mailbox;
mod mapping;
#[cfg(feature = "daemon")]
pub mod pin;
pub mod process;
#[cfg(feature = "daemon")]
mod segment;
mod writeback;

use std::fs::File;

pub use copy::{copy_pieces, zero};
pub use mailbox::{Answer, Mailbox};
pub use mapping::{Extent, Mapping};
use rustix::fs::{MemfdFlags, Mode, SealFlags};
#[cfg(feature = "daemon")]
pub use segment::{Arena, Segment, punch};
pub use writeback::{Writeback, preallocate};

/// The size of a huge page, and the unit in which memory is taken from the system.
pub const FRAME_BYTES: u64 = 2 << 20;

/// What the kernel calls the files of the memory tier.
pub const SEGMENT_NAME: &str = "blockd-memory";

/// The size of an ordinary page.
pub fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

/// A sparse file in memory. Its size is sealed, so that no mapping of it can meet `SIGBUS`.
fn sealed_memfd(name: &str, len: u64) -> std::io::Result<File> {
    let fd = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::fchmod(&fd, Mode::RUSR | Mode::WUSR)?;
    rustix::fs::ftruncate(&fd, len)?;
    rustix::fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(fd.into())
}
