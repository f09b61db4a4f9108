//! Daemons, other processes, data and the kernel's figures.

#[allow(dead_code, reason = "each test binary uses its own share")]
mod cluster;
mod daemon;
mod data;
pub mod kernel;
mod role;
mod volume;

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use blockd::{Client, ErrorKind, Result};
#[allow(unused_imports, reason = "each test binary uses its own share")]
pub use cluster::{Cluster, keygen};
pub use daemon::{BLOCKD, Daemon};
pub use data::{noise, numbers, prose, then};
pub use role::{Actor, Role, fork, in_own_process, pause};
pub use volume::{Volume, in_own_thread, run, skip, with_mounts};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// One size for each way of keeping bytes: in a reply, in part of a huge page or a row, and in
/// several huge pages or a file of chunks.
pub const SIZES: [usize; 3] = [1000, 300 * KIB, 5 * MIB + 1];

/// Long enough that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_holds(store: &Client, name: &str, expected: &[u8]) {
    assert!(*store.get(name).unwrap() == *expected, "{name:?} has other bytes");
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    crate::common::assert_says(outcome.map(drop).unwrap_err(), kind, words);
}

/// Waits until no tier counts a byte.
#[track_caller]
pub fn assert_drains(store: &Client) {
    eventually("every tier is empty", || {
        store.stats().unwrap().tiers.iter().all(|(_, tier)| tier.used == 0)
    });
}

pub fn delete_all(store: &Client) {
    let names: Vec<_> = store.list("").unwrap().into_iter().map(|info| info.name).collect();
    assert_eq!(store.delete_many(&names).unwrap(), names.len() as u64);
}

pub fn flip_a_byte(path: &Path) {
    let bytes = fs::read(path).unwrap();
    let (file, at) = (File::options().write(true).open(path).unwrap(), bytes.len() / 2);
    file.write_all_at(&[!bytes[at]], at as u64).unwrap();
}

/// Every file in a directory and below it, in order. Whatever goes away meanwhile is left out.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let below = |path: PathBuf| if path.is_dir() { files_under(&path) } else { vec![path] };
    let mut files: Vec<_> = entries.flat_map(below).filter(|path| path.is_file()).collect();
    files.sort();
    files
}

/// The header of the handshake.
pub const HELLO: &[u8] = b"blockd\x01";

/// A frame with no payload.
pub fn frame(header: &[u8]) -> Vec<u8> {
    [&(header.len() as u32).to_le_bytes()[..], &[0; 4], header].concat()
}
