//! Values, when daemons are lost and come back.

use std::{process::Command, thread};

use blockd::{ErrorKind::*, Health};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::{level, replicated_levels, support::*};

#[test]
fn every_level_survives_the_loss_of_any_one_daemon_and_its_copies_are_restored() {
    let mut cluster = Cluster::start(3, "");
    let levels = replicated_levels().into_iter().flat_map(|level| SIZES.map(|len| (level, len)));
    let all: Vec<_> = levels
        .enumerate()
        .map(|(n, (level, len))| (format!("{level} {len}"), level, prose(n, len)))
        .collect();
    for (number, (name, level, bytes)) in all.iter().enumerate() {
        cluster[number / 2 % 3].put(name, bytes, *level).unwrap();
    }
    let assert_all = |cluster: &Cluster| {
        cluster.clients().for_each(|store| {
            all.iter().for_each(|(name, _, bytes)| assert_holds(store, name, bytes))
        });
    };
    for node in 0..3 {
        cluster.wipe(node);
        assert_all(&cluster);
        assert!(cluster.clients().all(|store| store.peers().unwrap().under_replicated > 0));
        cluster.start_node(node);
        assert_all(&cluster);
        cluster.await_health();
        assert!(
            all.iter()
                .all(|(name, level, _)| cluster.holders(name).len() >= level.replication().into())
        );
    }
}

#[test]
fn write_needs_every_holder_until_the_survivors_have_restored_the_copies() {
    let mut cluster = Cluster::start(3, "");
    cluster[0].put("a", "old", level("MEMORY_ONLY_2")).unwrap();
    let holder = cluster.holders("a")[1];
    cluster.kill(holder);
    let address = &cluster.addresses[holder].clone();
    assert_fails(cluster[0].put("a", "new", level("MEMORY_ONLY_2")), NotEnoughReplicas, address);
    assert_fails(cluster[0].delete("a"), NotEnoughReplicas, "--forget");
    assert_fails(cluster[0].put("b", "new", level("DISK_ONLY_3")), NotEnoughReplicas, address);
    cluster.clients().for_each(|store| assert_holds(store, "a", b"old"));

    cluster.await_health();
    assert_eq!(cluster.holders("a"), [0, 3 - holder]);
    cluster[0].put("a", "new", level("MEMORY_ONLY_2")).unwrap();
    cluster.start_node(holder);
    assert_holds(&cluster[holder], "a", b"new");
}

#[test]
fn holder_that_dies_as_it_takes_a_small_value_is_passed_over_or_the_writer_keeps_the_bytes() {
    for size in [3, 2] {
        let (mut cluster, level) = (Cluster::start(size, ""), level("DISK_ONLY_2"));
        cluster[0].put("a", "old", level).unwrap();
        cluster.await_health();
        let holder = cluster.holders("a")[1];
        // It goes on answering, until its next write to a file kills it.
        let (pid, nothing) = (
            Pid::from_raw(cluster.pid(holder) as i32),
            Rlimit { current: Some(0), maximum: Some(0) },
        );
        for resource in [Resource::Core, Resource::Fsize] {
            prlimit(pid, resource, nothing).unwrap();
        }
        let put = cluster[0].put("a", "new", level);
        cluster.kill(holder);
        cluster.start_node(holder);
        if size == 2 {
            assert_fails(put, Unavailable, "may or may not")
        } else {
            put.unwrap()
        }
        cluster.clients().for_each(|store| assert_holds(store, "a", b"new"));
    }
}

#[test]
fn forgotten_daemon_returns_with_nothing_stale_and_joins_again() {
    let mut cluster = Cluster::start(3, "");
    let level = level("DISK_ONLY_2");
    ["replaced", "deleted", "kept"]
        .iter()
        .for_each(|name| cluster[2].put(name, "old", level).unwrap());
    let address = cluster.addresses[2].clone();
    assert_fails(cluster[0].forget_peer(&address), Invalid, "is running");
    assert_fails(cluster[0].forget_peer("elsewhere:1"), Invalid, "The members are");
    cluster.signal(2, Signal::STOP);
    let mut blockctl = Command::new(env!("CARGO_BIN_EXE_blockctl"));
    let shown = blockctl
        .arg("--socket")
        .arg(cluster[0].socket())
        .args(["peers", "--forget", &address])
        .output();
    assert!(String::from_utf8(shown.unwrap().stdout).unwrap().contains("forgotten"));
    cluster[1].put("replaced", "new", level).unwrap();
    cluster[0].delete("deleted").unwrap();
    eventually("the copies are restored", || cluster.holders("kept") == [0, 1]);

    cluster.signal(2, Signal::CONT);
    let is_right =
        |name, text: &[u8]| cluster[2].get(name).map(|view| assert_eq!(*view, *text)).is_ok();
    eventually("it answers", || is_right("replaced", b"new") && is_right("kept", b"old"));
    assert_fails(cluster[2].get("deleted"), NotFound, "deleted");
    cluster.await_health();
    cluster.kill(0);
    assert_eq!(cluster[2].peers().unwrap().peers[0].health, Health::Down);
    assert_holds(&cluster[2], "replaced", b"new");
}

