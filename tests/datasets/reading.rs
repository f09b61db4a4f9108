//! What is computed, and when.

use std::{error::Error as _, io, panic, sync::Barrier, thread, time::Duration};

use blockd::{Client, ErrorKind::*, Level, Tier};

use crate::{counted::*, support::*};

#[test]
fn nothing_is_computed_before_an_action_and_nothing_twice_once_it_is_persisted() {
    let store = Daemon::start("");
    for level in Level::SINGLE_COPY {
        let (read, mapped) = (Counter::default(), Counter::default());
        let dataset = mapped.plus_one(&read.source(&store, 4, 20_000)).persist(level).unwrap();
        assert_eq!((read.take(), store.tier(level.home()).blocks), (0, 0), "{level}");
        assert_eq!(dataset.count().unwrap(), 80_000);
        assert_eq!((read.take(), mapped.take(), store.tier(level.home()).blocks), (4, 4, 4));
        assert_is(&dataset, 1..80_001);
        assert_eq!((read.take(), mapped.take()), (0, 0), "{level}");
    }
}

#[test]
fn dataset_that_is_not_persisted_is_computed_for_each_action() {
    let (store, read) = (Daemon::start(""), Counter::default());
    let dataset = read.source(&store, 3, 5);
    assert_eq!((dataset.count().unwrap(), dataset.count().unwrap(), read.take()), (15, 15, 6));
}

#[test]
fn only_missing_partitions_are_computed() {
    let (store, read) = (Daemon::start(""), Counter::default());
    let dataset = read.source(&store, 6, 10).cache().unwrap();
    assert_eq!((values(&dataset.partition(2).unwrap()), read.take()), ((20..30).collect(), 1));
    assert_eq!((dataset.count().unwrap(), read.take()), (60, 5));
    assert!(lose(&store, &dataset, 'p', 4));
    assert_is(&dataset, 0..60);
    assert_eq!(read.take(), 1);
    assert_fails(dataset.partition(6), Invalid, "no partition 6");
}

#[test]
fn another_level_is_refused_until_unpersist() {
    let (store, read) = (Daemon::start(""), Counter::default());
    let dataset = read.source(&store, 2, 10).cache().unwrap().cache().unwrap();
    dataset.count().unwrap();
    assert_fails(dataset.persist(Level::DISK_ONLY), Invalid, "unpersist()");
    assert_eq!(dataset.unpersist().unwrap().level().unwrap(), Level::NONE);
    assert_eq!(store.tier(Tier::Memory).used, 0);
    assert_is(&dataset.persist(Level::DISK_ONLY).unwrap(), 0..20);
    assert_eq!((read.take(), store.tier(Tier::Disk).blocks), (4, 2));
}

#[test]
fn partition_that_does_not_fit_is_still_returned_unless_it_has_a_name() {
    let (store, read) = (Daemon::start("--memory 1MiB"), Counter::default());
    assert_is(&read.source(&store, 2, 200_000).cache().unwrap(), 0..400_000);
    let named = read.source(&store, 2, 200_000).persist(named(Level::MEMORY_ONLY, "big")).unwrap();
    assert_fails(named.count(), StoreFull, "--memory");
}

#[test]
fn shared_parent_is_computed_once_for_each_partition() {
    let (store, runs) = (Daemon::start(""), Counter::default());
    let mut ladder = runs.source(&store, 2, 3);
    for _ in 0..40 {
        ladder = ladder.zip_partitions(&runs.plus_one(&ladder), |_, larger| Ok(larger)).unwrap();
    }
    assert_is(&ladder, 40..46);
    assert_eq!(runs.take(), 2 * 41);
}

#[test]
fn partitions_stream_in_order_a_few_at_a_time() {
    let (store, read) = (Daemon::start(""), Counter::default());
    store.set_threads(3.try_into().unwrap());
    let mut partitions =
        read.source(&store, 10, 1).iter_partitions().map(|p| values(&p.unwrap())[0]);
    assert_eq!((partitions.next(), read.take()), (Some(0), 3));
    assert!(partitions.eq(1..10));
}

#[test]
fn union_and_from_table_keep_the_order_of_rows() {
    let store = Daemon::start("");
    let batches = vec![batch_of(0..3), batch_of(3..3), batch_of(3..10)];
    let table = blockd::Table::new(batches[0].schema(), batches).unwrap();
    let (first, second) =
        (store.from_table(table, 4).unwrap(), store.from_table(batch_of(10..12), 5).unwrap());
    assert_eq!(values(&first.partition(1).unwrap()), [2, 3, 4]);
    let both = first.union(std::slice::from_ref(&second)).unwrap();
    assert_eq!(both.partitions(), 9);
    assert_is(&both, 0..12);
    assert_fails(first.zip_partitions(&second, |a, _| Ok(a)), Invalid, "4 partitions with 5");
}

#[test]
fn error_of_a_function_comes_back_with_its_partition_and_stores_nothing_for_it() {
    let (store, tries) = (Daemon::start(""), Counter::default());
    let read = move |number: usize| match number == 2 && tries.add() == 0 {
        true => Err(io::Error::new(io::ErrorKind::TimedOut, "no answer").into()),
        false => Ok(batch_of([number as u64])),
    };
    let dataset = store.source(4, read).unwrap().with_label("orders").cache().unwrap();
    let error = dataset.count().unwrap_err();
    assert_eq!(
        (error.kind(), &*error.to_string()),
        (Function, "in partition 2 of orders: no answer")
    );
    assert!(error.source().unwrap().is::<io::Error>());
    assert!(!lose(&store, &dataset, 'p', 2));
    assert_is(&dataset, 0..4);
}

