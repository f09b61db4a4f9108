//! The first byte of every value, then the second, and so on. Apart, each can be entropy-coded.

use std::array;

use super::{Bounds, Take};
use crate::{
    codec::encodings::{
        Encoding, Input, Output, bytes, scratch::Scratch, simd::vectorized, wire::malformed,
    },
    types::Result,
};

/// Whether long stretches of `values`, which pack into `bits` each, come again. No sample would
/// show that. Nothing is left in `out`.
pub fn repeat(values: &[i64], bits: f32, out: &mut Output) -> Result<bool> {
    let mut scratch = Scratch::new(values.len());
    let plane = &mut bytemuck::cast_slice_mut::<_, u8>(&mut scratch)[..values.len()];
    vectorized!(for (byte, &value) in plane.iter_mut().zip(values) {
        *byte = value as u8;
    });
    let plane_bits = 8.0 * bytes::size_without_repeats(plane, out)? as f32 / values.len() as f32;
    Ok(plane_bits < 0.8 * bits.min(8.0))
}

pub fn write(values: &[i64], base: i64, bounds: Bounds, out: &mut Output) -> Result<()> {
    let reach = bounds.min.wrapping_sub(base) as u64;
    let planes = reach.saturating_add(bounds.span()).max(1).ilog2() as usize / 8 + 1;
    out.encoding(Encoding::Planes);
    out.signed(base);
    out.bytes.push(planes as u8);
    let len = values.len();
    let mut scratch = Scratch::new(len);
    let (halves, plane) = bytemuck::cast_slice_mut::<_, u8>(&mut scratch).split_at_mut(4 * len);
    let (halves, plane) = (bytemuck::cast_slice_mut::<_, u32>(halves), &mut plane[..len]);
    for shift in (0..8 * planes).step_by(8) {
        // Narrowing is the slow step, so four planes share half of it.
        if shift % 32 == 0 {
            vectorized!(for (half, value) in halves.iter_mut().zip(values) {
                *half = (value.wrapping_sub(base) as u64 >> shift) as u32;
            });
        }
        vectorized!(for (byte, half) in plane.iter_mut().zip(&*halves) {
            *byte = (half >> (shift % 32)) as u8;
        });
        bytes::write_symbols(plane, out)?;
    }
    Ok(())
}

pub fn read(input: &mut Input, len: usize, take: Take) -> Result<()> {
    let base = input.signed()?;
    match input.byte()? {
        1 => join::<1>(input, base, len, take),
        2 => join::<2>(input, base, len, take),
        3 => join::<3>(input, base, len, take),
        4 => join::<4>(input, base, len, take),
        5 => join::<5>(input, base, len, take),
        6 => join::<6>(input, base, len, take),
        7 => join::<7>(input, base, len, take),
        8 => join::<8>(input, base, len, take),
        _ => Err(malformed()),
    }
}

fn join<const N: usize>(input: &mut Input, base: i64, len: usize, take: Take) -> Result<()> {
    let mut scratch = Scratch::new(len);
    let mut room = bytemuck::cast_slice_mut::<_, u8>(&mut scratch);
    let mut planes: [&[u8]; N] = [&[]; N];
    for plane in &mut planes {
        *plane = match input.encoding()? {
            Encoding::Plain => input.bytes(len)?,
            other => {
                let decoded = room.split_off_mut(..len).expect("a value has room for each plane");
                bytes::read(other, input, decoded)?;
                decoded
            }
        };
    }
    super::make_pieces(len, take, |first, piece| {
        vectorized!(interleave(planes, first, base, piece));
        Ok(())
    })
}

#[inline(always)]
fn interleave<const N: usize>(planes: [&[u8]; N], first: usize, base: i64, piece: &mut [i64]) {
    let planes: [_; N] = array::from_fn(|plane| &planes[plane][first..][..piece.len()]);
    for n in 0..piece.len() {
        let bytes = (0..N).map(|plane| i64::from(planes[plane][n]) << (8 * plane));
        piece[n] = base.wrapping_add(bytes.fold(0, |value, byte| value | byte));
    }
}
