//! What a daemon's restart keeps, and an action that runs through one.

use std::{
    sync::{Arc, Barrier},
    thread,
};

use blockd::{Client, ErrorKind::*, Level};

use crate::{counted::*, support::*};

#[test]
fn lineage_levels_and_checkpoints_survive_a_crash() {
    let reader = Role::new(|socket| {
        let store = Client::connect_to(socket).unwrap();
        let lineage = store.dataset("top").unwrap().lineage().unwrap();
        let levels: Vec<_> = lineage.datasets.iter().map(|step| step.info.level).collect();
        assert_eq!(levels, [Level::MEMORY_ONLY, Level::DISK_ONLY, Level::NONE]);
        assert!(lineage.datasets[2].info.checkpoint.is_some() && store.info("top").unwrap().lost);
        assert_fails(store.table("top"), Lost, "does not have the functions");
    });
    let mut store = Daemon::start("");
    let [read, middle, last] = [(); 3].map(|()| Counter::default());
    let saved = read.source(&store, 2, 5).checkpoint(Default::default()).unwrap();
    let on_disk = middle.plus_one(&saved).persist(Level::DISK_ONLY).unwrap();
    let top = last.plus_one(&on_disk).persist(named(Level::MEMORY_ONLY, "top")).unwrap();
    top.count().unwrap();
    store.kill_and_restart();
    reader.spawn(store.socket()).finish();
    assert!(values(&store.table("top").unwrap()).into_iter().eq(2..12));
    assert_is(&saved, 0..10);
    assert_eq!([read.take(), middle.take(), last.take()], [2, 2, 4]);
}

#[test]
fn running_action_carries_on_through_a_crash() {
    assert_eq!(reads_through_a_crash(50_000), 8);
    // The thread still has its copy of outputs as thin as these.
    assert_eq!(reads_through_a_crash(1000), 4);
}

fn reads_through_a_crash(rows: u64) -> usize {
    let (mut store, read) = (Daemon::start(""), Counter::default());
    let (gate, reached) = (Arc::new(Barrier::new(2)), Counter::default());
    let inside = gate.clone();
    let shuffled = read.source(&store, 4, rows).cache().unwrap().shuffle(&["n"], 6).unwrap();
    let stall_once = move |table| {
        if reached.add() == 1 {
            (0..2).for_each(|_| _ = inside.wait());
        }
        Ok(table)
    };
    let dataset = shuffled.map_partitions(stall_once).cache().unwrap();
    store.set_threads(1.try_into().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| assert!(sorted(&dataset).into_iter().eq(0..4 * rows)));
        gate.wait();
        store.process.kill().unwrap();
        gate.wait();
        store.start_again();
    });
    read.take()
}

#[test]
fn handle_outlives_a_wiped_directory() {
    let (mut store, read) = (Daemon::start(""), Counter::default());
    let dataset = read.plus_one(&read.source(&store, 2, 5)).persist(Level::DISK_ONLY).unwrap();
    dataset.count().unwrap();
    store.process.kill().unwrap();
    std::fs::remove_dir_all(store.dir()).unwrap();
    store.start_again();
    (0..2).for_each(|_| assert_is(&dataset, 1..11));
    assert_eq!(read.take(), 8);
}

#[test]
fn handle_that_is_dropped_while_the_daemon_is_down_is_freed_later() {
    let (mut store, read) = (Daemon::start(""), Counter::default());
    let dataset = read.source(&store, 2, 5).persist(Level::DISK_ONLY).unwrap();
    dataset.count().unwrap();
    store.process.stop().unwrap();
    drop(dataset);
    store.start_again();
    read.source(&store, 1, 1).count().unwrap();
    assert_drains(&store);
}

#[test]
fn iteration_carries_on_through_a_crash_between_partitions() {
    let mut store = Daemon::start("");
    store.set_threads(1.try_into().unwrap());
    let mut partitions = Counter::default().source(&store, 3, 5).iter_partitions();
    partitions.next().unwrap().unwrap();
    store.process.kill().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert!(partitions.flat_map(|table| values(&table.unwrap())).eq(5..15)));
        store.start_again();
    });
}
