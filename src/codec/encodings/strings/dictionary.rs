//! The distinct strings, and for each string its place among them.

use super::{
    Layout,
    entries::{self, Entries},
    list,
    rows::{LONG, Picked, Rows},
};
use crate::{
    codec::encodings::{
        Encoding, Input, Output,
        distinct::{self, Coder, Forecast},
        ints,
        wire::require,
    },
    types::Result,
};

/// Returns the size of the text that a reader will make, or writes nothing if too many strings
/// are distinct.
pub fn write(rows: &impl Rows, layout: Layout, out: &mut Output) -> Result<Option<usize>> {
    let Some((codes, firsts)) = assign_codes(rows) else { return Ok(None) };
    let order = distinct::order_of(&codes, firsts.len());
    out.encoding(Encoding::Dictionary);
    let joined_bytes = (layout == Layout::Joined).then(|| rows.text_bytes());
    joined_bytes.inspect(|&bytes| out.number(bytes));
    out.number(order.len());
    let picks = order.iter().map(|&code| firsts[code as usize]).collect();
    let entry_bytes = list::write(&Picked { rows, picks }, out)?;
    entries::write_codes(&codes, &order, out)?;
    Ok(Some(joined_bytes.unwrap_or(entry_bytes)))
}

/// The code of each row, and the first row that has each code.
fn assign_codes(rows: &impl Rows) -> Option<(Vec<u32>, Vec<usize>)> {
    let len = rows.len();
    if !(2..=u32::MAX as usize).contains(&len) {
        return None;
    }
    let expected = Forecast::of(len, |row| rows.key(row)).entries;
    if expected > len / 2 {
        return None;
    }
    let mut coder = Coder::with_capacity(2 * expected + 64);
    let (mut codes, mut firsts) = (vec![0; len], Vec::new());
    for (row, code) in codes.iter_mut().enumerate() {
        let key = rows.key(row);
        *code = coder.code(key);
        match firsts.get(*code as usize) {
            // Two strings with one hash are too rare to deserve better.
            Some(&first) if key >= LONG && rows.get(first) != rows.get(row) => return None,
            Some(_) => {}
            None if firsts.len() >= len / 2 => return None,
            None => firsts.push(row),
        }
    }
    Some((codes, firsts))
}

/// Fills `text` with `count` strings. `take` is given where each ends, as in [`list::read_ends`].
pub fn read_joined(
    count: usize,
    is_utf8: bool,
    input: &mut Input,
    text: &mut [u8],
    mut take: impl FnMut(usize, &[i64]) -> Result<()>,
) -> Result<()> {
    // Empty strings of a fixed size have no buffer that would bound their number.
    let limits = (count.min(text.len() + 1), text.len());
    let entries = Entries::read(limits, is_utf8, input, list::read_text)?;
    let mut end = 0;
    ints::read_pieces(count, input, |first, piece| {
        end = entries.join::<true>(piece, text, end)?;
        take(first, piece)
    })?;
    require(end == text.len())
}
