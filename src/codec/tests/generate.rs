//! Seeded arrays of every layout, with the patterns that the encodings look for.

use std::sync::Arc;

use arrow_array::{types::*, *};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer, i256};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, IntervalUnit, TimeUnit};
use fastrand::Rng;

/// An array of any type, nested up to `depth` times.
pub fn array(random: &mut Rng, len: usize, depth: usize) -> ArrayRef {
    let nulls = nulls(random, len);
    let field =
        |name, array: &ArrayRef| Arc::new(Field::new(name, array.data_type().clone(), true));
    match random.usize(..if depth == 0 { 10 } else { 15 }) {
        0..=3 => fixed(random, len, nulls),
        4 | 5 => floats(random, len, nulls),
        6..=8 => strings(random, len, nulls),
        9 => {
            let bits = integers(random, len).into_iter().map(|value| value & 1 == 1);
            Arc::new(BooleanArray::new(bits.collect(), nulls))
        }
        10 => {
            let offsets = OffsetBuffer::<i32>::from_lengths((0..len).map(|_| random.usize(..3)));
            let items = array(random, offsets[len] as usize, depth - 1);
            Arc::new(ListArray::new(field("item", &items), offsets, items, nulls))
        }
        11 => {
            let items = array(random, 2 * len, depth - 1);
            Arc::new(FixedSizeListArray::new(field("item", &items), 2, items, nulls))
        }
        12 => {
            let [a, b] = [(); 2].map(|()| array(random, len, depth - 1));
            Arc::new(StructArray::new(
                vec![field("a", &a), field("b", &b)].into(),
                vec![a, b],
                nulls,
            ))
        }
        13 => {
            let (keys, values) = (strings(random, len, None), array(random, len, depth - 1));
            let key = Arc::new(Field::new("key", keys.data_type().clone(), false));
            let fields = vec![key, field("value", &values)];
            let entries = StructArray::new(fields.into(), vec![keys, values], None);
            let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
            let offsets = OffsetBuffer::from_lengths((0..len).map(|row| row % 2 * 2));
            Arc::new(MapArray::new(entry, offsets, entries, nulls, false))
        }
        _ => {
            let keys = integers(random, len).into_iter().map(|value| value.rem_euclid(300) as i16);
            let keys = Int16Array::new(keys.collect(), nulls);
            Arc::new(DictionaryArray::new(keys, array(random, 300, 0)))
        }
    }
}

fn nulls(random: &mut Rng, len: usize) -> Option<NullBuffer> {
    let share = *random.choice(&[0.0, 0.0, 0.0, 0.001, 0.3, 0.99, 1.0]).unwrap();
    (share > 0.0).then(|| (0..len).map(|_| random.f32() >= share).collect())
}

fn integers(random: &mut Rng, len: usize) -> Vec<i64> {
    let shift = random.u32(..64);
    let some = |random: &mut Rng| random.i64(..) >> shift;
    let mut values: Vec<_> = match random.usize(..8) {
        0 => vec![some(random); len],
        1 => (0..len).map(|_| some(random)).collect(),
        2 => (0..len).map(|_| (random.f64().powi(-2) as i64) << (shift % 3)).collect(),
        3 => {
            let add = |sum: &mut i64, delta| Some(std::mem::replace(sum, sum.wrapping_add(delta)));
            integers(random, len).into_iter().scan(some(random), add).collect()
        }
        4 => {
            let run = random.usize(2..40);
            let heads = integers(random, len / run + 1);
            (0..len).map(|row| heads[row / run]).collect()
        }
        5 => {
            let count = 1 << random.u32(1..11);
            let entries = integers(random, count);
            (0..len).map(|_| entries[skewed(random, count)]).collect()
        }
        6 => {
            let (base, step) = (some(random), random.i64(2..1_000_000));
            let scale = |steps: i64| steps.wrapping_mul(step).wrapping_add(base);
            integers(random, len).into_iter().map(scale).collect()
        }
        _ => integers(random, len / 5 + 1).into_iter().cycle().take(len).collect(),
    };
    if len > 0 && random.u8(..5) == 0 {
        for extreme in [i64::MIN, i64::MAX, 0, -1] {
            values[random.usize(..len)] = extreme;
        }
    }
    values
}

