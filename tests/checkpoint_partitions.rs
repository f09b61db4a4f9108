//! Checkpoints that are written and read one partition at a time.

use std::{fs, sync::Arc, thread};

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, NullArray, RecordBatch,
    RecordBatchIterator, RecordBatchReader,
};
use blockd::{
    ErrorKind,
    checkpoint::{Checkpoint, Options, PartitionWriter},
};
use tempfile::tempdir;

fn column(array: impl arrow_array::Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([("a", Arc::new(array) as ArrayRef, true)]).unwrap()
}

fn reader(batch: RecordBatch) -> impl RecordBatchReader {
    RecordBatchIterator::new([Ok(batch.clone())], batch.schema())
}

fn read(checkpoint: &Checkpoint, partitions: &[usize]) -> Vec<RecordBatch> {
    checkpoint.batches_of(partitions.to_vec(), None).unwrap().map(Result::unwrap).collect()
}

#[test]
fn reading_some_partitions_touches_no_other_file() {
    let dir = tempdir().unwrap();
    let partition = |number| column(Int64Array::from(vec![number as i64; 10]));
    let writer = PartitionWriter::create(dir.path(), 4, &Options::default()).unwrap();
    thread::scope(|scope| {
        for number in (0..4).rev() {
            let writer = &writer;
            scope.spawn(move || writer.write(number, reader(partition(number))).unwrap());
        }
    });
    let checkpoint = writer.commit().unwrap();
    fs::remove_file(dir.path().join("part-00000")).unwrap();
    assert_eq!(read(&checkpoint, &[3, 1]), [partition(3), partition(1)]);
    assert_eq!(checkpoint.batches_of(vec![4], None).err().unwrap().kind(), ErrorKind::Invalid);
}

#[test]
fn partitions_get_one_schema_without_any_value_changing() {
    let dir = tempdir().unwrap();
    let writer = PartitionWriter::create(dir.path(), 4, &Options::default()).unwrap();
    writer.write(0, reader(column(Float64Array::from(Vec::<f64>::new())))).unwrap();
    writer.write(1, reader(column(NullArray::new(1)))).unwrap();
    writer.write(2, reader(column(Int32Array::from(vec![7])))).unwrap();
    writer.write(3, reader(column(Int64Array::from(vec![1 << 40])))).unwrap();
    let expected = [None, Some(7), Some(1 << 40)].map(|n| column(Int64Array::from(vec![n])));
    assert_eq!(read(&writer.commit().unwrap(), &[1, 2, 3]), expected);
    Checkpoint::open(dir.path()).unwrap().verify().unwrap();
}

#[test]
fn partitions_that_disagree_or_are_missing_leave_nothing() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("new");
    for (partitions, words) in [(2, "column \"a\" is Boolean, not Int64"), (3, "2 was not written")]
    {
        let writer = PartitionWriter::create(&path, partitions, &Options::default()).unwrap();
        writer.write(0, reader(column(Int64Array::from(vec![1])))).unwrap();
        writer.write(1, reader(column(BooleanArray::from(vec![true])))).unwrap();
        let error = writer.commit().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        assert!(!path.exists());
    }
}
