//! String views. They are stored as other strings are, unless they share a great many bytes.

use arrow_buffer::Buffer;
use arrow_data::{ArrayData, MAX_INLINE_VIEW_LEN, validate_binary_view, validate_string_view};

use super::{
    Layout, list,
    rows::{MASKS, Rows, Views, head},
    write_valid,
};
use crate::{
    codec::{
        encodings::{Encoding, Input, Output, Shape, bytes, fixed, ints, nulls, wire::malformed},
        memory::Block,
    },
    types::{Error, Result},
};

const VIEW_BYTES: usize = 16;

/// The most that the offset in a view can reach.
const MAX_TEXT_BYTES: usize = i32::MAX as usize;

/// Views that share their bytes are spelled out only up to this much text.
const MAX_SHARED_BYTES: usize = 16 << 20;

/// Whether the buffers of these views would be stored whole, and not only the bytes that are used.
pub fn stores_buffers_of(views: &ArrayData) -> bool {
    !can_spell_out(&rows(views.len(), views.buffers()))
}

fn rows(len: usize, buffers: &[Buffer]) -> Views<'_> {
    Views { views: &buffers[0].typed_data()[..len], buffers: &buffers[1..] }
}

fn can_spell_out(rows: &Views) -> bool {
    let (views, held) =
        (size_of_val(rows.views), rows.buffers.iter().map(Buffer::len).sum::<usize>());
    let limit = (2 * (views + held)).clamp(MAX_SHARED_BYTES, MAX_TEXT_BYTES);
    let at_most = rows.len().saturating_mul(held.max(VIEW_BYTES));
    at_most <= limit || rows.text_bytes() <= limit
}

pub fn write(shape: Shape, buffers: &[Buffer], out: &mut Output) -> Result<()> {
    let rows = rows(shape.len, buffers);
    if can_spell_out(&rows) {
        let text_bytes = write_valid(shape, &rows, Layout::Views, out)?;
        out.plain_bytes += size_of_val(rows.views) + text_bytes;
        return Ok(());
    }
    out.encoding(Encoding::Views);
    fixed::write(shape, VIEW_BYTES, &buffers[0], out)?;
    out.number(rows.buffers.len());
    rows.buffers.iter().try_for_each(|buffer| {
        out.plain_bytes += buffer.len();
        out.number(buffer.len());
        bytes::write_text(buffer, out)
    })
}

pub fn read(shape: Shape, is_utf8: bool, input: &mut Input) -> Result<Vec<Buffer>> {
    let encoding = input.encoding()?;
    if encoding == Encoding::Views {
        return read_as_they_were(shape, is_utf8, input);
    }
    let mut block = input.buffer(shape.len, VIEW_BYTES)?;
    let views = &mut block.typed::<u128>()[..shape.count()];
    let text = match encoding {
        Encoding::Plain => read_list(views, is_utf8, input)?,
        Encoding::Dictionary => read_dictionary(views, is_utf8, input)?,
        other => return Err(other.misplaced()),
    };
    if let Some(nulls) = shape.nulls {
        nulls::spread(&mut block, VIEW_BYTES, nulls);
    }
    Ok(vec![block.into(), text.into()])
}

/// Fills `views`, and returns the text that they point into.
fn read_list(views: &mut [u128], is_utf8: bool, input: &mut Input) -> Result<Block> {
    let text_bytes = input.number_up_to(MAX_TEXT_BYTES)?;
    let mut block = input.buffer(text_bytes, 1)?;
    let known = list::read_text(input, &mut block)?;
    let (text, mut piece_start) = (&*block, 0);
    list::read_ends(views.len(), text, known, is_utf8, input, |first, ends| {
        let mut start = piece_start;
        for (view, &end) in views[first..].iter_mut().zip(ends) {
            let len = end as usize - start;
            let is_inline = len <= MAX_INLINE_VIEW_LEN as usize;
            let (kept, offset) = std::hint::select_unpredictable(is_inline, (len, 0), (4, start));
            *view =
                len as u128 | (head(&text[start..]) & MASKS[kept]) << 32 | (offset as u128) << 96;
            start = end as usize;
        }
        piece_start = start;
        Ok(())
    })?;
    Ok(block)
}

fn read_dictionary(views: &mut [u128], is_utf8: bool, input: &mut Input) -> Result<Block> {
    let mut entries = Block::new(input.number_up_to(views.len())? * VIEW_BYTES)?;
    let entries = entries.typed::<u128>();
    let text = read_list(entries, is_utf8, input)?;
    ints::read_pieces(views.len(), input, |first, codes| {
        for (view, &code) in views[first..].iter_mut().zip(&*codes) {
            *view = *entries.get(code as usize).ok_or_else(malformed)?;
        }
        Ok(())
    })?;
    Ok(text)
}

fn read_as_they_were(shape: Shape, is_utf8: bool, input: &mut Input) -> Result<Vec<Buffer>> {
    let mut buffers = vec![Buffer::from(fixed::read(shape, VIEW_BYTES, input)?)];
    for _ in 0..input.number()? {
        let len = input.number()?;
        let mut buffer = input.buffer(len, 1)?;
        bytes::read(input.encoding()?, input, &mut buffer)?;
        buffers.push(buffer.into());
    }
    let validate = if is_utf8 { validate_string_view } else { validate_binary_view };
    validate(buffers[0].typed_data(), &buffers[1..])
        .map_err(|error| Error::corrupt(format!("a view is not valid: {error}")))?;
    Ok(buffers)
}
