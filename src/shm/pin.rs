//! Pins: read locks that the kernel holds for as long as any process maps a range.
//!
//! The lock belongs to an open file description, and every mapping made from that description
//! keeps it open, in forked children too.

use std::{
    fs::{File, OpenOptions},
    io,
    os::fd::{AsFd, AsRawFd},
};

/// A new description of the same file, with no locks yet.
pub fn reopen(file: &File, writable: bool) -> io::Result<File> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    OpenOptions::new().read(true).write(writable).open(path)
}

/// Pins a range through `file`. A `len` of zero reaches to the end, however the file grows.
pub fn take(file: &File, offset: u64, len: u64) -> io::Result<()> {
    lock(file, libc::F_OFD_SETLK, libc::F_RDLCK, offset, len).map(drop)
}

/// Whether any description but `file` pins part of the range. In doubt, one does.
pub fn is_held(file: &File, offset: u64, len: u64) -> bool {
    lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, offset, len).ok() != Some(libc::F_UNLCK)
}

fn lock(file: impl AsFd, command: i32, kind: i32, offset: u64, len: u64) -> io::Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: offset as i64,
        l_len: len as i64,
        l_pid: 0,
    };
    // SAFETY: both commands take a pointer to a `flock`, and this one outlives the call.
    match unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}
