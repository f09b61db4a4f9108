//! Checkpoints of gigabytes. They have a process of their own, so that its memory can be measured.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use arrow_array::{cast::AsArray, *};
use arrow_buffer::OffsetBuffer;
use blockd::checkpoint::{Options, write_table};
use tempfile::tempdir;

static ALONE: Mutex<()> = Mutex::new(());

fn status_bytes(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    1024 * line.trim().trim_end_matches(" kB").parse::<usize>().unwrap()
}

/// How far `work` raises the resident set.
fn growth_bytes(work: impl FnOnce()) -> usize {
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = status_bytes("VmRSS:");
    work();
    status_bytes("VmHWM:").saturating_sub(before)
}

#[test]
fn incompressible_gigabyte_streams_both_ways_in_under_256_mib() {
    assert_streams_in_256_mib(10, 50_000, 270);
}

#[test]
fn very_wide_table_streams_both_ways_in_under_256_mib() {
    assert_streams_in_256_mib(6000, 25, 200);
}

fn assert_streams_in_256_mib(columns: usize, batch_rows: usize, count: usize) {
    let _alone = ALONE.lock();
    let batch = |seed| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let column = |number| {
            let values = Int64Array::from_iter_values((0..batch_rows).map(|_| random.i64(..)));
            (format!("c{number}"), Arc::new(values) as ArrayRef)
        };
        RecordBatch::try_from_iter((0..columns).map(column))
    };
    let dir = tempdir().unwrap();
    let batches = RecordBatchIterator::new((0..count).map(batch), batch(0).unwrap().schema());
    let (mut checkpoint, mut rows) = (None, 0);
    let writing =
        growth_bytes(|| checkpoint = write_table(dir.path(), batches, &Options::default()).ok());
    let batches = checkpoint.unwrap().batches(None).unwrap();
    let reading = growth_bytes(|| rows = batches.map(|batch| batch.unwrap().num_rows()).sum());
    assert_eq!(rows, count * batch_rows);
    assert!(writing.max(reading) < 256 << 20, "{writing} to write, {reading} to read");
}

#[test]
fn string_column_of_over_2_gib_comes_back() {
    const ROW_BYTES: usize = 1000;
    const ROWS: usize = (2 << 30) / ROW_BYTES + 50_000;
    let _alone = ALONE.lock();
    let mut text = vec![b'.'; ROWS * ROW_BYTES];
    for (number, row) in text.chunks_mut(ROW_BYTES).enumerate() {
        row[..8].copy_from_slice(format!("{number:8}").as_bytes());
    }
    let offsets = OffsetBuffer::from_repeated_length(ROW_BYTES, ROWS);
    let strings = LargeStringArray::new(offsets, text.into(), None);
    let table =
        RecordBatch::try_from_iter([("text", Arc::new(strings.clone()) as ArrayRef)]).unwrap();

    let dir = tempdir().unwrap();
    let batches = RecordBatchIterator::new([Ok(table.clone())], table.schema());
    let checkpoint = write_table(dir.path(), batches, &Options::default()).unwrap();
    let mut start = 0;
    for batch in checkpoint.batches(None).unwrap().map(Result::unwrap) {
        assert!(*batch.column(0).as_string() == strings.slice(start, batch.num_rows()));
        start += batch.num_rows();
    }
    assert_eq!(start, ROWS);
}
