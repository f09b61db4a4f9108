//! What the dictionaries of integers, strings and tokens have in common.

use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

/// Up to this many codes fit in one plane, where their order does not matter.
const ONE_PLANE_CODES: usize = 256;

const MAX_SAMPLED: usize = 1024;

/// Random, so that no table can be made of values that collide.
static SEEDS: LazyLock<[u64; 2]> = LazyLock::new(|| [0, 1].map(|n| RandomState::new().hash_one(n)));

/// A hash of `key`, whose low bits are as good as its high ones.
#[inline(always)]
fn mix(key: u128, seeds: [u64; 2]) -> u64 {
    let fold = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        product as u64 ^ (product >> 64) as u64
    };
    fold(fold(key as u64 ^ seeds[0], (key >> 64) as u64 ^ seeds[1]), 0x9e37_79b9_7f4a_7c15)
}

/// Gives each new key the next code. It is a hash table kept so empty that the first probe is
/// nearly always the last.
pub struct Coder<K> {
    /// The key of each code.
    pub keys: Vec<K>,
    slots: Vec<u32>,
    seeds: [u64; 2],
}

impl<K: Copy + Eq + Into<u128>> Coder<K> {
    const VACANT: u32 = u32::MAX;
    const SLOTS_PER_KEY: usize = 4;

    pub fn with_capacity(keys: usize) -> Self {
        let slots = (keys * Self::SLOTS_PER_KEY).max(2048).next_power_of_two();
        Self { keys: Vec::with_capacity(keys), slots: vec![Self::VACANT; slots], seeds: *SEEDS }
    }

    #[inline(always)]
    pub fn code(&mut self, key: K) -> u32 {
        self.find(key).unwrap_or_else(|vacant| self.insert(key, vacant))
    }

    /// The key's code, or else the slot for it.
    #[inline(always)]
    fn find(&self, key: K) -> Result<u32, usize> {
        let mut slot = mix(key.into(), self.seeds) as usize;
        loop {
            slot &= self.slots.len() - 1;
            let code = self.slots[slot];
            match self.keys.get(code as usize) {
                Some(&known) if known == key => return Ok(code),
                Some(_) => slot += 1,
                None => return Err(slot),
            }
        }
    }

    #[cold]
    fn insert(&mut self, key: K, slot: usize) -> u32 {
        let code = self.keys.len() as u32;
        self.slots[slot] = code;
        self.keys.push(key);
        if self.keys.len() * Self::SLOTS_PER_KEY > self.slots.len() {
            let mut larger = Self::with_capacity(3 * self.keys.len());
            self.keys.iter().for_each(|&key| _ = larger.code(key));
            *self = larger;
        }
        code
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
fn information(count: usize, total: usize) -> f32 {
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
        let mut classes = vec![Vec::new(); u32::BITS as usize];
        order.iter().for_each(|&code| classes[count(code).leading_zeros() as usize].push(code));
        order.copy_from_slice(&classes.concat());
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
