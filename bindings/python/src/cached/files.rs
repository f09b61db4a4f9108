//! Marks of files and directories, which differ whenever what a reader would find does.

use std::{
    fs::{self, File, Metadata},
    io::Read,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
    thread,
    time::Duration,
};

use blockd::digest;
use rustix::time::{ClockId, clock_gettime};

/// The mark of what is not there.
pub const ABSENT: u128 = 0;

/// A larger file is not read to see whether a new timestamp came with new content.
const MAX_COMPARED_BYTES: u64 = 64 << 20;

/// What `digest::bytes` hashes on the calling thread, which may be any library's.
const PIECE_BYTES: u64 = 1 << 20;

/// The tick of a file system whose timestamps have no fraction, at its longest.
const COARSEST_TICK_NS: i128 = 2_000_000_000;

fn mark_of(facts: impl serde::Serialize) -> u128 {
    digest::bytes(&postcard::to_stdvec(&facts).expect("they are numbers and bytes"))
}

/// Where a link points, the kind of thing that is there and, if `is_stamped`, a file's version.
pub fn mark(path: &Path, is_stamped: bool) -> u128 {
    let Ok(own) = fs::symlink_metadata(path) else { return ABSENT };
    let link = own.is_symlink().then(|| fs::read_link(path).unwrap_or_default().into_os_string());
    let target = if link.is_some() { fs::metadata(path).ok() } else { Some(own) };
    let stamp = target.as_ref().filter(|file| is_stamped && file.is_file()).map(|file| {
        // No program can set the ctime back, as `cp -p` and `rsync` do the mtime.
        (file.ino(), file.size(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec())
    });
    mark_of((link, target.map(|target| target.mode() & libc::S_IFMT), stamp))
}

/// Waits until the clock that stamps files has moved on from this one's last change. Any later
/// write then gives it another stamp, even one of the same size.
pub fn settle(path: &Path) {
    let Some(file) = fs::metadata(path).ok().filter(Metadata::is_file) else { return };
    let nanoseconds = |seconds, rest| i128::from(seconds) * 1_000_000_000 + i128::from(rest);
    let tick = if file.ctime_nsec() == 0 { COARSEST_TICK_NS } else { 1 };
    let settled = nanoseconds(file.ctime(), file.ctime_nsec()) + tick;
    let time_left = || {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        settled - nanoseconds(now.tv_sec, now.tv_nsec)
    };
    // A stamp that is further ahead is from another clock, and waiting would not help.
    while (1..=COARSEST_TICK_NS).contains(&time_left()) {
        thread::sleep(Duration::from_millis(1));
    }
}

/// The names in a directory, and the kind of each.
pub fn listing(path: &Path) -> u128 {
    let Ok(entries) = fs::read_dir(path) else { return ABSENT };
    let entries = entries.flatten().filter(|entry| entry.file_name() != "__pycache__");
    let mark = |entry: fs::DirEntry| {
        mark_of((entry.file_name().as_bytes(), entry.file_type().is_ok_and(|kind| kind.is_dir())))
    };
    // A sum does not depend on their order.
    entries.map(mark).fold(1, u128::wrapping_add)
}

/// The size and the hash of a file, if it is cheap and safe to read, and has `size` if given.
pub fn content(path: &Path, size: Option<u64>) -> Option<(u64, u128)> {
    let found = fs::metadata(path).ok().filter(Metadata::is_file)?;
    let len = found.len();
    if len > MAX_COMPARED_BYTES || size.is_some_and(|size| size != len) || is_open(&found) {
        return None;
    }
    let (file, mut piece, mut hash) = (File::open(path).ok()?, Vec::new(), 0);
    while (&file).take(PIECE_BYTES).read_to_end(&mut piece).ok()? > 0 {
        hash = mark_of((hash, digest::bytes(&piece)));
        piece.clear();
    }
    Some((len, hash))
}

/// Closing a file ends all of the process's record locks on it, such as SQLite's and DuckDB's.
fn is_open(file: &Metadata) -> bool {
    let Ok(descriptors) = fs::read_dir("/proc/self/fd") else { return true };
    let mut open = descriptors.flatten().filter_map(|entry| fs::metadata(entry.path()).ok());
    open.any(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()))
}
