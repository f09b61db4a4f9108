//! Arrow's layouts of strings, as the writer sees them.

use std::{borrow::Cow, hash::BuildHasher, sync::LazyLock};

use arrow_array::OffsetSizeTrait;
use arrow_buffer::Buffer;
use arrow_data::{ByteView, MAX_INLINE_VIEW_LEN};
use foldhash::fast::RandomState;

/// A string up to this long is its own key: its bytes, and last its length.
pub const MAX_SHORT_BYTES: usize = 15;

/// Marks the key of a longer string, which is only a hash.
pub const LONG: u128 = 0xff << 120;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// For each length, a mask of that many bytes.
pub static MASKS: [u128; 16] = {
    let (mut masks, mut len) = ([0; 16], 0);
    while len < masks.len() {
        masks[len] = (1 << (8 * len)) - 1;
        len += 1;
    }
    masks
};

/// The first 16 of `bytes`, padded with zeros.
#[inline(always)]
pub fn head(bytes: &[u8]) -> u128 {
    match bytes.first_chunk() {
        Some(head) => u128::from_le_bytes(*head),
        None => padded(bytes),
    }
}

#[cold]
fn padded(bytes: &[u8]) -> u128 {
    let mut padded = [0; 16];
    padded[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(padded)
}

/// The key of the first `len` of `bytes`, which are few enough to be short.
#[inline(always)]
pub fn short_key(bytes: &[u8], len: usize) -> u128 {
    head(bytes) & MASKS[len] | (len as u128) << 120
}

#[inline(always)]
fn key((bytes, len): (&[u8], usize)) -> u128 {
    match len {
        ..=MAX_SHORT_BYTES => short_key(bytes, len),
        _ => LONG | u128::from(HASHER.hash_one(&bytes[..len])),
    }
}

pub trait Rows {
    fn len(&self) -> usize;

    /// The bytes from the start of a row's string onwards, and how many of them it has.
    fn locate(&self, row: usize) -> (&[u8], usize);

    #[inline(always)]
    fn get(&self, row: usize) -> &[u8] {
        let (bytes, len) = self.locate(row);
        &bytes[..len]
    }

    /// Equal strings have equal keys. Others may too, but only if both are [`LONG`].
    #[inline(always)]
    fn key(&self, row: usize) -> u128 {
        key(self.locate(row))
    }

    fn text_bytes(&self) -> usize {
        (0..self.len()).map(|row| self.locate(row).1).sum()
    }

    /// The strings one after another.
    fn text(&self) -> Cow<'_, [u8]> {
        let mut text = Vec::with_capacity(self.text_bytes());
        (0..self.len()).for_each(|row| text.extend_from_slice(self.get(row)));
        text.into()
    }
}

pub struct Offsets<'a, O> {
    pub offsets: &'a [O],
    pub bytes: &'a [u8],
}

impl<O: OffsetSizeTrait> Rows for Offsets<'_, O> {
    fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline(always)]
    fn locate(&self, row: usize) -> (&[u8], usize) {
        let (start, end) = (self.offsets[row].as_usize(), self.offsets[row + 1].as_usize());
        (&self.bytes[start..], end - start)
    }

    fn text_bytes(&self) -> usize {
        self.text().len()
    }

    fn text(&self) -> Cow<'_, [u8]> {
        self.bytes[self.offsets[0].as_usize()..self.offsets[self.len()].as_usize()].into()
    }
}

pub struct Fixed<'a> {
    pub len: usize,
    pub width: usize,
    pub bytes: &'a [u8],
}

impl Rows for Fixed<'_> {
    fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn locate(&self, row: usize) -> (&[u8], usize) {
        (&self.bytes[row * self.width..], self.width)
    }

    fn text(&self) -> Cow<'_, [u8]> {
        self.bytes[..self.len * self.width].into()
    }
}

pub struct Views<'a> {
    pub views: &'a [u128],
    pub buffers: &'a [Buffer],
}

impl Rows for Views<'_> {
    fn len(&self) -> usize {
        self.views.len()
    }

    #[inline(always)]
    fn locate(&self, row: usize) -> (&[u8], usize) {
        let view = ByteView::from(self.views[row]);
        let bytes = match view.length {
            ..=MAX_INLINE_VIEW_LEN => &bytemuck::cast_slice(&self.views[row..])[4..],
            _ => &self.buffers[view.buffer_index as usize][view.offset as usize..],
        };
        (bytes, view.length as usize)
    }

    #[inline(always)]
    fn key(&self, row: usize) -> u128 {
        match self.views[row] {
            // Arrow pads a string in its view with zeros.
            view if view as u32 <= MAX_INLINE_VIEW_LEN => view >> 32 | view << 120,
            _ => key(self.locate(row)),
        }
    }

    fn text_bytes(&self) -> usize {
        self.views.iter().map(|&view| view as u32 as usize).sum()
    }
}

/// Some of the rows of another, in any order.
pub struct Picked<'a, R> {
    pub rows: &'a R,
    pub picks: Vec<usize>,
}

impl<R: Rows> Rows for Picked<'_, R> {
    fn len(&self) -> usize {
        self.picks.len()
    }

    #[inline(always)]
    fn locate(&self, row: usize) -> (&[u8], usize) {
        self.rows.locate(self.picks[row])
    }
}
