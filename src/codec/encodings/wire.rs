//! The bytes of a chunk, as the encodings write and read them.

use super::EncodingSet;
use crate::types::{Error, Result};

/// A chunk that is being written.
#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    pub encodings: EncodingSet,
}

impl Output {
    /// Appends a LEB128 number.
    pub fn number(&mut self, number: usize) {
        postcard::to_io(&number, &mut self.bytes).expect("writing to a vector cannot fail");
    }

    /// Appends a length, and then the bytes.
    pub fn blob(&mut self, bytes: &[u8]) {
        self.number(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }
}

/// The unread part of a chunk that has passed its checksum.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or_else(malformed)
    }

    pub fn number(&mut self) -> Result<usize> {
        let (number, rest) = postcard::take_from_bytes(self.0).map_err(|_| malformed())?;
        self.0 = rest;
        Ok(number)
    }

    pub fn blob(&mut self) -> Result<&'a [u8]> {
        let len = self.number()?;
        self.0.split_off(..len).ok_or_else(malformed)
    }

    /// Checks that everything has been read.
    pub fn finish(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(malformed()) }
    }
}

fn malformed() -> Error {
    Error::corrupt("the lengths in the chunk do not add up to its size")
}
