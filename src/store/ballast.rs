//! Space that is set aside, because on a full disk RocksDB can neither open nor record a delete.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use rustix::{
    fs::{FallocateFlags, fallocate, statvfs},
    io::Errno,
};

use crate::types::{Error, ErrorKind, Result, units::show_size};

/// Enough to turn the catalog's log into table files.
const MAX_BALLAST_BYTES: u64 = 32 << 20;

pub struct Space {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// What the file system of `dir` has. One that does not say has no end.
pub fn space(dir: &Path) -> io::Result<Space> {
    let system = statvfs(dir)?;
    Ok(match system.f_blocks * system.f_frsize {
        0 => Space { free_bytes: u64::MAX, total_bytes: u64::MAX },
        total_bytes => Space { free_bytes: system.f_bavail * system.f_frsize, total_bytes },
    })
}

pub struct Ballast {
    dir: PathBuf,
    is_in_place: AtomicBool,
    changing: Mutex<()>,
}

impl Ballast {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), is_in_place: false.into(), changing: Mutex::default() }
    }

    fn path(&self) -> PathBuf {
        self.dir.join("ballast")
    }

    pub fn release(&self) {
        let _one_at_a_time = self.changing.lock();
        self.is_in_place.store(false, Ordering::Relaxed);
        let Ok(file) = File::options().write(true).open(self.path()) else { return };
        tracing::warn!("the file system of {} is full", self.dir.display());
        // Its blocks can be used again only once the file system has committed their release.
        let _ = file.set_len(0).and_then(|()| file.sync_all());
        let _ = fs::remove_file(self.path());
    }

    /// Must succeed before any put, or puts would use up the space that was released for deletes.
    pub fn restore(&self) -> Result<()> {
        if self.is_in_place.load(Ordering::Relaxed) {
            return Ok(());
        }
        let _one_at_a_time = self.changing.lock();
        let Space { free_bytes, total_bytes } = space(&self.dir)?;
        let bytes = MAX_BALLAST_BYTES.min(total_bytes / 8);
        if !fs::metadata(self.path()).is_ok_and(|file| file.blocks() * 512 >= bytes) {
            let needed = bytes + bytes / 2;
            if free_bytes < needed {
                let (dir, needed) = (self.dir.display(), show_size(needed - free_bytes));
                let why = format!("the file system of {dir} is full. Free {needed} there.");
                return Err(Error::new(ErrorKind::StoreFull, why));
            }
            match fallocate(File::create(self.path())?, FallocateFlags::empty(), 0, bytes) {
                Ok(()) | Err(Errno::OPNOTSUPP) => {}
                Err(errno) => {
                    let _ = fs::remove_file(self.path());
                    return Err(errno.into());
                }
            }
        }
        self.is_in_place.store(true, Ordering::Relaxed);
        Ok(())
    }
}
