//! Writes that overlap, arrive late, or are dated by another clock.

use std::{thread, time::Duration};

use blockd::{ErrorKind::*, Level, PutOptions};

use crate::{level, mock::*, support::*};

/// Deletes the name as if that were long ago, so that no daemon has a head for it.
fn delete_without_trace(cluster: &Cluster, name: &str) {
    let head = Head { expires_ms: Some(1), ..Head::new(Duration::ZERO) };
    let mut peers: Vec<_> =
        (0..cluster.addresses.len()).map(|node| Mock::join(cluster, node)).collect();
    peers.iter_mut().for_each(|peer| peer.install(name, head, DELETED).unwrap());
    eventually("its heads are gone", || {
        // One that was catching up may have taken the value back from another, and must look again.
        peers.iter_mut().for_each(|peer| drop(peer.ask((6_u8, false), &[]).unwrap()));
        cluster.clients().all(|store| store.stats().unwrap().index_bytes == 0)
    });
}

#[test]
fn write_that_arrives_late_does_not_bring_back_what_has_expired() {
    let cluster = Cluster::start(2, "");
    let head = Head::new(Duration::ZERO);
    let brief = PutOptions { level: head.level, ttl: Some(Duration::from_millis(1)) };
    cluster[0].put("a", "later", brief).unwrap();
    cluster.clients().for_each(assert_drains);
    (0..2).for_each(|node| {
        Mock::join(&cluster, node).stage("a", head, VALUE).install("a", head, VALUE).unwrap()
    });
    assert_fails(cluster[0].get("a"), NotFound, "\"a\"");
}

#[test]
fn late_change_of_level_and_very_late_put_do_not_bring_back_what_is_deleted() {
    let cluster = Cluster::start(2, "");
    let head = Head::new(Duration::ZERO);
    delete_without_trace(&cluster, "a");
    for late in [Head { moves: Some(1), ..head }, Head { version: head.version / 2, ..head }] {
        let mut peer = Mock::join(&cluster, 0);
        assert_fails(
            peer.stage("a", late, VALUE).install("a", late, VALUE),
            NotFound,
            "out of date",
        );
    }
    assert_fails(cluster[0].get("a"), NotFound, "\"a\"");
}

#[test]
fn old_delete_is_remembered_after_every_daemon_that_saw_it_has_been_wiped() {
    let mut cluster = Cluster::start(3, "");
    cluster[0].put("a", "old", level("DISK_ONLY_2")).unwrap();
    cluster.kill(0);
    cluster.back_up(0);
    cluster.start_node(0);
    delete_without_trace(&cluster, "a");
    for node in [1, 2] {
        cluster.wipe(node);
        cluster.start_node(node);
        cluster.await_health();
    }
    cluster.kill(0);
    cluster.roll_back(0);
    cluster.start_node(0);
    cluster.clients().for_each(|store| assert_fails(store.get("a"), NotFound, "\"a\""));
    assert_drains(&cluster[0]);
}

#[test]
fn put_is_not_undone_by_a_change_of_level_that_it_overtakes() {
    let cluster = Cluster::start(2, "");
    cluster[0].put("a", &vec![1; 200 * MIB], Level::OFF_HEAP).unwrap();
    thread::scope(|scope| {
        let moving = scope.spawn(|| cluster[0].persist("a", level("OFF_HEAP_2")));
        while cluster[1].stats().unwrap().tiers.off_heap.used == 0 {
            assert!(!moving.is_finished() || cluster.holders("a").len() == 2);
        }
        cluster[0].put("a", "new", Level::OFF_HEAP).unwrap();
        moving.join().unwrap().unwrap();
    });
    cluster.clients().for_each(|store| assert_holds(store, "a", b"new"));
}

#[test]
fn write_that_a_change_to_more_copies_overtakes_is_not_acknowledged() {
    let cluster = Cluster::start(2, "");
    cluster[0].put("a", "old", Level::MEMORY_ONLY).unwrap();
    let in_flight = Head::new(Duration::ZERO);
    cluster[0].persist("a", in_flight.level).unwrap();
    for node in 0..2 {
        let mut peer = Mock::join(&cluster, node);
        let put = peer.stage("a", in_flight, VALUE).install("a", in_flight, VALUE);
        assert_fails(put, NotFound, "out of date");
        assert_fails(peer.install("a", in_flight, DELETED), NotFound, "out of date");
    }
    cluster.clients().for_each(|store| assert_holds(store, "a", b"old"));
}

