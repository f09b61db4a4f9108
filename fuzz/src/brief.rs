//! Each target on its seeds and on seeded mutations of them, as an ordinary test of the main crate.

use std::panic;

use blockd::Result;
use fastrand::Rng;

use crate::{MAX_SEED_BYTES, check};

fn try_out(name: &str, seeds: Vec<Vec<u8>>, run: fn(&[u8]) -> Result<()>, mutations: u64) {
    let seeds: Vec<_> = seeds.into_iter().filter(|seed| seed.len() <= MAX_SEED_BYTES).collect();
    for (number, seed) in seeds.iter().enumerate() {
        run(seed).unwrap_or_else(|error| panic!("seed {number} of {name} is refused: {error}"));
    }
    for number in 0..mutations {
        let input = mutate(&seeds, &mut Rng::with_seed(number));
        let outcome = panic::catch_unwind(|| check(run, &input));
        assert!(outcome.is_ok(), "mutation {number} fails {name}: {}", input.escape_ascii());
    }
}

fn mutate(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = random.choice(seeds).unwrap().clone();
    for _ in 0..random.u8(1..4) {
        let at = random.usize(..input.len().max(1));
        match (random.u8(..8), input.get_mut(at)) {
            (..3, Some(byte)) => *byte ^= 1 << random.u8(..8),
            (3..5, Some(byte)) => *byte = random.choice([0, 1, 0x7F, 0x80, 0xFF]).unwrap(),
            (5, Some(byte)) => *byte = random.u8(..),
            (6, _) => input.truncate(at),
            _ => input.insert(at, random.u8(..)),
        }
    }
    input
}

/// One test, since the bound on memory counts the whole process.
#[test]
fn every_target_accepts_its_seeds_and_survives_their_mutations() {
    use crate::*;
    try_out("manifest", manifest::seeds(), manifest::run, 2000);
    try_out("part", part::seeds(), part::run, 1000);
    try_out("ints", ints::seeds(), ints::run, 2000);
    try_out("strings", strings::seeds(), strings::run, 2000);
    try_out("config", config::seeds(), config::run, 5000);
    try_out("store", store::seeds(), store::run, 20);
    try_out("protocol", protocol::seeds(), protocol::run, 300);
    try_out("peers", peers::seeds(), peers::run, 500);
}
