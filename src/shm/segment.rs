//! The daemon's shared memory.

use std::{fs::File, io, ops::Range, os::fd::AsFd};

use memmap2::{MmapMut, MmapOptions, RemapOptions};
use rayon::prelude::*;
use rustix::fs::{FallocateFlags, fallocate};

use super::{Extent, FRAME_BYTES, Mapping, sealed_memfd};
use crate::types::parallel;

/// Gives the whole pages of a range back to the system. They read as zeros afterwards.
pub fn punch(file: &File, offset: u64, len: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len)?)
}

/// Memory that clients map.
pub struct Segment(File);

impl Segment {
    /// Takes no memory until it is populated.
    pub fn new(len: u64) -> io::Result<Self> {
        sealed_memfd(super::SEGMENT_NAME, len).map(Self)
    }

    /// The description that holds no pin.
    pub fn file(&self) -> &File {
        &self.0
    }

    /// Fails, with the kernel's reason, if a new segment would not get a huge page.
    pub fn try_huge_page() -> io::Result<()> {
        let (file, len) = (Self::new(FRAME_BYTES)?.0, FRAME_BYTES);
        fallocate(&file, FallocateFlags::KEEP_SIZE, 0, 1)?;
        collapse(&Mapping::shared(&[file.as_fd()], &[Extent { file: 0, offset: 0, len }])?, 0)
    }

    /// Backs whole, unused frames with huge pages, or failing that with ordinary ones. The daemon
    /// does this, because whoever touches a page first is charged for it.
    pub fn populate(&self, offset: u64, len: u64) -> io::Result<()> {
        let mapping = Mapping::shared(&[self.0.as_fd()], &[Extent { file: 0, offset, len }])?;
        let populate = |frame: u64| -> io::Result<()> {
            let at = frame * FRAME_BYTES;
            // An empty range cannot be collapsed.
            fallocate(&self.0, FallocateFlags::KEEP_SIZE, offset + at, 1)?;
            if collapse(&mapping, at).is_err() {
                fallocate(&self.0, FallocateFlags::KEEP_SIZE, offset + at, FRAME_BYTES)?;
            }
            Ok(())
        };
        match len / FRAME_BYTES {
            frames @ ..4 => (0..frames).try_for_each(populate),
            frames => {
                parallel::pool().install(|| (0..frames).into_par_iter().try_for_each(populate))
            }
        }
    }
}

/// Makes the frame at `at`, which lies in the mapping, one huge page.
fn collapse(mapping: &Mapping, at: u64) -> io::Result<()> {
    let start = mapping.as_ptr().as_ptr().wrapping_add(at as usize).cast();
    // SAFETY: collapsing changes no byte.
    match unsafe { libc::madvise(start, FRAME_BYTES as usize, libc::MADV_COLLAPSE) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Growable arrays of bytes that only the daemon maps. They share one file, so that the kernel
/// counts them with the rest of the memory tier.
pub struct Arena {
    file: File,
    arrays: Vec<MmapMut>,
}

/// The distance between arrays in the file.
const ARRAY_SPAN_BYTES: u64 = 1 << 44;

impl Arena {
    /// Makes `count` empty arrays.
    pub fn new(count: usize) -> io::Result<Self> {
        let file = sealed_memfd("blockd-slots", count as u64 * ARRAY_SPAN_BYTES)?;
        let map = |index: usize| {
            let mut options = MmapOptions::new();
            options.offset(index as u64 * ARRAY_SPAN_BYTES).len(super::page_bytes() as usize);
            // SAFETY: the file is sealed and never shared, and the arrays do not overlap.
            unsafe { options.map_mut(&file) }
        };
        let arrays = (0..count).map(map).collect::<io::Result<_>>()?;
        Ok(Self { file, arrays })
    }

    /// One of the arrays.
    pub fn array(&self, index: usize) -> &[u8] {
        &self.arrays[index]
    }

    /// One of the arrays, to write to.
    pub fn array_mut(&mut self, index: usize) -> &mut [u8] {
        &mut self.arrays[index]
    }

    /// Backs a range of an array with pages, so that a lack of memory is an error, not a signal.
    pub fn populate(&mut self, index: usize, range: Range<u64>) -> io::Result<()> {
        let array = &mut self.arrays[index];
        if array.len() < range.end as usize {
            let len = range.end.next_power_of_two() as usize;
            // SAFETY: the file is longer than any array, and `&mut self` rules out borrows.
            unsafe { array.remap(len, RemapOptions::new().may_move(true))? };
        }
        let offset = index as u64 * ARRAY_SPAN_BYTES + range.start;
        Ok(fallocate(&self.file, FallocateFlags::KEEP_SIZE, offset, range.end - range.start)?)
    }

    /// Gives the pages of a range back to the system.
    pub fn punch(&mut self, index: usize, range: Range<u64>) -> io::Result<()> {
        punch(&self.file, index as u64 * ARRAY_SPAN_BYTES + range.start, range.end - range.start)
    }
}
