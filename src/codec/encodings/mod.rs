//! The encodings of a leaf. A new one is a file here and a line in [`ENCODINGS`].
//!
//! A column of any type comes apart into leaves: its values, and also its validity bits, list
//! offsets, dictionary keys and so on. An encoding therefore knows nothing of nulls or nesting. One
//! that derives further leaves, such as codes or run lengths, passes them to [`write()`] in turn.

mod plain;
mod wire;
mod zstd;

use arrow_buffer::Buffer;
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};
pub use wire::{Input, Output};

use crate::types::{Error, Result};

/// In order of preference. An id is for ever, and is below 64.
const ENCODINGS: &[Encoding] = &[
    Encoding { id: 1, name: "zstd", encode: zstd::encode, decode: zstd::decode },
    Encoding { id: 0, name: "plain", encode: plain::encode, decode: plain::decode },
];

struct Encoding {
    id: u8,
    name: &'static str,
    /// Appends the leaf and returns true, or returns false if this encoding does not suit it.
    /// Whatever it appended before declining is discarded.
    encode: fn(Shape, &[Buffer], &mut Output) -> Result<bool>,
    /// Returns the leaf's buffers. The caller validates them.
    decode: fn(Shape, &mut Input) -> Result<Vec<Buffer>>,
}

/// What a leaf is: `len` values of a type that has no children, held in Arrow's buffers for that
/// type with no offset and no validity.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub data_type: &'a DataType,
    pub len: usize,
}

/// A set of encodings, as one bit for each id.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct EncodingSet(u64);

impl EncodingSet {
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn names(self) -> Vec<&'static str> {
        let members = ENCODINGS.iter().filter(|encoding| self.0 & (1 << encoding.id) != 0);
        members.map(|encoding| encoding.name).collect()
    }
}

/// Appends a leaf in the first encoding that suits it.
pub fn write(shape: Shape, buffers: &[Buffer], out: &mut Output) -> Result<()> {
    let (start, used) = (out.bytes.len(), out.encodings);
    for encoding in ENCODINGS {
        out.bytes.push(encoding.id);
        if (encoding.encode)(shape, buffers, out)? {
            out.encodings.0 |= 1 << encoding.id;
            return Ok(());
        }
        out.bytes.truncate(start);
        out.encodings = used;
    }
    Err(Error::invalid(format!("no encoding takes {} values of {}", shape.len, shape.data_type)))
}

/// Reads a leaf that [`write()`] appended.
pub fn read(shape: Shape, input: &mut Input) -> Result<Vec<Buffer>> {
    let id = input.byte()?;
    match ENCODINGS.iter().find(|encoding| encoding.id == id) {
        Some(encoding) => (encoding.decode)(shape, input),
        None => Err(Error::corrupt(format!("there is no encoding {id}"))),
    }
}
