//! Bytes in a canonical Huffman code, dealt out to eight streams that decode side by side.
//!
//! Zstandard codes its literals in much the same way, but takes longer to read them.

use std::array;

use super::{Encoding, Input, Output, simd::vectorized, wire::require};
use crate::types::Result;

const STREAMS: usize = 8;
const MAX_CODE_BITS: usize = 11;

/// So many codes fit in a word that starts anywhere in a byte.
const CODES_PER_WORD: usize = 5;
const ROUND_SYMBOLS: usize = STREAMS * CODES_PER_WORD;

type Round = [u8; ROUND_SYMBOLS];

/// For each value of the next [`MAX_CODE_BITS`] bits, the symbol, and below it the code's length.
type Table = [u16; 1 << MAX_CODE_BITS];

/// The length of each symbol's code, or zero if it has none.
pub struct Code {
    lengths: [u8; 256],
    /// About how much [`Code::write`] takes.
    pub stored_bytes: usize,
}

impl Code {
    /// The code for `bytes`, if they have at least two symbols.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let counts = histogram(bytes);
        let mut symbols: Vec<_> = (0..counts.len()).filter(|&symbol| counts[symbol] > 0).collect();
        let header_bytes = symbols.get(1..)?.last()? / 2 + 3 * STREAMS;
        symbols.sort_unstable_by_key(|&symbol| counts[symbol]);
        // Taking rare symbols for more frequent than they are shortens the longest codes.
        let floors = (0..=MAX_CODE_BITS).rev().map(|shift| bytes.len() >> shift);
        let depths = floors
            .map(|floor| depths(symbols.iter().map(|&symbol| counts[symbol].max(floor)).collect()))
            .find(|depths| depths.iter().all(|&depth| usize::from(depth) <= MAX_CODE_BITS))?;
        let (mut lengths, mut bits) = ([0; 256], 0);
        for (symbol, depth) in symbols.into_iter().zip(depths) {
            lengths[symbol] = depth;
            bits += counts[symbol] * usize::from(depth);
        }
        Some(Self { lengths, stored_bytes: header_bytes + bits / 8 })
    }

    /// `bytes` are those that the code was made for.
    pub fn write(&self, bytes: &[u8], out: &mut Output) {
        out.encoding(Encoding::Huffman);
        let pairs = self.lengths.as_chunks().0.iter().map(|[even, odd]| even | odd << 4);
        let used = pairs.clone().rposition(|pair| pair != 0).map_or(0, |last| last + 1);
        out.number(used);
        out.bytes.extend(pairs.take(used));

        let mut codes = [(0, 0); 256];
        for (symbol, (start, length)) in starts(&self.lengths).enumerate() {
            codes[symbol] = ((start >> (MAX_CODE_BITS - length)) as u32, length as u32);
        }
        let mut stream = vec![0; bytes.len().div_ceil(STREAMS) * MAX_CODE_BITS / 8 + 16];
        for number in 0..STREAMS {
            let symbols = bytes.get(number..).unwrap_or_default();
            let len = vectorized!(write_stream(symbols, &codes, &mut stream));
            out.number(len);
            out.bytes.extend_from_slice(&stream[..len]);
        }
    }
}

fn histogram(bytes: &[u8]) -> [usize; 256] {
    // With one table, each count would wait for the last one of the same symbol.
    let mut tables = [[0usize; 256]; 4];
    let (blocks, rest) = bytes.as_chunks::<32>();
    for block in blocks {
        for word in bytemuck::cast::<_, [u64; 4]>(*block) {
            (0..8).for_each(|n| tables[n % 4][usize::from((word >> (8 * n)) as u8)] += 1);
        }
    }
    rest.iter().for_each(|&byte| tables[0][usize::from(byte)] += 1);
    array::from_fn(|symbol| tables.iter().map(|table| table[symbol]).sum())
}

/// The depth of each leaf in Huffman's tree, given their weights in ascending order.
fn depths(mut weights: Vec<usize>) -> Vec<u8> {
    let leaves = weights.len();
    let mut parents = vec![0; 2 * leaves - 1];
    let (mut leaf, mut branch) = (0, leaves);
    for parent in leaves..parents.len() {
        let mut weight = 0;
        for _ in 0..2 {
            let is_leaf = leaf < leaves && (branch == parent || weights[leaf] <= weights[branch]);
            let lightest = if is_leaf { &mut leaf } else { &mut branch };
            (parents[*lightest], weight) = (parent, weight + weights[*lightest]);
            *lightest += 1;
        }
        weights.push(weight);
    }
    let mut depths = vec![0; parents.len()];
    (0..parents.len() - 1).rev().for_each(|node| depths[node] = depths[parents[node]] + 1);
    depths.truncate(leaves);
    depths
}

/// For each symbol, where it starts in a [`Table`], and its length.
fn starts(lengths: &[u8; 256]) -> impl Iterator<Item = (usize, usize)> {
    let mut next = [0; MAX_CODE_BITS + 2];
    lengths.iter().filter(|&&n| n > 0).for_each(|&n| next[usize::from(n) + 1] += entries(n));
    (1..next.len()).for_each(|length| next[length] += next[length - 1]);
    lengths.iter().map(move |&length| {
        let start = next[usize::from(length)];
        next[usize::from(length)] += entries(length);
        (start, length.into())
    })
}

/// How many entries of a [`Table`] a code of this length has.
fn entries(length: u8) -> usize {
    if length == 0 { 0 } else { 1 << MAX_CODE_BITS >> length }
}

