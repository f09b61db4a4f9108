//! Shared memory for blocks that readers map.
//!
//! A block is a list of ranges: runs of whole frames, which readers map as huge pages, and then a
//! tail. So it fits wherever there is enough free space, in however many pieces.

use std::{fs::File, io, ops::Range, os::unix::fs::MetadataExt, sync::Arc};

use parking_lot::{Mutex, RwLock};

use super::{
    pins::{Grant, PinCache},
    ranges::FreeRanges,
};
use crate::{
    shm::{self, Extent, FRAME_BYTES, Segment, pin},
    types::Result,
};

/// An address is a segment's number above this many bits of offset.
const OFFSET_BITS: u32 = 40;

/// One view keeps a dead daemon's whole segment alive, so they are small; but a view takes a
/// descriptor for each segment that it spans, so there are not many.
const MIN_SEGMENT_BYTES: u64 = 64 << 20;
const SEGMENTS_IN_BUDGET: u64 = 128;

pub type Ranges = Vec<Range<u64>>;

pub struct Memory {
    segment_bytes: u64,
    segments: RwLock<Vec<Arc<Segment>>>,
    free: Mutex<Free>,
    pins: PinCache,
}

struct Free {
    /// Backed by pages, and so several times faster to fill.
    warm: FreeRanges,
    cold: FreeRanges,
}

impl Memory {
    pub fn new(budget_bytes: u64) -> Self {
        let segment_bytes = (budget_bytes / SEGMENTS_IN_BUDGET).next_multiple_of(FRAME_BYTES);
        let [warm, cold] = [(); 2].map(|()| FreeRanges::new(FRAME_BYTES));
        Self {
            segment_bytes: segment_bytes.clamp(MIN_SEGMENT_BYTES, 1 << (OFFSET_BITS - 1)),
            segments: RwLock::default(),
            free: Mutex::new(Free { warm, cold }),
            pins: PinCache::new(4),
        }
    }

    /// Ranges backed by pages, for `bytes`, a multiple of the page size. Before it takes new pages,
    /// it trims the pool to `kept_bytes`, or the scraps that it cannot use would break the budget.
    pub fn allocate(&self, bytes: u64, kept_bytes: u64) -> io::Result<Ranges> {
        let (mut ranges, mut cold) = (Ranges::new(), Ranges::new());
        let outcome = self.pick(bytes, &mut ranges, &mut cold).and_then(|()| {
            if !cold.is_empty() {
                self.trim(kept_bytes);
            }
            cold.iter().try_for_each(|range| {
                let (segment, offset, len) = self.locate(range);
                segment.populate(offset, len)
            })
        });
        if let Err(error) = outcome {
            ranges.into_iter().for_each(|range| self.give_back(range));
            return Err(error);
        }
        self.free(split_off(&mut ranges, bytes));
        Ok(ranges)
    }

    /// Fills `ranges` with at least `bytes`, and notes which of them are `cold`.
    fn pick(&self, bytes: u64, ranges: &mut Ranges, cold: &mut Ranges) -> io::Result<()> {
        let mut free = self.free.lock();
        let mut missing = bytes;
        while missing > 0 {
            let whole = (missing / FRAME_BYTES).max(1) * FRAME_BYTES;
            let warm = match missing {
                ..FRAME_BYTES => free.warm.take(missing),
                _ => free.warm.take_whole(whole),
            };
            let Some(range) =
                warm.or_else(|| free.cold.take_whole(whole).inspect(|r| cold.push(r.clone())))
            else {
                free.cold.add(self.add_segment()?);
                continue;
            };
            missing = missing.saturating_sub(range.end - range.start);
            append(ranges, [range]);
        }
        Ok(())
    }

    fn add_segment(&self) -> io::Result<Range<u64>> {
        let mut segments = self.segments.write();
        let start = (segments.len() as u64) << OFFSET_BITS;
        // They grow if the budget has been raised, so that there are still not many.
        let doublings = (segments.len() as u64).saturating_sub(SEGMENTS_IN_BUDGET) / 4;
        let bytes = (self.segment_bytes << doublings.min(20)).min(1 << (OFFSET_BITS - 1));
        segments.push(Arc::new(Segment::new(bytes)?));
        Ok(start..start + bytes)
    }

    /// What each segment is called in the mappings of a process.
    pub fn inodes(&self) -> Vec<u64> {
        let inode = |segment: &Arc<Segment>| segment.file().metadata().map_or(0, |of| of.ino());
        self.segments.read().iter().map(inode).collect()
    }

    /// Takes back ranges that nobody pins.
    pub fn free(&self, ranges: Ranges) {
        if !ranges.is_empty() {
            let mut free = self.free.lock();
            ranges.into_iter().for_each(|range| free.warm.add(range));
        }
    }

    pub fn pooled_bytes(&self) -> u64 {
        self.free.lock().warm.bytes()
    }

