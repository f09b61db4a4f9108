//! Budgets that change while the daemon runs.

use blockd::{Client, ErrorKind, Level};
use rustix::process::Signal;

use crate::support::*;

const START: &str = "./blockd --dir data --config blockd.toml";

fn reload(site: &Site, config: &str) -> String {
    site.write("blockd.toml", config);
    succeeds(&mut site.command("./blockctl reload"))
}

fn put(store: &Client, numbers: std::ops::Range<usize>, level: Level) {
    numbers.for_each(|n| store.put(&n.to_string(), &noise(n, 2 * MIB), level).unwrap());
}

fn assert_all_there(store: &Client, count: usize) {
    (0..count).for_each(|n| assert!(*store.get(&n.to_string()).unwrap() == noise(n, 2 * MIB)));
}

#[test]
fn smaller_budgets_spill_and_drop_what_they_may_and_lose_nothing() {
    let site = Site::new();
    site.write("blockd.toml", "memory = '64m'\noff_heap = '64m'");
    let (_daemon, store) = site.start(&mut site.command(START));
    put(&store, 0..2, Level::MEMORY_ONLY);
    put(&store, 2..8, Level::MEMORY_AND_DISK);
    put(&store, 8..14, Level::OFF_HEAP_AND_DISK);
    let dataset = store.source(4, |_| Ok(numbers(200_000))).unwrap().cache().unwrap();
    assert_eq!(dataset.count().unwrap(), 800_000);

    let said = reload(&site, "memory = '4m'\noff_heap = '4m'");
    assert_has(&said, &["the memory budget went from 64.0 MiB to 4.0 MiB"]);
    let stats = store.stats().unwrap();
    assert!(stats.tiers.iter().all(|(_, tier)| tier.used <= tier.capacity), "{stats:?}");
    assert_eq!((stats.spills, stats.drops), (10, 4));
    assert_all_there(&store, 14);
    assert_eq!(dataset.count().unwrap(), 800_000);
}

#[test]
fn tier_that_cannot_shrink_keeps_its_values_and_refuses_new_ones_until_it_is_raised() {
    let site = Site::new();
    site.write("blockd.toml", "memory = '16m'");
    let (daemon, store) = site.start(&mut site.command(START));
    put(&store, 0..3, Level::MEMORY_ONLY);
    put(&store, 3..5, Level::MEMORY_AND_DISK);
    put(&store, 5..6, Level::DISK_ONLY);
    let said = reload(&site, "memory = '2m'\ndisk = '1m'\nttl = '1h'");
    assert_has(&said, &["memory is 4.0 MiB over", "disk is", "ttl changes only with a restart"]);
    let refused = store.put("6", "x", Level::MEMORY_ONLY).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::StoreFull);
    assert_all_there(&store, 6);

    site.write("blockd.toml", "memory = '1g'");
    daemon.signal(Signal::HUP);
    eventually("it has reloaded", || site.log().contains("from 2.0 MiB to 1.0 GiB"));
    put(&store, 6..20, Level::MEMORY_ONLY);
    assert_all_there(&store, 20);
}

#[test]
fn wrong_file_changes_nothing_and_flags_still_win() {
    let site = Site::new();
    site.write("blockd.toml", "memory = '16m'");
    let (_daemon, store) = site.start(&mut site.command(&format!("{START} --off-heap 8m")));
    let before = store.stats().unwrap().tiers;
    site.write("blockd.toml", "memory = '1m'\ndsik = '1g'");
    fails(&mut site.command("./blockctl reload"), &["nothing was reloaded", "line 2", "\"disk\""]);
    assert_eq!(reload(&site, "memory = '16m'\noff_heap = '1m'"), "the budgets are as they were\n");
    assert_eq!(store.stats().unwrap().tiers, before);
}
