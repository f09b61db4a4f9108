//! Values that are the same for the same seed.

use std::{
    io::{self, Read},
    ops::Range,
    sync::Arc,
};

use arrow_array::{RecordBatch, UInt64Array};

/// Bytes that do not compress.
pub fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// Bytes that compress well, and in which no two pages are alike.
pub fn prose(seed: usize, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let mut bytes = vec![b' '; len];
    bytes.chunks_mut(100).for_each(|line| line.iter_mut().take(8).for_each(|b| *b = random.u8(..)));
    bytes
}

/// A table of eight bytes a row.
pub fn numbers(rows: Range<u64>) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(UInt64Array::from_iter_values(rows)) as _)]).unwrap()
}

/// An empty reader that acts when it is reached, to be chained into the middle of a stream.
pub fn then(act: impl FnOnce() -> io::Result<()>) -> impl Read {
    Then(Some(act))
}

struct Then<F>(Option<F>);

impl<F: FnOnce() -> io::Result<()>> Read for Then<F> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(()), |act| act()).map(|()| 0)
    }
}
