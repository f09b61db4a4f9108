//! Strings and binary values, with offsets, with views or of a fixed size.
//!
//! They are stored as a [`list`], or as a [`dictionary`] whose entries are a list. The text of a
//! list may in turn be made of [`tokens`].

mod dictionary;
mod entries;
mod list;
mod rows;
mod tokens;
mod views;

use arrow_array::OffsetSizeTrait;
use arrow_buffer::Buffer;
use arrow_schema::DataType;
use rows::{Fixed, Offsets, Picked, Rows};
pub use views::stores_buffers_of;

use super::{Encoding, Input, Output, Shape, nulls, simd::vectorized, wire::require};
use crate::{
    codec::memory::Block,
    types::{Error, Result},
};

/// What the reader of some strings makes of them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// Their bytes one after another.
    Joined,
    /// Views, which share the entries of a dictionary.
    Views,
}

pub fn write(shape: Shape, buffers: &[Buffer], out: &mut Output) -> Result<()> {
    match *shape.data_type {
        DataType::Utf8 | DataType::Binary => write_offsets::<i32>(shape, buffers, out),
        DataType::LargeUtf8 | DataType::LargeBinary => write_offsets::<i64>(shape, buffers, out),
        DataType::Utf8View | DataType::BinaryView => views::write(shape, buffers, out),
        DataType::FixedSizeBinary(width) => {
            let rows = Fixed { len: shape.len, width: width as usize, bytes: &buffers[0] };
            out.plain_bytes += rows.len * rows.width;
            write_valid(shape, &rows, Layout::Joined, out).map(drop)
        }
        ref other => Err(Error::invalid(format!("no encoding takes values of {other}"))),
    }
}

fn write_offsets<O: OffsetSizeTrait>(
    shape: Shape,
    buffers: &[Buffer],
    out: &mut Output,
) -> Result<()> {
    let rows = Offsets::<O> { offsets: &buffers[0].typed_data()[..=shape.len], bytes: &buffers[1] };
    let text_bytes = write_valid(shape, &rows, Layout::Joined, out)?;
    out.plain_bytes += size_of_val(rows.offsets) + text_bytes;
    Ok(())
}

/// Writes the rows that are not null, and returns the size of the text that a reader will make.
fn write_valid(shape: Shape, rows: &impl Rows, layout: Layout, out: &mut Output) -> Result<usize> {
    fn write(rows: &impl Rows, layout: Layout, out: &mut Output) -> Result<usize> {
        if let Some(text_bytes) = dictionary::write(rows, layout, out)? {
            return Ok(text_bytes);
        }
        out.encoding(Encoding::Plain);
        list::write(rows, out)
    }
    match shape.nulls {
        Some(nulls) => write(&Picked { rows, picks: nulls.valid_indices().collect() }, layout, out),
        None => write(rows, layout, out),
    }
}

pub fn read(shape: Shape, input: &mut Input) -> Result<Vec<Buffer>> {
    let is_utf8 = shape.data_type.is_string();
    match *shape.data_type {
        DataType::Utf8 | DataType::Binary => read_offsets::<i32>(shape, is_utf8, input),
        DataType::LargeUtf8 | DataType::LargeBinary => read_offsets::<i64>(shape, is_utf8, input),
        DataType::Utf8View | DataType::BinaryView => views::read(shape, is_utf8, input),
        DataType::FixedSizeBinary(width @ 0..) => read_fixed(shape, width as usize, input),
        ref other => Err(Error::corrupt(format!("no encoding takes values of {other}"))),
    }
}

fn read_offsets<O>(shape: Shape, is_utf8: bool, input: &mut Input) -> Result<Vec<Buffer>>
where
    O: OffsetSizeTrait + bytemuck::Pod,
{
    let mut block = input.buffer(shape.len.saturating_add(1), size_of::<O>())?;
    let offsets = block.typed::<O>();
    offsets[0] = O::usize_as(0);
    let encoding = input.encoding()?;
    let text_bytes = input.number_up_to(O::MAX_OFFSET)?;
    let mut text = input.buffer(text_bytes, 1)?;
    read_joined(encoding, shape.count(), is_utf8, input, &mut text, |first, ends| {
        vectorized!(for (offset, &end) in offsets[first + 1..].iter_mut().zip(ends) {
            *offset = O::usize_as(end as usize);
        });
        Ok(())
    })?;
    if let Some(nulls) = shape.nulls {
        nulls::spread_offsets(offsets, nulls);
    }
    Ok(vec![block.into(), text.into()])
}

fn read_fixed(shape: Shape, width: usize, input: &mut Input) -> Result<Vec<Buffer>> {
    let mut slots: Block = input.buffer(shape.len, width)?;
    let text = &mut slots[..shape.count() * width];
    let encoding = input.encoding()?;
    require(input.number()? == text.len())?;
    read_joined(encoding, shape.count(), false, input, text, |first, ends| {
        require(ends.iter().zip(first + 1..).all(|(&end, rows)| end as usize == rows * width))
    })?;
    if let Some(nulls) = shape.nulls {
        nulls::spread(&mut slots, width, nulls);
    }
    Ok(vec![slots.into()])
}

/// Fills `text` with `count` strings. `take` is given where each ends, as in [`list::read_ends`].
fn read_joined(
    encoding: Encoding,
    count: usize,
    is_utf8: bool,
    input: &mut Input,
    text: &mut [u8],
    take: impl FnMut(usize, &[i64]) -> Result<()>,
) -> Result<()> {
    match encoding {
        Encoding::Plain => {
            let known = list::read_text(input, text)?;
            list::read_ends(count, text, known, is_utf8, input, take)
        }
        Encoding::Dictionary => dictionary::read_joined(count, is_utf8, input, text, take),
        other => Err(other.misplaced()),
    }
}
