//! What `/proc` says of the processes that map blocks.
//!
//! A pin is a lock that the readers of a block share, so it does not say whose it is. The mappings
//! do, for forked children and closed clients too.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    os::unix::fs::MetadataExt,
};

use crate::{
    protocol::{Mapper, OFF_HEAP_DIR_PREFIX, Spot},
    shm::SEGMENT_NAME,
    types::{Process, text::shorten},
};

/// As many as fit in a frame.
const MAX_SPOTS: usize = 400_000;
const MAX_COMMAND_CHARS: usize = 200;

/// The processes whose mappings we may read, and those of them that map any store's blocks.
pub fn mappers() -> (HashSet<u32>, Vec<Mapper>) {
    let (mut readable, mut mappers, mut room) = (HashSet::new(), Vec::new(), MAX_SPOTS);
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()) {
        let Ok(maps) = fs::read(format!("/proc/{pid}/maps")) else { continue };
        let mut spots = BTreeMap::new();
        for (spot, len) in String::from_utf8_lossy(&maps).lines().filter_map(parse_mapping) {
            let longest = spots.entry(spot).or_insert(len);
            *longest = len.max(*longest);
        }
        let Some(left) = room.checked_sub(spots.len()) else { continue };
        room = left;
        readable.insert(pid);
        if !spots.is_empty() {
            mappers.push(Mapper { pid, spots: spots.into_iter().collect() });
        }
    }
    (readable, mappers)
}

/// Reads `start-end permissions offset device inode path`.
fn parse_mapping(line: &str) -> Option<(Spot, u64)> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (rest, file) = line.trim_end_matches(" (deleted)").rsplit_once('/')?;
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let (offset, len) = (hex(fields.nth(1)?)?, hex(end)? - hex(start)?);
    if file.strip_prefix("memfd:") == Some(SEGMENT_NAME) {
        return Some((Spot::Memory { inode: fields.nth(1)?.parse().ok()?, offset }, len));
    }
    let store = rest.rsplit_once('/')?.1.strip_prefix(OFF_HEAP_DIR_PREFIX)?.parse().ok()?;
    Some((Spot::OffHeap { store, id: hex(file)? }, offset + len))
}

/// There is none if it has ended, or is hidden from us.
pub fn describe(pid: u32) -> Option<Process> {
    let uid = fs::metadata(format!("/proc/{pid}")).ok()?.uid();
    let command = fs::read(format!("/proc/{pid}/cmdline")).ok().map(|bytes| {
        let line = String::from_utf8_lossy(&bytes);
        let (program, arguments) = line.split_once('\0').unwrap_or((&line, ""));
        let is_path = program.starts_with(['/', '.']) && !program.contains(' ');
        let program = program.rsplit('/').next().filter(|_| is_path).unwrap_or(program);
        shorten(format!("{program} {}", arguments.replace('\0', " ")).trim(), MAX_COMMAND_CHARS)
    });
    Some(Process { pid: Some(pid), uid, command, ..Process::default() })
}
