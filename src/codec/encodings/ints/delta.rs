//! The first value, and then how each differs from the one before.

use super::Plan;
use crate::{
    codec::encodings::{
        Encoding, Input, Output, scratch::Scratch, simd::vectorized, wire::malformed,
    },
    types::Result,
};

pub fn write(values: &[i64], plan: Plan, out: &mut Output) -> Result<()> {
    out.encoding(Encoding::Delta);
    out.signed(values[0]);
    let mut deltas = Scratch::new(values.len() - 1);
    vectorized!(
        for (delta, (next, value)) in deltas.iter_mut().zip(values[1..].iter().zip(values)) {
            *delta = next.wrapping_sub(*value);
        }
    );
    super::write(&deltas, plan.derived().without(Encoding::Delta), out)
}

pub fn read(input: &mut Input, page: &mut [i64], depth: usize) -> Result<()> {
    let (first, rest) = page.split_first_mut().ok_or_else(malformed)?;
    let mut sum = input.signed()?;
    *first = sum;
    super::read(input, rest, depth)?;
    for value in rest {
        sum = sum.wrapping_add(*value);
        *value = sum;
    }
    Ok(())
}
