//! What the results of each cached function take.

use std::collections::HashMap;

use super::{entry::Entry, graph::tally};
use crate::{protocol::RESULT_PREFIX, types::Tiers};

const VALUE_SUFFIX: &str = "\0v";

/// The function that a block is a result of.
pub fn function_of(name: &str) -> Option<&str> {
    let rest = name.strip_prefix(RESULT_PREFIX)?;
    rest.split('\0').next()
}

#[derive(Default)]
pub struct Results {
    /// A result is its value and a note.
    entries: u64,
    pub count: u64,
    pub stored: Tiers<u64>,
}

/// Adds an entry of the index to its function, or takes it out.
pub fn count(all: &mut HashMap<Box<str>, Results>, name: &str, entry: &Entry, add: bool) {
    let Some(function) = function_of(name) else { return };
    let results = all.entry(function.into()).or_default();
    tally(&mut results.entries, 1, add);
    tally(&mut results.count, name.ends_with(VALUE_SUFFIX).into(), add);
    entry.copies().for_each(|copy| tally(&mut results.stored[copy.tier()], copy.footprint(), add));
    if results.entries == 0 {
        all.remove(function);
    }
}
