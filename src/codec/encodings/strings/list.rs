//! Strings as their text, and then their lengths.

use simdutf8::basic::from_utf8;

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

/// As [`write()`], for the entries of tokens.
pub fn write_untokenized(rows: &impl Rows, out: &mut Output) -> Result<usize> {
    // Distinct words have few repeats, and Zstandard is slow to read short ones.
    write_with(rows, out, if out.compact { bytes::write_text } else { bytes::write_symbols })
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

/// What is known of a text from how it was stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Text {
    Bytes,
    Utf8,
    Ascii,
}

pub fn read_text(input: &mut Input, text: &mut [u8]) -> Result<Text> {
    match input.encoding()? {
        Encoding::Tokens => tokens::read(input, text),
        other => bytes::read(other, input, text).map(|()| Text::Bytes),
    }
}

/// What is known of any text that is joined from the strings that `bounds` cut `text` into.
pub fn classify(text: &[u8], bounds: &[i64]) -> Text {
    if text.is_ascii() {
        Text::Ascii
    } else if from_utf8(text).is_ok() && are_boundaries(text, bounds) {
        Text::Utf8
    } else {
        Text::Bytes
    }
}

/// Whether none of `places` is within a character of `text`, which is UTF-8.
fn are_boundaries(text: &[u8], places: &[i64]) -> bool {
    let is_within = |&place: &i64| text.get(place as usize).is_some_and(|byte| byte >> 6 == 0b10);
    !places.iter().any(is_within)
}

/// Reads the lengths of `count` strings that fill `text`. For each piece of them, `take` is given
/// the number of its first string and where each ends.
///
/// The ends never fall and are within the text. With `is_utf8`, each string is valid UTF-8.
pub fn read_ends(
    count: usize,
    text: &[u8],
    known: Text,
    is_utf8: bool,
    input: &mut Input,
    mut take: impl FnMut(usize, &[i64]) -> Result<()>,
) -> Result<()> {
    let not_utf8 = || Error::corrupt("a string is not valid UTF-8");
    let has_wide_characters = is_utf8 && known != Text::Ascii && !text.is_ascii();
    if has_wide_characters && known == Text::Bytes && from_utf8(text).is_err() {
        return Err(not_utf8());
    }
    let mut end = 0i64;
    ints::read_pieces(count, input, |first, piece| {
        // If no length and no sum is negative, then nothing has wrapped.
        let (mut sum, mut signs) = (end, 0);
        for len in &mut *piece {
            sum = sum.wrapping_add(*len);
            signs |= *len | sum;
            *len = sum;
        }
        end = sum;
        require(signs >= 0 && end as usize <= text.len())?;
        if has_wide_characters && !are_boundaries(text, piece) {
            return Err(not_utf8());
        }
        take(first, piece)
    })?;
    require(end as usize == text.len())
}
