//! The index of a packed table. The order of the fields is part of the format.

use std::iter;

use serde::{Deserialize, Serialize};

use crate::codec::{container::Extent, encodings::EncodingSet};

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub schema: Vec<u8>,
    pub groups: Vec<Group>,
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub rows: u64,
    pub columns: Vec<Column>,
}

#[derive(Serialize, Deserialize)]
pub struct Column {
    /// Holds for this group and those after it, until the column has another.
    pub dictionaries: Option<Chunk>,
    pub values: Chunk,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Chunk {
    pub extent: Extent,
    pub plain_bytes: u64,
    pub encodings: EncodingSet,
}

impl Index {
    pub fn rows(&self) -> u64 {
        total(self.groups.iter().map(|group| group.rows))
    }

    pub fn plain_bytes(&self) -> u64 {
        total(self.groups.iter().flat_map(|group| &group.columns).map(Column::plain_bytes))
    }
}

impl Group {
    pub fn stored_bytes(&self) -> u64 {
        total(self.columns.iter().map(Column::stored_bytes))
    }
}

impl Column {
    /// In the order that they are stored.
    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.dictionaries.iter().chain(iter::once(&self.values))
    }

    pub fn stored_bytes(&self) -> u64 {
        total(self.chunks().map(|chunk| chunk.extent.len))
    }

    pub fn plain_bytes(&self) -> u64 {
        total(self.chunks().map(|chunk| chunk.plain_bytes))
    }
}

/// A sum that a malformed index cannot overflow.
pub fn total(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}
