//! Each run of equal values as the value and its length.

use super::{Aligned, PIECE_VALUES, Plan, Take};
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

pub fn read(input: &mut Input, len: usize, depth: usize, take: Take) -> Result<()> {
    let runs = input.number_up_to(len)?;
    let heads = super::read_new(input, runs, depth)?;
    let (mut heads, mut room) = (&*heads, Aligned([0; PIECE_VALUES + SHORT_RUN]));
    let (mut filled, mut unread) = (0, len);
    super::read(input, runs, depth, &mut |lengths| {
        let now;
        (now, heads) = heads.split_at(lengths.len());
        let total = lengths.iter().try_fold(0usize, |sum, &len| sum.checked_add(len as usize));
        unread = total.and_then(|total| unread.checked_sub(total)).ok_or_else(malformed)?;
        filled = vectorized!(repeat(now, lengths, &mut room.0, filled, take))?;
        Ok(())
    })?;
    require(unread == 0)?;
    take(&mut room.0[..filled])
}

/// Adds runs to the `filled` values in `room`, hands on each whole piece, and counts the rest.
#[inline(always)]
fn repeat(
    heads: &[i64],
    lengths: &[i64],
    room: &mut [i64; PIECE_VALUES + SHORT_RUN],
    mut filled: usize,
    take: Take,
) -> Result<usize> {
    for (&head, &length) in heads.iter().zip(lengths) {
        let mut end = filled + length as usize;
        loop {
            room[filled..][..SHORT_RUN].fill(head);
            filled += SHORT_RUN;
            if filled >= PIECE_VALUES && end >= PIECE_VALUES {
                take(&mut room[..PIECE_VALUES])?;
                (filled, end) = (0, end - PIECE_VALUES);
            } else if filled >= end {
                break;
            }
        }
        filled = end;
    }
    Ok(filled)
}
