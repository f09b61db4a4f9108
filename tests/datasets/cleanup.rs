//! The three ways that a dataset's blocks go, and what each must leave.

use std::time::Duration;

use blockd::{Client, ErrorKind::*, Level, PersistOptions, Tier};

use crate::{counted::*, support::*};

fn fill_with_everything(store: &Client) -> blockd::Dataset {
    let runs = Counter::default();
    let saved = runs.source(store, 2, 50_000).checkpoint(Default::default()).unwrap();
    let shuffled = saved.shuffle(&["n"], 3).unwrap().persist(Level::DISK_ONLY).unwrap();
    let last = runs.plus_one(&shuffled).persist(Level::OFF_HEAP).unwrap();
    last.count().unwrap();
    assert!(store.stats().unwrap().tiers.iter().all(|(_, tier)| tier.stored > 0));
    last
}

fn assert_is_empty(store: &Client) {
    assert_drains(store);
    eventually("the index is empty", || store.stats().unwrap().index_bytes == 0);
}

#[test]
fn dropping_the_last_handle_frees_the_dataset_and_its_ancestors() {
    let store = Daemon::start("");
    let last = fill_with_everything(&store);
    drop(last.clone());
    assert_eq!(store.tier(Tier::OffHeap).blocks, 3);
    drop(last);
    assert_is_empty(&store);
}

#[test]
fn death_of_its_process_frees_a_dataset_even_while_the_daemon_is_down() {
    let owner = Role::new(|socket| {
        let _held = fill_with_everything(&Client::connect_to(socket).unwrap());
        pause();
    });
    let mut store = Daemon::start("");
    drop(owner.spawn(store.socket()).paused());
    assert_is_empty(&store);

    let alive = owner.spawn(store.socket()).paused();
    store.process.kill().unwrap();
    drop(alive);
    store.start_again();
    assert_is_empty(&store);
}

#[test]
fn forked_child_uses_and_drops_its_copy_without_harming_the_parent() {
    in_own_process(|| {
        let (store, runs) = (Daemon::start(""), Counter::default());
        let mut dataset = Some(runs.source(&store, 2, 5).cache().unwrap());
        dataset.as_ref().unwrap().partition(0).unwrap();
        fork(|| assert_is(&dataset.take().unwrap(), 0..10)).finish();
        assert_is(&dataset.take().unwrap(), 0..10);
        assert_eq!(runs.take(), 1);
        assert_is_empty(&store);
    });
}

#[test]
fn ttl_frees_partitions_and_a_descendant_computes_them_again() {
    let (store, runs) = (Daemon::start(""), Counter::default());
    let options =
        PersistOptions { ttl: Some(Duration::from_millis(200)), ..Level::MEMORY_ONLY.into() };
    let child = Counter::default().plus_one(&runs.source(&store, 2, 5).persist(options).unwrap());
    assert_is(&child, 1..11);
    assert_drains(&store);
    assert_is(&child, 1..11);
    assert_eq!(runs.take(), 4);
}

#[test]
fn named_dataset_outlives_its_process_without_what_only_that_could_use() {
    let owner = Role::new(|socket| {
        let last = fill_with_everything(&Client::connect_to(socket).unwrap());
        last.persist(named(Level::OFF_HEAP, "kept")).unwrap();
        pause();
    });
    let store = Daemon::start("");
    drop(owner.spawn(store.socket()).paused());
    eventually("its ancestors are freed", || {
        store.tier(Tier::Disk).used + store.tier(Tier::Memory).used == 0
    });
    let kept = store.dataset("kept").unwrap();
    assert!(sorted(&kept).into_iter().eq(1..100_001));
    assert_eq!(kept.lineage().unwrap().depth, 3);
    kept.unpersist().unwrap();
    assert_drains(&store);
    assert_fails(store.dataset("kept"), NotFound, "kept");
    drop(kept);
    assert_is_empty(&store);
}

#[test]
fn no_cleanup_takes_what_a_descendant_in_another_process_cannot_compute() {
    let reader = Role::new(|socket| {
        let store = Client::connect_to(socket).unwrap();
        let child = Counter::default().plus_one(&store.dataset("input").unwrap());
        pause();
        assert_is(&child, 1..11);
    });
    let store = Daemon::start("");
    for way in ["unpersist", "delete", "replace", "ttl"] {
        let options = named(Level::MEMORY_ONLY, "input");
        let input = Counter::default().source(&store, 2, 5).persist(options.clone()).unwrap();
        input.count().unwrap();
        let reading = reader.spawn(store.socket()).paused();
        match way {
            "unpersist" => drop(input.unpersist().unwrap()),
            "delete" => assert!(store.delete("input").unwrap()),
            "replace" => store.put("input", "text", Level::DISK_ONLY).unwrap(),
            _ => drop(
                input.persist(PersistOptions { ttl: Some(Duration::from_millis(1)), ..options }),
            ),
        }
        eventually("the name is gone", || store.dataset("input").is_err());
        assert_eq!(store.tier(Tier::Memory).blocks, 2, "{way}");
        reading.finish();
        delete_all(&store);
        assert_drains(&store);
    }
}
