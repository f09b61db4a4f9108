//! Writes the files of a checkpoint: all of them, or none.

use std::{
    io::Write,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use arrow_buffer::Buffer;

use super::{
    Checkpoint,
    directory::{self, Directory},
    manifest::{MANIFEST_FILE, Manifest, part_file},
};
use crate::types::Result;

/// A checkpoint that has no manifest yet. Dropping it removes what it made, and nothing else.
pub struct Draft {
    pub directory: Arc<dyn Directory>,
    /// No part from this number on has been begun. It is zero once they are committed.
    begun_parts: AtomicUsize,
}

impl Draft {
    /// Makes the directory and its parents, or takes one that is empty.
    pub fn create(path: &Path) -> Result<Self> {
        let mut directory = directory::at(path)?;
        directory.claim(&part_file(0)).inspect_err(|_| directory.abandon(&[]))?;
        Ok(Self { directory: directory.into(), begun_parts: AtomicUsize::new(1) })
    }

    /// Says that so many parts may be written, by this process or by others.
    pub fn expect_parts(&self, count: usize) {
        self.begun_parts.fetch_max(count, Ordering::Relaxed);
    }

    /// Makes a part of what `write` writes. It is durable once the draft is committed.
    pub fn write_part<T>(
        &self,
        number: usize,
        write: impl FnOnce(&mut dyn Write) -> Result<T>,
    ) -> Result<T> {
        self.expect_parts(number + 1);
        let mut written = None;
        let keep = |out: &mut dyn Write| write(out).map(|value| written = Some(value));
        self.directory.write(&part_file(number), Box::new(keep))?;
        Ok(written.expect("a write that succeeds has called its function"))
    }

    /// Turns the draft into a checkpoint.
    pub fn commit(mut self, manifest: &Manifest) -> Result<Checkpoint> {
        // As a reader will see it: storing a schema turns an empty time zone into none.
        let bytes = Buffer::from_vec(manifest.to_bytes()?);
        let manifest = Manifest::read(Arc::new(bytes.clone()))?;
        self.directory.commit(&bytes)?;
        *self.begun_parts.get_mut() = 0;
        Ok(Checkpoint::new(self.directory.clone(), manifest))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let begun @ 1.. = *self.begun_parts.get_mut() {
            self.directory.tidy();
            // The first part goes last, since it is what keeps other writers out.
            let parts = (0..begun).rev().map(part_file);
            self.directory
                .abandon(&[MANIFEST_FILE.into()].into_iter().chain(parts).collect::<Vec<_>>());
        }
    }
}
