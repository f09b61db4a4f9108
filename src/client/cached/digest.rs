//! 128-bit hashes of bulk data, for the keys of cached results.
//!
//! They are XXH3, which reads every byte and makes no claim against someone who seeks a collision.

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, cast::AsArray, make_array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use arrow_select::filter::filter;
use rayon::prelude::*;
use twox_hash::XxHash3_128;

use crate::types::{Result, parallel};

/// What one thread hashes at a time. It is part of the hash, and the number of threads is not.
const PIECE_BYTES: usize = 1 << 20;

/// How many values of a column are converted at a time.
const STEP_ROWS: usize = 16 << 10;

/// The hash of some bytes, made on all cores.
pub fn bytes(bytes: &[u8]) -> u128 {
    if bytes.len() <= PIECE_BYTES {
        return XxHash3_128::oneshot(bytes);
    }
    let pieces = bytes.par_chunks(PIECE_BYTES).map(XxHash3_128::oneshot);
    combined(&parallel::pool().install(|| pieces.collect::<Vec<_>>()))
}

fn combined(digests: &[u128]) -> u128 {
    XxHash3_128::oneshot_with_seed(1, bytemuck::cast_slice(digests))
}

/// The hash of a table's values, made with a column to a core. It is the same wherever the batches
/// begin, and whatever lies under a null. It does not cover the schema.
pub fn rows(batches: &[RecordBatch]) -> Result<u128> {
    let column = |number| {
        let mut column = Column::default();
        batches.iter().try_for_each(|batch| column.add(batch.column(number)))?;
        Ok(column.finish())
    };
    let numbers = 0..batches.first().map_or(0, RecordBatch::num_columns);
    let rows = batches.iter().map(RecordBatch::num_rows).sum::<usize>();
    let mut digests: Vec<_> = match rows {
        0 => Vec::new(),
        1..STEP_ROWS => numbers.map(column).collect::<Result<_>>()?,
        _ => parallel::pool()
            .install(|| numbers.into_par_iter().map(column).collect::<Result<_>>())?,
    };
    digests.push(rows as u128);
    Ok(combined(&digests))
}

/// Each part is a stream of its own, so that it does not matter where an array ends.
#[derive(Default)]
struct Column {
    rows: usize,
    null_rows: XxHash3_128,
    lengths: XxHash3_128,
    values: XxHash3_128,
    /// The order of categories, and those that no row has, are part of the value.
    dictionaries: Vec<u128>,
}

impl Column {
    fn add(&mut self, array: &ArrayRef) -> Result<()> {
        if !array.is_empty() {
            self.add_dictionaries(array)?;
        }
        let step = |start| array.slice(start, STEP_ROWS.min(array.len() - start));
        (0..array.len()).step_by(STEP_ROWS).try_for_each(|start| self.add_values(step(start)))
    }

    fn add_dictionaries(&mut self, array: &ArrayRef) -> Result<()> {
        if let Some(dictionary) = array.as_any_dictionary_opt() {
            let mut entries = Self::default();
            entries.add(dictionary.values())?;
            let digest = entries.finish();
            if !self.dictionaries.contains(&digest) {
                self.dictionaries.push(digest);
            }
            return Ok(());
        }
        let data = array.to_data();
        let mut children = data.child_data().iter().cloned().map(make_array);
        children.try_for_each(|child| self.add_dictionaries(&child))
    }

    fn add_values(&mut self, mut array: ArrayRef) -> Result<()> {
        let first_row = self.rows;
        self.rows += array.len();
        if let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            let rows: Vec<_> = (!nulls.inner()).set_indices().map(|at| first_row + at).collect();
            self.null_rows.write(bytemuck::cast_slice(&rows));
            array = filter(&array, &BooleanArray::new(nulls.into_inner(), None))?;
        }
        match array.data_type() {
            _ if array.is_empty() => {}
            DataType::Utf8 => self.add_each(array.as_string::<i32>().iter().flatten()),
            DataType::LargeUtf8 => self.add_each(array.as_string::<i64>().iter().flatten()),
            DataType::Utf8View => self.add_each(array.as_string_view().iter().flatten()),
            other => match other.primitive_width() {
                Some(width) => {
                    let data = array.to_data();
                    let values = &data.buffers()[0][data.offset() * width..];
                    self.values.write(&values[..data.len() * width]);
                }
                // Arrow's row format has one spelling for each value of any other type.
                None => {
                    let converter = RowConverter::new(vec![SortField::new(other.clone())])?;
                    self.add_each(converter.convert_columns(&[array])?.iter());
                }
            },
        }
        Ok(())
    }

    fn add_each(&mut self, values: impl Iterator<Item: AsRef<[u8]>>) {
        let (mut lengths, mut bytes) = (Vec::new(), Vec::new());
        for value in values {
            lengths.push(value.as_ref().len());
            bytes.extend_from_slice(value.as_ref());
        }
        self.lengths.write(bytemuck::cast_slice(&lengths));
        self.values.write(&bytes);
    }

    fn finish(mut self) -> u128 {
        let streams = [&self.null_rows, &self.lengths, &self.values];
        self.dictionaries.extend(streams.map(XxHash3_128::finish_128));
        combined(&self.dictionaries)
    }
}
