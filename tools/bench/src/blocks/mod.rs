//! Blocks, from Rust.

mod calls;
mod footprint;
mod large;
mod replicas;

use clap::ValueEnum;
pub use large::sum_in_this_process;

use crate::{Result, report};

#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// 1 KiB and 1 MiB puts and gets
    Calls,
    /// Batched gets from 16 clients
    Batches,
    /// 256 MiB in memory and off-heap
    Large,
    /// TPC-H lineitem
    Table,
    /// DISK_ONLY
    Disk,
    /// Start-up, memory, a million blocks and a spill
    Footprint,
    /// MEMORY_ONLY_2, with a peer on loopback
    Replicas,
    /// A restart with a million blocks
    Restart,
}

/// With no suites, runs them all.
pub fn run(suites: &[Suite]) -> Result<()> {
    report::header();
    let suites = if suites.is_empty() { Suite::value_variants() } else { suites };
    suites.iter().try_for_each(|suite| match suite {
        Suite::Calls => calls::single(),
        Suite::Batches => calls::batched(),
        Suite::Large => large::resident(),
        Suite::Table => large::table(),
        Suite::Disk => large::disk(),
        Suite::Footprint => footprint::run(),
        Suite::Replicas => replicas::run(),
        Suite::Restart => footprint::restart(),
    })
}
