//! One leaf, given straight to its decoder.
//!
//! | bytes | an input has |
//! |---|---|
//! | 1 | the type, as its place in the target's list |
//! | 1 | the logarithm of the plain size that the leaf may take |
//! | 3 | its length |
//! | 1 + *n* | *n*, and a pattern of validity bits that repeats; with none, there are no nulls |
//! | the rest | the leaf |

use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use blockd::{
    Error, Result,
    codec::fuzz::{read_leaf, write_leaf},
};
use fastrand::Rng;

use crate::{MAX_PLAIN_BYTES, generate, golden, memory};

/// Enough for three pages of integers.
const MAX_LEN: usize = 300_000;

/// A leaf that is accepted is a valid array, and shows nothing of what its memory held before.
pub fn run(types: &[DataType], input: &[u8]) -> Result<()> {
    let cut_short = || Error::invalid("the input has no header");
    let (&[data_type, log, a, b, c, pattern_len], rest) =
        input.split_first_chunk().ok_or_else(cut_short)?;
    let (pattern, stored) = rest.split_at_checked(pattern_len.into()).ok_or_else(cut_short)?;
    let data_type = &types[usize::from(data_type) % types.len()];
    let plain_bytes = 1 << (u32::from(log) % (MAX_PLAIN_BYTES.ilog2() + 1));
    let len = u32::from_le_bytes([a, b, c, 0]) as usize % MAX_LEN;
    let nulls = nulls(pattern, len);
    memory::declare(plain_bytes);

    // Buffers that are allocated one by one have ends that the sanitizer knows.
    let read = |memory| read_leaf(stored, (data_type, len, nulls.as_ref()), plain_bytes, memory);
    let buffers = read(&[])?;
    let room = buffers.iter().map(|buffer| buffer.len().next_multiple_of(64)).sum();
    assert!(read(&vec![0xa5; room]).unwrap() == buffers, "stale memory shows through");
    let array = ArrayData::builder(data_type.clone()).len(len).nulls(nulls.clone());
    array.buffers(buffers).build().unwrap();
    Ok(())
}

fn nulls(pattern: &[u8], len: usize) -> Option<NullBuffer> {
    let repeats = len.div_ceil(8 * pattern.len().max(1));
    let bits = || BooleanBuffer::new(pattern.repeat(repeats).into(), 0, len);
    (!pattern.is_empty()).then(|| bits().into())
}

/// The input for a leaf.
pub fn input(
    data_type: usize,
    plain_bytes: usize,
    len: usize,
    pattern: &[u8],
    leaf: &[u8],
) -> Vec<u8> {
    let log = plain_bytes.next_power_of_two().ilog2() as u8;
    let [a, b, c, _] = (len as u32).to_le_bytes();
    [&[data_type as u8, log, a, b, c, pattern.len() as u8], pattern, leaf].concat()
}

/// What the encoder makes of the golden columns and the generated arrays that have these types.
pub fn seeds(types: &[DataType]) -> Vec<Vec<u8>> {
    let random = &mut Rng::with_seed(0);
    let mut arrays: Vec<ArrayRef> = golden::columns().iter().map(|c| c.column(0).clone()).collect();
    for number in 0..300 {
        let len = random.usize(..if number % 4 == 0 { 2000 } else { 300 });
        arrays.push(generate::array(random, len, 0));
    }
    let seed = |array: &ArrayRef| {
        let data_type = types.iter().position(|data_type| data_type == array.data_type())?;
        let len = array.len().min(MAX_LEN - 1);
        let pattern: Vec<_> = (0..array.null_count().min(9)).map(|_| random.u8(..)).collect();
        let array = array.to_data().into_builder().len(len).nulls(nulls(&pattern, len));
        let (leaf, plain_bytes) = write_leaf(&array.build().unwrap(), random.bool()).unwrap();
        (plain_bytes <= MAX_PLAIN_BYTES)
            .then(|| input(data_type, plain_bytes, len, &pattern, &leaf))
    };
    arrays.iter().filter_map(seed).collect()
}
