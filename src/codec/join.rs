//! Joins tiny batches, each of which costs its readers more than its rows do.

use std::{iter, mem};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, SchemaRef};
use arrow_select::concat::concat_batches;

use super::{arrays, table::joinable};
use crate::types::Result;

/// A batch is tiny if its columns have less than this on average.
const TINY_COLUMN_BYTES: usize = 8 << 10;

const MAX_JOINED_BYTES: usize = 4 << 20;

/// Each batch that waits may keep a large parent alive.
const MAX_JOINED_BATCHES: usize = 1024;

/// The same rows, with each run of tiny batches as one. The batches must have `schema`'s columns.
pub fn join_tiny(
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let is_exact = |kind: &DataType| joinable(kind) && !matches!(kind, DataType::Dictionary(..));
    let may_join = schema.fields().iter().all(|field| is_exact(field.data_type()));
    let (mut batches, mut ahead) = (batches.fuse(), None);
    iter::from_fn(move || {
        let (mut run, mut run_bytes) = (Vec::new(), 0);
        while run_bytes < MAX_JOINED_BYTES && run.len() < MAX_JOINED_BATCHES {
            let batch = match mem::take(&mut ahead).map(Ok).or_else(|| batches.next()) {
                Some(Ok(batch)) if may_join => batch,
                None => break,
                other => return other,
            };
            let bytes: usize = batch.columns().iter().map(|array| arrays::measure(array)).sum();
            if bytes >= TINY_COLUMN_BYTES * batch.num_columns() {
                if run.is_empty() {
                    return Some(Ok(batch));
                }
                ahead = Some(batch);
                break;
            }
            run_bytes += bytes;
            run.push(batch);
        }
        match run.len() {
            0 | 1 => run.pop().map(Ok),
            _ => Some(concat_batches(&schema, &run).map_err(Into::into)),
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, Int64Array};

    use super::*;

    #[test]
    fn tiny_batches_are_joined_in_order_and_large_ones_are_left_alone() {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..10_000));
        let whole = RecordBatch::try_from_iter([("n", numbers)]).unwrap();
        let cuts = [0, 3, 3, 10, 5000, 9990, 9995, 10_000];
        let pieces = cuts.windows(2).map(|cut| Ok(whole.slice(cut[0], cut[1] - cut[0])));
        let joined: Vec<_> = join_tiny(whole.schema(), pieces).map(Result::unwrap).collect();
        assert_eq!(
            joined.iter().map(RecordBatch::num_rows).collect::<Vec<_>>(),
            [10, 4990, 4990, 10]
        );
        assert_eq!(concat_batches(&whole.schema(), &joined).unwrap(), whole);
    }
}
