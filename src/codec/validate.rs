//! Checks arrays that Arrow has not: those that come through its C interface.

use arrow_array::RecordBatch;
use arrow_buffer::ArrowNativeType;
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{ArrowError, DataType};

use super::work;
use crate::types::{Context, Result};

/// A column of text is checked on all cores, in runs of rows of at least this size.
const TEXT_RUN_BYTES: usize = 4 << 20;

/// Refuses batches with bad offsets, keys or text, which the encoders and readers rely on.
pub fn validate(batches: &[RecordBatch]) -> Result<()> {
    let columns =
        batches.iter().flat_map(|batch| batch.schema_ref().fields().iter().zip(batch.columns()));
    // A slice reports the size of its parent.
    let size = |batch: &RecordBatch| {
        batch
            .get_array_memory_size()
            .min(batch.num_rows().saturating_mul(batch.num_columns() << 10))
    };
    let bytes = batches.iter().map(|batch| size(batch) as u64).sum();
    work::map(columns.collect(), bytes, |(field, column)| {
        check(&column.to_data()).context(|| format!("column {:?} is not valid Arrow", field.name()))
    })
    .map(drop)
}

fn check(data: &ArrayData) -> Result<(), ArrowError> {
    check_node(data)?;
    data.child_data().iter().try_for_each(check)
}

/// As [`ArrayData::validate_data`], which leaves out the values of the children.
pub(super) fn check_node(data: &ArrayData) -> Result<(), ArrowError> {
    data.validate()?;
    data.validate_nulls()?;
    let is_sound = match data.data_type() {
        DataType::Utf8 => is_sound_text::<i32>(data),
        DataType::LargeUtf8 => is_sound_text::<i64>(data),
        DataType::Utf8View => are_sound_views(data),
        DataType::List(_) => is_sound_list::<i32>(data),
        DataType::LargeList(_) => is_sound_list::<i64>(data),
        _ => false,
    };
    if is_sound { Ok(()) } else { data.validate_values() }
}

/// [`ArrayData::validate`] has found the first offset and the last within the items.
fn is_sound_list<O: ArrowNativeType>(data: &ArrayData) -> bool {
    !data.is_empty() && is_sorted(&data.buffer::<O>(0)[..=data.len()])
}

fn is_sorted<O: ArrowNativeType>(offsets: &[O]) -> bool {
    // A fold has no early exit, so it is vectorised.
    offsets.iter().zip(&offsets[1..]).fold(true, |all, (a, b)| all & (a <= b))
}

/// Several times quicker than Arrow's check.
fn is_sound_text<O: ArrowNativeType>(data: &ArrayData) -> bool {
    if data.is_empty() {
        return true;
    }
    let (rows, text) = (data.len(), data.buffers()[1].as_slice());
    let offsets = &data.buffer::<O>(0)[..=rows];
    let bytes = offsets[rows].as_usize().saturating_sub(offsets[0].as_usize());
    let step = rows.div_ceil((bytes / TEXT_RUN_BYTES).max(1));
    let runs = (0..rows).step_by(step).map(|first| &offsets[first..=rows.min(first + step)]);
    work::map(runs.collect(), bytes as u64, |run| Ok(is_sound_run(run, text)))
        .is_ok_and(|verdicts| !verdicts.contains(&false))
}

fn is_sound_run<O: ArrowNativeType>(offsets: &[O], text: &[u8]) -> bool {
    let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    let on_boundaries =
        |text: &str| offsets.iter().all(|at| text.is_char_boundary(at.as_usize() - start));
    text.get(start..end).is_some_and(|bytes| {
        is_sorted(offsets)
            && (bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok_and(on_boundaries))
    })
}

/// Several times quicker than Arrow's check, which decodes each value on its own.
fn are_sound_views(data: &ArrayData) -> bool {
    /// For each length, the bits that a view of so much inline ASCII cannot have.
    const NOT_ASCII: [u128; 13] = {
        let (mut masks, mut len) = ([!0 << 32; 13], 1);
        while len < masks.len() {
            masks[len] = masks[len - 1] & !(0x7F << (24 + 8 * len));
            len += 1;
        }
        masks
    };
    let (views, buffers) = (&data.buffer::<u128>(0)[..data.len()], &data.buffers()[1..]);
    // A short slice of a long array is quicker to check value by value.
    let is_all_ascii = buffers.iter().map(|buffer| buffer.len()).sum::<usize>()
        <= 256 * views.len()
        && buffers.iter().all(|buffer| buffer.is_ascii());
    let is_text = |bytes: &[u8]| simdutf8::basic::from_utf8(bytes).is_ok();
    views.iter().all(|&view| match view as u32 {
        len @ ..=MAX_INLINE_VIEW_LEN => {
            view & NOT_ASCII[len as usize] == 0 || {
                let bytes = view.to_le_bytes();
                let (text, padding) = bytes[4..].split_at(len as usize);
                is_text(text) && padding.iter().all(|&byte| byte == 0)
            }
        }
        len => {
            let ByteView { prefix, buffer_index, offset, .. } = view.into();
            let range = offset as usize..offset as usize + len as usize;
            buffers.get(buffer_index as usize).and_then(|buffer| buffer.get(range)).is_some_and(
                |bytes| {
                    bytes.first_chunk() == Some(&prefix.to_le_bytes())
                        && (is_all_ascii || is_text(bytes))
                },
            )
        }
    })
}

#[cfg(test)]
mod tests {
    use arrow_array::{Array, StringArray, StringViewArray};
    use arrow_buffer::Buffer;

    use super::*;

    #[test]
    fn long_text_is_refused_whichever_offset_cuts_a_character() {
        let rows = vec!["é".repeat(TEXT_RUN_BYTES / 4); 7];
        let sound = StringArray::from_iter_values(rows).into_data();
        assert!(is_sound_text::<i32>(&sound));
        for row in 0..=7 {
            let mut offsets = sound.buffer::<i32>(0).to_vec();
            offsets[row] += if row == 0 { 1 } else { -1 };
            let buffers = vec![Buffer::from_vec(offsets), sound.buffers()[1].clone()];
            // SAFETY: it is only validated, never read as an array.
            let damaged =
                unsafe { sound.clone().into_builder().buffers(buffers).build_unchecked() };
            assert!(check(&damaged).is_err(), "offset {row}");
        }
    }

    #[test]
    fn damaged_text_is_judged_as_arrow_judges_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let ascii = ["", "a", "twelve bytes", "thirteen byte", "a good deal longer than that"];
        let accented = ["", "é", "douze octét", "treize octéts", "ça, c'est bien plus long"];
        let mut refused = 0;
        for round in 0..20_000 {
            let values = if round % 2 == 0 { ascii } else { accented };
            let sound = match random.bool() {
                true => StringViewArray::from_iter_values(values).into_data(),
                false => StringArray::from_iter_values(values).into_data(),
            };
            let mut buffers = sound.buffers().to_vec();
            let buffer = &mut buffers[random.usize(..2)];
            let mut bytes = buffer.to_vec();
            bytes[random.usize(..buffer.len())] ^= 1 << random.u8(..8);
            *buffer = Buffer::from_slice_ref(bytes);
            // SAFETY: it is only validated, never read as an array.
            let damaged = unsafe { sound.into_builder().buffers(buffers).build_unchecked() };
            assert_eq!(check(&damaged).is_ok(), damaged.validate_full().is_ok(), "round {round}");
            refused += usize::from(check(&damaged).is_err());
        }
        assert!((5_000..19_000).contains(&refused), "{refused}");
    }
}
