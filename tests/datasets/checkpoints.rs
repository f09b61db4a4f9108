//! Checkpoints that cut the lineage.

use std::fs;

use blockd::{CheckpointOptions, Client, ErrorKind::*, Level, Tier};

use crate::{common::files, counted::*, support::*};

fn automatic_checkpoints(store: &Daemon) -> usize {
    let kept = fs::read_dir(store.dir().join("checkpoints")).into_iter().flatten();
    kept.map(|dir| files(&dir.unwrap().path()).len()).sum()
}

#[test]
fn checkpoint_of_a_dataset_that_is_not_cached_computes_each_partition_once_and_cuts() {
    let (store, runs) = (Daemon::start(""), Counter::default());
    let parent = runs.source(&store, 4, 10).cache().unwrap();
    let dataset = runs.plus_one(&parent);
    drop(parent);
    assert_eq!(dataset.lineage().unwrap().depth, 2);
    dataset.checkpoint(Default::default()).unwrap();
    assert_is(&dataset, 1..41);
    assert_eq!((runs.take(), dataset.lineage().unwrap().depth), (8, 1));
    let stats = store.stats().unwrap();
    assert_eq!((stats.datasets, stats.tiers.memory.used), (1, 0));
    assert!(stats.tiers.disk.stored > 0 && stats.tiers.disk.stored == stats.tiers.disk.used);
}

#[test]
fn cache_comes_before_the_checkpoint_which_refills_it() {
    let (store, runs, dir) = (Daemon::start(""), Counter::default(), tempfile::tempdir().unwrap());
    let options = CheckpointOptions { path: Some(dir.path().into()), ..Default::default() };
    let dataset = runs.source(&store, 3, 10).cache().unwrap().checkpoint(options).unwrap();
    assert!(lose(&store, &dataset, 'p', 1));
    assert_is(&dataset, 0..30);
    files(dir.path()).iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_is(&dataset, 0..30);
    assert_eq!(runs.take(), 3);
}

#[test]
fn lazy_checkpoint_is_written_by_the_next_action_on_a_descendant() {
    let (store, runs) = (Daemon::start(""), Counter::default());
    let lazy = CheckpointOptions { lazy: true, ..as_step("lazy", 1) };
    let child = Counter::default().plus_one(&runs.source(&store, 3, 10).checkpoint(lazy).unwrap());
    assert_eq!((runs.take(), store.contains("lazy").unwrap()), (0, false));
    assert_is(&child, 1..31);
    assert_is(&child, 1..31);
    assert_eq!((runs.take(), store.contains("lazy").unwrap()), (3, true));
}

#[test]
fn checkpoint_outlives_its_handle_while_a_child_needs_it() {
    let (store, runs) = (Daemon::start(""), Counter::default());
    let parent = runs.source(&store, 2, 10).checkpoint(Default::default()).unwrap();
    let child = Counter::default().plus_one(&parent).cache().unwrap();
    child.count().unwrap();
    drop(parent);
    assert!(lose(&store, &child, 'p', 0));
    assert_is(&child, 1..21);
    assert_eq!((runs.take(), automatic_checkpoints(&store)), (2, 1));
    drop(child);
    assert_eq!(automatic_checkpoints(&store), 0);
    assert_drains(&store);
}

#[test]
fn damage_after_the_cut_is_corrupt_and_names_the_file() {
    let (store, runs, dir) = (Daemon::start(""), Counter::default(), tempfile::tempdir().unwrap());
    let at = |name| CheckpointOptions { path: Some(dir.path().join(name)), ..as_step(name, 0) };
    let dataset = runs.source(&store, 2, 1000).checkpoint(at("a")).unwrap();
    flip_a_byte(&dir.path().join("a/part-00001"));
    assert_eq!(dataset.partition(0).unwrap().rows(), 1000);
    assert_fails(dataset.count(), Corrupt, "a/part-00001");

    runs.source(&store, 2, 1000).checkpoint(at("b")).unwrap();
    fs::remove_dir_all(dir.path().join("a")).unwrap();
    assert_fails(dataset.count(), Corrupt, "a/part-0000");
    fs::rename(dir.path().join("b"), dir.path().join("a")).unwrap();
    assert_fails(dataset.count(), Corrupt, "does not belong");
    drop(dataset);
    assert_fails(store.dataset("a").unwrap().count(), Corrupt, "is now another checkpoint");
    assert_fails(store.dataset("b").unwrap().count(), Corrupt, "no such directory");
    assert_eq!(store.restore_dataset(dir.path().join("a")).unwrap().meta().unwrap(), "0");
}

