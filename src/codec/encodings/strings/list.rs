//! Strings as their text, and then their lengths.

use super::{rows::Rows, tokens};
use crate::{
    codec::encodings::{
        Encoding, Input, Output, bytes,
        ints::{self, Plan},
        wire::require,
    },
    types::{Error, Result},
};

/// Returns the size of the text.
pub fn write(rows: &impl Rows, out: &mut Output) -> Result<usize> {
    write_with(rows, out, |text, out| {
        tokens::write(text, &mut (0..rows.len()).map(|row| rows.locate(row).1), out)
    })
}

/// As [`write()`], but never with tokens.
pub fn write_untokenized(rows: &impl Rows, out: &mut Output) -> Result<usize> {
    write_with(rows, out, bytes::write_text)
}

fn write_with(
    rows: &impl Rows,
    out: &mut Output,
    write_text: impl FnOnce(&[u8], &mut Output) -> Result<()>,
) -> Result<usize> {
    let text = rows.text();
    out.number(text.len());
    write_text(&text, out)?;
    ints::write_pages(rows.len(), Plan::integers(), out, |first, page| {
        page.iter_mut().zip(first..).for_each(|(len, row)| *len = rows.locate(row).1 as i64);
    })?;
    Ok(text.len())
}

pub fn read_text(input: &mut Input, text: &mut [u8]) -> Result<()> {
    match input.encoding()? {
        Encoding::Tokens => tokens::read(input, text),
        other => bytes::read(other, input, text),
    }
}

/// Reads the lengths of `count` strings that fill `text`. For each page of them, `take` is given
/// the number of its first string and where each ends.
///
/// The ends never fall and are within the text. With `is_utf8`, each string is valid UTF-8.
pub fn read_ends(
    count: usize,
    text: &[u8],
    is_utf8: bool,
    input: &mut Input,
    mut take: impl FnMut(usize, &[i64]) -> Result<()>,
) -> Result<()> {
    let not_utf8 = || Error::corrupt("a string is not valid UTF-8");
    let characters = match is_utf8 && !text.is_ascii() {
        true => Some(simdutf8::basic::from_utf8(text).map_err(|_| not_utf8())?),
        false => None,
    };
    let mut end = 0i64;
    ints::read_pages(count, input, |first, page| {
        // If no length and no sum is negative, then nothing has wrapped.
        let (mut sum, mut signs) = (end, 0);
        for len in &mut *page {
            sum = sum.wrapping_add(*len);
            signs |= *len | sum;
            *len = sum;
        }
        end = sum;
        require(signs >= 0 && end as usize <= text.len())?;
        if characters
            .is_some_and(|text| !page.iter().all(|&end| text.is_char_boundary(end as usize)))
        {
            return Err(not_utf8());
        }
        take(first, page)
    })?;
    require(end as usize == text.len())
}