#[test]
fn panic_in_a_function_reaches_the_caller_and_gives_up_its_claim() {
    let (store, tries) = (Daemon::start(""), Counter::default());
    let read = move |number: usize| {
        assert!(number != 1 || tries.add() > 0, "the first try");
        Ok(batch_of([number as u64]))
    };
    let dataset = store.source(2, read).unwrap().cache().unwrap();
    assert!(panic::catch_unwind(panic::AssertUnwindSafe(|| dataset.count())).is_err());
    assert_is(&dataset, 0..2);
}

#[test]
fn concurrent_actions_compute_each_partition_once() {
    let (store, read) = (Daemon::start(""), Counter::default());
    let dataset = read.slow_source(&store, 4, 10, Duration::from_millis(30)).cache().unwrap();
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| assert_is(&dataset, 0..40))));
    assert_eq!(read.take(), 4);
}

#[test]
fn waiter_takes_over_from_a_process_that_dies_computing() {
    in_own_process(|| {
        let (store, parent) = (Daemon::start(""), std::process::id());
        let marker = store.dir().join("child is computing");
        let (started, read) = (marker.clone(), Counter::default());
        let runs = read.clone();
        let dataset = store.source(1, move |_| {
            runs.add();
            if std::process::id() != parent {
                std::fs::write(&started, "")?;
                thread::sleep(Duration::from_millis(300));
                // SAFETY: `_exit` has no preconditions.
                unsafe { libc::_exit(0) }
            }
            Ok(batch_of(0..3))
        });
        let dataset = dataset.unwrap().cache().unwrap();
        let child = fork(|| drop(dataset.count()));
        eventually("the child is computing", || marker.exists());
        assert_is(&dataset, 0..3);
        assert_eq!(read.take(), 1);
        child.finish();
    });
}

#[test]
fn unpersist_revokes_the_right_to_compute() {
    let store = Daemon::start("");
    let gate = std::sync::Arc::new(Barrier::new(2));
    let inside = gate.clone();
    let dataset = store.source(1, move |_| Ok(((inside.wait(), inside.wait()), batch_of(0..3)).1));
    let dataset = dataset.unwrap().cache().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert_is(&dataset, 0..3));
        gate.wait();
        dataset.unpersist().unwrap().cache().unwrap();
        gate.wait();
    });
    assert_eq!(store.tier(Tier::Memory).blocks, 0);
}

#[test]
fn damaged_block_is_recomputed_with_lineage_and_corrupt_without() {
    let reader = Role::new(|socket| {
        let dataset = Client::connect_to(socket).unwrap().dataset("noise").unwrap();
        assert_fails(dataset.collect(), Corrupt, "damaged");
        assert_fails(dataset.collect(), Lost, "does not have the functions");
    });
    let (store, runs) = (Daemon::start(""), Counter::default());
    let noise = || {
        std::iter::repeat_with({
            let mut random = fastrand::Rng::with_seed(1);
            move || random.u64(..)
        })
        .take(500_000)
    };
    let counter = runs.clone();
    let dataset = store.source(1, move |_| Ok((counter.add(), batch_of(noise())).1)).unwrap();
    dataset.persist(named(Level::DISK_ONLY, "noise")).unwrap().count().unwrap();
    let damage = || store.sst_files("chunks").iter().for_each(|file| flip_a_byte(file));
    damage();
    assert!(values(&dataset.collect().unwrap()).into_iter().eq(noise()));
    assert_eq!(runs.take(), 2);
    damage();
    reader.spawn(store.socket()).finish();
}

#[test]
fn named_dataset_is_a_table_to_every_other_call() {
    let reader = Role::new(|socket| {
        let store = Client::connect_to(socket).unwrap();
        let info = store.info("counts").unwrap();
        assert_eq!((info.rows, info.partitions, info.lost), (Some(30), Some(3), false));
        let table = store.table("counts").unwrap();
        store.persist("counts", Level::OFF_HEAP).unwrap();
        assert_eq!(store.stats().unwrap().tiers.off_heap.blocks, 3);
        store.put("copy", store.open("counts").unwrap(), Level::MEMORY_ONLY).unwrap();
        assert_eq!(store.list("").unwrap().len(), 2);
        store.delete("counts").unwrap();
        for table in [table.select(&["n"]).unwrap(), table, store.table("copy").unwrap()] {
            assert!(table.rows() == 30 && values(&table).into_iter().eq(0..30));
        }
        assert_is(&store.dataset("copy").unwrap(), 0..30);
    });
    let (store, read) = (Daemon::start(""), Counter::default());
    read.source(&store, 3, 10).persist(named(Level::DISK_ONLY, "counts")).unwrap().count().unwrap();
    reader.spawn(store.socket()).finish();
    assert_fails(store.put("\0p", "text", Level::MEMORY_ONLY), Invalid, "NUL");
}

#[test]
fn name_that_is_taken_goes_from_one_whole_value_to_the_next() {
    let (store, read) = (Daemon::start(""), Counter::default());
    store.put("counts", &batch_of(7..9), Level::DISK_ONLY).unwrap();
    let failing =
        store.source(2, |number| if number == 0 { Ok(batch_of(0..1)) } else { Err("no".into()) });
    assert_fails(failing.unwrap().persist(named(Level::DISK_ONLY, "counts")), Function, "no");
    assert_eq!(values(&store.table("counts").unwrap()), [7, 8]);
    read.source(&store, 2, 2).persist(named(Level::DISK_ONLY, "counts")).unwrap();
    assert_eq!((values(&store.table("counts").unwrap()), read.take()), (vec![0, 1, 2, 3], 2));
}
