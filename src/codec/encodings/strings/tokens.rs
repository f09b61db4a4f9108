//! Text as a dictionary of its words. On prose it is as small as Zstandard, and several times as
//! fast to read.

use super::{
    entries::{self, Entries},
    list::{self, Text},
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
    // The whole compresses better than a sample does, so the compact setting checks a narrow win.
    // The default one lets tokens be somewhat larger, since they are so much faster to read.
    let limit = if out.compact { rival_bytes - rival_bytes / 4 } else { rival_bytes * 5 / 4 };
    if out.bytes_since(mark) > limit {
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
                let len = match end - start {
                    len @ ..=MAX_SHORT_BYTES => len,
                    _ => cut(&text[start..]),
                };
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

/// Where to cut a long word. A reader need not validate a text whose tokens are whole characters.
fn cut(word: &[u8]) -> usize {
    let mut places = (MAX_SHORT_BYTES - 3..=MAX_SHORT_BYTES).rev();
    places.find(|&place| word[place] >> 6 != 0b10).unwrap_or(MAX_SHORT_BYTES)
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

pub fn read(input: &mut Input, text: &mut [u8]) -> Result<Text> {
    let read_text = |input: &mut Input, text: &mut [u8]| {
        bytes::read(input.encoding()?, input, text).map(|()| Text::Bytes)
    };
    let entries = Entries::read((text.len(), text.len()), false, input, read_text)?;
    let mut end = 0;
    ints::read_pieces(input.number_up_to(text.len())?, input, |_, piece| {
        entries.join::<false>(piece, text, end).map(|joined| end = joined)
    })?;
    require(end == text.len()).map(|()| entries.classify())
}