#[test]
fn value_gains_its_copy_on_a_daemon_that_has_another_of_that_name() {
    let cluster = Cluster::start(2, "");
    cluster[0].put("a", "moved", Level::MEMORY_ONLY).unwrap();
    thread::sleep(Duration::from_millis(2));
    cluster[1].put("a", "other", Level::MEMORY_ONLY).unwrap();
    cluster[0].persist("a", level("MEMORY_ONLY_2")).unwrap();
    assert_eq!(cluster.holders("a").len(), 2);
    cluster.clients().for_each(|store| assert_holds(store, "a", b"moved"));
}

#[test]
fn replicated_put_that_overlaps_a_change_to_one_copy_leaves_one_of_the_new_values() {
    let cluster = Cluster::start(3, "");
    let twice = level("MEMORY_ONLY_2");
    for round in 0..300 {
        cluster[2].put("a", "old", twice).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| cluster[1].put("a", "new", twice).unwrap());
            scope.spawn(|| match round % 2 {
                0 => cluster[0].put("a", "new", Level::MEMORY_ONLY).unwrap(),
                _ => cluster[0].persist("a", Level::MEMORY_ONLY).unwrap(),
            });
        });
        cluster.clients().for_each(|store| assert_holds(store, "a", b"new"));
    }
}

#[test]
fn put_with_one_copy_outranks_a_delete_by_a_clock_that_is_ahead() {
    let cluster = Cluster::start(2, "");
    let head = Head::new(Duration::from_secs(3600));
    (0..2).for_each(|node| Mock::join(&cluster, node).install("a", head, DELETED).unwrap());
    for text in ["first", "second"] {
        cluster[0].put("a", text, Level::MEMORY_ONLY).unwrap();
        cluster.clients().for_each(|store| assert_holds(store, "a", text.as_bytes()));
    }
}

#[test]
fn put_with_one_copy_replaces_a_shared_value_that_its_daemon_has_yet_to_hear_of() {
    let mut cluster = Cluster::start(3, "");
    let names: Vec<_> = (0..3000).map(|number| number.to_string()).collect();
    cluster[1].put_many(names.iter().map(|name| (&**name, "old")), level("MEMORY_ONLY_3")).unwrap();
    cluster.wipe(0);
    cluster.start_node(0);
    cluster[0].put("0", "new", Level::MEMORY_ONLY).unwrap();
    cluster.kill(0);
    assert_ne!(cluster[1].get("0").ok().as_deref(), Some(&b"old"[..]));
}

#[test]
fn partition_that_arrives_after_its_dataset_has_gone_is_let_go() {
    let cluster = Cluster::start(2, "");
    let answer = Mock::join(&cluster, 0).ask((5_u8, [0_u8; 0].as_slice()), &[]).unwrap();
    let origin = (&*cluster.addresses[0], postcard::from_bytes(&answer).unwrap());
    let (name, subject) = (format!("\0p{}0", "22".repeat(16)), (3_u8, lent(origin, 0, None), 9_u8));
    let head = Head { moves: None, ..Head::new(Duration::ZERO) };
    Mock::join(&cluster, 1).stage(&name, head, subject).install(&name, head, subject).unwrap();
    eventually("it is gone", || cluster[1].stats().unwrap().index_bytes == 0);
}

#[test]
fn name_for_a_dataset_that_has_been_redone_keeps_none_of_its_old_partitions() {
    let cluster = Cluster::start(2, "");
    let (mut peer, head) = (Mock::join(&cluster, 0), Head::new(Duration::ZERO));
    let dataset = |changes| lent(("elsewhere:1", &[1; 16]), changes, None);
    let (name, subject) = (format!("\0p{}0", "22".repeat(16)), (3_u8, dataset(0), 9_u8));
    let partition = Head { moves: None, ..head };
    peer.stage(&name, partition, subject).install(&name, partition, subject).unwrap();
    peer.install("named", head, (2_u8, dataset(1))).unwrap();
    assert_eq!(cluster[0].stats().unwrap().tiers.memory.blocks, 0);
}

#[test]
fn datasets_with_much_meta_are_caught_up_on() {
    let cluster = Cluster::start(2, "");
    let (mut peer, meta) = (Mock::join(&cluster, 0), "m".repeat(MIB));
    let dataset = (2_u8, lent(("elsewhere:1", &[1; 16]), 0, Some(&meta)));
    for number in 0..20 {
        peer.install(&number.to_string(), Head::new(Duration::ZERO), dataset).unwrap();
    }
    Mock::join(&cluster, 1).ask((6_u8, false), &[]).unwrap();
    eventually("it has every name", || cluster[1].stats().unwrap().names == 20);
}
