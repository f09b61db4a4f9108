//! The entries of a dictionary of strings or of tokens, and the codes that refer to them.

use std::ptr;

use super::{
    list::{self, Text},
    rows::{MAX_SHORT_BYTES, short_key},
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
    /// With [`STRIDE_BYTES`] to spare.
    text: Block,
    /// Where each entry starts, and then where the last ends.
    starts: Block,
    /// The key of each entry, if they are all short.
    keys: Option<Block>,
    longest: usize,
}

/// An entry up to this long is copied with what follows it, which takes no call and no loop.
const STRIDE_BYTES: usize = 32;

/// The key of a short entry, in a type that is moved in one instruction.
#[cfg(target_arch = "x86_64")]
type Key = std::arch::x86_64::__m128i;
#[cfg(not(target_arch = "x86_64"))]
type Key = u128;

impl Entries {
    /// Reads up to `max_count` entries, of up to `max_bytes` in all.
    pub fn read(
        (max_count, max_bytes): (usize, usize),
        is_utf8: bool,
        input: &mut Input,
        read_text: impl FnOnce(&mut Input, &mut [u8]) -> Result<Text>,
    ) -> Result<Self> {
        let count = input.number_up_to(max_count)?;
        let size = input.number_up_to(max_bytes)?;
        let mut padded = Block::new(size.saturating_add(STRIDE_BYTES))?;
        let known = read_text(input, &mut padded[..size])?;
        let text = &padded[..size];
        let mut starts = Block::new(count.saturating_add(1).saturating_mul(size_of::<i64>()))?;
        let bounds = starts.typed::<i64>();
        bounds[0] = 0;
        list::read_ends(count, text, known, is_utf8, input, |first, ends| {
            bounds[first + 1..][..ends.len()].copy_from_slice(ends);
            Ok(())
        })?;
        let spans = || bounds.windows(2).map(|at| (at[0] as usize, (at[1] - at[0]) as usize));
        let (mut keys, longest) = (None, spans().map(|(_, len)| len).max().unwrap_or(0));
        if longest <= MAX_SHORT_BYTES {
            let keys = keys.insert(Block::new(count * size_of::<u128>())?).typed::<u128>();
            for (key, (start, len)) in keys.iter_mut().zip(spans()) {
                *key = short_key(&padded[start..], len);
            }
        }
        Ok(Self { text: padded, starts, keys, longest })
    }

    /// What is known of any text that is joined from the entries.
    pub fn classify(&self) -> Text {
        let text = &self.text[..self.text.len() - STRIDE_BYTES];
        list::classify(text, bytemuck::cast_slice(&self.starts))
    }

    /// Copies the entry of each code to `text`, from `end` on, and returns where the last ends.
    /// With `KEEP_ENDS`, each code is replaced by where its entry ends.
    pub fn join<const KEEP_ENDS: bool>(
        &self,
        mut codes: &mut [i64],
        text: &mut [u8],
        mut end: usize,
    ) -> Result<usize> {
        while let Some(keys) = &self.keys {
            let room = (text.len() - end).saturating_sub(size_of::<Key>());
            let sure_to_fit = codes.len().min(room / self.longest.max(1));
            if sure_to_fit == 0 {
                break;
            }
            let (keys, now) = (bytemuck::cast_slice(keys), &mut codes[..sure_to_fit]);
            // SAFETY: there is room for as many of the longest entry, and then for a key.
            end = unsafe { join_short::<KEEP_ENDS>(keys, now, text, end) }.ok_or_else(malformed)?;
            codes = &mut codes[sure_to_fit..];
        }
        let (entries, starts) = (&*self.text, bytemuck::cast_slice::<_, i64>(&self.starts));
        for code in codes {
            let span = starts.get(*code as usize..).and_then(<[_]>::first_chunk);
            let &[start, next] = span.ok_or_else(malformed)?;
            let (entry, len) = (&entries[start as usize..], (next - start) as usize);
            match (text[end..].first_chunk_mut::<STRIDE_BYTES>(), entry.first_chunk()) {
                (Some(room), Some(stride)) if len <= STRIDE_BYTES => *room = *stride,
                _ => {
                    let room = text.get_mut(end..end + len).ok_or_else(malformed)?;
                    room.copy_from_slice(&entry[..len]);
                }
            }
            end += len;
            if KEEP_ENDS {
                *code = end as i64;
            }
        }
        Ok(end)
    }
}

/// As [`Entries::join`]. Each key is copied whole, and the next overwrites what is in excess.
///
/// # Safety
///
/// From `end` on, `text` must have room for the entries of the codes, and then for one key.
unsafe fn join_short<const KEEP_ENDS: bool>(
    keys: &[Key],
    codes: &mut [i64],
    text: &mut [u8],
    mut end: usize,
) -> Option<usize> {
    // All the loads of a group go before its stores, so that none waits for a store's address.
    #[inline(always)]
    unsafe fn group<const N: usize, const KEEP_ENDS: bool>(
        keys: &[Key],
        codes: &mut [i64; N],
        text: *mut u8,
        mut end: usize,
    ) -> Option<usize> {
        let mut loaded = [(bytemuck::Zeroable::zeroed(), 0); N];
        for n in 0..N {
            let key = keys.get(codes[n] as usize)?;
            // SAFETY: it is a reference. A plain read would be merged with that of the whole key,
            // which is slower.
            let len = unsafe { ptr::read_volatile(&bytemuck::bytes_of(key)[MAX_SHORT_BYTES]) };
            loaded[n] = (*key, usize::from(len));
        }
        for n in 0..N {
            // SAFETY: `end` has moved only by the lengths of entries, so a key still fits.
            unsafe { text.add(end).cast::<Key>().write_unaligned(loaded[n].0) };
            end += loaded[n].1;
            if KEEP_ENDS {
                codes[n] = end as i64;
            }
        }
        Some(end)
    }
    let (groups, rest) = codes.as_chunks_mut();
    for codes in groups {
        // SAFETY: the caller has promised the room.
        end = unsafe { group::<8, KEEP_ENDS>(keys, codes, text.as_mut_ptr(), end) }?;
    }
    for code in rest.as_chunks_mut().0 {
        // SAFETY: as above.
        end = unsafe { group::<1, KEEP_ENDS>(keys, code, text.as_mut_ptr(), end) }?;
    }
    Some(end)
}
