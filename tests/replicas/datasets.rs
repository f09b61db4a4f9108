//! Datasets at a level with several copies.

use std::time::Duration;

use blockd::{Client, Level, PersistOptions};

use crate::{counted::*, level, replicated_levels, support::*};

fn blocks(cluster: &Cluster) -> u64 {
    let blocks = |store: &Client| {
        store.stats().unwrap().tiers.iter().map(|(_, tier)| tier.blocks).sum::<u64>()
    };
    cluster.clients().map(blocks).sum()
}

#[track_caller]
fn assert_is_empty(cluster: &Cluster) {
    cluster.clients().for_each(assert_drains);
    eventually("no dataset is left", || {
        cluster.clients().all(|store| store.stats().unwrap().datasets == 0)
    });
}

#[test]
fn every_level_survives_the_loss_of_any_one_daemon_with_no_recomputation() {
    let (mut cluster, runs) = (Cluster::start(3, ""), Counter::default());
    let persist = |level| runs.source(&cluster[0], 4, 20_000).persist(level).unwrap();
    let all: Vec<_> = replicated_levels().into_iter().map(persist).collect();
    all.iter().for_each(|dataset| assert_is(dataset, 0..80_000));
    assert_eq!((runs.take(), blocks(&cluster)), (8 * 4, 7 * 8 + 12));
    for node in [1, 0, 2] {
        cluster.wipe(node);
        cluster.start_node(node);
        all.iter().for_each(|dataset| assert_is(dataset, 0..80_000));
        cluster.await_health();
        assert_eq!(runs.take(), 0, "daemon {node}");
    }
    drop(all);
    assert_is_empty(&cluster);
}

#[test]
fn named_dataset_is_read_anywhere_and_outlives_its_process_and_its_daemon() {
    let (mut cluster, runs) = (Cluster::start(3, ""), Counter::default());
    for (name, level) in [("twice", level("MEMORY_ONLY_2")), ("once", Level::DISK_ONLY)] {
        runs.source(&cluster[0], 6, 100).persist(named(level, name)).unwrap().count().unwrap();
        for store in cluster.clients() {
            assert!(values(&store.table(name).unwrap()).into_iter().eq(0..600));
            let info = store.info(name).unwrap();
            assert_eq!((info.rows, info.lost, info.level), (Some(600), false, level));
        }
    }
    cluster[1].delete("once").unwrap();
    for node in 0..3 {
        cluster.wipe(node);
        cluster.clients().for_each(|store| assert_is(&store.dataset("twice").unwrap(), 0..600));
        cluster.start_node(node);
        cluster.await_health();
    }
    assert_eq!(runs.take(), 12);
    cluster[1].delete("twice").unwrap();
    cluster.clients().for_each(assert_drains);
}

#[test]
fn dataset_carries_on_with_fewer_copies_and_shows_it() {
    let (mut cluster, runs) = (Cluster::start(2, ""), Counter::default());
    cluster.kill(1);
    let dataset = runs.source(&cluster[0], 3, 10).persist(level("MEMORY_ONLY_2")).unwrap();
    (0..2).for_each(|_| assert_is(&dataset, 0..30));
    assert!(dataset.lineage().unwrap().to_string().contains("3 with too few copies"));
    assert_eq!((runs.take(), cluster[0].peers().unwrap().under_replicated), (3, 3));
    cluster.start_node(1);
    cluster.await_health();
    assert!(!dataset.lineage().unwrap().to_string().contains("too few"));

    let alone = Daemon::start("");
    let dataset = runs.source(&alone, 3, 10).persist(level("MEMORY_ONLY_2")).unwrap();
    assert_is(&dataset, 0..30);
    assert!(dataset.lineage().unwrap().to_string().contains("3 with too few copies"));
}

#[test]
fn unpersist_ttl_and_the_death_of_a_process_reach_every_copy() {
    let owner = Role::new(|socket| {
        let dataset = Counter::default().source(&Client::connect_to(socket).unwrap(), 3, 10);
        dataset.persist(level("DISK_ONLY_3")).unwrap().count().unwrap();
        pause();
    });
    let (mut cluster, runs) = (Cluster::start(3, ""), Counter::default());
    let dataset = runs.source(&cluster[0], 3, 10);
    for options in [level("DISK_ONLY_3").into(), named(level("MEMORY_ONLY_2"), "named")] {
        dataset.persist(options).unwrap().count().unwrap();
        dataset.unpersist().unwrap();
        cluster.clients().for_each(assert_drains);
        assert!(!cluster[2].contains("named").unwrap());
    }
    let brief =
        PersistOptions { ttl: Some(Duration::from_millis(300)), ..level("DISK_ONLY_3").into() };
    dataset.persist(brief).unwrap().count().unwrap();
    cluster.clients().for_each(assert_drains);
    assert_eq!(runs.take(), 9);
    drop(dataset);

    let alive = owner.spawn(cluster[0].socket()).paused();
    assert_eq!(blocks(&cluster), 9);
    cluster.kill(2);
    drop(alive);
    cluster.clients().for_each(assert_drains);
    cluster.start_node(2);
    assert_is_empty(&cluster);
}
