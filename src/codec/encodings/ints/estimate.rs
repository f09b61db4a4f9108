//! Guesses from a sample what a page would take to store.

use std::sync::LazyLock;

use super::Bounds;

/// Neighbours are sampled together, to show how they differ.
const STRETCH_VALUES: usize = 64;
const MAX_STRETCHES: usize = 12;

/// Planes would save a shorter page a few bytes, and weighing them takes most of its time.
const MIN_PLANED_VALUES: usize = 256;

/// `n log n` for every count that a sample can have.
static WEIGHTS: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let counts = 0..=STRETCH_VALUES * MAX_STRETCHES;
    counts.map(|count| count as f32 * (count.max(1) as f32).log2()).collect()
});

/// What `bits` of entropy-coded output are worth. They are several times as slow to read as packed
/// ones, which only the compact setting ignores. So they must save three bits in seven, or else
/// seven bits of each value.
pub fn with_toll(bits: f32, compact: bool) -> f32 {
    if compact { bits } else { bits + (0.75 * bits).min(7.0) }
}

/// Stretches from all over a page, one after another.
pub struct Sample {
    pub values: Vec<i64>,
    stretch: usize,
    compact: bool,
    pub may_plane: bool,
}

impl Sample {
    pub fn of(page: &[i64], compact: bool) -> Self {
        let stretches = (page.len() / (16 * STRETCH_VALUES)).clamp(3, MAX_STRETCHES);
        let shares = page.chunks(page.len().div_ceil(stretches).max(STRETCH_VALUES));
        let values = shares.flat_map(|share| &share[..share.len().min(STRETCH_VALUES)]);
        let may_plane = compact || page.len() >= MIN_PLANED_VALUES;
        Self { values: values.copied().collect(), stretch: STRETCH_VALUES, compact, may_plane }
    }

    pub fn map(&self, change: impl FnMut(i64) -> i64) -> Self {
        Self { values: self.values.iter().copied().map(change).collect(), ..*self }
    }

    pub fn deltas(&self) -> Self {
        let mut values = Vec::with_capacity(self.values.len());
        for stretch in self.values.chunks(self.stretch) {
            values.extend(stretch.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])));
        }
        Self { values, stretch: self.stretch - 1, ..*self }
    }

    pub fn without_repeats(&self) -> Self {
        let mut values = self.values.clone();
        values.dedup();
        Self { values, ..*self }
    }

    /// The bits for each value, as they are or as deltas.
    pub fn least_bits(&self) -> f32 {
        self.bits().min(self.deltas().bits())
    }

    /// The bits for each value, packed or in planes.
    pub fn bits(&self) -> f32 {
        if self.values.is_empty() {
            return 0.0;
        }
        let len = self.values.len() as f32;
        let stretches = self.values.chunks(self.stretch);
        let packed: usize = stretches.map(|values| Bounds::of(values).bits() * values.len()).sum();
        // A block is longer than a stretch, so its values are further apart.
        let packed_bits = packed as f32 / len + 0.25;
        if self.may_plane { packed_bits.min(self.plane_bits()) } else { packed_bits }
    }

    /// The bits for each value in planes.
    pub fn plane_bits(&self) -> f32 {
        let (len, bounds) = (self.values.len() as f32, Bounds::of(&self.values));
        let base = self.base(bounds);
        let planes = (0..bounds.bits()).step_by(8).map(|shift| {
            let mut counts = [0u16; 256];
            for value in &self.values {
                counts[usize::from((value.wrapping_sub(base) >> shift) as u8)] += 1;
            }
            let weights = &**WEIGHTS;
            let weight =
                |counts: &[u16; 8]| counts.iter().map(|&n| weights[usize::from(n)]).sum::<f32>();
            let weight: f32 = counts.as_chunks().0.iter().map(weight).sum();
            // A small sample looks more even than it is: Miller and Madow's correction.
            let unseen = counts.iter().filter(|&&count| count > 0).count() as f32 / len;
            (len.log2() - weight / len + unseen).min(8.0)
        });
        with_toll(planes.sum(), self.compact)
    }

    /// What to subtract from values within `bounds` so that the usual ones share their high bytes.
    pub fn base(&self, bounds: Bounds) -> i64 {
        let low_bits = bounds.bits().saturating_sub(1) / 8 * 8;
        let mut few: Vec<_> = self.values.iter().step_by(7).copied().collect();
        let middle = few.len() / 2;
        let above_min = few.select_nth_unstable(middle).1.wrapping_sub(bounds.min) as u64;
        if low_bits == 0 || above_min <= 128 {
            return bounds.min;
        }
        let low_bytes = (1 << low_bits) - 1;
        let lowering = 0x8080_8080_8080_8080_u64.wrapping_sub(above_min) & low_bytes;
        let needs_another_plane = bounds.span().saturating_add(lowering) >> low_bits > 255;
        if needs_another_plane { bounds.min } else { bounds.min.wrapping_sub(lowering as i64) }
    }
}
