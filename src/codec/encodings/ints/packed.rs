//! Blocks of values, each as its distance from the block's least, in as few bits as it takes.

use super::{Bounds, Take};
use crate::{
    codec::encodings::{Encoding, Input, Output, simd::vectorized, wire::require},
    types::Result,
};

/// It is part of the format.
pub const BLOCK_VALUES: usize = 256;

/// A wider value could straddle nine bytes, so it takes a whole word.
const MAX_NARROW_BITS: usize = 56;

/// Loads and stores reach this far beyond a block.
const SLACK_BYTES: usize = 80;
const PADDED_BYTES: usize = 8 * BLOCK_VALUES + SLACK_BYTES;

fn width(bounds: Bounds) -> usize {
    if bounds.bits() > MAX_NARROW_BITS { 64 } else { bounds.bits() }
}

/// About how many bytes [`write()`] takes.
pub fn size(len: usize, blocks: &[Bounds]) -> usize {
    let widths: usize = blocks.iter().map(|&bounds| width(bounds)).sum();
    widths * len / blocks.len() / 8 + 3 * blocks.len()
}

/// `blocks` has the bounds of each block.
pub fn write(values: &[i64], blocks: &[Bounds], out: &mut Output) {
    out.encoding(Encoding::Packed);
    let (mut base, mut bytes) = (0i64, [0; PADDED_BYTES]);
    for (block, &bounds) in values.chunks(BLOCK_VALUES).zip(blocks) {
        let width = width(bounds);
        out.signed(bounds.min.wrapping_sub(base));
        out.bytes.push(width as u8);
        base = bounds.min;
        vectorized!(match width {
            0 => {}
            1..=7 => pack::<8>(block, base, width, &mut bytes),
            8..=14 => pack::<4>(block, base, width, &mut bytes),
            15..=28 => pack::<2>(block, base, width, &mut bytes),
            _ => pack::<1>(block, base, width, &mut bytes),
        });
        out.bytes.extend_from_slice(&bytes[..(block.len() * width).div_ceil(8)]);
    }
}

/// Joins `N` values for each store, which shortens the chain from one store to the next.
#[inline(always)]
fn pack<const N: usize>(block: &[i64], base: i64, width: usize, bytes: &mut [u8; PADDED_BYTES]) {
    let (mut pending, mut bit) = (0u64, 0);
    let mut store = |values: &[i64]| {
        let distances = values.iter().map(|value| value.wrapping_sub(base) as u64).enumerate();
        let joined = distances.fold(0, |joined, (n, distance)| joined | distance << (n * width));
        pending |= joined << (bit % 8);
        bytes[bit / 8..][..8].copy_from_slice(&pending.to_le_bytes());
        pending = pending.unbounded_shr(((bit % 8 + N * width) / 8 * 8) as u32);
        bit += N * width;
    };
    let (groups, rest) = block.as_chunks::<N>();
    for group in groups {
        store(group);
    }
    store(rest);
}

pub fn read(input: &mut Input, len: usize, take: Take) -> Result<()> {
    let mut base = 0i64;
    super::make_pieces(len, take, |_, block| {
        base = base.wrapping_add(input.signed()?);
        let width = usize::from(input.byte()?);
        require(width <= MAX_NARROW_BITS || width == 64)?;
        let ahead = input.peek();
        let bytes = input.bytes((block.len() * width).div_ceil(8))?;
        if ahead.len() >= bytes.len() + SLACK_BYTES {
            unpack(ahead, base, width, block);
        } else {
            let mut padded = [0; PADDED_BYTES];
            padded[..bytes.len()].copy_from_slice(bytes);
            unpack(&padded, base, width, block);
        }
        Ok(())
    })
}

fn unpack(bytes: &[u8], base: i64, width: usize, block: &mut [i64]) {
    let mask = !u64::MAX.unbounded_shl(width as u32);
    let mut done = 0;
    #[cfg(target_arch = "x86_64")]
    if crate::codec::encodings::simd::has_avx2() {
        let groups = block.as_chunks_mut().0;
        // SAFETY: the processor has AVX2.
        unsafe { unpack_avx2(bytes, base, width, mask, groups) };
        done += groups.len() * 8;
    }
    for (n, value) in block.iter_mut().enumerate().skip(done) {
        let word = u64::from_le_bytes(bytes[n * width / 8..][..8].as_chunks().0[0]);
        *value = base.wrapping_add((word >> (n * width % 8) & mask) as i64);
    }
}

/// Up to this width, one load of 16 bytes holds eight values. Beyond it, a load holds a pair.
#[cfg(target_arch = "x86_64")]
const MAX_ONE_LOAD_BITS: usize = 16;

/// For each width and each of eight values: the shuffle that gives the value its own word, from the
/// load that holds it, and then its shift in that word.
#[cfg(target_arch = "x86_64")]
static LANES: [[[u64; 8]; 2]; 65] = {
    let (mut lanes, mut at) = ([[[0; 8]; 2]; 65], 0);
    while at < 8 * lanes.len() {
        let (width, n) = (at / 8, at % 8);
        let load = if width <= MAX_ONE_LOAD_BITS { 0 } else { (n & !1) * width / 8 };
        let start = (n * width / 8 - load) as u64;
        lanes[width][0][n] = 0x0706_0504_0302_0100 + 0x0101_0101_0101_0101 * start;
        lanes[width][1][n] = (n * width % 8) as u64;
        at += 1;
    }
    lanes
};

/// Eight values take `width` bytes, so every group has the same layout.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn unpack_avx2(bytes: &[u8], base: i64, width: usize, mask: u64, groups: &mut [[i64; 8]]) {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    let [shuffles, shifts]: [[__m256i; 2]; 2] = cast(LANES[width]);
    let (base, mask) = (_mm256_set1_epi64x(base), _mm256_set1_epi64x(mask as i64));
    let values = |loaded: __m256i, half: usize| {
        let words = _mm256_srlv_epi64(_mm256_shuffle_epi8(loaded, shuffles[half]), shifts[half]);
        _mm256_add_epi64(_mm256_and_si256(words, mask), base)
    };
    assert!(bytes.len() >= groups.len() * width + 16);
    for (number, group) in groups.iter_mut().enumerate() {
        // SAFETY: each value of a group starts within the group's `width` bytes, and 16 more
        // follow the last group.
        let load = |value: usize| unsafe {
            _mm_loadu_si128(bytes.as_ptr().add(number * width + value * width / 8).cast())
        };
        let [low, high] = match width {
            ..=MAX_ONE_LOAD_BITS => [_mm256_broadcastsi128_si256(load(0)); 2],
            _ => [_mm256_set_m128i(load(2), load(0)), _mm256_set_m128i(load(6), load(4))],
        };
        *group = cast([values(low, 0), values(high, 1)]);
    }
}
