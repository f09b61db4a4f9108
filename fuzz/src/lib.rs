//! The bodies of the fuzz targets. A target is a module with two functions:
//!
//! - `run(&[u8]) -> blockd::Result<()>` panics if a property does not hold, and returns an error
//!   if the input was rightly refused;
//! - `seeds() -> Vec<Vec<u8>>` makes inputs that `run` accepts.

#![allow(missing_docs, reason = "every target has the same two functions")]

#[cfg(test)]
mod brief;
#[cfg(feature = "daemon")]
pub mod config;
mod container;
#[cfg(feature = "daemon")]
mod daemon;
#[path = "../../src/codec/tests/generate.rs"]
mod generate;
mod golden;
pub mod ints;
mod leaf;
pub mod manifest;
mod memory;
pub mod part;
#[cfg(feature = "daemon")]
pub mod peers;
#[cfg(feature = "daemon")]
pub mod protocol;
#[cfg(feature = "daemon")]
pub mod store;
pub mod strings;

use std::{env, fs, path::Path};

use blockd::{Error, ErrorKind, Result};

/// Longer seeds slow every mutation down. `tools/dev` gives libFuzzer the same limit.
const MAX_SEED_BYTES: usize = 16 << 10;

/// A few bytes can honestly stand for gigabytes, so a target decodes no more than this.
const MAX_PLAIN_BYTES: usize = 4 << 20;

/// Makes the module of this name a libFuzzer program.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::write_seeds($crate::$name::seeds, $crate::$name::run),
            |input: &[u8]| $crate::check($crate::$name::run, input)
        );
    };
}

/// Runs one input, which may be refused only as damaged, and may take only the memory that it
/// declares.
pub fn check(run: fn(&[u8]) -> Result<()>, input: &[u8]) {
    if let Err(error) = memory::within_bounds(input.len(), || run(input)) {
        assert_is_refusal(&error);
    }
}

fn assert_is_refusal(error: &Error) {
    assert!(matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Invalid), "{error:?}");
}

/// Writes the seeds to the directory that `BLOCKD_FUZZ_SEEDS` names, if it is set.
pub fn write_seeds(seeds: fn() -> Vec<Vec<u8>>, run: fn(&[u8]) -> Result<()>) {
    let Some(directory) = env::var_os("BLOCKD_FUZZ_SEEDS") else { return };
    fs::create_dir_all(&directory).unwrap();
    for (number, seed) in seeds().iter().filter(|seed| seed.len() <= MAX_SEED_BYTES).enumerate() {
        // A target that had fallen behind the format would refuse everything, and find nothing.
        run(seed).unwrap_or_else(|error| panic!("seed {number} is refused: {error}"));
        fs::write(Path::new(&directory).join(format!("seed-{number}")), seed).unwrap();
    }
}
