//! Promise 2: a view is for ever.

use std::{
    io::{self, Read, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use blockd::{Client, ErrorKind::*, Level, Source, Tier};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::*;

/// Writes over all the memory that the store believes to be free.
fn overwrite_free_memory(store: &Client) {
    let free = store.stats().unwrap().tiers.memory.free as usize;
    store.put("filler", &vec![0xEE; free], Level::MEMORY_ONLY).unwrap();
    store.delete("filler").unwrap();
}

#[test]
fn view_in_another_process_outlasts_replace_delete_its_client_and_the_daemon() {
    let cases = Level::SINGLE_COPY.map(|level| SIZES.map(|len| (format!("{level} {len}"), len)));
    let reader = Role::new(|socket| {
        let store = Client::connect_to(socket).unwrap();
        let cases = cases.as_flattened().iter();
        let views: Vec<_> = cases.map(|(name, len)| (store.get(name).unwrap(), *len)).collect();
        let table = store.table("table").unwrap();
        drop(store);
        pause();
        assert!(views.iter().all(|(view, len)| **view == noise(*len, *len)));
        assert_eq!(table.collect().unwrap(), [numbers(0..100_000)]);
    });
    let mut store = Daemon::start("--memory 64m");
    let put_all = |seed| {
        for (level, cases) in Level::SINGLE_COPY.into_iter().zip(&cases) {
            for (name, len) in cases {
                store.put(name, &noise(len + seed, *len), level).unwrap();
            }
        }
    };
    put_all(0);
    store.put("table", &numbers(0..100_000), Level::MEMORY_ONLY).unwrap();
    let reader = reader.spawn(store.socket()).paused();
    put_all(1);
    delete_all(&store);
    overwrite_free_memory(&store);
    store.kill_and_restart();
    overwrite_free_memory(&store);
    store.process.stop().unwrap();
    reader.finish();
}

#[test]
fn viewed_value_is_not_evicted_and_counts_as_pinned_once_deleted() {
    let store = Daemon::start("--memory 8m --off-heap 8m");
    let (bytes, other) = (noise(1, 5 * MIB), noise(2, 5 * MIB));
    for (level, strict) in
        [(Level::MEMORY_AND_DISK, Level::MEMORY_ONLY), (Level::OFF_HEAP_AND_DISK, Level::OFF_HEAP)]
    {
        store.put("a", &bytes, level).unwrap();
        let view = store.get("a").unwrap();
        assert_fails(store.put("b", &other, strict), StoreFull, "once no reader maps them");
        store.put("b", &other, level).unwrap();
        assert_holds(&store, "b", &other);
        store.delete("a").unwrap();
        assert_eq!(store.tier(level.home()).pinned, 5 << 20);
        assert_fails(store.put("b", &other, strict), StoreFull, "readers still map");
        assert!(*view == bytes);
        drop(view);
        store.put("b", &other, strict).unwrap();
        store.delete("b").unwrap();
    }
}

#[test]
fn writing_through_a_view_changes_only_that_view() {
    let store = Daemon::start("--memory 32m");
    for level in Level::SINGLE_COPY {
        for len in SIZES {
            let bytes = noise(len, len);
            store.put("a", &bytes, level).unwrap();
            let (mut written, other) = (store.get("a").unwrap(), store.get("a").unwrap());
            written.fill(0);
            assert!(*written == vec![0; len] && *other == bytes);
            assert_holds(&store, "a", &bytes);
        }
    }
}

#[test]
fn value_opened_on_disk_outlasts_its_replacement() {
    let store = Daemon::start("");
    let bytes = noise(1, 5 * MIB);
    store.put("a", &bytes, Level::DISK_ONLY).unwrap();
    let value = store.open("a").unwrap();
    store.put("a", "new", Level::DISK_ONLY).unwrap();
    assert!(store.tier(Tier::Disk).pinned >= 5 << 20);
    assert!(*value.into_view().unwrap() == bytes);
    assert_eq!(store.tier(Tier::Disk).pinned, 0);
}

#[test]
fn value_opened_on_disk_outlasts_its_name_and_the_daemon() {
    let mut store = Daemon::start("");
    for last_chunk in [0, 1000, 100_000] {
        let bytes = noise(last_chunk, 3 * MIB + last_chunk);
        store.put("a", &bytes, Level::DISK_ONLY).unwrap();
        let value = store.open("a").unwrap();
        store.delete("a").unwrap();
        store.kill_and_restart();
        assert!(store.sst_files("chunks").is_empty());
        assert!(*value.into_view().unwrap() == bytes);
    }
}

#[test]
fn forked_reader_keeps_its_view_after_the_block_is_replaced() {
    in_own_process(|| {
        let store = Daemon::start("--memory 16m");
        let bytes = noise(1, 5 * MIB);
        for level in [Level::MEMORY_ONLY, Level::OFF_HEAP] {
            store.put("a", &bytes, level).unwrap();
            let view = store.get("a").unwrap();
            let (mut gate, mut opener) = io::pipe().unwrap();
            let child = fork(|| {
                gate.read_exact(&mut [0]).unwrap();
                assert!(*view == bytes);
            });
            drop(view);
            store.put("a", &noise(2, 5 * MIB), level).unwrap();
            overwrite_free_memory(&store);
            assert_eq!(store.tier(level.home()).pinned, 5 << 20);
            opener.write_all(&[0]).unwrap();
            child.finish();
            assert_eq!(store.tier(level.home()).pinned, 0);
        }
    });
}

#[test]
fn client_works_on_both_sides_of_a_fork_while_other_threads_use_it() {
    in_own_process(|| {
        let store = Daemon::start("--memory 128m");
        let round_trip = |name: &str, round: usize| {
            let bytes = prose(round, SIZES[round % 3]);
            store.put(name, &bytes, Level::SINGLE_COPY[round % 7]).unwrap();
            assert_holds(&store, name, &bytes);
        };
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..).take_while(|_| !is_done.load(Relaxed)).for_each(|n| round_trip("thread", n))
            });
            let forker = scope.spawn(|| {
                for round in 0..42 {
                    let child = fork(|| round_trip("child", round));
                    round_trip("parent", round + 1);
                    child.finish();
                }
            });
            let outcome = forker.join();
            is_done.store(true, Relaxed);
            outcome.unwrap();
        });
        delete_all(&store);
        assert_drains(&store);
    });
}