fn skewed(random: &mut Rng, count: usize) -> usize {
    ((count as f64).powf(random.f64()) as usize - 1).min(count - 1)
}

fn fixed(random: &mut Rng, len: usize, nulls: Option<NullBuffer>) -> ArrayRef {
    use DataType::*;
    let types = [
        Int8,
        UInt8,
        Int16,
        Float16,
        Date32,
        UInt32,
        Int64,
        UInt64,
        Float64,
        Float32,
        Timestamp(TimeUnit::Nanosecond, None),
        Decimal128(38, 2),
        Decimal256(76, 0),
        Interval(IntervalUnit::MonthDayNano),
        FixedSizeBinary(3),
        FixedSizeBinary(20),
    ];
    let data_type = random.choice(types).unwrap();
    let width = match data_type {
        FixedSizeBinary(width) => width as usize,
        _ => data_type.primitive_width().unwrap(),
    };
    let factor = if random.bool() { i256::ONE } else { i256::MAX / i256::from(977) };
    let widen = |value: i64| i256::from(value).wrapping_mul(factor).to_le_bytes();
    let values = integers(random, len).into_iter().flat_map(|v| widen(v).into_iter().take(width));
    let array = ArrayData::builder(data_type).len(len).nulls(nulls);
    make_array(
        array.add_buffer(Buffer::from_slice_ref(values.collect::<Vec<_>>())).build().unwrap(),
    )
}

fn floats(random: &mut Rng, len: usize, nulls: Option<NullBuffer>) -> ArrayRef {
    let odd = [f64::NAN, -f64::NAN, -0.0, f64::INFINITY, 5e-324, f64::MAX, 0.1 + 0.2];
    let (power, odd_share) = (10f64.powi(random.i32(0..=6)), random.f32().powi(8));
    let digits = integers(random, len);
    let float = |digits: i64| match random.f32() < odd_share {
        true => *random.choice(&odd).unwrap(),
        false => (digits % 1_000_000) as f64 / power,
    };
    let values: Vec<_> = digits.into_iter().map(float).collect();
    match random.bool() {
        true => Arc::new(Float64Array::new(values.into(), nulls)),
        false => Arc::new(Float32Array::new(values.iter().map(|&v| v as f32).collect(), nulls)),
    }
}

/// Sentences of up to `max_words` words, from a vocabulary of `count`.
pub fn sentences(random: &mut Rng, len: usize, count: usize, max_words: usize) -> Vec<String> {
    let letters = if random.bool() { "abcdefgh\0" } else { "abcdeé語🦀" };
    let letters: Vec<_> = letters.chars().collect();
    let word = |_| -> String {
        let len = skewed(random, 20);
        (0..len).map(|_| *random.choice(&letters).unwrap()).collect()
    };
    let words: Vec<_> = (0..count).map(word).collect();
    let sentence = |_| {
        let len = random.usize(1..=max_words);
        (0..len).map(|_| &*words[skewed(random, count)]).collect::<Vec<_>>().join(" ")
    };
    (0..len).map(sentence).collect()
}

fn strings(random: &mut Rng, len: usize, nulls: Option<NullBuffer>) -> ArrayRef {
    let (count, max_words) = (1 << random.u32(..12), *random.choice(&[1, 1, 2, 12]).unwrap());
    let rows = sentences(random, len, count, max_words);
    let array: ArrayRef = match random.usize(..5) {
        0 => Arc::new(StringArray::from_iter_values(rows)),
        1 => Arc::new(LargeStringArray::from_iter_values(rows)),
        2 => Arc::new(BinaryArray::from_iter_values(rows)),
        3 => Arc::new(GenericByteViewArray::<BinaryViewType>::from_iter_values(rows)),
        _ => Arc::new(StringViewArray::from_iter_values(rows)),
    };
    make_array(array.into_data().into_builder().nulls(nulls).build().unwrap())
}
