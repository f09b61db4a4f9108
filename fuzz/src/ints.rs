//! The encodings of integers, floats and Booleans, and those of the bytes beneath them.

use arrow_schema::DataType::{self, *};
use blockd::Result;

use crate::leaf;

const TYPES: &[DataType] = &[
    Boolean,
    Int8,
    UInt8,
    Int16,
    Int32,
    UInt32,
    Int64,
    UInt64,
    Float32,
    Float64,
    Decimal128(38, 2),
    Decimal256(76, 0),
];

pub fn run(input: &[u8]) -> Result<()> {
    leaf::run(TYPES, input)
}

pub fn seeds() -> Vec<Vec<u8>> {
    leaf::seeds(TYPES)
}