    /// Gives pooled pages back to the system until at most `kept_bytes` are left. Whole frames go
    /// first, since punching part of one breaks up its huge page.
    pub fn trim(&self, kept_bytes: u64) {
        loop {
            let mut free = self.free.lock();
            let excess @ 1.. = free.warm.bytes().saturating_sub(kept_bytes) else { return };
            let whole = free.warm.take_whole(excess.next_multiple_of(FRAME_BYTES));
            let Some(range) = whole.or_else(|| free.warm.take_largest()) else { return };
            drop(free);
            self.give_back(range);
        }
    }

    fn give_back(&self, range: Range<u64>) {
        self.punch(&range);
        let mut free = self.free.lock();
        free.cold.add(range.clone());
        // The kernel may fail to split a huge page, and then keeps the part that was punched.
        for edge in [range.start, range.end].into_iter().filter(|edge| edge % FRAME_BYTES > 0) {
            let start = edge - edge % FRAME_BYTES;
            let frame = start..start + FRAME_BYTES;
            if free.cold.contains(&frame) {
                self.punch(&frame);
            }
        }
    }

    fn punch(&self, range: &Range<u64>) {
        let (segment, offset, len) = self.locate(range);
        if let Err(error) = shm::punch(segment.file(), offset, len) {
            tracing::warn!("cannot give memory back to the system: {error}");
        }
    }

    /// Pinned, read-only descriptors for a stored block.
    pub fn grant_read(&self, ranges: &Ranges) -> Result<Grant> {
        let number = |range: &Range<u64>| range.start >> OFFSET_BITS;
        if ranges.iter().any(|range| number(range) != number(&ranges[0])) {
            return self.grant(ranges, false);
        }
        let pin = || Ok(self.pin(ranges, false)?.0.swap_remove(0));
        let file = self.pins.get_or_pin(ranges[0].start, pin)?;
        Ok(Grant { files: vec![file], extents: ranges.iter().map(|r| extent(0, r)).collect() })
    }

    /// Pinned descriptors of the caller's own.
    pub fn grant(&self, ranges: &Ranges, writable: bool) -> Result<Grant> {
        let (files, extents) = self.pin(ranges, writable)?;
        Ok(Grant { files: files.into_iter().map(Arc::new).collect(), extents })
    }

    fn pin(&self, ranges: &Ranges, writable: bool) -> io::Result<(Vec<File>, Vec<Extent>)> {
        let (mut numbers, mut files, mut extents) = (Vec::new(), Vec::new(), Vec::new());
        for range in ranges {
            let (segment, offset, len) = self.locate(range);
            let number = range.start >> OFFSET_BITS;
            let file = numbers.iter().position(|&seen| seen == number).unwrap_or(files.len());
            if file == files.len() {
                numbers.push(number);
                files.push(pin::reopen(segment.file(), writable)?);
            }
            pin::take(&files[file], offset, len)?;
            extents.push(extent(file, range));
        }
        Ok((files, extents))
    }

    /// Whether any process maps part of the block, or is about to.
    pub fn is_pinned(&self, ranges: &Ranges) -> bool {
        ranges.first().inspect(|first| self.pins.forget(first.start));
        ranges.iter().any(|range| {
            let (segment, offset, len) = self.locate(range);
            pin::is_held(segment.file(), offset, len)
        })
    }

    fn locate(&self, range: &Range<u64>) -> (Arc<Segment>, u64, u64) {
        let Extent { offset, len, .. } = extent(0, range);
        (self.segments.read()[(range.start >> OFFSET_BITS) as usize].clone(), offset, len)
    }
}

fn extent(file: usize, range: &Range<u64>) -> Extent {
    let offset = range.start & ((1 << OFFSET_BITS) - 1);
    Extent { file: file as u32, offset, len: range.end - range.start }
}

/// The segment and the offset where a block starts.
pub fn start(ranges: &Ranges) -> Option<(usize, u64)> {
    ranges.first().map(|first| ((first.start >> OFFSET_BITS) as usize, extent(0, first).offset))
}

/// Adds to the end of a block, joining ranges that touch.
pub fn append(ranges: &mut Ranges, more: impl IntoIterator<Item = Range<u64>>) {
    for range in more {
        match ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => ranges.push(range),
        }
    }
}

/// Cuts a block to `bytes`, and returns the rest.
pub fn split_off(ranges: &mut Ranges, bytes: u64) -> Ranges {
    let (mut room, mut rest) = (bytes, Ranges::new());
    ranges.retain_mut(|range| {
        let end = range.end.min(range.start + room);
        room -= end - range.start;
        if end < range.end {
            rest.push(end..range.end);
        }
        range.end = end;
        !range.is_empty()
    });
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn budget_raised_a_thousandfold_still_takes_few_segments() {
        let (memory, mut bytes) = (Memory::new(1 << 30), 0);
        while bytes < 1 << 40 {
            let segment = memory.add_segment().unwrap();
            bytes += segment.end - segment.start;
        }
        assert!(memory.inodes().len() < 2 * SEGMENTS_IN_BUDGET as usize);
    }
}
