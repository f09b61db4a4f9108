//! Datasets, through the client, against real daemons.

#[path = "../common/mod.rs"]
#[allow(dead_code, reason = "each test binary uses its own share")]
mod common;
#[path = "../store/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "each test binary uses its own share")]
mod support;

mod checkpoints;
mod cleanup;
mod counted;
mod eviction;
mod graphs;
mod lineage;
mod reading;
mod restart;
mod shuffles;