#[test]
fn checkpoint_that_fails_leaves_the_lineage_and_the_name_as_they_were() {
    let (store, runs) = (Daemon::start("--disk 64KiB"), Counter::default());
    runs.source(&store, 2, 5).checkpoint(as_step("loop", 1)).unwrap();
    let failing =
        store.source(2, |number| if number == 0 { Ok(batch_of(0..1)) } else { Err("no".into()) });
    assert_fails(failing.unwrap().checkpoint(as_step("loop", 2)), Function, "no");
    let large = store.from_table(batch_of((0..20_000).map(|_| fastrand::u64(..))), 1).unwrap();
    assert_fails(large.checkpoint(as_step("loop", 3)), StoreFull, "--disk");
    assert_eq!(large.count().unwrap(), 20_000);
    let resumed = store.dataset("loop").unwrap();
    assert_is(&resumed, 0..10);
    assert_eq!((resumed.meta().unwrap(), automatic_checkpoints(&store)), ("1".into(), 1));
}

#[test]
fn killed_loop_resumes_from_its_last_step_and_its_unfinished_checkpoint_goes() {
    let looper = Role::new(|socket| {
        let (store, runs) = (Client::connect_to(socket).unwrap(), Counter::default());
        let mut state = runs.source(&store, 2, 5);
        for step in 1..=3 {
            state = runs.plus_one(&state).checkpoint(as_step("loop", step)).unwrap();
        }
        store.set_threads(1.try_into().unwrap());
        let stuck = state.map_partitions(|table| Ok((pause(), table).1));
        stuck.checkpoint(as_step("loop", 4)).unwrap();
    });
    let store = Daemon::start("");
    let looping = looper.spawn(store.socket()).paused();
    assert_eq!(automatic_checkpoints(&store), 2);
    drop(looping);
    let resumed = store.dataset("loop").unwrap();
    assert_eq!(resumed.meta().unwrap(), "3");
    assert_is(&resumed, 3..13);
    eventually("the unfinished checkpoint is gone", || automatic_checkpoints(&store) == 1);
}

#[test]
fn path_that_a_killed_writer_left_can_be_used_again_and_one_in_use_cannot() {
    let at = |socket: &std::path::Path| CheckpointOptions {
        path: Some(socket.with_file_name("step")),
        ..Default::default()
    };
    let writer = Role::new(|socket| {
        let store = Client::connect_to(socket).unwrap();
        store.set_threads(1.try_into().unwrap());
        let stuck = store.source(9, |number| Ok(((number == 5).then(pause), batch_of(0..1)).1));
        stuck.unwrap().checkpoint(at(socket)).unwrap();
    });
    let store = Daemon::start("");
    let (writing, dataset) =
        (writer.spawn(store.socket()).paused(), Counter::default().source(&store, 2, 5));
    assert_fails(dataset.checkpoint(at(store.socket())), Invalid, "already exists");
    drop(writing);
    assert_is(&dataset.checkpoint(at(store.socket())).unwrap(), 0..10);
    assert_eq!(files(&store.dir().join("step")).len(), 3);
}

#[test]
fn ten_thousand_iterations_with_checkpoints_level_off() {
    let (store, runs) = (Daemon::start(""), Counter::default());
    let mut state = runs.source(&store, 2, 100);
    for step in 1..=10_000 {
        state = runs.plus_one(&state).persist(Level::MEMORY_AND_DISK).unwrap();
        state.count().unwrap();
        if step % 100 == 0 {
            assert_eq!(state.lineage().unwrap().depth, 101);
            state.checkpoint(as_step("loop", step)).unwrap();
            let stats = store.stats().unwrap();
            assert_eq!((stats.datasets, stats.tiers.memory.blocks), (1, 2));
            assert!(stats.index_bytes < 4096 && store.tier(Tier::Disk).used < 16_384, "{stats:?}");
        }
    }
    assert_is(&state, 10_000..10_200);
    assert_eq!((runs.take(), automatic_checkpoints(&store)), (20_002, 1));
}

#[test]
fn publishing_over_one_version_fails_if_the_name_has_another() {
    let store = Daemon::start("");
    let dataset = store.spread_dataset("filled elsewhere", 1, blockd::Level::DISK_ONLY).unwrap();
    let column: arrow_array::ArrayRef = std::sync::Arc::new(arrow_array::Int64Array::from(vec![1]));
    let batch = arrow_array::RecordBatch::try_from_iter([("n", column)]).unwrap();
    let _pinned = dataset.pin().unwrap();
    dataset.fill(0, || (&batch).into()).unwrap();
    store.put("name", "another job's", blockd::Level::DISK_ONLY).unwrap();
    assert_fails(dataset.publish("name", Some(0)), Invalid, "another job");
    assert_holds(&store, "name", b"another job's");
    dataset.publish("name", Some(store.info("name").unwrap().version)).unwrap();
    assert_eq!(store.table("name").unwrap().rows(), 1);
}
