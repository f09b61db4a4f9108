//! Values that say which they are, so that a reader can check every byte with no other knowledge.

use std::{fmt, ops::Range, sync::Arc};

use arrow_array::{RecordBatch, UInt64Array, cast::AsArray, types::UInt64Type};
use blockd::{Client, Dataset, Result};
use serde::{Deserialize, Serialize};

const LEN_BITS: u32 = 24;
const ROW_BYTES: usize = 16;
const PARTITIONS: u64 = 3;

/// A serial number above a length.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Value(u64);

impl Value {
    pub fn new(serial: u64, len: usize) -> Self {
        Self(serial << LEN_BITS | len.max(ROW_BYTES) as u64)
    }

    fn len(self) -> usize {
        (self.0 % (1 << LEN_BITS)) as usize
    }

    fn rows(self) -> u64 {
        (self.len() / ROW_BYTES) as u64
    }

    /// Every second value compresses.
    fn word(self, position: u64) -> u64 {
        let position = position >> (4 * ((self.0 >> LEN_BITS) & 1));
        mix(self.0.wrapping_add(position.wrapping_mul(0x9E37_79B9_7F4A_7C15)))
    }

    pub fn bytes(self) -> Vec<u8> {
        let mut words: Vec<_> =
            (0..self.len().div_ceil(8) as u64).map(|at| self.word(at)).collect();
        words[0] = self.0;
        bytemuck::cast_slice(&words)[..self.len()].to_vec()
    }

    pub fn table(self) -> RecordBatch {
        self.batch(0..self.rows())
    }

    fn batch(self, rows: Range<u64>) -> RecordBatch {
        let ids = UInt64Array::from_value(self.0, (rows.end - rows.start) as usize);
        let words = UInt64Array::from_iter_values(rows.map(|row| self.word(row)));
        RecordBatch::try_from_iter([("id", Arc::new(ids) as _), ("n", Arc::new(words) as _)])
            .unwrap()
    }

    /// The rows of [`Self::table`], through a shuffle.
    pub fn dataset(self, store: &Client) -> Result<Dataset> {
        let edge = move |number: usize| self.rows() * number as u64 / PARTITIONS;
        let read = move |number| Ok(self.batch(edge(number)..edge(number + 1)));
        store.source(PARTITIONS as usize, read)?.shuffle(&["n"], 2)
    }

    /// The value that these are all the bytes of.
    pub fn of_bytes(bytes: &[u8]) -> Option<Self> {
        let value = Self(u64::from_ne_bytes(*bytes.first_chunk()?));
        (value.len() == bytes.len() && value.bytes() == bytes).then_some(value)
    }

    /// The value that these are all the rows of, in any order.
    pub fn of_rows(batches: &[RecordBatch]) -> Option<Self> {
        let column = |at: usize| {
            let arrays = batches.iter().map(move |b| b.column(at).as_primitive::<UInt64Type>());
            arrays.flat_map(|array| array.values().iter().copied())
        };
        let digest = |sum: u64, word| sum.wrapping_add(mix(word));
        let value = Self(column(0).next()?);
        let expected = (0..value.rows()).map(|row| value.word(row)).fold(0, digest);
        (column(0).all(|id| id == value.0) && column(1).fold(0, digest) == expected)
            .then_some(value)
    }
}

fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 31).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    word ^ word >> 29
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:x} of {} bytes", self.0 >> LEN_BITS, self.len())
    }
}
