//! Datasets of numbers that count how often their functions run.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use arrow_array::{RecordBatch, UInt64Array, cast::AsArray, types::UInt64Type};
use blockd::{CheckpointOptions, Client, Dataset, Level, PersistOptions, Table};

use crate::support::numbers;

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::Relaxed)
    }

    /// How many runs there have been since it was last asked.
    pub fn take(&self) -> usize {
        self.0.swap(0, Ordering::Relaxed)
    }

    /// The numbers from zero up, `rows` to a partition.
    pub fn source(&self, store: &Client, partitions: usize, rows: u64) -> Dataset {
        self.slow_source(store, partitions, rows, Duration::ZERO)
    }

    pub fn slow_source(
        &self,
        store: &Client,
        partitions: usize,
        rows: u64,
        time: Duration,
    ) -> Dataset {
        let counter = self.clone();
        let read = move |number: usize| {
            counter.add();
            thread::sleep(time);
            Ok(numbers(number as u64 * rows..(number as u64 + 1) * rows))
        };
        store.source(partitions, read).unwrap()
    }

    pub fn plus_one(&self, parent: &Dataset) -> Dataset {
        let counter = self.clone();
        parent.map_partitions(move |table| {
            counter.add();
            Ok(batch_of(values(&table).into_iter().map(|n| n + 1)))
        })
    }
}

pub fn batch_of(values: impl IntoIterator<Item = u64>) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(UInt64Array::from_iter_values(values)) as _)])
        .unwrap()
}

/// The first column.
pub fn values(table: &Table) -> Vec<u64> {
    let of_batch =
        |batch: RecordBatch| batch.column(0).as_primitive::<UInt64Type>().values().to_vec();
    table.collect().unwrap().into_iter().flat_map(of_batch).collect()
}

pub fn sorted(dataset: &Dataset) -> Vec<u64> {
    let mut all = values(&dataset.collect().unwrap());
    all.sort_unstable();
    all
}

#[track_caller]
pub fn assert_is(dataset: &Dataset, expected: std::ops::Range<u64>) {
    assert!(values(&dataset.collect().unwrap()).into_iter().eq(expected));
}

pub fn named(level: Level, name: &str) -> PersistOptions {
    PersistOptions { name: Some(name.into()), ..level.into() }
}

pub fn as_step(name: &str, step: u64) -> CheckpointOptions {
    CheckpointOptions {
        name: Some(name.into()),
        meta: Some(step.to_string()),
        ..Default::default()
    }
}

/// Deletes a block by the name that `format-spec/protocol.md` gives it.
pub fn lose(store: &Client, dataset: &Dataset, letter: char, number: usize) -> bool {
    store.delete(&format!("\0{letter}{}{number}", dataset.id().simple())).unwrap()
}
