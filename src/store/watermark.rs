//! A note, outside the catalog's log, of how much of the log is known to be synced.
//!
//! A log that has lost its end to damage looks just like one whose last write was cut short by a
//! crash. The note tells them apart. It is never synced itself, so it can only be too low.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

pub struct Watermark(Option<File>);

impl Watermark {
    /// There is none while the disk is too full to make it.
    pub fn open(catalog: &Path) -> Self {
        let mut options = File::options();
        Self(options.read(true).write(true).create(true).open(catalog.join("SYNCED")).ok())
    }

    /// Zero if it is missing or damaged.
    pub fn get(&self) -> u64 {
        let mut words = [[0; 8]; 2];
        let _ = self.0.as_ref().map(|file| file.read_exact_at(words.as_flattened_mut(), 0));
        let [sequence, complement] = words.map(u64::from_le_bytes);
        if sequence == !complement { sequence } else { 0 }
    }

    pub fn set(&self, sequence: u64) {
        let words = [sequence, !sequence].map(u64::to_le_bytes);
        let _ = self.0.as_ref().map(|file| file.write_all_at(words.as_flattened(), 0));
    }
}
