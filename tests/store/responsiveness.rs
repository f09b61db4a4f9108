//! Promise 7: bulk work never stalls small calls, and an idle daemon uses no CPU.

use std::{io::Read, thread, time::Duration};

use blockd::{Client, Level, Source, Tier};

use crate::{common::files, support::*};

fn make_small_calls(store: &Client, levels: &[Level]) {
    for &level in levels {
        store.put("small", "value", level).unwrap();
        assert_holds(store, "small", b"value");
        assert_eq!(store.list("small").unwrap(), [store.info("small").unwrap()]);
        assert!(store.delete("small").unwrap() && store.stats().is_ok());
    }
}

#[test]
fn idle_daemon_does_not_run() {
    let store = Daemon::start("");
    for level in Level::SINGLE_COPY {
        store.put(&level.to_string(), &noise(1, 3 * MIB), level).unwrap();
    }
    make_small_calls(&store, &Level::SINGLE_COPY);
    let _view = store.get("MEMORY_ONLY").unwrap();
    // Chores follow the last call for some seconds, so only a later window can be quiet.
    eventually("the daemon sleeps through three seconds", || {
        let before = kernel::activity(store.process.pid());
        (0..30).all(|_| {
            thread::sleep(Duration::from_millis(100));
            kernel::activity(store.process.pid()) == before
        })
    });
}

#[test]
fn small_calls_complete_in_the_middle_of_a_bulk_put() {
    let store = Daemon::start("--memory 128m");
    let half = noise(1, 20 * MIB);
    for level in Level::SINGLE_COPY {
        let meanwhile = then(|| {
            assert!(store.tier(level.home()).reserved > 8 << 20);
            make_small_calls(&store, &Level::SINGLE_COPY);
            Ok(())
        });
        store.put("bulk", Source::reader(half.chain(meanwhile).chain(&half[..])), level).unwrap();
        assert_holds(&store, "bulk", &half.repeat(2));
        store.delete("bulk").unwrap();
    }
}

#[test]
fn small_calls_complete_in_the_middle_of_a_spill() {
    // A slow fsync of their own can outlast one spill, but waiting for it would show every time.
    assert!((0..4).any(|_| small_calls_end_before_a_spill()), "the calls waited for the spill");
}

fn small_calls_end_before_a_spill() -> bool {
    let store = Daemon::start("--memory 1g --off-heap 1m");
    store.put("spilled", "value", Level::DISK_ONLY).unwrap();
    let piece = noise(1, 64 * MIB);
    store.put("bulk", Source::pieces(vec![&piece; 16]), Level::MEMORY_AND_DISK).unwrap();
    assert_eq!(store.tier(Tier::Memory).free, 0);
    let being_written = || files(&store.dir().join("chunks/incoming"));
    let ended_first = thread::scope(|scope| {
        scope.spawn(|| store.put("evictor", &piece[..MIB], Level::MEMORY_ONLY).unwrap());
        eventually("the spill begins", || !being_written().is_empty());
        let before = being_written();
        // Memory is full until the spill ends, so these must make do without it.
        make_small_calls(&store, &[Level::OFF_HEAP, Level::MEMORY_AND_DISK]);
        store.persist("spilled", Level::MEMORY_AND_DISK).unwrap();
        assert_holds(&store, "spilled", b"value");
        !before.is_empty() && being_written() == before
    });
    assert_eq!(store.tiers_of("bulk"), [Tier::Disk]);
    ended_first
}
