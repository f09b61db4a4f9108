//! Checks arrays that Arrow has not: those that come through its C interface.

use arrow_array::RecordBatch;

use super::work;
use crate::types::{Context, Result};

/// Refuses batches with bad offsets, keys or text, which the encoders and readers rely on.
pub fn validate(batches: &[RecordBatch]) -> Result<()> {
    let columns =
        batches.iter().flat_map(|batch| batch.schema_ref().fields().iter().zip(batch.columns()));
    let bytes = batches.iter().map(|batch| batch.get_array_memory_size() as u64).sum();
    work::map(columns.collect(), bytes, |(field, column)| {
        column
            .to_data()
            .validate_full()
            .context(|| format!("column {:?} is not valid Arrow", field.name()))
    })
    .map(drop)
}
