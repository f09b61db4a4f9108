//! Checks arrays that Arrow has not: those that come through its C interface.

use arrow_array::RecordBatch;
use arrow_buffer::ArrowNativeType;
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};

use super::work;
use crate::types::{Context, Result};

/// Refuses batches with bad offsets, keys or text, which the encoders and readers rely on.
pub fn validate(batches: &[RecordBatch]) -> Result<()> {
    let columns =
        batches.iter().flat_map(|batch| batch.schema_ref().fields().iter().zip(batch.columns()));
    let bytes = batches.iter().map(|batch| batch.get_array_memory_size() as u64).sum();
    work::map(columns.collect(), bytes, |(field, column)| {
        check(&column.to_data()).context(|| format!("column {:?} is not valid Arrow", field.name()))
    })
    .map(drop)
}

fn check(data: &ArrayData) -> Result<(), ArrowError> {
    data.validate()?;
    data.validate_nulls()?;
    let is_sound_text = match data.data_type() {
        DataType::Utf8 => is_sound_text::<i32>(data),
        DataType::LargeUtf8 => is_sound_text::<i64>(data),
        _ => false,
    };
    if !is_sound_text {
        data.validate_values()?;
    }
    data.child_data().iter().try_for_each(check)
}

/// Several times quicker than Arrow's check, which also reads all of a slice's parent.
fn is_sound_text<O: ArrowNativeType>(data: &ArrayData) -> bool {
    if data.is_empty() {
        return true;
    }
    let offsets = &data.buffer::<O>(0)[..=data.len()];
    // A fold has no early exit, so it is vectorised.
    let is_sorted = offsets.iter().zip(&offsets[1..]).fold(true, |all, (a, b)| all & (a <= b));
    let (start, end) = (offsets[0].as_usize(), offsets[data.len()].as_usize());
    let on_boundaries =
        |text: &str| offsets.iter().all(|at| text.is_char_boundary(at.as_usize() - start));
    data.buffers()[1].get(start..end).is_some_and(|bytes| {
        is_sorted && (bytes.is_ascii() || str::from_utf8(bytes).is_ok_and(on_boundaries))
    })
}
