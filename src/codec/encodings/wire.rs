//! The bytes of a chunk, as the encodings write and read them.

use serde::{Deserialize, Serialize};

use super::{ENCODINGS, Encoding, EncodingSet};
use crate::{
    codec::memory::Block,
    types::{Error, Result},
};

/// A chunk that is being written.
#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    pub encodings: EncodingSet,
    /// The size of the buffers that a reader will make.
    pub plain_bytes: usize,
    /// Whether size matters more than time.
    pub compact: bool,
}

/// A place in an [`Output`] to go back to.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    len: usize,
    encodings: EncodingSet,
}

impl Output {
    /// Appends a LEB128 number.
    pub fn number(&mut self, number: usize) {
        self.varint(number);
    }

    /// Appends a zigzag LEB128 number.
    pub(super) fn signed(&mut self, number: i64) {
        self.varint(number);
    }

    fn varint(&mut self, number: impl Serialize) {
        postcard::to_io(&number, &mut self.bytes).expect("writing to a vector cannot fail");
    }

    pub(super) fn encoding(&mut self, encoding: Encoding) {
        self.bytes.push(encoding as u8);
        self.encodings = self.encodings.union(EncodingSet::of(&[encoding]));
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { len: self.bytes.len(), encodings: self.encodings }
    }

    pub(super) fn bytes_since(&self, mark: Mark) -> usize {
        self.bytes.len() - mark.len
    }

    pub(super) fn rewind(&mut self, mark: Mark) {
        self.bytes.truncate(mark.len);
        self.encodings = mark.encodings;
    }

    /// Replaces what follows `mark` with what `write` writes, if it agrees to and that is shorter.
    pub(super) fn improve(
        &mut self,
        mark: Mark,
        write: impl FnOnce(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let mut other = Self { compact: self.compact, ..Self::default() };
        if write(&mut other)? && other.bytes.len() < self.bytes_since(mark) {
            self.rewind(mark);
            self.bytes.extend_from_slice(&other.bytes);
            self.encodings = self.encodings.union(other.encodings);
        }
        Ok(())
    }
}

/// The unread part of a chunk that has passed its checksum, and the memory that it decodes into.
pub struct Input<'a> {
    unread: &'a [u8],
    /// How much of the size that the index declares has not been handed out.
    plain_bytes: usize,
    memory: Block,
}

impl<'a> Input<'a> {
    pub fn new(stored: &'a [u8], plain_bytes: usize, memory: Block) -> Self {
        Self { unread: stored, plain_bytes, memory }
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.unread.split_off_first().copied().ok_or_else(malformed)
    }

    pub fn number(&mut self) -> Result<usize> {
        self.varint()
    }

    pub(super) fn number_up_to(&mut self, limit: usize) -> Result<usize> {
        Some(self.number()?).filter(|&number| number <= limit).ok_or_else(malformed)
    }

    #[inline]
    pub(super) fn signed(&mut self) -> Result<i64> {
        self.varint()
    }

    fn varint<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let (number, rest) = postcard::take_from_bytes(self.unread).map_err(|_| malformed())?;
        self.unread = rest;
        Ok(number)
    }

    #[inline]
    pub(super) fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.unread.split_off(..len).ok_or_else(malformed)
    }

    /// What has not been read, for loads that reach beyond the bytes that they need.
    pub(super) fn peek(&self) -> &'a [u8] {
        self.unread
    }

    pub(super) fn encoding(&mut self) -> Result<Encoding> {
        let id = self.byte()?;
        let known = ENCODINGS.get(usize::from(id)).map(|(encoding, _)| *encoding);
        known.ok_or_else(|| Error::corrupt(format!("there is no encoding {id}")))
    }

    /// Memory for one of the array's buffers, if the chunk declared that much.
    pub(super) fn buffer(&mut self, len: usize, width: usize) -> Result<Block> {
        let bytes = len.checked_mul(width).filter(|&bytes| bytes <= self.plain_bytes);
        let bytes = bytes.ok_or_else(malformed)?;
        self.plain_bytes -= bytes;
        self.memory.take(bytes)
    }

    /// Checks that everything has been read, and has decoded to the size declared.
    pub fn finish(self) -> Result<()> {
        require(self.unread.is_empty() && self.plain_bytes == 0)
    }
}

pub(super) fn require(lengths_agree: bool) -> Result<()> {
    if lengths_agree { Ok(()) } else { Err(malformed()) }
}

#[cold]
pub(super) fn malformed() -> Error {
    Error::corrupt("the numbers in the chunk do not agree with one another or with its size")
}
