//! Picks the encoding of a page. Nothing here is part of the format.

use super::{
    Bounds, Float, decimal, delta, dictionary,
    estimate::{Sample, with_toll},
    packed, planes, runs, scaled,
};
use crate::{
    codec::encodings::{
        Encoding::{self, *},
        EncodingSet, Output,
        simd::vectorized,
    },
    types::Result,
};

/// A shorter page cannot win back the headers of anything but [`packed`].
const MIN_ANALYSED_VALUES: usize = 24;

/// Runs this long on average beat everything, in time and in space.
const LONG_RUN: usize = 16;

/// What is known of a page before looking at it.
#[derive(Clone, Copy)]
pub struct Plan {
    /// Set if the integers are the bits of floats.
    pub(super) float: Option<Float>,
    /// The encodings with inner pages that are worth a look. None is used within itself, which
    /// keeps the depth within the format's limit.
    allowed: EncodingSet,
}

impl Plan {
    pub fn integers() -> Self {
        Self { float: None, allowed: EncodingSet::of(&[Delta, Runs, Dictionary, Scaled, Decimal]) }
    }

    pub fn floats(float: Float) -> Self {
        Self { float: Some(float), ..Self::integers() }
    }

    /// For places in a dictionary.
    pub fn codes() -> Self {
        Self::integers().only(&[Delta, Runs])
    }

    pub(super) fn only(self, encodings: &[Encoding]) -> Self {
        Self { allowed: EncodingSet(self.allowed.0 & EncodingSet::of(encodings).0), ..self }
    }

    pub(super) fn without(self, encoding: Encoding) -> Self {
        Self { allowed: EncodingSet(self.allowed.0 & !EncodingSet::of(&[encoding]).0), ..self }
    }

    /// For integers that are computed from the values.
    pub(super) fn derived(self) -> Self {
        Self { float: None, ..self }
    }

    fn allows(self, encoding: Encoding) -> bool {
        self.allowed.contains(encoding)
    }
}

#[derive(Clone, Copy)]
enum Candidate {
    Direct,
    Delta,
    Runs,
    Dictionary,
    Decimal(decimal::Fit),
}

/// A page, and what one pass over it shows.
struct Page<'a> {
    values: &'a [i64],
    plan: Plan,
    blocks: Vec<Bounds>,
    bounds: Bounds,
}

pub fn write(values: &[i64], plan: Plan, out: &mut Output) -> Result<()> {
    let first = values.first().copied().unwrap_or(0);
    let runs = runs::count(values);
    if runs <= 1 {
        out.encoding(Constant);
        out.signed(first);
        return Ok(());
    }
    if plan.allows(Runs) && runs <= values.len() / LONG_RUN {
        return runs::write(values, runs, plan, out);
    }
    let mut blocks = vec![Bounds::EMPTY; values.len().div_ceil(packed::BLOCK_VALUES)];
    vectorized!(
        for (bounds, block) in blocks.iter_mut().zip(values.chunks(packed::BLOCK_VALUES)) {
            *bounds = Bounds::of(block);
        }
    );
    if values.len() < MIN_ANALYSED_VALUES {
        packed::write(values, &blocks, out);
        return Ok(());
    }
    let bounds = blocks.iter().copied().fold(Bounds::EMPTY, Bounds::union);
    let sample = Sample::of(values, out.compact);
    if plan.allows(Scaled)
        && plan.float.is_none()
        && scaled::write(values, bounds.min, &sample, plan, out)?
    {
        return Ok(());
    }

    let page = Page { values, plan, blocks, bounds };
    let mut candidates = page.candidates(&sample, runs, out.compact);
    candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let write = |candidate, out: &mut Output| page.write(candidate, &sample, runs, out);
    let mark = out.mark();
    let mut candidates = candidates.into_iter();
    while let Some((best_bits, candidate)) = candidates.next() {
        if !write(candidate, out)? {
            continue;
        }
        // Estimates are rough, so the compact setting tries those that come close.
        if out.compact {
            for (_, close) in candidates.take_while(|(bits, _)| *bits < 1.1 * best_bits + 0.5) {
                out.improve(mark, |other| write(close, other))?;
            }
        }
        break;
    }
    Ok(())
}

impl Page<'_> {
    /// The ways to store the page, each with an estimate of its bits for each value.
    fn candidates(&self, sample: &Sample, runs: usize, compact: bool) -> Vec<(f32, Candidate)> {
        let Self { values, plan, .. } = *self;
        let direct = sample.bits();
        let deltas = if plan.allows(Delta) { sample.deltas().bits() } else { f32::INFINITY };
        let mut candidates = vec![(deltas, Candidate::Delta)];
        if plan.allows(Runs) && runs <= values.len() / 2 {
            let share = runs as f32 / values.len() as f32;
            let length_bits = 1.5 - share.log2();
            let value_bits = sample.without_repeats().least_bits();
            candidates.push((share * (value_bits + length_bits), Candidate::Runs));
        }
        // Planes already give one byte its entropy.
        if plan.allows(Dictionary) && self.bounds.bits() > 8 {
            candidates.push((dictionary::estimate(values, direct, compact), Candidate::Dictionary));
        }
        if let Some(float) = plan.float.filter(|_| plan.allows(Decimal))
            && let Some((bits, fit)) = decimal::estimate(sample, float)
        {
            candidates.push((bits, Candidate::Decimal(fit)));
        }
        if !compact {
            // Each step takes time at every read, so it must pay well.
            candidates.iter_mut().for_each(|(bits, _)| *bits = 1.15 * *bits + 0.25);
        }
        candidates.push((direct, Candidate::Direct));
        candidates
    }

    /// Writes nothing and returns false if the candidate turns out not to suit the page.
    fn write(
        &self,
        how: Candidate,
        sample: &Sample,
        runs: usize,
        out: &mut Output,
    ) -> Result<bool> {
        let Self { values, plan, bounds, .. } = *self;
        match how {
            Candidate::Direct => self.write_direct(sample, out),
            Candidate::Delta => delta::write(values, plan, out),
            Candidate::Runs => runs::write(values, runs, plan, out),
            Candidate::Decimal(fit) => decimal::write(values, fit, plan, out),
            Candidate::Dictionary => return dictionary::write(values, bounds, plan, out),
        }?;
        Ok(true)
    }

    fn write_direct(&self, sample: &Sample, out: &mut Output) -> Result<()> {
        let (mark, len) = (out.mark(), self.values.len() as f32);
        let packed_bits = 8.0 * packed::size(self.values.len(), &self.blocks) as f32 / len;
        if out.compact
            || (sample.may_plane
                && (sample.plane_bits() < packed_bits
                    || planes::repeat(self.values, packed_bits, out)?))
        {
            // Subtracting from a float would smear its exponent over two planes.
            let base = if self.plan.float.is_some() { 0 } else { sample.base(self.bounds) };
            planes::write(self.values, base, self.bounds, out)?;
            if with_toll(8.0 * out.bytes_since(mark) as f32 / len, out.compact) < packed_bits {
                return Ok(());
            }
            out.rewind(mark);
        }
        packed::write(self.values, &self.blocks, out);
        Ok(())
    }
}
