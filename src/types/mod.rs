//! The vocabulary that every other module shares: levels, limits, errors and figures.

pub mod certificates;
mod error;
mod info;
mod interrupt;
mod level;
pub mod limits;
mod lineage;
mod metrics;
pub mod parallel;
pub mod paths;
mod peers;
mod per_process;
pub mod progress;
pub mod text;
pub mod units;
mod usage;

pub use error::{BoxError, Context, Error, ErrorKind, Result};
pub use info::{Info, Kind, Meta, Reuse, Stats, TierStats, Tiers};
pub use interrupt::set_interrupt_check;
pub(crate) use interrupt::{INTERRUPT_INTERVAL, check_interrupt};
pub use level::{Level, Tier};
pub use lineage::{Blocks, CheckpointInfo, DatasetInfo, Location};
pub use peers::{Cluster, Health, Peer};
#[doc(hidden)]
pub use per_process::PerProcess;
pub use usage::{Damage, Finding, Pins, Process, Scrub, Share, UsageOptions, UsageReport, Verdict};
