//! Pinned descriptors that are kept for the next reader of the same block.
//!
//! That saves an `open` for each read, and keeps the kernel's list of locks as short as the list
//! of blocks, however many views there are.

use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::{
    shm::{Extent, pin},
    types::{ErrorKind, Result, limits::share_of_descriptors},
};

/// What a client needs to map a block.
#[derive(Default)]
pub struct Grant {
    pub files: Vec<Arc<File>>,
    pub extents: Vec<Extent>,
}

/// Whether a block's own file is pinned. One that is missing is not; in any other doubt, it is.
pub fn is_pinned(opened: Result<File>) -> bool {
    opened.map_or_else(|error| error.kind() != ErrorKind::Corrupt, |file| pin::is_held(&file, 0, 0))
}

pub struct PinCache {
    capacity: usize,
    files: Mutex<IndexMap<u64, Arc<File>>>,
}

impl PinCache {
    /// It keeps up to one in `parts` of the process's descriptors.
    pub fn new(parts: u64) -> Self {
        Self { capacity: share_of_descriptors(parts, 16_384), files: Mutex::default() }
    }

    pub fn get_or_pin(&self, block: u64, pin: impl FnOnce() -> Result<File>) -> Result<Arc<File>> {
        if let Some(file) = self.files.lock().get(&block) {
            return Ok(file.clone());
        }
        let file = Arc::new(pin()?);
        let mut files = self.files.lock();
        let _closed_after_unlock = (files.len() >= self.capacity).then(|| {
            // At random: with a fixed place for each block, some would displace each other for ever.
            let any = RandomState::new().hash_one(block);
            files.swap_remove_index(any as usize % self.capacity)
        });
        files.insert(block, file.clone());
        drop(files);
        Ok(file)
    }

    /// Must precede any test of the block's pins.
    pub fn forget(&self, block: u64) {
        let _closed_after_unlock = self.files.lock().swap_remove(&block);
    }
}
