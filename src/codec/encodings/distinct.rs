//! What the dictionaries of integers, strings and tokens have in common.

use std::{cmp::Reverse, hash::Hash};

use hashbrown::HashMap;

/// Up to this many codes fit in one plane, where their order does not matter.
const ONE_PLANE_CODES: usize = 256;

const MAX_SAMPLED: usize = 1024;

/// Gives each new key the next code.
pub struct Coder<K>(HashMap<K, u32>);

impl<K: Hash + Eq> Coder<K> {
    pub fn with_capacity(keys: usize) -> Self {
        Self(HashMap::with_capacity(keys))
    }

    /// A new key's code is the number of keys before it.
    #[inline(always)]
    pub fn code(&mut self, key: K) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(key).or_insert(next)
    }
}

/// What a sample says about a dictionary.
pub struct Forecast {
    pub entries: usize,
    /// The entropy of a code.
    pub code_bits: f32,
}

impl Forecast {
    /// For `len` values, of which there is at least one.
    pub fn of<K: Ord>(len: usize, key: impl Fn(usize) -> K) -> Self {
        let sampled = (len / 16).clamp(len.min(128), MAX_SAMPLED);
        let step = len / sampled;
        // An even stride could fall in step with a cycle in the values.
        let place = |n: usize| n * step + (n.wrapping_mul(0x9e37_79b9) >> 12) % step;
        let mut keys: Vec<_> = (0..sampled).map(|n| key(place(n))).collect();
        keys.sort_unstable();
        let (mut seen, mut once, mut twice, mut code_bits) = (0, 0, 0, 0.0);
        for same in keys.chunk_by(K::eq) {
            seen += 1;
            once += usize::from(same.len() == 1);
            twice += usize::from(same.len() == 2);
            if same.len() > 1 {
                code_bits += information(same.len(), sampled);
            }
        }
        // Chao's estimate of the values that the sample missed. They share the weight of those
        // that it met once.
        let missed = (once * once.saturating_sub(1) / (2 * twice + 1)).min(once * (step - 1));
        if once > 0 {
            let share = once as f32 / sampled as f32;
            code_bits += share * ((once + missed) as f32 / share).log2();
        }
        Self { entries: seen + missed, code_bits }
    }
}

/// What a symbol that comes `count` times in `total` adds to the entropy.
pub fn information(count: usize, total: usize) -> f32 {
    let share = count as f32 / total as f32;
    -share * share.log2()
}

/// Puts the frequent entries first, if that would leave the high bits of most codes zero.
/// `order` lists the codes, and `count` says how often one comes.
pub fn favour_frequent(order: &mut [u32], count: impl Fn(u32) -> u32) {
    if order.len() <= ONE_PLANE_CODES {
        return;
    }
    let total: u64 = order.iter().map(|&code| u64::from(count(code))).sum();
    let often = 4 * total / order.len() as u64;
    let frequent = order.iter().map(|&code| u64::from(count(code))).filter(|&count| count > often);
    if frequent.sum::<u64>() > total / 4 {
        // Coarse classes keep most of the earlier order, which makes the entries cheaper.
        order.sort_by_cached_key(|&code| Reverse(count(code).ilog2()));
    }
}

/// For each code, its place in `order`.
pub fn places(order: &[u32], codes: usize) -> Vec<u32> {
    let mut places = vec![0; codes];
    for (place, &code) in order.iter().enumerate() {
        places[code as usize] = place as u32;
    }
    places
}

/// The order in which to store `entries` entries that `codes` refer to.
pub fn order_of(codes: &[u32], entries: usize) -> Vec<u32> {
    let mut order: Vec<_> = (0..entries as u32).collect();
    if entries > ONE_PLANE_CODES {
        let mut counts = vec![0u32; entries];
        codes.iter().for_each(|&code| counts[code as usize] += 1);
        favour_frequent(&mut order, |code| counts[code as usize]);
    }
    order
}
