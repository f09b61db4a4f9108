//! Where bytes are kept. A tier knows nothing of names, levels or budgets.

pub mod disk;
pub mod memory;
pub mod off_heap;
pub mod pins;
mod ranges;
pub mod slots;
