//! What the kernel says of a process and of files.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// Whatever goes away during the listing is left out.
fn entries(dir: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).unwrap().flatten().map(|entry| entry.path())
}

/// Each open descriptor's link, and what it points to.
pub fn descriptors(pid: u32) -> impl Iterator<Item = (PathBuf, String)> {
    entries(format!("/proc/{pid}/fd")).filter_map(|link| {
        let target = fs::read_link(&link).ok()?.display().to_string();
        Some((link, target))
    })
}

/// The pages of the daemon's memfds, each of which it may have open many times.
pub fn shared_memory_bytes(pid: u32) -> u64 {
    let mut files: Vec<_> = descriptors(pid)
        .filter(|(_, target)| target.starts_with("/memfd:blockd"))
        .filter_map(|(link, _)| fs::metadata(link).ok())
        .filter(|file| file.nlink() == 0)
        .collect();
    files.sort_by_key(MetadataExt::ino);
    files.dedup_by_key(|file| file.ino());
    files.iter().map(|file| file.blocks() * 512).sum()
}

pub fn allocated_bytes(files: impl IntoIterator<Item = PathBuf>) -> u64 {
    let files = files.into_iter().filter_map(|path| fs::metadata(path).ok());
    files.map(|file| file.blocks() * 512).sum()
}

pub fn directory_bytes(dir: &Path) -> u64 {
    allocated_bytes(entries(dir))
}

fn field(status: &str, key: &str) -> u64 {
    let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
    line.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// The sum of these sizes in the process's `status`.
pub fn status_bytes(pid: u32, keys: &[&str]) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    keys.iter().map(|key| field(&status, key) << 10).sum()
}

pub fn available_bytes() -> u64 {
    field(&fs::read_to_string("/proc/meminfo").unwrap(), "MemAvailable") << 10
}

/// CPU ticks, and the context switches of all threads.
pub fn activity(pid: u32) -> (u64, u64) {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let times = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    let switches = entries(format!("/proc/{pid}/task"))
        .filter_map(|task| fs::read_to_string(task.join("status")).ok())
        .map(|s| field(&s, "voluntary_ctxt_switches") + field(&s, "nonvoluntary_ctxt_switches"));
    (times.map(|ticks| ticks.parse::<u64>().unwrap()).sum(), switches.sum())
}
