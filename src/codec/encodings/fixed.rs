//! Values of a fixed width, as 64-bit integers. A float is taken by its bits.

use arrow_schema::DataType;

use super::{
    Input, Output, Shape,
    ints::{self, Float, Plan},
    nulls,
    simd::vectorized,
    wire::require,
};
use crate::{codec::memory::Block, types::Result};

const WORD_BYTES: usize = 8;

pub fn write(shape: Shape, width: usize, slots: &[u8], out: &mut Output) -> Result<()> {
    let slots = &slots[..shape.len * width];
    out.plain_bytes += slots.len();
    let gathered = shape.nulls.map(|nulls| nulls::gather(slots, width, nulls));
    let values = gathered.as_deref().unwrap_or(slots);
    let plan = match shape.data_type {
        DataType::Float32 => Plan::floats(Float::Single),
        DataType::Float64 => Plan::floats(Float::Double),
        _ => Plan::integers(),
    };
    let unsigned = shape.data_type.is_unsigned_integer() || shape.data_type.is_floating();
    match (width, unsigned) {
        (1, true) => write_words(values, plan, out, |v| u8::from_le_bytes(*v).into()),
        (1, false) => write_words(values, plan, out, |v| i8::from_le_bytes(*v).into()),
        (2, true) => write_words(values, plan, out, |v| u16::from_le_bytes(*v).into()),
        (2, false) => write_words(values, plan, out, |v| i16::from_le_bytes(*v).into()),
        (4, true) => write_words(values, plan, out, |v| u32::from_le_bytes(*v).into()),
        (4, false) => write_words(values, plan, out, |v| i32::from_le_bytes(*v).into()),
        (8, _) => write_words(values, plan, out, |v| i64::from_le_bytes(*v)),
        (16, _) => write_wide::<16>(values, out),
        _ => write_wide::<32>(values, out),
    }
}

fn write_words<const WIDTH: usize>(
    values: &[u8],
    plan: Plan,
    out: &mut Output,
    word: impl Fn(&[u8; WIDTH]) -> i64,
) -> Result<()> {
    let values = values.as_chunks().0;
    ints::write_pages(values.len(), plan, out, |first, page| {
        vectorized!(for (slot, value) in page.iter_mut().zip(&values[first..]) {
            *slot = word(value);
        })
    })
}

/// Most decimals would fit in one word, and then only that is stored.
fn write_wide<const WIDTH: usize>(values: &[u8], out: &mut Output) -> Result<()> {
    let word = |value: &[u8; WIDTH], place: usize| i64::from_le_bytes(value.as_chunks().0[place]);
    let beyond_sign = vectorized!(values.as_chunks().0.iter().fold(0, |bits, value| {
        let sign = word(value, 0) >> 63;
        (1..WIDTH / WORD_BYTES).fold(bits, |bits, place| bits | word(value, place) ^ sign)
    }));
    let words = if beyond_sign == 0 { 1 } else { WIDTH / WORD_BYTES };
    out.bytes.push(words as u8);
    (0..words).try_for_each(|place| write_words(values, Plan::integers(), out, |v| word(v, place)))
}

pub fn read(shape: Shape, width: usize, input: &mut Input) -> Result<Block> {
    let mut slots = input.buffer(shape.len, width)?;
    let values = &mut slots[..shape.count() * width];
    match width {
        1 => read_words(input, bytemuck::cast_slice_mut(values), |v, word| *v = word as u8),
        2 => read_words(input, bytemuck::cast_slice_mut(values), |v, word| *v = word as u16),
        4 => read_words(input, bytemuck::cast_slice_mut(values), |v, word| *v = word as u32),
        8 => read_words(input, bytemuck::cast_slice_mut(values), |v, word| *v = word),
        16 => read_wide::<2>(input, bytemuck::cast_slice_mut(values)),
        _ => read_wide::<4>(input, bytemuck::cast_slice_mut(values)),
    }?;
    if let Some(nulls) = shape.nulls {
        nulls::spread(&mut slots, width, nulls);
    }
    Ok(slots)
}

fn read_words<T>(input: &mut Input, values: &mut [T], store: impl Fn(&mut T, i64)) -> Result<()> {
    ints::read_pieces(values.len(), input, |first, piece| {
        vectorized!(store_all(&mut values[first..], piece, &store));
        Ok(())
    })
}

#[inline(always)]
fn store_all<T>(slots: &mut [T], words: &[i64], store: impl Fn(&mut T, i64)) {
    slots.iter_mut().zip(words).for_each(|(slot, &word)| store(slot, word));
}

fn read_wide<const WORDS: usize>(input: &mut Input, values: &mut [i64]) -> Result<()> {
    let values = values.as_chunks_mut::<WORDS>().0;
    let words = usize::from(input.byte()?);
    require(words == 1 || words == WORDS)?;
    read_words(input, values, |value, word| {
        *value = std::array::from_fn(|place| if place == 0 { word } else { word >> 63 });
    })?;
    (1..words).try_for_each(|place| read_words(input, values, |value, word| value[place] = word))
}
