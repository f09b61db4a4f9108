//! The first value, and then how each differs from the one before.

use super::{Plan, Take};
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

pub fn read(input: &mut Input, len: usize, depth: usize, take: Take) -> Result<()> {
    let deltas = len.checked_sub(1).ok_or_else(malformed)?;
    let mut next = input.signed()?;
    super::read(input, deltas, depth, &mut |piece| {
        let mut sum = next;
        let mut step = |value: &mut i64| (*value, sum) = (sum, sum.wrapping_add(*value));
        let (groups, rest) = piece.as_chunks_mut::<8>();
        groups.iter_mut().for_each(|group| group.iter_mut().for_each(&mut step));
        rest.iter_mut().for_each(step);
        next = sum;
        take(piece)
    })?;
    take(&mut [next])
}
