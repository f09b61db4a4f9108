//! The codec on its own. `tests/checkpoint.rs` takes every Arrow type through it.

mod bytes;
mod generate;
mod generated;
mod pieces;
mod tables;

use std::{
    io::{self, Write},
    sync::{Arc, Mutex},
};

use arrow_buffer::Buffer;

use super::ReadAt;
use crate::types::{Error, ErrorKind, Result};

/// A source that records the length of each read, and can be made to fail.
struct Watched {
    bytes: Buffer,
    reads: Mutex<Vec<usize>>,
    reads_allowed: usize,
}

impl Watched {
    fn new(bytes: Vec<u8>, reads_allowed: usize) -> Arc<Self> {
        Arc::new(Self { bytes: Buffer::from_vec(bytes), reads: Mutex::default(), reads_allowed })
    }

    fn take_reads(&self) -> Vec<usize> {
        std::mem::take(&mut self.reads.lock().unwrap())
    }
}

impl ReadAt for Watched {
    fn size(&self) -> u64 {
        self.bytes.size()
    }

    fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let mut reads = self.reads.lock().unwrap();
        if reads.len() == self.reads_allowed {
            return Err(Error::new(ErrorKind::Unavailable, "the source has gone"));
        }
        reads.push(out.len());
        self.bytes.read_into(offset, out)
    }
}

/// A writer whose first write finds the store full.
#[derive(Debug, Default)]
struct FullOnce(bool);

impl Write for FullOnce {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if std::mem::replace(&mut self.0, true) {
            return Ok(bytes.len());
        }
        Err(Error::new(ErrorKind::StoreFull, "no room").into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}
