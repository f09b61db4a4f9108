//! Levels with several copies, on real daemons that are peers over loopback.

#[path = "../common/mod.rs"]
#[allow(dead_code, reason = "each test binary uses its own share")]
mod common;
#[path = "../datasets/counted.rs"]
#[allow(dead_code, reason = "each test binary uses its own share")]
mod counted;
#[path = "../store/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "each test binary uses its own share")]
mod support;

mod access;
mod datasets;
mod failures;
mod malformed;
mod mock;
mod races;
mod values;

use blockd::Level;

fn level(name: &str) -> Level {
    name.parse().unwrap()
}

fn replicated_levels() -> Vec<Level> {
    let twice = Level::SINGLE_COPY.map(|single| level(&format!("{single}_2")));
    [&twice[..], &[level("DISK_ONLY_3")]].concat()
}
