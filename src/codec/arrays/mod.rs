//! What a slice of an Arrow array really holds, as opposed to the buffers that it shares.

mod measure;
mod reach;
mod trim;

pub use measure::measure;
pub use trim::trim;
