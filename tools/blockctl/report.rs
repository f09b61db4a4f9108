//! The rows that `stats` prints once and `top` keeps up to date.

use blockd::{
    Stats, Tier, Tiers,
    types::{Pins, Process, UsageReport, units::show_size},
};

use crate::text;

/// More would crowd out the other columns.
const MAX_PIDS: usize = 2;

pub const SHARE_HEADER: [&str; 8] =
    ["NAME", "KIND", "MEMORY", "OFF-HEAP", "DISK", "PINNED BY", "BLOCKS", "LEVEL"];
pub const SHARE_FIGURES: [usize; 4] = [2, 3, 4, 6];

pub const CLIENT_HEADER: [&str; 6] = ["PID", "USER", "MEMORY", "OFF-HEAP", "STALE", "COMMAND"];
pub const CLIENT_FIGURES: [usize; 4] = [0, 2, 3, 4];

pub const UNSEEN_NOTE: &str = "? Only root sees what other users' processes map.";

pub fn size(bytes: u64) -> String {
    if bytes == 0 { "-".into() } else { show_size(bytes) }
}

/// The largest `limit` shares, and then one row for all else that is stored.
pub fn shares(usage: &UsageReport, limit: usize) -> Vec<[String; 8]> {
    let sizes = |stored: Tiers<u64>| Tier::ALL.map(|tier| size(stored[tier]));
    let (shown, hidden) = usage.largest.split_at(limit.min(usage.largest.len()));
    let mut rows = Vec::from_iter(shown.iter().map(|share| {
        let [memory, off_heap, disk] = sizes(share.stored);
        let level = share.level.map_or("-".into(), |level| level.to_string());
        let (name, kind) = (share.name.clone(), share.kind.clone());
        let (pids, blocks) = (pids(&share.pinned_by), text::number(share.blocks));
        [name, kind, memory, off_heap, disk, pids, blocks, level]
    }));
    let hidden = |tier| hidden.iter().map(|share| share.stored[tier]).sum::<u64>();
    let rest = Tiers::from_fn(|tier| usage.rest[tier] + hidden(tier));
    if rest != Tiers::default() {
        let ([memory, off_heap, disk], blank) = (sizes(rest), String::new);
        let name = "(all the rest)".into();
        rows.push([name, blank(), memory, off_heap, disk, blank(), blank(), blank()]);
    }
    rows
}

fn pids(pids: &[u32]) -> String {
    match pids {
        [] => "-".into(),
        [first, rest @ ..] if pids.len() > MAX_PIDS => format!("{first} +{}", rest.len()),
        _ => Vec::from_iter(pids.iter().map(u32::to_string)).join(" "),
    }
}

/// Leaves out this command, which is a client only while it asks.
pub fn without_self(mut usage: UsageReport) -> UsageReport {
    usage.clients.retain(|client| client.pid != Some(std::process::id()));
    usage
}

pub fn client(client: &Process) -> [String; 6] {
    let pinned = |bytes: fn(Pins) -> u64| client.pins.map_or("?".into(), |pins| size(bytes(pins)));
    let user = uzers::get_user_by_uid(client.uid);
    [
        client.pid.map_or("?".into(), |pid| pid.to_string()),
        user.map_or(client.uid.to_string(), |user| user.name().display().to_string()),
        pinned(|pins| pins.memory),
        pinned(|pins| pins.off_heap),
        pinned(|pins| pins.stale),
        client.command.clone().unwrap_or("?".into()),
    ]
}

pub fn reads(stats: &Stats) -> u64 {
    stats.hits.memory + stats.hits.off_heap + stats.hits.disk + stats.misses
}

/// Rounded down, so that 100% means all.
pub fn percent(part: u64, whole: u64) -> String {
    match (u128::from(part) * 1000).checked_div(whole.into()) {
        Some(tenths) => format!("{}.{}%", tenths / 10, tenths % 10),
        None => "-".into(),
    }
}

pub fn counts(stats: &Stats) -> [(&'static str, u64); 5] {
    let Stats { misses, spills, promotions, drops, computations, .. } = *stats;
    [
        ("misses", misses),
        ("spills", spills),
        ("promotions", promotions),
        ("drops", drops),
        ("computed", computations),
    ]
}
