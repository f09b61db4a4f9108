//! Takes the slots of nulls out of a buffer, and puts them back.

use arrow_buffer::NullBuffer;

/// Evaluates `$kernel` with `$width` as a constant where it is a common one.
macro_rules! with_known_width {
    ($width:ident, $kernel:expr) => {
        with_known_width!($width, $kernel, 1 2 4 8 16)
    };
    ($width:ident, $kernel:expr, $($known:literal)*) => {
        match $width {
            $($known => {
                let $width = $known;
                $kernel
            })*
            _ => $kernel,
        }
    };
}

/// The values that are not null, each of `width` bytes.
pub fn gather(slots: &[u8], width: usize, nulls: &NullBuffer) -> Vec<u8> {
    let mut values = vec![0; (nulls.len() - nulls.null_count()) * width];
    with_known_width!(width, {
        for (value, row) in values.chunks_exact_mut(width).zip(nulls.valid_indices()) {
            value.copy_from_slice(&slots[row * width..][..width]);
        }
    });
    values
}

/// Moves the values at the front of `slots` to their rows, and zeroes the slots of the nulls.
pub fn spread(slots: &mut [u8], width: usize, nulls: &NullBuffer) {
    let mut count = nulls.len() - nulls.null_count();
    // One word's worth of values is set aside, since their slots may overlap them.
    let mut aside = vec![0; nulls.len().min(64) * width];
    for (first, rows, mut valid) in words_backwards(nulls) {
        let end = count;
        count -= valid.count_ones() as usize;
        if end - count == rows {
            slots.copy_within(count * width..end * width, first * width);
            continue;
        }
        let values = &mut aside[..(end - count) * width];
        values.copy_from_slice(&slots[count * width..end * width]);
        let slots = &mut slots[first * width..][..rows * width];
        slots.fill(0);
        with_known_width!(width, {
            for value in values.chunks_exact(width.max(1)) {
                slots[valid.trailing_zeros() as usize * width..][..width].copy_from_slice(value);
                valid &= valid - 1;
            }
        });
    }
}

/// Moves the offsets at the front of `offsets` to their rows, so that each null is empty.
pub fn spread_offsets<O: Copy>(offsets: &mut [O], nulls: &NullBuffer) {
    let mut count = nulls.len() - nulls.null_count();
    for (first, rows, valid) in words_backwards(nulls) {
        if valid == u64::MAX {
            offsets.copy_within(count + 1 - rows..=count, first + 1);
            count -= rows;
            continue;
        }
        for row in (0..rows).rev() {
            offsets[first + row + 1] = offsets[count];
            count -= (valid >> row & 1) as usize;
        }
    }
}

/// For each 64 rows from the last: the first row, how many there are, and their validity bits.
fn words_backwards(nulls: &NullBuffer) -> impl Iterator<Item = (usize, usize, u64)> {
    let words: Vec<_> = nulls.inner().bit_chunks().iter_padded().collect();
    let starts = (0..nulls.len()).step_by(64).rev();
    starts.map(move |first| (first, (nulls.len() - first).min(64), words[first / 64]))
}
