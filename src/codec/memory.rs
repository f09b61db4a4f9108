//! Memory to decode into. Faulting in small pages costs more than decoding does, so the buffers
//! of a wave are cut from one mapping of huge pages, and mappings are used again.

use std::{
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
    sync::{Arc, Mutex},
};

use arrow_buffer::{Buffer, MutableBuffer, alloc::Allocation};
use memmap2::{Advice, MmapMut, UncheckedAdvice};

use crate::{
    shm::FRAME_BYTES,
    types::{Error, ErrorKind, Result},
};

/// What Arrow recommends for every buffer.
pub const ALIGNMENT_BYTES: usize = 64;

const HUGE_PAGE_BYTES: usize = FRAME_BYTES as usize;

/// Huge pages are quicker even for less, but a reader would then hold several times what it uses.
const MIN_HUGE_BYTES: usize = HUGE_PAGE_BYTES / 2;

/// The most that is kept of mappings that are not in use.
const MAX_SPARE_BYTES: usize = 256 << 20;

/// The most that is kept of them while new ones are made.
const MAX_MISFIT_BYTES: usize = 32 << 20;

/// Never waited for, because a fork could leave the lock held.
static SPARE: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());

/// A mapping that becomes spare when it is dropped.
struct Lease(Option<MmapMut>);

impl Lease {
    fn new(len: usize) -> Option<Self> {
        if let Ok(mut spare) = SPARE.try_lock() {
            let fits = |mapping: &MmapMut| (len..=len + len / 4).contains(&mapping.len());
            if let Some(place) = spare.iter().rposition(fits) {
                return Some(Self(Some(spare.remove(place))));
            }
            // As much is given up as is taken, so that spare mappings add little to the peak.
            let mut freed = 0;
            while freed < len && total_bytes(&spare) > MAX_MISFIT_BYTES {
                freed += spare.remove(0).len();
            }
        }
        let mapping = MmapMut::map_anon(len).ok()?;
        // Without huge pages everything still works, only slower.
        drop(mapping.advise(Advice::HugePage));
        Some(Self(Some(mapping)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some(mapping), Ok(mut spare)) = (self.0.take(), SPARE.try_lock()) else { return };
        // SAFETY: this lets the kernel take back the pages until they are next written. Nothing
        // refers to them, and a block's bytes are written before they are used.
        let lend = || unsafe { mapping.unchecked_advise(UncheckedAdvice::Free) };
        if total_bytes(&spare) + mapping.len() <= MAX_SPARE_BYTES && lend().is_ok() {
            spare.push(mapping);
        }
    }
}

fn total_bytes(mappings: &[MmapMut]) -> usize {
    mappings.iter().map(|mapping| mapping.len()).sum()
}

/// Aligned bytes that nothing else refers to. Those that have not been written hold anything.
pub struct Block {
    start: NonNull<u8>,
    len: usize,
    owner: Arc<dyn Allocation>,
}

// SAFETY: a block is the only way to its bytes, as a `Box<[u8]>` is, and its owner is `Send`.
unsafe impl Send for Block {}

impl Block {
    pub fn new(len: usize) -> Result<Self> {
        let block = if len < MIN_HUGE_BYTES { Self::on_heap(len) } else { Self::mapped(len) };
        block.ok_or_else(|| Error::new(ErrorKind::Io, format!("cannot allocate {len} bytes")))
    }

    fn on_heap(len: usize) -> Option<Self> {
        let mut bytes = MutableBuffer::try_from_len_zeroed(len).ok()?;
        Some(Self { start: NonNull::new(bytes.as_mut_ptr())?, len, owner: Arc::new(bytes) })
    }

    fn mapped(len: usize) -> Option<Self> {
        // Room to start and to end on a huge page. What is never touched costs nothing.
        let pages = len.div_ceil(HUGE_PAGE_BYTES) + 1;
        let padded =
            pages.checked_mul(HUGE_PAGE_BYTES).filter(|&len| len <= isize::MAX as usize)?;
        let mut lease = Lease::new(padded)?;
        let mapping = lease.0.as_mut()?;
        let skipped = mapping.as_ptr().align_offset(HUGE_PAGE_BYTES);
        let start = NonNull::from(&mut mapping[skipped..]).cast();
        Some(Self { start, len, owner: Arc::new(lease) })
    }

    /// Cuts off the first `len` bytes, if there is room for them and their padding.
    pub fn split_off_front(&mut self, len: usize) -> Option<Self> {
        let padded = len.checked_next_multiple_of(ALIGNMENT_BYTES)?;
        self.len = self.len.checked_sub(padded)?;
        let front = Self { start: self.start, len, owner: self.owner.clone() };
        // SAFETY: the block had at least `padded` bytes.
        self.start = unsafe { self.start.add(padded) };
        Some(front)
    }

    /// The next `len` bytes, or new ones if too few are left.
    pub fn take(&mut self, len: usize) -> Result<Self> {
        self.split_off_front(len).map_or_else(|| Self::new(len), Ok)
    }

    pub fn typed<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self)
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, the owner keeps them, and no other block has them.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl From<Block> for Buffer {
    fn from(block: Block) -> Self {
        // SAFETY: the owner keeps the bytes, and the block that could change them is gone.
        unsafe { Buffer::from_custom_allocation(block.start, block.len, block.owner) }
    }
}
