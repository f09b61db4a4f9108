//! Promise 1, and what each level keeps through a stop and a crash.

use std::{
    io::Read,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
};

use blockd::{Client, ErrorKind::*, Level, Source, Tier};

use crate::support::*;

fn assert_only_these_survive(restart: impl Fn(&mut Daemon), survives: impl Fn(Level) -> bool) {
    let mut store = Daemon::start("--memory 64m");
    let cases = Level::SINGLE_COPY.map(|level| SIZES.map(|len| (level, len)));
    for &(level, len) in cases.as_flattened() {
        store.put(&format!("{level} {len}"), &noise(len, len), level).unwrap();
    }
    restart(&mut store);
    for &(level, len) in cases.as_flattened() {
        let name = format!("{level} {len}");
        match survives(level) {
            true => assert_holds(&store, &name, &noise(len, len)),
            false => assert_fails(store.get(&name), Lost, "Put it again"),
        }
        assert_eq!(store.info(&name).unwrap().lost, !survives(level));
        store.put(&name, "again", level).unwrap();
        assert_holds(&store, &name, b"again");
    }
    delete_all(&store);
    assert_drains(&store);
}

#[test]
fn stop_keeps_all_but_memory_only() {
    assert_only_these_survive(Daemon::stop_and_restart, |l| l.use_disk() || l.use_off_heap());
}

#[test]
fn sigterm_keeps_all_but_memory_only() {
    let terminate = |store: &mut Daemon| {
        let pid = rustix::process::Pid::from_raw(store.process.pid() as i32).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        eventually("the socket is gone", || !store.socket().exists());
        store.kill_and_restart();
    };
    assert_only_these_survive(terminate, |level| level.use_disk() || level.use_off_heap());
}

#[test]
fn kill_right_after_a_put_keeps_off_heap_and_disk() {
    assert_only_these_survive(Daemon::kill_and_restart, |level| !level.use_memory());
}

#[test]
fn kill_after_a_flush_keeps_all_but_memory_only() {
    let flush_and_kill = |store: &mut Daemon| {
        store.flush().unwrap();
        store.kill_and_restart();
    };
    assert_only_these_survive(flush_and_kill, |level| level.use_disk() || level.use_off_heap());
}

#[test]
fn kill_keeps_what_has_spilled() {
    let mut store = Daemon::start("--memory 8m");
    for len in SIZES {
        store.put(&len.to_string(), &noise(len, len), Level::MEMORY_AND_DISK).unwrap();
    }
    store.spill_all();
    store.kill_and_restart();
    SIZES.into_iter().for_each(|len| assert_holds(&store, &len.to_string(), &noise(len, len)));
}

#[test]
fn batch_of_small_values_fills_the_gaps_between_others_and_harms_none() {
    let mut store = Daemon::start("");
    let names = Vec::from_iter((0..3000).map(|n| n.to_string()));
    let mut values = vec![Vec::new(); names.len()];
    for step in [1, 2, 3, 7] {
        let chosen = || (0..names.len()).step_by(step);
        chosen().for_each(|n| values[n] = noise(n + step, n * step % 700));
        store.put_many(chosen().map(|n| (&*names[n], &values[n])), Level::default()).unwrap();
        // It frees what was replaced.
        store.stats().unwrap();
    }
    store.kill_and_restart();
    names.iter().zip(&values).for_each(|(name, value)| assert_holds(&store, name, value));
}

#[test]
fn nothing_replaced_or_deleted_comes_back_after_a_kill() {
    let mut store = Daemon::start("");
    for old_level in [Level::DISK_ONLY, Level::MEMORY_AND_DISK, Level::OFF_HEAP_AND_DISK] {
        for len in SIZES {
            let old = noise(1, len);
            let names = ["in memory", "off-heap", "deleted"];
            store.put_many(names.map(|name| (name, &old)), old_level).unwrap();
            store.flush().unwrap();
            store.put("off-heap", "new", Level::default()).unwrap();
            store.delete("deleted").unwrap();
            store.put("in memory", "new", Level::MEMORY_AND_DISK).unwrap();
            store.kill_and_restart();
            assert_fails(store.get("in memory"), Lost, "in memory");
            assert_holds(&store, "off-heap", b"new");
            assert_fails(store.get("deleted"), NotFound, "deleted");
            assert_eq!(store.tier(Tier::Disk).used, 0);
        }
    }
    eventually("no chunk file is left", || store.sst_files("chunks").is_empty());
}

#[test]
fn kill_among_writes_leaves_the_last_acknowledged_value_or_the_one_in_flight() {
    let mut store = Daemon::start("");
    let value = |round: usize| noise(round, SIZES[round % 3]);
    for (turn, level) in [Level::default(), Level::DISK_ONLY].repeat(4).into_iter().enumerate() {
        let (client, acknowledged) = (Client::clone(&store), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope.spawn(|| {
                let put = |n| client.put_many([("a", &value(n)), ("b", &value(n))], level);
                let failed =
                    (1..).find_map(|n| put(n).map(|()| acknowledged.store(n, SeqCst)).err());
                assert_eq!(failed.unwrap().kind(), Unavailable);
            });
            eventually("some puts are done", || acknowledged.load(SeqCst) > turn);
            store.process.kill().unwrap();
        });
        store.start_again();
        let (found, last) = (store.get("a").unwrap(), acknowledged.into_inner());
        assert!(*found == value(last) || *found == value(last + 1));
        assert_holds(&store, "b", &found);
    }
}

#[test]
fn write_in_flight_is_unavailable_and_its_space_returns() {
    let mut store = Daemon::start("");
    let (client, half) = (Client::clone(&store), noise(1, 20 * MIB));
    for level in [Level::OFF_HEAP, Level::DISK_ONLY] {
        client.put("a", "old", level).unwrap();
        let crash = then(|| {
            store.kill_and_restart();
            Ok(())
        });
        let source = Source::reader(half.chain(crash).chain(&half[..]));
        assert_fails(client.put("a", source, level), Unavailable, "lost the connection");
        assert_holds(&client, "a", b"old");
        assert!(kernel::directory_bytes(&store.off_heap_dir()) <= 4096);
        assert_eq!(kernel::directory_bytes(&store.dir().join("chunks/incoming")), 0);
    }
}

#[test]
fn client_is_unavailable_without_a_daemon_and_reconnects_to_the_next() {
    let mut store = Daemon::start("");
    store.put("a", "first", Level::default()).unwrap();
    let version = store.info("a").unwrap().version;
    store.kill_and_restart();
    store.put("a", "second", Level::default()).unwrap();
    assert!(store.info("a").unwrap().version > version);
    store.process.stop().unwrap();
    assert_fails(store.get("a"), Unavailable, "Start blockd");
    store.start_again();
    assert_holds(&store, "a", b"second");
    assert_eq!(store.daemon_pid().unwrap(), Some(store.process.pid()));
}