#[test]
fn child_forked_during_a_put_holds_none_of_its_space() {
    in_own_process(|| {
        let store = Daemon::start("--memory 64m");
        let half = noise(1, 9 * MIB);
        for level in [Level::MEMORY_ONLY, Level::OFF_HEAP] {
            let (mut gate, mut opener) = io::pipe().unwrap();
            let mut child = None;
            let fork_now = then(|| {
                child = Some(fork(move || gate.read_exact(&mut [0]).unwrap()));
                Ok(())
            });
            let source = Source::reader(half.chain(fork_now).chain(&half[..]));
            store.put("a", source.with_size_hint(18 << 20), level).unwrap();
            assert_holds(&store, "a", &half.repeat(2));
            store.delete("a").unwrap();
            assert_eq!(store.tier(level.home()).used, 0);
            opener.write_all(&[0]).unwrap();
            child.unwrap().finish();
        }
    });
}

#[test]
fn a_hundred_thousand_views_fit_under_a_limit_of_1024_files() {
    in_own_process(|| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) }).unwrap();
        let store = Daemon::start("--memory 256m");
        let values: Vec<_> = (0..2000).map(|n| (n.to_string(), noise(n, 64 * KIB + 1))).collect();
        for (n, (name, bytes)) in values.iter().enumerate() {
            store.put(name, bytes, [Level::MEMORY_ONLY, Level::OFF_HEAP][n % 2]).unwrap();
        }
        // More blocks than there can be descriptors, and then more views than there can be mappings.
        let reads = || values.iter().chain(values[..100].iter().cycle()).take(100_000);
        let views: Vec<_> = reads().map(|(name, _)| store.get(name).unwrap()).collect();
        delete_all(&store);
        overwrite_free_memory(&store);
        assert!(views.iter().zip(reads()).all(|(view, (_, bytes))| **view == **bytes));
        drop(views);
        assert_drains(&store);
    });
}
