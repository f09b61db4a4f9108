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

/// Reads `count` integers. `take` is given each page, and the place of its first value.
pub fn read_pages(
    count: usize,
    input: &mut Input,
    mut take: impl FnMut(usize, &mut [i64]) -> Result<()>,
) -> Result<()> {
    (0..count)
        .step_by(PAGE_VALUES)
        .try_for_each(|first| take(first, &mut read_new(input, PAGE_VALUES.min(count - first), 1)?))
}

/// Reads integers straight into `values`.
pub fn read_all(input: &mut Input, values: &mut [i64]) -> Result<()> {
    values.chunks_mut(PAGE_VALUES).try_for_each(|page| read(input, page, 1))
}

fn read_new(input: &mut Input, len: usize, depth: usize) -> Result<Scratch> {
    let mut page = Scratch::new(len);
    read(input, &mut page, depth)?;
    Ok(page)
}

fn read(input: &mut Input, page: &mut [i64], depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::corrupt("the encodings are nested too deeply"));
    }
    match input.encoding()? {
        Encoding::Constant => input.signed().map(|value| vectorized!(page.fill(value))),
        Encoding::Packed => packed::read(input, page),
        Encoding::Planes => planes::read(input, page),
        Encoding::Delta => delta::read(input, page, depth + 1),
        Encoding::Runs => runs::read(input, page, depth + 1),
        Encoding::Dictionary => dictionary::read(input, page, depth + 1),
        Encoding::Scaled => scaled::read(input, page, depth + 1),
        Encoding::Decimal => decimal::read(input, page, depth + 1),
        other => Err(other.misplaced()),
    }
}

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
