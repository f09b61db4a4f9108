//! Values that are a common step apart, such as whole seconds in nanoseconds, counted in steps.

use super::{Plan, Take, estimate::Sample};
use crate::{
    codec::encodings::{Encoding, Input, Output, scratch::Scratch, simd::vectorized},
    types::Result,
};

/// Writes nothing and returns false if the values have no common step.
pub fn write(
    values: &[i64],
    min: i64,
    sample: &Sample,
    plan: Plan,
    out: &mut Output,
) -> Result<bool> {
    let distance = |value: &i64| value.wrapping_sub(min) as u64;
    let mut distances = sample.values.iter().map(distance);
    let step =
        distances.try_fold(0, |step, distance| Some(gcd(distance, step)).filter(|&s| s != 1));
    let Some(step @ 2..) = step else { return Ok(false) };

    // Multiplying by the inverse divides a multiple exactly, and makes anything else too large.
    let twos = step.trailing_zeros();
    let odd = step >> twos;
    let refine =
        |inverse: u64, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse)));
    let (inverse, most) = ((0..5).fold(odd, refine), u64::MAX / step);
    let (mut steps, mut exact) = (Scratch::new(values.len()), true);
    vectorized!(for (steps, value) in steps.iter_mut().zip(values) {
        let quotient = distance(value).wrapping_mul(inverse).rotate_right(twos);
        exact &= quotient <= most;
        *steps = quotient as i64;
    });
    if exact {
        out.encoding(Encoding::Scaled);
        out.signed(min);
        out.signed(step as i64);
        super::write(&steps, plan.without(Encoding::Scaled), out)?;
    }
    Ok(exact)
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

pub fn read(input: &mut Input, len: usize, depth: usize, take: Take) -> Result<()> {
    let (base, step) = (input.signed()?, input.signed()?);
    super::read(input, len, depth, &mut |piece| {
        let (base, step) = (base, step);
        vectorized!(for value in &mut *piece {
            *value = base.wrapping_add(value.wrapping_mul(step));
        });
        take(piece)
    })
}
