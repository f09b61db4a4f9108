//! The demonstration of a dataset's three ways back: the store, a checkpoint, and computing.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use arrow_array::{Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
use blockd::Dataset;

use crate::{
    Result,
    harness::{Daemon, timed},
    report::show_seconds,
};

const PARTITIONS: usize = 8;
const ROWS: i64 = 1_000_000;

fn values(batches: &[RecordBatch]) -> Vec<i64> {
    let columns = batches.iter().map(|batch| batch.column(0).as_primitive::<Int64Type>());
    columns.flat_map(|column| column.values().iter().copied()).collect()
}

pub fn run(daemon: &mut Daemon) -> Result<()> {
    let computations = Arc::new(AtomicUsize::new(0));
    let counter = computations.clone();
    let roots = daemon.source(PARTITIONS, move |number| {
        counter.fetch_add(1, Ordering::Relaxed);
        let first = number as i64 * ROWS;
        let roots = Int64Array::from_iter_values((first..first + ROWS).map(i64::isqrt));
        Ok(RecordBatch::try_from_iter([("root", Arc::new(roots) as _)])?)
    })?;
    let roots = roots.with_label("square roots").cache()?;
    let expected = roots.collect()?.collect()?;
    println!(
        "\nA cached dataset takes {} computations to fill.",
        computations.swap(0, Ordering::Relaxed)
    );

    let read = |when: &str, roots: &Dataset| -> Result<()> {
        let (table, took) = timed(|| Ok(roots.collect()?))?;
        if values(&table.collect()?) != values(&expected) {
            return Err(format!("the dataset differs {when}").into());
        }
        let count = computations.swap(0, Ordering::Relaxed);
        println!("  {when:<52} {:>10}  {count} computations, equal", show_seconds(took));
        Ok(())
    };
    let mut crash = || {
        daemon.process.kill()?;
        daemon.start_again()
    };
    read("from the cache", &roots)?;
    crash()?;
    read("after a crash, from its lineage", &roots)?;
    roots.checkpoint(Default::default())?;
    crash()?;
    read("after a checkpoint and a crash, from the checkpoint", &roots)?;
    println!("{}", roots.lineage()?);
    Ok(())
}
