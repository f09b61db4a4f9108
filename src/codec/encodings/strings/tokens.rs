//! Text as a dictionary of its words. On prose it is as small as Zstandard, and several times as
//! fast to read.

use super::{
    entries::{self, Entries},
    list,
    rows::{MAX_SHORT_BYTES, Rows, short_key},
};
use crate::{
    codec::encodings::{
        Encoding, Input, Output, bytes,
        distinct::{self, Coder},
        ints,
        simd::vectorized,
        wire::require,
    },
    types::Result,
};

/// In a shorter text too few words come twice.
const MIN_TEXT_BYTES: usize = 32 << 10;

/// How much is compressed to see what Zstandard would make of the whole.
const SAMPLE_BYTES: usize = 64 << 10;

/// A text is given up once it has this many distinct tokens, and one more for every
/// [`BYTES_PER_ENTRY`] that have been read.
const FREE_ENTRIES: usize = 4096;
const BYTES_PER_ENTRY: usize = 24;

/// Writes `text`, which is strings of the given `lengths`, as tokens or else as bytes.
pub fn write(
    text: &[u8],
    lengths: &mut dyn Iterator<Item = usize>,
    out: &mut Output,
) -> Result<()> {
    let mark = out.mark();
    if !(MIN_TEXT_BYTES..u32::MAX as usize).contains(&text.len()) {
        return bytes::write_text(text, out);
    }
    let Some((codes, keys)) = assign_codes(text, &ends(text, lengths)) else {
        return bytes::write_text(text, out);
    };
    let sample = &text[text.len().saturating_sub(SAMPLE_BYTES) / 2..];
    let sample = &sample[..sample.len().min(SAMPLE_BYTES)];
    bytes::write_text(sample, out)?;
    let rival_bytes = out.bytes_since(mark) * text.len() / sample.len();
    out.rewind(mark);

    let order = distinct::order_of(&codes, keys.len());
    out.encoding(Encoding::Tokens);
    out.number(order.len());
    let words = Words(order.iter().map(|&code| keys[code as usize].to_le_bytes()).collect());
    list::write_untokenized(&words, out)?;
    out.number(codes.len());
    entries::write_codes(&codes, &order, out)?;
    // The whole compresses better than a sample does, so a narrow win is checked.
    let margin = if out.compact { rival_bytes / 4 } else { 0 };
    if out.bytes_since(mark) + margin > rival_bytes {
        out.improve(mark, |other| bytes::write_text(text, other).map(|()| true))?;
    }
    Ok(())
}

/// A bit for each byte, set if a token ends with it. A token is a word and the punctuation after
/// it, and never spans two strings.
fn ends(text: &[u8], lengths: &mut dyn Iterator<Item = usize>) -> Vec<u64> {
    let in_word = |byte: u8| {
        (byte >= 0x80) | ((byte | 0x20).wrapping_sub(b'a') < 26) | (byte.wrapping_sub(b'0') < 10)
    };
    let mut ends = vec![0; text.len().div_ceil(64)];
    let pairs = text.as_chunks::<64>().0.iter().zip(text[1..].as_chunks::<64>().0);
    vectorized!(for (bits, (bytes, next)) in ends.iter_mut().zip(pairs) {
        let mut flags = [0; 64];
        for n in 0..flags.len() {
            flags[n] = u8::from(!in_word(bytes[n]) & in_word(next[n]));
        }
        for (n, &eight) in flags.as_chunks().0.iter().enumerate() {
            // The product has the low bit of each byte in its top byte.
            *bits |= u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56 << (8 * n);
        }
    });
    let mut end = 0;
    for len in lengths.filter(|&len| len > 0) {
        end += len;
        ends[(end - 1) / 64] |= 1 << ((end - 1) % 64);
    }
    ends
}

/// The code of each token, and the key of each code.
fn assign_codes(text: &[u8], ends: &[u64]) -> Option<(Vec<u32>, Vec<u128>)> {
    let mut coder = Coder::with_capacity(2 * FREE_ENTRIES);
    let mut codes = Vec::with_capacity(text.len() / 4);
    let mut start = 0;
    vectorized!({
        for (number, mut bits) in ends.iter().copied().enumerate() {
            while bits != 0 {
                let end = 64 * number + bits.trailing_zeros() as usize + 1;
                let len = (end - start).min(MAX_SHORT_BYTES);
                codes.push(coder.code(short_key(&text[start..], len)));
                start += len;
                // A long word is cut into several tokens.
                bits &= bits - u64::from(start == end);
            }
            if coder.keys.len() > FREE_ENTRIES + start / BYTES_PER_ENTRY {
                return None;
            }
        }
        Some(())
    })?;
    Some((codes, coder.keys))
}

/// Short strings, each as its key.
struct Words(Vec<[u8; 16]>);

impl Rows for Words {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn locate(&self, row: usize) -> (&[u8], usize) {
        (&self.0[row], self.0[row][MAX_SHORT_BYTES].into())
    }
}

pub fn read(input: &mut Input, text: &mut [u8]) -> Result<()> {
    let read_text =
        |input: &mut Input, text: &mut [u8]| bytes::read(input.encoding()?, input, text);
    let entries = Entries::read((text.len(), text.len()), false, input, read_text)?;
    let mut end = 0;
    ints::read_pages(input.number_up_to(text.len())?, input, |_, page| {
        entries.join::<false>(page, text, end).map(|joined| end = joined)
    })?;
    require(end == text.len())
}
