//! What stays in a full store.

use std::time::Duration;

use blockd::{Dataset, ErrorKind::*, Level, Tier};

use crate::{counted::*, support::*};

/// A partition of a little under 1 MiB.
const ROWS: u64 = 130_000;

fn costing(store: &Daemon, runs: &Counter, partitions: usize, ms: u64) -> Dataset {
    runs.slow_source(store, partitions, ROWS, Duration::from_millis(ms)).cache().unwrap()
}

fn read_all(dataset: &Dataset) {
    dataset.iter_partitions().for_each(|partition| assert_eq!(partition.unwrap().rows(), ROWS));
}

#[test]
fn loop_over_twice_the_memory_hits_at_least_45_percent() {
    let (store, runs) = (Daemon::start("--memory 32MiB"), Counter::default());
    let dataset = costing(&store, &runs, 64, 0);
    read_all(&dataset);
    assert_eq!(runs.take(), 64);
    (0..10).for_each(|_| read_all(&dataset));
    let misses = runs.take();
    println!("{misses} misses in 640 reads");
    assert!(misses <= 640 * 55 / 100, "{misses} of 640");
}

#[test]
fn loop_over_two_datasets_settles_on_some_of_them() {
    let (store, runs) = (Daemon::start("--memory 16MiB"), Counter::default());
    let both = [costing(&store, &runs, 16, 4), costing(&store, &runs, 16, 4)];
    (0..4).for_each(|_| both.iter().for_each(read_all));
    runs.take();
    (0..6).for_each(|_| both.iter().for_each(read_all));
    let misses = runs.take();
    assert!(misses <= 192 * 65 / 100, "{misses} of 192");
}

#[test]
fn mix_of_cheap_and_costly_datasets_recomputes_for_half_as_long_as_lru() {
    let store = Daemon::start("--memory 16MiB");
    // Partitions and milliseconds for each. Together they are three times the memory.
    let shapes = [(6, 120), (6, 120), (12, 1), (12, 1), (12, 1)];
    let runs = shapes.map(|_| Counter::default());
    let datasets: Vec<_> =
        shapes.iter().zip(&runs).map(|(&(n, ms), runs)| costing(&store, runs, n, ms)).collect();
    let mut random = fastrand::Rng::with_seed(5);
    let (mut lru, mut seen, mut lru_ms, mut first_ms) = (Vec::new(), [false; 5], 0, 0);
    for which in (0..60).map(|_| random.usize(..shapes.len())) {
        read_all(&datasets[which]);
        let (partitions, ms) = shapes[which];
        first_ms += u64::from(!std::mem::replace(&mut seen[which], true)) * partitions as u64 * ms;
        for block in (0..partitions).map(|number| (which, number)) {
            lru_ms += u64::from(!lru.contains(&block)) * ms;
            lru.retain(|&other| other != block);
            lru.insert(0, block);
            lru.truncate(16);
        }
    }
    let ours_ms: u64 =
        shapes.iter().zip(&runs).map(|(&(_, ms), runs)| runs.take() as u64 * ms).sum();
    println!("recomputation: {} ms, and {} ms with LRU", ours_ms - first_ms, lru_ms - first_ms);
    assert!(2 * (ours_ms - first_ms) <= lru_ms - first_ms);
}

#[test]
fn costly_dataset_that_is_no_longer_used_gives_way_in_the_end() {
    let (store, runs) = (Daemon::start("--memory 4MiB"), Counter::default());
    let (old, new) = (costing(&store, &runs, 4, 60), costing(&store, &runs, 4, 5));
    read_all(&old);
    eventually("the new dataset is cached", || {
        runs.take();
        read_all(&new);
        runs.take() == 0
    });
}

#[test]
fn put_drops_unnamed_partitions_in_every_tier_and_never_named_ones() {
    let (store, runs) =
        (Daemon::start("--memory 4MiB --off-heap 4MiB --disk 4MiB"), Counter::default());
    let random = |number: usize| {
        let mut random = fastrand::Rng::with_seed(number as u64);
        Ok(batch_of((0..ROWS).map(|_| random.u64(..))))
    };
    for level in [Level::MEMORY_ONLY, Level::OFF_HEAP, Level::DISK_ONLY] {
        let dataset = runs.plus_one(&store.source(3, random).unwrap()).persist(level).unwrap();
        read_all(&dataset);
        store.put("value", &noise(1, 3 * MIB), level).unwrap();
        store.delete("value").unwrap();
        read_all(&dataset);
        assert!((5..=6).contains(&runs.take()), "{level}");
        dataset.persist(named(level, "kept")).unwrap();
        assert_fails(
            store.put("value", &noise(1, 3 * MIB), level),
            StoreFull,
            "nowhere else to go",
        );
        read_all(&dataset);
        assert_eq!(runs.take(), 0, "{level}");
        store.delete("kept").unwrap();
    }
}

#[test]
fn named_dataset_is_dropped_only_if_the_daemon_keeps_its_checkpoint() {
    let (store, runs) = (Daemon::start("--memory 4MiB"), Counter::default());
    let dir = tempfile::tempdir().unwrap();
    let dataset = costing(&store, &runs, 3, 0).checkpoint(as_step("loop", 1)).unwrap();
    store.put("value", &noise(1, 4 * MIB), Level::MEMORY_ONLY).unwrap();
    store.delete("value").unwrap();
    dataset
        .checkpoint(blockd::CheckpointOptions {
            path: Some(dir.path().into()),
            ..Default::default()
        })
        .unwrap();
    assert_fails(store.put("value", &noise(1, 4 * MIB), Level::MEMORY_ONLY), StoreFull, "nowhere");
    assert_eq!(runs.take(), 3);
}

#[test]
fn partitions_with_disk_spill_and_are_not_computed_again() {
    let (store, runs) = (Daemon::start("--memory 4MiB"), Counter::default());
    let dataset = runs.source(&store, 12, ROWS).persist(Level::MEMORY_AND_DISK).unwrap();
    read_all(&dataset);
    store.put("value", &noise(1, 4 * MIB), Level::MEMORY_ONLY).unwrap();
    store.delete("value").unwrap();
    assert_is(&dataset, 0..12 * ROWS);
    assert_eq!(runs.take(), 12);
    assert!(store.tier(Tier::Memory).blocks >= 3);
}
