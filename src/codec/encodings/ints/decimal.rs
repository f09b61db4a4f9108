//! Floats that were once decimals, as their digits, after ALP (Afroozeh, Kuffó and Boncz).
//!
//! A correction to the bits, nearly always zero, makes every value exact.

use std::array;

use super::{Plan, Take, estimate::Sample};
use crate::{
    codec::encodings::{
        Encoding, Input, Output, scratch::Scratch, simd::vectorized, wire::require,
    },
    types::Result,
};

/// Each power of ten up to this one is exact as a float and as an integer.
const MAX_EXPONENT: usize = 18;

/// Adding this to a small float leaves the nearest integer in its low bits.
const ROUNDER: f64 = (3u64 << 51) as f64;

/// About what a value that needs a correction costs.
const MISS_BITS: f32 = 64.0;

/// How many values decide the exponent.
const PROBES: usize = 32;

/// A kind of float. The number is its width in bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Float {
    Single = 4,
    Double = 8,
}

/// How the floats of a page become digits.
#[derive(Clone, Copy)]
pub struct Fit {
    float: Float,
    exponent: usize,
    power: f64,
    /// Stands in for a value that has no digits, such as NaN, without widening their range.
    filler: i64,
}

impl Fit {
    fn new(float: Float, exponent: usize) -> Self {
        Self { float, exponent, power: 10u64.pow(exponent as u32) as f64, filler: 0 }
    }

    #[inline(always)]
    fn digits(self, bits: i64) -> i64 {
        let (value, limit) = match self.float {
            Float::Single => (f32::from_bits(bits as u32).into(), (1u64 << 24) as f64),
            Float::Double => (f64::from_bits(bits as u64), (1u64 << 48) as f64),
        };
        let scaled: f64 = value * self.power;
        let rounded = (scaled + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64;
        if scaled.abs() < limit { rounded } else { self.filler }
    }

    #[inline(always)]
    fn bits(self, digits: i64) -> i64 {
        self.bits_of(digits as f64)
    }

    #[inline(always)]
    fn bits_of(self, digits: f64) -> i64 {
        let value = digits / self.power;
        match self.float {
            Float::Single => (value as f32).to_bits().into(),
            Float::Double => value.to_bits() as i64,
        }
    }

    /// Sums of decimals miss by a bit or two, which is cheap to correct.
    fn suits(self, bits: i64) -> bool {
        let tolerance = if self.float == Float::Double { 2 } else { 0 };
        self.bits(self.digits(bits)).abs_diff(bits) <= tolerance
    }
}

/// The best fit and its bits for each value, unless most values are not decimals.
pub fn estimate(sample: &Sample, float: Float) -> Option<(f32, Fit)> {
    let probes: [_; PROBES] = array::from_fn(|n| sample.values[n * sample.values.len() / PROBES]);
    let mut best: Option<(f32, Fit)> = None;
    for fit in (0..=MAX_EXPONENT).map(|exponent| Fit::new(float, exponent)) {
        let misses = probes.iter().filter(|&&bits| !fit.suits(bits)).count();
        let bits = fit.power.log2() as f32 + MISS_BITS * misses as f32 / PROBES as f32;
        if misses <= PROBES / 2 && best.is_none_or(|(least, _)| bits < least) {
            best = Some((bits, fit));
        }
        if misses == 0 {
            break;
        }
    }
    let (_, mut fit) = best?;
    fit.filler = fit.digits(probes.into_iter().find(|&bits| fit.suits(bits))?);
    let corrections = sample.map(|bits| bits.wrapping_sub(fit.bits(fit.digits(bits))));
    Some((sample.map(|bits| fit.digits(bits)).least_bits() + corrections.bits(), fit))
}

pub fn write(values: &[i64], fit: Fit, plan: Plan, out: &mut Output) -> Result<()> {
    out.encoding(Encoding::Decimal);
    out.bytes.extend([fit.float as u8, fit.exponent as u8]);
    let plan = plan.derived().without(Encoding::Decimal);
    let mut page = Scratch::new(values.len());
    vectorized!(for (digits, &bits) in page.iter_mut().zip(values) {
        *digits = fit.digits(bits);
    });
    super::write(&page, plan, out)?;
    vectorized!(for (digits, &bits) in page.iter_mut().zip(values) {
        *digits = bits.wrapping_sub(fit.bits(*digits));
    });
    super::write(&page, plan.only(&[Encoding::Runs, Encoding::Dictionary]), out)
}

pub fn read(input: &mut Input, len: usize, depth: usize, take: Take) -> Result<()> {
    let (width, exponent) = (input.byte()?, usize::from(input.byte()?));
    require(matches!(width, 4 | 8) && exponent <= MAX_EXPONENT)?;
    let fit = Fit::new(if width == 4 { Float::Single } else { Float::Double }, exponent);
    let digits = super::read_new(input, len, depth)?;
    let mut digits = &*digits;
    super::read(input, len, depth, &mut |piece| {
        let now;
        (now, digits) = digits.split_at(piece.len());
        vectorized!(correct(fit, now, piece));
        take(piece)
    })
}

/// Adds to each of `corrections` the bits that its digits stand for.
#[inline(always)]
fn correct(fit: Fit, digits: &[i64], corrections: &mut [i64]) {
    // AVX2 cannot convert integers of 64 bits, but those of 52 can go through the rounder.
    let are_small = digits.iter().fold(0, |all, n| all | n.wrapping_add(1 << 51)) >> 52 == 0;
    let pairs = corrections.iter_mut().zip(digits);
    if are_small {
        for (value, &digits) in pairs {
            let digits = f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(digits)) - ROUNDER;
            *value = value.wrapping_add(fit.bits_of(digits));
        }
    } else {
        pairs.for_each(|(value, &digits)| *value = value.wrapping_add(fit.bits(digits)));
    }
}
