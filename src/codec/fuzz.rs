//! What the targets in `fuzz/` need of the codec's insides. It is no part of the API.

use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::{
    encodings::{self, Input, Output, Shape},
    memory::Block,
};
use crate::types::Result;

/// The leaf for an array that has no children and no offset, and its plain size.
pub fn write_leaf(array: &ArrayData, compact: bool) -> Result<(Vec<u8>, usize)> {
    let mut out = Output { compact, ..Output::default() };
    let shape = Shape { data_type: array.data_type(), len: array.len(), nulls: array.nulls() };
    encodings::write(shape, array.buffers(), &mut out)?;
    Ok((out.bytes, out.plain_bytes))
}

/// The buffers of the leaf that `stored` starts with, which may take up to `plain_bytes`.
///
/// They are cut from a copy of `memory` while it lasts, and then allocated one by one.
pub fn read_leaf(
    stored: &[u8],
    (data_type, len, nulls): (&DataType, usize, Option<&NullBuffer>),
    plain_bytes: usize,
    memory: &[u8],
) -> Result<Vec<Buffer>> {
    let mut block = Block::new(memory.len())?;
    block.copy_from_slice(memory);
    encodings::read(Shape { data_type, len, nulls }, &mut Input::new(stored, plain_bytes, block))
}
