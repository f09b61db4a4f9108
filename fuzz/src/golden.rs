//! The golden checkpoints, as a source of seeds.

use std::{fs, sync::Arc};

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use blockd::codec::TableDecoder;

use crate::MAX_PLAIN_BYTES;

/// As a test, this crate is part of the main one.
const DIRECTORY: &str = match cfg!(test) {
    true => concat!(env!("CARGO_MANIFEST_DIR"), "/format-spec/golden/v1"),
    false => concat!(env!("CARGO_MANIFEST_DIR"), "/../format-spec/golden/v1"),
};

/// The file of this name in each checkpoint that has one.
pub fn files(name: &str) -> Vec<Vec<u8>> {
    let mut paths: Vec<_> = fs::read_dir(DIRECTORY).unwrap().map(|e| e.unwrap().path()).collect();
    paths.sort();
    paths.iter().filter_map(|path| fs::read(path.join(name)).ok()).collect()
}

/// The first group of each column that is not too large, as a table of its own.
pub fn columns() -> Vec<RecordBatch> {
    let open = |file| TableDecoder::open(Arc::new(Buffer::from_vec(file))).ok();
    let mut columns = Vec::new();
    for table in files("part-00000").into_iter().filter_map(open) {
        for (number, usage) in table.usage().iter().enumerate() {
            if usage.plain_bytes <= MAX_PLAIN_BYTES as u64 {
                columns.extend(table.batches(Some(&[number])).unwrap().next().map(Result::unwrap));
            }
        }
    }
    columns
}
