//! Budgets that suit the machine.

use std::{
    fs::{self, DirEntry},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// A quarter of the memory that the machine, and every cgroup above this process, allows.
pub fn memory_bytes() -> u64 {
    machine_bytes().min(cgroup_bytes().unwrap_or(u64::MAX)) / 4
}

pub fn machine_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

/// The lowest memory limit of the cgroups above this process.
pub fn cgroup_bytes() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().flat_map(|line| {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => return Vec::new(),
        };
        let limit = |group: &Path| {
            let path = Path::new(root).join(group.strip_prefix("/").ok()?).join(file);
            fs::read_to_string(path).ok()?.trim().parse::<u64>().ok()
        };
        Path::new(group).ancestors().filter_map(limit).collect()
    });
    limits.min()
}

/// What the disk tier already holds, so that a restart does not shrink it, and half of what is
/// free.
pub fn disk_bytes(dir: &Path, checkpoint_dir: &Path) -> u64 {
    let list = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten();
    let is_automatic = |found: &DirEntry| found.file_name().as_bytes().starts_with(b"automatic-");
    let checkpoints =
        list(checkpoint_dir.into()).filter(is_automatic).flat_map(|of| list(of.path()));
    let dirs =
        checkpoints.map(|it| it.path()).chain(["catalog", "chunks"].map(|name| dir.join(name)));
    let stored: u64 =
        dirs.flat_map(list).filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    stored + free_bytes(dir) / 2
}

/// The free space of the file system where `dir` is, or will be.
pub fn free_bytes(dir: &Path) -> u64 {
    let system = dir.ancestors().find_map(|dir| rustix::fs::statvfs(dir).ok());
    system.map_or(0, |system| system.f_bavail * system.f_frsize)
}