/// Codes every eighth of `symbols`, and returns the size of the stream.
#[inline(always)]
fn write_stream(symbols: &[u8], codes: &[(u32, u32); 256], stream: &mut [u8]) -> usize {
    let (mut pending, mut bit) = (0u64, 0);
    let mut store = |symbols: &[u8]| {
        let (mut joined, mut joined_bits) = (0, 0);
        for n in 0..symbols.len().div_ceil(STREAMS) {
            let (code, length) = codes[usize::from(symbols[n * STREAMS])];
            (joined, joined_bits) = (joined << length | u64::from(code), joined_bits + length);
        }
        pending = pending << joined_bits | joined;
        let word = pending.rotate_right((bit % 8) as u32 + joined_bits);
        let word = word & !(u64::MAX >> ((bit % 8) as u32 + joined_bits));
        stream[bit / 8..][..8].copy_from_slice(&word.to_be_bytes());
        bit += joined_bits as usize;
    };
    let (rounds, rest) = symbols.as_chunks::<ROUND_SYMBOLS>();
    for round in rounds {
        store(round);
    }
    store(rest);
    bit.div_ceil(8)
}

pub fn read(input: &mut Input, out: &mut [u8]) -> Result<()> {
    let table = &read_table(input)?;
    // The bits after a stream never decide a symbol, so loads may run on into them.
    let bytes = input.peek();
    let (mut bits, mut ends) = ([0; STREAMS], [0; STREAMS]);
    for (bit, end) in bits.iter_mut().zip(&mut ends) {
        let len = input.number()?;
        input.bytes(len)?;
        *end = bytes.len() - input.peek().len();
        *bit = 8 * (*end - len);
    }
    let (rounds, rest) = out.as_chunks_mut::<ROUND_SYMBOLS>();
    read_rounds(table, bytes, &mut bits, rounds);
    for (n, symbol) in rest.iter_mut().enumerate() {
        let bit = &mut bits[n % STREAMS];
        let [length, found] = entry(table, load(bytes, *bit / 8) << (*bit % 8)).to_le_bytes();
        (*symbol, *bit) = (found, *bit + usize::from(length));
    }
    require(bits.map(|bit| bit.div_ceil(8)) == ends)
}

fn read_rounds(table: &Table, bytes: &[u8], bits: &mut [usize; STREAMS], rounds: &mut [Round]) {
    #[cfg(target_arch = "x86_64")]
    if super::simd::has_avx2() {
        // With AVX2 as well, the compiler would move the words in and out of vectors.
        #[target_feature(enable = "bmi1,bmi2")]
        fn with_bmi(
            table: &Table,
            bytes: &[u8],
            bits: &mut [usize; STREAMS],
            rounds: &mut [Round],
        ) {
            rounds.iter_mut().for_each(|round| read_round(table, bytes, bits, round));
        }
        // SAFETY: `has_avx2` has found both features.
        return unsafe { with_bmi(table, bytes, bits, rounds) };
    }
    rounds.iter_mut().for_each(|round| read_round(table, bytes, bits, round));
}

#[inline(always)]
fn read_round(table: &Table, bytes: &[u8], bits: &mut [usize; STREAMS], round: &mut Round) {
    // The lowest bit is set, so that how far it has moved tells how much has been read.
    let mut words = [0; STREAMS];
    for stream in 0..STREAMS {
        words[stream] = (load(bytes, bits[stream] / 8) | 1) << (bits[stream] % 8);
    }
    for symbols in round.as_chunks_mut::<STREAMS>().0 {
        for stream in 0..STREAMS {
            let entry = entry(table, words[stream]);
            words[stream] = words[stream].wrapping_shl(entry.into());
            symbols[stream] = (entry >> 8) as u8;
        }
    }
    for stream in 0..STREAMS {
        bits[stream] = bits[stream] / 8 * 8 + words[stream].trailing_zeros() as usize;
    }
}

#[inline(always)]
fn entry(table: &Table, word: u64) -> u16 {
    table[(word >> (64 - MAX_CODE_BITS)) as usize]
}

fn read_table(input: &mut Input) -> Result<Table> {
    let mut lengths = [0; 256];
    let used = input.number_up_to(lengths.len() / 2)?;
    for (lengths, pair) in lengths.as_chunks_mut().0.iter_mut().zip(input.bytes(used)?) {
        *lengths = [pair & 15, pair >> 4];
    }
    let mut table = [0; 1 << MAX_CODE_BITS];
    require(lengths.iter().all(|&length| usize::from(length) <= MAX_CODE_BITS))?;
    require(lengths.iter().map(|&length| entries(length)).sum::<usize>() == table.len())?;
    for (symbol, (start, length)) in starts(&lengths).enumerate() {
        table[start..][..entries(length as u8)].fill((symbol << 8 | length) as u16);
    }
    Ok(table)
}

/// Eight bytes as a big-endian word, with zeros for those beyond the end.
#[inline(always)]
fn load(bytes: &[u8], at: usize) -> u64 {
    #[cold]
    fn padded(bytes: &[u8], at: usize) -> u64 {
        u64::from_be_bytes(array::from_fn(|n| bytes.get(at + n).copied().unwrap_or(0)))
    }
    match bytes.get(at..at + 8) {
        Some(word) => u64::from_be_bytes(word.as_chunks().0[0]),
        None => padded(bytes, at),
    }
}
