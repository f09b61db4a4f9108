//! The encodings of a leaf.
//!
//! A column of any type comes apart into leaves: its values, and also its validity bits, list
//! offsets, dictionary keys and so on. There are three families, each built on those before it:
//! [`bytes`], [`ints`] (which take every value of a fixed width) and [`strings`].
//!
//! A reader trusts nothing. It returns buffers that are valid for their type, or an error.

mod bytes;
mod distinct;
mod fixed;
mod huffman;
mod ints;
mod nulls;
mod scratch;
mod simd;
mod strings;
mod wire;

use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};
pub use strings::stores_buffers_of;
pub use wire::{Input, Output};

use crate::types::{Error, Result};

/// An id is for ever, and is below 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Encoding {
    Plain = 0,
    Zstd = 1,
    Constant = 2,
    Packed = 3,
    Planes = 4,
    Delta = 5,
    Runs = 6,
    Dictionary = 7,
    Scaled = 8,
    Decimal = 9,
    Tokens = 10,
    Views = 11,
    Huffman = 12,
}

const ENCODINGS: [(Encoding, &str); 13] = [
    (Encoding::Plain, "plain"),
    (Encoding::Zstd, "zstd"),
    (Encoding::Constant, "constant"),
    (Encoding::Packed, "packed"),
    (Encoding::Planes, "planes"),
    (Encoding::Delta, "delta"),
    (Encoding::Runs, "runs"),
    (Encoding::Dictionary, "dictionary"),
    (Encoding::Scaled, "scaled"),
    (Encoding::Decimal, "decimal"),
    (Encoding::Tokens, "tokens"),
    (Encoding::Views, "views"),
    (Encoding::Huffman, "huffman"),
];

impl Encoding {
    fn misplaced(self) -> Error {
        Error::corrupt(format!("encoding {} cannot be used here", self as u8))
    }
}

/// A set of encodings, as one bit for each id.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct EncodingSet(u64);

impl EncodingSet {
    fn of(encodings: &[Encoding]) -> Self {
        Self(encodings.iter().fold(0, |bits, &encoding| bits | 1 << encoding as u8))
    }

    fn contains(self, encoding: Encoding) -> bool {
        self.0 & Self::of(&[encoding]).0 != 0
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn names(self) -> Vec<&'static str> {
        let members = ENCODINGS.iter().filter(|(encoding, _)| self.contains(*encoding));
        members.map(|(_, name)| *name).collect()
    }
}

/// What a leaf is: `len` values of a type that has no children, held in Arrow's buffers for that
/// type with no offset. What lies under its `nulls` is not stored.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub data_type: &'a DataType,
    pub len: usize,
    pub nulls: Option<&'a NullBuffer>,
}

impl Shape<'_> {
    /// How many values are not null.
    fn count(self) -> usize {
        self.len - self.nulls.map_or(0, NullBuffer::null_count)
    }
}

/// Appends a leaf in the encodings that suit it.
pub fn write(shape: Shape, buffers: &[Buffer], out: &mut Output) -> Result<()> {
    match (shape.data_type, shape.data_type.primitive_width()) {
        (DataType::Boolean, _) => {
            let bits = &buffers[0][..shape.len.div_ceil(8)];
            out.plain_bytes += bits.len();
            bytes::write_symbols(bits, out)
        }
        (_, Some(width)) => fixed::write(shape, width, &buffers[0], out),
        (_, None) => strings::write(shape, buffers, out),
    }
}

/// Reads a leaf that [`write()`] appended.
pub fn read(shape: Shape, input: &mut Input) -> Result<Vec<Buffer>> {
    match (shape.data_type, shape.data_type.primitive_width()) {
        (DataType::Boolean, _) => {
            let mut bits = input.buffer(shape.len.div_ceil(8), 1)?;
            bytes::read(input.encoding()?, input, &mut bits)?;
            Ok(vec![bits.into()])
        }
        (_, Some(width)) => Ok(vec![fixed::read(shape, width, input)?.into()]),
        (_, None) => strings::read(shape, input),
    }
}
