//! Each run of equal values as the value and its length.

use super::Plan;
use crate::{
    codec::encodings::{
        Encoding, Input, Output,
        scratch::Scratch,
        simd::vectorized,
        wire::{malformed, require},
    },
    types::Result,
};

/// A run up to this long is written without a loop, whose end the processor could not foresee.
const SHORT_RUN: usize = 8;

pub fn count(values: &[i64]) -> usize {
    let Some((_, rest)) = values.split_first() else { return 0 };
    1 + vectorized!(values.iter().zip(rest).map(|(a, b)| usize::from(a != b)).sum::<usize>())
}

/// `runs` is the [`count`] of the values.
pub fn write(values: &[i64], runs: usize, plan: Plan, out: &mut Output) -> Result<()> {
    let (mut heads, mut lengths) = (Scratch::new(runs), Scratch::new(runs));
    let (ends, mut run) = (&mut *lengths, 0);
    for (number, stretch) in values[1..].chunks(64).enumerate() {
        let before = &values[64 * number..];
        let differ = stretch.iter().zip(before).enumerate();
        let mut changes =
            vectorized!(differ.fold(0, |bits, (n, (a, b))| bits | u64::from(a != b) << n));
        while changes != 0 {
            ends[run] = 64 * number as i64 + i64::from(changes.trailing_zeros()) + 1;
            run += 1;
            changes &= changes - 1;
        }
    }
    ends[run] = values.len() as i64;
    let mut start = 0;
    for (head, end) in heads.iter_mut().zip(ends) {
        *head = values[start as usize];
        (*end, start) = (*end - start, *end);
    }
    out.encoding(Encoding::Runs);
    out.number(runs);
    let plan = plan.without(Encoding::Runs);
    super::write(&heads, plan, out)?;
    super::write(&lengths, plan.derived().only(&[]), out)
}

pub fn read(input: &mut Input, page: &mut [i64], depth: usize) -> Result<()> {
    let runs = input.number_up_to(page.len())?;
    let heads = super::read_new(input, runs, depth)?;
    let lengths = super::read_new(input, runs, depth)?;
    vectorized!({
        let mut rest = page;
        for (&head, &length) in heads.iter().zip(&*lengths) {
            if let Some(ahead) = rest.first_chunk_mut() {
                *ahead = [head; SHORT_RUN];
            }
            let is_written = length as usize <= SHORT_RUN && rest.len() >= SHORT_RUN;
            let run = rest.split_off_mut(..length as usize).ok_or_else(malformed)?;
            if !is_written {
                run.fill(head);
            }
        }
        require(rest.is_empty())
    })
}
