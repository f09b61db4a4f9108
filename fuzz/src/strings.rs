//! The encodings of strings, in each of Arrow's layouts.

use arrow_schema::DataType::{self, *};
use blockd::Result;

use crate::leaf;

const TYPES: &[DataType] = &[
    Utf8View,
    BinaryView,
    Utf8,
    LargeUtf8,
    Binary,
    LargeBinary,
    FixedSizeBinary(0),
    FixedSizeBinary(3),
    FixedSizeBinary(20),
];

/// How many of [`TYPES`] are views, and how many take strings of any length.
const VIEW_TYPES: usize = 2;
const VARIABLE_TYPES: usize = 6;

// The encoder keeps these two encodings for large arrays, which are slow to mutate.

/// Two strings of 20 bytes, from the codes 0, 1, 1 and 0 of a short token and a long one.
const TOKENS: &[u8] = b"\x00\x28\x0a\x02\x14\x00\xc3\xa9 seventeen letters\x04\x00\x01\x00\x03\x11\
      \x04\x03\x00\x01\x06\x02\x28";

/// Two views of the 13 bytes of one buffer.
const VIEWS: &[u8] = b"\x0b\x02\x04\x00\x05\x00\x0d\x0d\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00tt\
                       \x02\x00\x01\x0d\x00t\0\0\0 and more";

pub fn run(input: &[u8]) -> Result<()> {
    leaf::run(TYPES, input)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = leaf::seeds(TYPES);
    seeds.extend((0..VARIABLE_TYPES).map(|data_type| leaf::input(data_type, 256, 2, &[], TOKENS)));
    seeds.extend((0..VIEW_TYPES).map(|data_type| leaf::input(data_type, 256, 2, &[], VIEWS)));
    seeds
}