#[test]
fn forgotten_daemon_that_was_only_paused_joins_again_though_no_client_calls_it() {
    let cluster = Cluster::start(2, "");
    cluster.signal(1, Signal::STOP);
    cluster[0].forget_peer(&cluster.addresses[1]).unwrap();
    cluster.signal(1, Signal::CONT);
    eventually("it is back", || cluster[0].peers().unwrap().peers[1].health == Health::Up);
}

#[test]
fn old_copy_of_a_directory_is_never_believed() {
    for size in [2, 3] {
        let mut cluster = Cluster::start(size, "");
        let level = level("DISK_ONLY_2");
        ["replaced", "deleted", "expired"]
            .iter()
            .for_each(|name| cluster[0].put(name, "old", level).unwrap());
        cluster.kill(0);
        cluster.back_up(0);
        cluster.start_node(0);
        cluster[1].put("replaced", "new", level).unwrap();
        cluster[1].delete("deleted").unwrap();
        let brief = blockd::PutOptions { level, ttl: Some(std::time::Duration::from_millis(1)) };
        cluster[1].put("expired", "new", brief).unwrap();
        eventually("it has expired", || {
            cluster.clients().all(|store| store.stats().unwrap().names == 1)
        });

        (0..size).for_each(|node| cluster.kill(node));
        cluster.roll_back(0);
        cluster.start_node(0);
        assert_fails(cluster[0].get("replaced"), Unavailable, "cannot tell");
        (1..size).for_each(|node| cluster.start_node(node));
        for _ in 0..2 {
            for store in cluster.clients() {
                assert_holds(store, "replaced", b"new");
                ["deleted", "expired"]
                    .iter()
                    .for_each(|name| assert_fails(store.get(name), NotFound, name));
            }
            cluster.await_health();
        }
        assert_eq!(cluster[0].stats().unwrap().names, 1);
    }
}

#[test]
fn survivor_of_two_answers_if_its_peer_is_dead_and_not_if_it_may_be_cut_off() {
    let mut cluster = Cluster::start(2, "");
    cluster[0].put("a", "text", level("MEMORY_ONLY_2")).unwrap();
    cluster[1].put("own", "text", level("MEMORY_ONLY")).unwrap();
    cluster.signal(0, Signal::STOP);
    assert_fails(cluster[1].get("a"), Unavailable, "does not answer");
    assert_holds(&cluster[1], "own", b"text");
    cluster.kill(0);
    eventually("it answers", || cluster[1].get("a").is_ok());
    assert!(cluster[1].delete("own").unwrap());
    cluster[1].forget_peer(&cluster.addresses[0]).unwrap();
    assert_fails(
        cluster[1].put("b", "text", level("MEMORY_ONLY_2")),
        NotEnoughReplicas,
        "down to 1 of its daemons",
    );
    assert!(cluster[1].delete("a").unwrap());
}

#[test]
fn damaged_copy_is_read_from_a_peer_and_replaced() {
    let cluster = Cluster::start(2, "");
    let bytes = noise(1, 5 * MIB);
    for (level, dir) in [("DISK_ONLY_2", "chunks"), ("OFF_HEAP_2", "off-heap")] {
        cluster[0].put("a", &bytes, crate::level(level)).unwrap();
        let is_its = |path: &std::path::PathBuf| {
            path.to_str().unwrap().contains(dir)
                && path.metadata().is_ok_and(|file| file.len() >= 5 << 20)
        };
        files_under(&cluster.dir(0)).into_iter().filter(is_its).for_each(|path| flip_a_byte(&path));
        assert_holds(&cluster[0], "a", &bytes);
        assert!(
            std::fs::read_to_string(cluster.dir(0).join("blockd.log"))
                .unwrap()
                .contains(&format!("damaged in the {}", &dir.replace("chunks", "disk")))
        );
        cluster.await_health();
    }
}

#[test]
fn peer_that_dies_in_mid_transfer_leaves_the_old_value() {
    let mut cluster = Cluster::start(2, "");
    let level = level("OFF_HEAP_2");
    cluster[0].put("a", "old", level).unwrap();
    let writer = cluster[0].clone();
    let putting = thread::spawn(move || writer.put("a", &vec![1; 400 * MIB], level));
    while cluster[1].stats().unwrap().tiers.off_heap.reserved == 0 {
        assert!(!putting.is_finished());
    }
    cluster.kill(1);
    assert_fails(putting.join().unwrap(), NotEnoughReplicas, &cluster.addresses[1]);
    cluster.start_node(1);
    cluster.clients().for_each(|store| assert_holds(store, "a", b"old"));
    eventually("its room is back", || {
        cluster.clients().all(|s| s.stats().unwrap().tiers.off_heap.used < 4096)
    });
}
