//! Values, while every daemon is up.

use std::{thread, time::Duration};

use blockd::{ErrorKind::*, Level, PutOptions, Tier};

use crate::{counted::values, level, replicated_levels, support::*};

#[test]
fn put_returns_with_every_copy_held_at_its_level_and_counted() {
    let cluster = Cluster::start(3, "");
    for (level, len) in
        replicated_levels().into_iter().flat_map(|level| SIZES.map(|len| (level, len)))
    {
        let bytes = prose(len, len);
        cluster[0].put("a", &bytes, level).unwrap();
        let held: Vec<_> = cluster
            .clients()
            .map(|store| store.stats().unwrap().tiers[level.home()].stored)
            .collect();
        assert_eq!(
            held.iter().filter(|&&bytes| bytes > 0).count(),
            usize::from(level.replication()),
            "{level}"
        );
        assert_eq!(cluster.holders("a").len(), usize::from(level.replication()));
        for store in cluster.clients() {
            assert_holds(store, "a", &bytes);
            let listed = store.list("").unwrap();
            assert_eq!((listed.len(), listed[0].lost, listed[0].level), (1, false, level));
        }
        assert!(cluster[2].delete("a").unwrap());
        cluster.clients().for_each(|store| assert_fails(store.get("a"), NotFound, "\"a\""));
        cluster.clients().for_each(assert_drains);
    }
    assert_fails(
        cluster[0].put("a", "text", level("DISK_ONLY_4")),
        NotEnoughReplicas,
        "takes 4 daemons",
    );
}

#[test]
fn second_copies_spread_over_the_peers() {
    let cluster = Cluster::start(3, "");
    let names: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    names.iter().for_each(|name| cluster[0].put(name, &**name, level("MEMORY_ONLY_2")).unwrap());
    let copies: Vec<_> = cluster[1].peers().unwrap().peers.iter().map(|peer| peer.copies).collect();
    assert!(
        copies[0] == 200 && copies[1] + copies[2] == 200 && copies[1].abs_diff(100) < 40,
        "{copies:?}"
    );
    let values = cluster[2]
        .get_many(&names)
        .unwrap()
        .into_iter()
        .map(|value| value.unwrap().into_view().unwrap());
    assert!(values.zip(&names).all(|(value, name)| *value == *name.as_bytes()));
}

#[test]
fn name_that_a_batch_repeats_takes_its_last_value() {
    let cluster = Cluster::start(3, "");
    cluster[0]
        .put_many([("a", "first"), ("b", "other"), ("a", "last")], level("MEMORY_ONLY_2"))
        .unwrap();
    cluster.clients().for_each(|store| assert_holds(store, "a", b"last"));
}

#[test]
fn batch_with_one_value_that_the_peer_refuses_changes_nothing_there() {
    let cluster = Cluster::start(2, "--memory 4MiB");
    let names: Vec<_> = (0..150).map(|number| number.to_string()).collect();
    let put = |byte: u8, large_at: usize| {
        let len = |at| if at == large_at { 900 * KIB } else { 100 };
        let values = Vec::from_iter((0..names.len()).map(|at| vec![byte; len(at)]));
        let batch = names.iter().map(String::as_str).zip(&values);
        cluster[0].put_many(batch, level("MEMORY_ONLY_2"))
    };
    put(1, usize::MAX).unwrap();
    cluster[1].put("filler", &noise(1, 3500 * KIB), Level::MEMORY_ONLY).unwrap();
    for large_at in [0, 140, 149] {
        assert_fails(put(2, large_at), StoreFull, "cannot store");
        for (store, name) in
            cluster.clients().flat_map(|store| names.iter().map(move |n| (store, n)))
        {
            assert_holds(store, name, &[1; 100]);
        }
    }
    put(3, usize::MAX).unwrap();
    names.iter().for_each(|name| assert_eq!(cluster.holders(name), [0, 1]));
    assert_eq!(cluster[1].names("14").unwrap().len(), 11);
}

#[test]
fn names_that_a_daemon_holds_no_copy_of_stay_within_its_budget() {
    let cluster = Cluster::start(3, "--memory 16MiB");
    cluster[2].put("filler", &vec![1; 16 * MIB], Level::MEMORY_ONLY).unwrap();
    for batch in 0..2 {
        let names: Vec<_> = (0..7000).map(|number| format!("{batch}{number:1000}")).collect();
        cluster[0]
            .put_many(names.iter().map(|name| (&**name, "x")), level("MEMORY_ONLY_2"))
            .unwrap();
        assert_holds(&cluster[1], &names[0], b"x");
    }
    let memory = cluster[2].stats().unwrap().tiers.memory;
    assert!(memory.used <= memory.capacity, "{memory:?}");
}

