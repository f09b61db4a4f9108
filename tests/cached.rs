//! The compute-once call, against real daemons.

#[path = "common/mod.rs"]
#[allow(dead_code, reason = "each test binary uses its own share")]
mod common;
#[path = "store/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "each test binary uses its own share")]
mod support;

use std::{
    sync::{
        Arc, Barrier,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use blockd::{Client, Error, ErrorKind, Level, Result, Table, digest};
use support::{Daemon, assert_fails};

const FLAGS: &str = "--memory 16MiB --off-heap 64MiB --disk 256MiB";

fn cached(store: &Client, key: &str, compute: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    store.cached("f", key, Level::default(), compute).map(|view| view.to_vec())
}

#[test]
fn one_caller_computes_and_another_takes_over_when_it_fails() {
    let (daemon, runs) = (Daemon::start(FLAGS), AtomicUsize::new(0));
    let store: &Client = &daemon;
    let compute = || {
        thread::sleep(Duration::from_millis(50));
        if runs.fetch_add(1, Relaxed) == 0 { Err(Error::invalid("no")) } else { Ok(vec![7]) }
    };
    let outcomes = thread::scope(|scope| {
        let callers = [(); 8].map(|()| scope.spawn(|| cached(store, "key", compute)));
        callers.map(|caller| caller.join().unwrap())
    });
    assert_eq!(outcomes.iter().flatten().collect::<Vec<_>>(), [&[7]; 7]);
    assert_eq!(runs.into_inner(), 2);
    let [info] = &store.cached_functions().unwrap()[..] else { panic!("there is one function") };
    assert_eq!((&*info.function, info.entries, info.hits), ("f", 1, 6));
    assert!(info.saved_ms >= 300);
}

#[test]
fn a_table_outlives_a_killed_daemon_until_it_is_forgotten() {
    let mut daemon = Daemon::start(FLAGS);
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2])) as _)]);
    let (batch, runs) = (batch.unwrap(), AtomicUsize::new(0));
    let call = |store: &Client| {
        let table = store.cached_table("f", "key", Level::default(), || {
            runs.fetch_add(1, Relaxed);
            Table::new(batch.schema(), vec![batch.clone()])
        });
        assert_eq!(table.unwrap().collect().unwrap(), std::slice::from_ref(&batch));
        runs.load(Relaxed)
    };
    assert_eq!(call(&daemon), 1);
    daemon.kill_and_restart();
    assert_eq!(call(&daemon), 1);
    assert_eq!(daemon.forget("f", "").unwrap(), 1);
    assert_eq!(call(&daemon), 2);
}

#[test]
fn callers_that_wait_for_each_other_in_a_ring_all_finish() {
    let (daemon, all_computing) = (Daemon::start(FLAGS), &Barrier::new(3));
    let store: &Client = &daemon;
    thread::scope(|scope| {
        for (outer, inner) in [("a", "b"), ("b", "c"), ("c", "a")] {
            let compute = move || {
                all_computing.wait();
                cached(store, inner, || Ok(vec![1]))
            };
            scope.spawn(move || assert_eq!(cached(store, outer, compute).unwrap(), [1]));
        }
    });
}

#[test]
fn a_result_that_does_not_fit_is_returned_and_a_cheap_one_is_evicted_first() {
    let store = Daemon::start(FLAGS);
    let is_computed = |key: &str, bytes| {
        let mut is_computed = false;
        let result = store.cached("f", key, Level::MEMORY_ONLY, || {
            is_computed = true;
            Ok::<_, Error>(vec![1; bytes])
        });
        assert_eq!(result.unwrap().len(), bytes);
        is_computed
    };
    assert!(is_computed("huge", 32 << 20) && is_computed("huge", 32 << 20));
    let slot = |key: &str| store.slot("f", key).unwrap();
    for (key, cost_s) in [("dear", 1000), ("cheap", 1), ("new", 100)] {
        let (value, cost) = (vec![1; 6 << 20], Duration::from_secs(cost_s));
        slot(key).store((&value).into(), &[], Level::MEMORY_ONLY.into(), cost).unwrap();
    }
    assert_eq!(
        ["dear", "cheap", "new"].map(|key| slot(key).has_value().unwrap()),
        [true, false, true]
    );
    assert_fails(store.slot("f", &"k".repeat(2000)), ErrorKind::Invalid, "Use a digest");
}

#[test]
fn a_digest_covers_every_value_and_not_the_batches() {
    let batch = |words: [Option<&str>; 3]| {
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some(3)]));
        let words: ArrayRef = Arc::new(StringArray::from(words.to_vec()));
        RecordBatch::try_from_iter([("n", numbers), ("word", words)]).unwrap()
    };
    let whole = batch([Some("ab"), Some("c"), None]);
    let expected = digest::rows(std::slice::from_ref(&whole)).unwrap();
    assert_eq!(digest::rows(&[whole.slice(0, 1), whole.slice(1, 2)]).unwrap(), expected);
    for other in [[Some("a"), Some("bc"), None], [Some("ab"), None, Some("c")]] {
        assert_ne!(digest::rows(&[batch(other)]).unwrap(), expected);
    }
    let mut bytes = vec![0; 5 << 20];
    let before = digest::bytes(&bytes);
    bytes[3 << 20] = 1;
    assert_ne!(digest::bytes(&bytes), before);
}

#[test]
fn example_in_the_manual_runs() -> Result<()> {
    let (store, image) = (Daemon::start(FLAGS), vec![7; 100]);
    let shrink = |image: &[u8]| Ok::<_, Error>(image[..10].to_vec());
    let key = format!("v1 {:032x}", blockd::digest::bytes(&image));
    let small = store.cached("thumbnail", &key, Level::default(), || shrink(&image))?;
    assert_eq!(*small, [7; 10]);
    let page = include_str!("../docs/cached.md").split_once("```rust\n").unwrap().1;
    let mut example = page.lines().take_while(|&line| line != "```");
    assert!(example.all(|line| include_str!("cached.rs").contains(line)));
    Ok(())
}
