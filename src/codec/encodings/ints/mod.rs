//! Pages of 64-bit integers, in wrapping arithmetic.
//!
//! `constant`, [`packed`] and [`planes`] store a page. Every other encoding turns it into pages
//! that are cheaper, and [`choose`] finds the encodings of those in turn.

mod choose;
mod decimal;
mod delta;
mod dictionary;
mod estimate;
mod packed;
mod planes;
mod runs;
mod scaled;

pub use choose::Plan;
use choose::write;
pub use decimal::Float;

use super::{Encoding, Input, Output, scratch::Scratch, simd::vectorized};
use crate::types::{Error, Result};

/// The most values in a page, which bounds working memory. It is part of the format.
pub const PAGE_VALUES: usize = 128 << 10;

/// The most pages within one another. It is part of the format.
const MAX_DEPTH: usize = 8;

/// A page is read in pieces of at most this many values. Each goes through every encoding while it
/// is in the nearest cache, which a page would not fit in.
const PIECE_VALUES: usize = packed::BLOCK_VALUES;

/// Takes the next piece of a page, and may overwrite it.
type Take<'a> = &'a mut dyn FnMut(&mut [i64]) -> Result<()>;

/// Appends `count` integers. `fill` is given each page, and the place of its first value.
pub fn write_pages(
    count: usize,
    plan: Plan,
    out: &mut Output,
    mut fill: impl FnMut(usize, &mut [i64]),
) -> Result<()> {
    (0..count).step_by(PAGE_VALUES).try_for_each(|first| {
        let mut page = Scratch::new(PAGE_VALUES.min(count - first));
        fill(first, &mut page);
        write(&page, plan, out)
    })
}

/// Reads `count` integers. `take` is given each piece, and the place of its first value.
pub fn read_pieces(
    count: usize,
    input: &mut Input,
    mut take: impl FnMut(usize, &mut [i64]) -> Result<()>,
) -> Result<()> {
    let mut done = 0;
    (0..count).step_by(PAGE_VALUES).try_for_each(|first| {
        read(input, PAGE_VALUES.min(count - first), 1, &mut |piece| {
            done += piece.len();
            take(done - piece.len(), piece)
        })
    })
}

/// Reads a whole page, for an encoding that needs it beside a later one.
fn read_new(input: &mut Input, len: usize, depth: usize) -> Result<Scratch> {
    let (mut page, mut done) = (Scratch::new(len), 0);
    read(input, len, depth, &mut |piece| {
        page[done..][..piece.len()].copy_from_slice(piece);
        done += piece.len();
        Ok(())
    })?;
    Ok(page)
}

/// Gives `take` the `len` values of a page in order, and never more.
fn read(input: &mut Input, len: usize, depth: usize, take: Take) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::corrupt("the encodings are nested too deeply"));
    }
    match input.encoding()? {
        Encoding::Constant => {
            let value = input.signed()?;
            make_pieces(len, take, |_, piece| {
                vectorized!(piece.fill(value));
                Ok(())
            })
        }
        Encoding::Packed => packed::read(input, len, take),
        Encoding::Planes => planes::read(input, len, take),
        Encoding::Delta => delta::read(input, len, depth + 1, take),
        Encoding::Runs => runs::read(input, len, depth + 1, take),
        Encoding::Dictionary => dictionary::read(input, len, depth + 1, take),
        Encoding::Scaled => scaled::read(input, len, depth + 1, take),
        Encoding::Decimal => decimal::read(input, len, depth + 1, take),
        other => Err(other.misplaced()),
    }
}

/// Gives `take` `len` values. `fill` is given each piece, and the place of its first value.
#[inline(always)]
fn make_pieces(
    len: usize,
    take: Take,
    mut fill: impl FnMut(usize, &mut [i64]) -> Result<()>,
) -> Result<()> {
    let mut room = Aligned([0; PIECE_VALUES]);
    for first in (0..len).step_by(PIECE_VALUES) {
        let piece = &mut room.0[..PIECE_VALUES.min(len - first)];
        fill(first, piece)?;
        take(piece)?;
    }
    Ok(())
}

/// No vector of it straddles two cache lines.
#[repr(align(64))]
struct Aligned<T>(T);

/// The least and the greatest of some values.
#[derive(Clone, Copy)]
struct Bounds {
    min: i64,
    max: i64,
}

impl Bounds {
    const EMPTY: Self = Self { min: i64::MAX, max: i64::MIN };

    #[inline(always)]
    fn of(values: &[i64]) -> Self {
        values.iter().fold(Self::EMPTY, |all, &value| all.union(Self { min: value, max: value }))
    }

    #[inline(always)]
    fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    fn span(self) -> u64 {
        self.max.wrapping_sub(self.min) as u64
    }

    /// How many bits tell the values apart.
    fn bits(self) -> usize {
        (u64::BITS - self.span().leading_zeros()) as usize
    }
}
