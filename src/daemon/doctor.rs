//! What about this machine slows or endangers the store, as the daemon itself finds it.

use std::{fs, path::Path};

use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
};

use super::{config::Config, defaults};
use crate::{
    shm::Segment,
    types::{Finding, Stats, Verdict, Verdict::*, limits::MAX_CONNECTIONS, units::show_size},
};

/// A quarter go to pins, and a connection takes up to three.
const ENOUGH_DESCRIPTORS: u64 = 4 * MAX_CONNECTIONS as u64;

/// What the daemon may take beyond its memory budget.
const OVERHEAD_BYTES: u64 = 128 << 20;

const RAMFS_MAGIC: u32 = 0x8584_58f6;

type Outcome = (Verdict, String, Option<&'static str>);

pub fn examine(config: &Config, stats: &Stats) -> Vec<Finding> {
    let store = &config.store;
    let off_heap_dir = store.off_heap_dir.as_ref().unwrap_or(&store.dir);
    let off_heap_in_ram = if is_in_ram(off_heap_dir) { stats.tiers.off_heap.capacity } else { 0 };
    let (machine, cgroup) = (defaults::machine_bytes(), defaults::cgroup_bytes());
    let mut outcomes = vec![
        ("huge pages", huge_pages()),
        ("descriptors", descriptors(getrlimit(Resource::Nofile).current)),
        ("memory budget", memory(stats.tiers.memory.capacity, off_heap_in_ram, machine, cgroup)),
        ("data directory", durability(&store.dir, "Set dir to a directory on a disk.")),
    ];
    for (topic, dir, remedy) in [
        ("off-heap directory", off_heap_dir, "Set off_heap_dir to a directory on a disk."),
        ("checkpoint directory", &store.checkpoint_dir, "Set checkpoint_dir to one on a disk."),
    ] {
        outcomes.extend((!dir.starts_with(&store.dir)).then(|| (topic, durability(dir, remedy))));
    }
    outcomes.push(("disk budget", disk(&store.dir, stats)));
    let finding = |(topic, (verdict, found, remedy)): (&str, Outcome)| Finding {
        topic: topic.into(),
        verdict,
        found,
        remedy: remedy.map(Into::into),
    };
    outcomes.into_iter().map(finding).collect()
}

fn huge_pages() -> Outcome {
    let Err(cause) = Segment::try_huge_page() else {
        return (Fine, "shared memory gets them".into(), None);
    };
    let setting = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/shmem_enabled");
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let remedy = match setting {
        _ if Errno::from_io_error(&cause) != Some(Errno::INVAL) => {
            "Memory is short or fragmented. Free some, or write 1 to /proc/sys/vm/compact_memory."
        }
        _ if status.contains("THP_enabled:\t0") => {
            "They are turned off for this process. Start it without PR_SET_THP_DISABLE."
        }
        Ok(setting) if setting.contains("[deny]") => {
            "Write never to /sys/kernel/mm/transparent_hugepage/shmem_enabled, in place of deny."
        }
        _ => "Use Linux 6.1 or later, built with CONFIG_TRANSPARENT_HUGEPAGE.",
    };
    let found = format!("shared memory gets none ({cause}), so large values are slower to map");
    (Slow, found, Some(remedy))
}

fn descriptors(limit: Option<u64>) -> Outcome {
    match limit.unwrap_or(u64::MAX) {
        limit @ ..ENOUGH_DESCRIPTORS => (
            Slow,
            format!("the daemon may open {limit} files, which limits its clients and its pins"),
            Some("Set LimitNOFILE=524288 in its unit, or raise `ulimit -Hn` before starting it."),
        ),
        limit => (Fine, format!("the daemon may open {limit} files"), None),
    }
}

fn memory(budget: u64, off_heap_in_ram: u64, machine: u64, cgroup: Option<u64>) -> Outcome {
    let (limit, whose, remedy) = match cgroup.filter(|&limit| limit < machine) {
        Some(limit) => (limit, "its cgroup allows", "Lower memory, or raise the unit's MemoryMax."),
        None => (machine, "the machine has", "Lower memory, and use a level with disk."),
    };
    let needed = budget.saturating_add(off_heap_in_ram).saturating_add(OVERHEAD_BYTES);
    let files = if off_heap_in_ram > 0 { ", its off-heap files in RAM included," } else { "" };
    let found = format!(
        "the daemon may take {}{files} of the {} that {whose}",
        show_size(needed),
        show_size(limit)
    );
    match needed > limit {
        true => (Danger, format!("{found}, so the kernel may kill it"), Some(remedy)),
        false => (Fine, found, None),
    }
}

fn is_in_ram(path: &Path) -> bool {
    let system = path.ancestors().find_map(|dir| rustix::fs::statfs(dir).ok());
    system.is_some_and(|system| {
        [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC].contains(&(system.f_type as u32))
    })
}

fn durability(dir: &Path, remedy: &'static str) -> Outcome {
    let shown = dir.display();
    match is_in_ram(dir) {
        true => (Danger, format!("{shown} is on tmpfs, so a reboot loses all of it"), Some(remedy)),
        false => (Fine, format!("{shown} outlasts a reboot"), None),
    }
}

/// A stop must be able to write what the disk tier has promised.
fn disk(dir: &Path, stats: &Stats) -> Outcome {
    let (tier, free) = (&stats.tiers.disk, defaults::free_bytes(dir));
    let wanted = tier.capacity.saturating_sub(tier.stored + tier.pinned);
    let found = format!("it may grow by {}, and {} are free", show_size(wanted), show_size(free));
    match wanted > free {
        true => (
            Danger,
            format!("{found}, so a spill or a stop may fail"),
            Some("Lower disk, or free space on that file system."),
        ),
        false => (Fine, found, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn budget_is_held_against_the_tighter_of_the_cgroup_and_the_machine() {
        let gib = |count: u64| count << 30;
        let (verdict, found, remedy) = memory(gib(4), 0, gib(64), Some(gib(2)));
        assert!(verdict == Danger && found.contains("2.0 GiB that its cgroup allows"), "{found}");
        assert!(remedy.unwrap().contains("MemoryMax"));
        assert_eq!(memory(gib(1), 0, gib(64), Some(gib(2))).0, Fine);
        assert_eq!(memory(gib(1), gib(3), gib(64), Some(gib(2))).0, Danger);
        assert_eq!(memory(gib(65), 0, gib(64), Some(gib(128))).0, Danger);
    }
}