#[test]
fn value_with_one_copy_is_read_and_deleted_through_any_daemon() {
    let cluster = Cluster::start(2, "--memory 8MiB");
    cluster[1].put("filler", &noise(1, 8 * MIB), Level::MEMORY_ONLY).unwrap();
    for level in Level::SINGLE_COPY {
        cluster[0].put("table", &numbers(0..400_000), level).unwrap();
        assert!(values(&cluster[1].table("table").unwrap()).into_iter().eq(0..400_000), "{level}");
        assert_eq!(cluster[1].info("table").unwrap().copies, cluster.addresses[..1]);
        for other in [Level::DISK_ONLY, crate::level("DISK_ONLY_2")] {
            assert_fails(cluster[1].persist("table", other), Invalid, "Change its level there");
        }
        assert!(cluster[1].delete("table").unwrap());
        assert!(!cluster[0].contains("table").unwrap());
    }
    cluster[0].delete("filler").unwrap();
    cluster.clients().for_each(assert_drains);
}

#[test]
fn name_moves_between_one_copy_and_several_without_an_old_value_showing() {
    let cluster = Cluster::start(3, "");
    let assert_all = |text: &str, copies: usize| {
        cluster.clients().for_each(|store| assert_holds(store, "a", text.as_bytes()));
        let blocks = |store: &blockd::Client| {
            store.stats().unwrap().tiers.iter().map(|(_, t)| t.blocks).sum::<u64>()
        };
        assert_eq!(cluster.clients().map(blocks).sum::<u64>(), copies as u64, "{text}");
    };
    cluster[0].put("a", "alone", Level::DISK_ONLY).unwrap();
    cluster[1].put("a", "thrice", level("DISK_ONLY_3")).unwrap();
    assert_all("thrice", 3);
    let version = cluster[0].info("a").unwrap().version;
    cluster[2].persist("a", level("MEMORY_ONLY_2")).unwrap();
    assert_all("thrice", 2);
    assert_eq!(cluster[0].info("a").unwrap().version, version);
    cluster[0].persist("a", Level::OFF_HEAP).unwrap();
    assert_all("thrice", 1);
    cluster[0].persist("a", level("OFF_HEAP_2")).unwrap();
    assert_all("thrice", 2);
    cluster[2].put("a", "alone again", Level::MEMORY_ONLY).unwrap();
    assert_all("alone again", 1);
}

#[test]
fn ttl_reaches_every_copy_and_a_waiting_reader_sees_a_peers_put() {
    let cluster = Cluster::start(3, "");
    thread::scope(|scope| {
        let waiting =
            scope.spawn(|| cluster[2].wait_for("lasting", PATIENCE).unwrap().into_view().unwrap());
        cluster[0].put("lasting", "here", level("MEMORY_ONLY_2")).unwrap();
        assert_eq!(*waiting.join().unwrap(), *b"here");
    });
    let brief = PutOptions { level: level("DISK_ONLY_3"), ttl: Some(Duration::from_millis(300)) };
    cluster[0].put("lasting", "going", brief).unwrap();
    cluster.clients().for_each(assert_drains);
    cluster.clients().for_each(|store| assert!(!store.contains("lasting").unwrap()));
}

#[test]
fn full_peer_is_passed_over_and_with_none_left_the_old_value_stays() {
    let cluster = Cluster::start(3, "--memory 4MiB");
    cluster[1].put("filler 1", &noise(1, 4 * MIB), Level::MEMORY_ONLY).unwrap();
    for name in ["a", "b", "c", "d"] {
        cluster[0].put(name, &noise(2, 200 * KIB), level("MEMORY_ONLY_2")).unwrap();
        assert_eq!(cluster.holders(name), [0, 2]);
    }
    cluster[2].put("filler 2", &noise(1, 3 * MIB), Level::MEMORY_ONLY).unwrap();
    assert_fails(
        cluster[0].put("a", &noise(3, MIB), level("MEMORY_ONLY_2")),
        StoreFull,
        ":7600, cannot store",
    );
    assert_holds(&cluster[2], "a", &noise(2, 200 * KIB));
    eventually("nothing is staged", || {
        cluster.clients().all(|s| s.stats().unwrap().tiers.memory.reserved == 0)
    });
}

#[test]
fn value_larger_than_memory_is_streamed_in_bounded_memory() {
    let cluster = Cluster::start(2, "--memory 16MiB");
    let bytes = noise(1, 200 * MIB);
    cluster[0].put("large", &bytes, level("MEMORY_AND_DISK_2")).unwrap();
    assert_holds(&cluster[1], "large", &bytes);
    for node in 0..2 {
        assert!(cluster[node].stats().unwrap().tiers[Tier::Disk].stored >= bytes.len() as u64);
        assert!(kernel::status_bytes(cluster.pid(node), &["VmHWM"]) < 80 * MIB as u64);
    }
}

#[test]
fn idle_cluster_uses_no_processor() {
    let cluster = Cluster::start(3, "");
    cluster[0].put("a", "text", level("MEMORY_ONLY_2")).unwrap();
    let activity = || (0..3).map(|node| kernel::activity(cluster.pid(node))).collect::<Vec<_>>();
    eventually("no daemon wakes for a second", || {
        let before = activity();
        thread::sleep(Duration::from_secs(1));
        activity() == before
    });
}
