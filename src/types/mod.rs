//! The vocabulary that every other module shares: levels, limits, errors and figures.

mod error;
mod info;
mod level;
pub mod limits;
pub mod parallel;
pub mod paths;
pub mod units;

pub use error::{Context, Error, ErrorKind, Result};
pub use info::{Info, Kind, Meta, Stats, TierStats, Tiers};
pub use level::{Level, Tier};
