//! Quicker writes to new files.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::{AsFd, AsRawFd},
};

use rustix::fs::{FallocateFlags, fallocate};

/// The disk is set to work after this much, so that little is left for the final sync.
const WRITEBACK_BYTES: u64 = 1 << 20;

/// Gives a range its blocks in one step, which makes writing it about a quarter quicker on ext4.
/// It is only a hint: the write reports any failure.
pub fn preallocate(file: impl AsFd, offset: u64, len: u64) {
    let _ = fallocate(file, FallocateFlags::KEEP_SIZE, offset, len);
}

/// Fills an empty file that is to be synced. Its bytes start on their way to the disk at once.
pub struct Writeback<'a> {
    file: &'a File,
    written_bytes: u64,
    started_bytes: u64,
}

impl<'a> Writeback<'a> {
    /// The caller syncs the file.
    pub fn new(file: &'a File) -> Self {
        Self { file, written_bytes: 0, started_bytes: 0 }
    }
}

impl Write for Writeback<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.file.write(bytes)?;
        self.written_bytes += len as u64;
        // A page that is still being filled would be written twice.
        let (start, end) =
            (self.started_bytes, self.written_bytes / WRITEBACK_BYTES * WRITEBACK_BYTES);
        if end > start {
            let (file, flags) = (self.file.as_raw_fd(), libc::SYNC_FILE_RANGE_WRITE);
            // SAFETY: the call takes no pointers. It is only a hint: the sync reports any failure.
            unsafe { libc::sync_file_range(file, start as _, (end - start) as _, flags) };
            self.started_bytes = end;
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
