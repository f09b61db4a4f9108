//! The entries of a dictionary of strings or of tokens, and the codes that refer to them.

use super::{
    list,
    rows::{LONG, MAX_SHORT_BYTES, short_key},
};
use crate::{
    codec::{
        encodings::{
            Input, Output, distinct,
            ints::{self, Plan},
            wire::malformed,
        },
        memory::Block,
    },
    types::Result,
};

/// Writes each of `codes` as its place in `order`.
pub fn write_codes(codes: &[u32], order: &[u32], out: &mut Output) -> Result<()> {
    let places = distinct::places(order, order.len());
    ints::write_pages(codes.len(), Plan::codes(), out, |first, page| {
        for (place, &code) in page.iter_mut().zip(&codes[first..]) {
            *place = places[code as usize].into();
        }
    })
}

/// Entries in a form that is quick to copy from.
pub struct Entries {
    text: Block,
    /// For a short entry its key. For a long one [`LONG`], its length and its start.
    keys: Block,
}

/// Where the length of a long entry is in its key.
const LENGTH_SHIFT: u32 = 60;

impl Entries {
    /// Reads up to `max_count` entries, of up to `max_bytes` in all.
    pub fn read(
        (max_count, max_bytes): (usize, usize),
        is_utf8: bool,
        input: &mut Input,
        read_text: impl FnOnce(&mut Input, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let count = input.number_up_to(max_count)?;
        let mut text = Block::new(input.number_up_to(max_bytes)?)?;
        read_text(input, &mut text)?;
        let mut keys = Block::new(count.saturating_mul(size_of::<u128>()))?;
        let mut start = 0;
        list::read_ends(count, &text, is_utf8, input, |first, ends| {
            for (key, &end) in keys.typed::<u128>()[first..].iter_mut().zip(ends) {
                *key = match end as usize - start {
                    len @ ..=MAX_SHORT_BYTES => short_key(&text[start..], len),
                    len => LONG | (len as u128) << LENGTH_SHIFT | start as u128,
                };
                start = end as usize;
            }
            Ok(())
        })?;
        Ok(Self { text, keys })
    }

    /// Copies the entry of each code to `text`, from `end` on, and returns where the last ends.
    /// With `KEEP_ENDS`, each code is replaced by where its entry ends.
    pub fn join<const KEEP_ENDS: bool>(
        &self,
        codes: &mut [i64],
        text: &mut [u8],
        mut end: usize,
    ) -> Result<usize> {
        let keys = self.keys.as_chunks::<16>().0;
        for code in codes {
            let key = keys.get(*code as usize).ok_or_else(malformed)?;
            let len = usize::from(key[MAX_SHORT_BYTES]);
            match text.get_mut(end..end + key.len()) {
                // The next entry overwrites what is copied in excess.
                Some(room) if len <= MAX_SHORT_BYTES => {
                    room.copy_from_slice(key);
                    end += len;
                }
                _ => {
                    let entry = self.entry(key);
                    let room = text.get_mut(end..end + entry.len()).ok_or_else(malformed)?;
                    room.copy_from_slice(entry);
                    end += entry.len();
                }
            }
            if KEEP_ENDS {
                *code = end as i64;
            }
        }
        Ok(end)
    }

    fn entry<'a>(&'a self, key: &'a [u8; 16]) -> &'a [u8] {
        key.get(..key[MAX_SHORT_BYTES].into()).unwrap_or_else(|| {
            let key = u128::from_le_bytes(*key) & !LONG;
            let start = key & ((1 << LENGTH_SHIFT) - 1);
            &self.text[start as usize..][..(key >> LENGTH_SHIFT) as usize]
        })
    }
}
