//! The distinct values, and for each value its place among them.

use super::{Bounds, Plan, Take, estimate::with_toll};
use crate::{
    codec::encodings::{
        Encoding::{self, Decimal, Delta, Runs, Scaled},
        Input, Output,
        distinct::{self, Coder, Forecast},
        scratch::Scratch,
        wire::malformed,
    },
    types::Result,
};

/// The bits for each value, given those that it takes without a dictionary.
pub fn estimate(values: &[i64], direct_bits: f32, compact: bool) -> f32 {
    let Forecast { entries, code_bits } = Forecast::of(values.len(), |n| values[n]);
    if entries > values.len() / 2 {
        return f32::INFINITY;
    }
    let code_bits = with_toll(code_bits, compact).min((entries as f32).log2().ceil());
    code_bits + direct_bits * entries as f32 / values.len() as f32
}

/// Writes nothing and returns false if too many values are distinct.
pub fn write(values: &[i64], bounds: Bounds, plan: Plan, out: &mut Output) -> Result<bool> {
    let mut codes = Scratch::new(values.len());
    let mut seen = Vec::new();
    if bounds.span() < values.len() as u64 {
        // Values this close together are their own hashes.
        seen.extend((bounds.min..=bounds.max).map(|value| (value, 0)));
        for (code, value) in codes.iter_mut().zip(values) {
            *code = value - bounds.min;
            seen[*code as usize].1 += 1;
        }
    } else {
        let mut coder = Coder::with_capacity(values.len() / 16);
        for (code, &value) in codes.iter_mut().zip(values) {
            *code = coder.code(value as u64).into();
            match seen.get_mut(*code as usize) {
                Some((_, count)) => *count += 1,
                None if *code as usize > values.len() / 2 => return Ok(false),
                None => seen.push((value, 1)),
            }
        }
    }
    let mut order: Vec<_> = (0..seen.len() as u32).filter(|&n| seen[n as usize].1 > 0).collect();
    order.sort_unstable_by_key(|&code| seen[code as usize].0);
    distinct::favour_frequent(&mut order, |code| seen[code as usize].1);
    let places = distinct::places(&order, seen.len());
    codes.iter_mut().for_each(|code| *code = places[*code as usize].into());
    let entries: Vec<_> = order.iter().map(|&code| seen[code as usize].0).collect();

    out.encoding(Encoding::Dictionary);
    out.number(entries.len());
    super::write(&entries, plan.only(&[Delta, Scaled, Decimal]), out)?;
    super::write(&codes, plan.derived().only(&[Delta, Runs]), out)?;
    Ok(true)
}

pub fn read(input: &mut Input, len: usize, depth: usize, take: Take) -> Result<()> {
    let count = input.number_up_to(len)?;
    let entries = &*super::read_new(input, count, depth)?;
    super::read(input, len, depth, &mut |piece| {
        look_up(entries, piece).ok_or_else(malformed)?;
        take(piece)
    })
}

fn look_up(entries: &[i64], codes: &mut [i64]) -> Option<()> {
    let (groups, rest) = codes.as_chunks_mut::<8>();
    for group in groups {
        let mut found = [0; 8];
        for n in 0..found.len() {
            found[n] = *entries.get(group[n] as usize)?;
        }
        *group = found;
    }
    rest.iter_mut().try_for_each(|code| entries.get(*code as usize).map(|&entry| *code = entry))
}
