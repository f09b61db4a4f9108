//! A block's extents, mapped back to back.

use std::{
    ffi::c_void,
    fs, io,
    ops::{Deref, DerefMut},
    os::fd::BorrowedFd,
    ptr::{self, NonNull},
    slice,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use arrow_buffer::Buffer;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use serde::{Deserialize, Serialize};

use super::{FRAME_BYTES, fork::Generation, page_bytes};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const COPY_ON_WRITE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// How many of the kernel's mappings all the [`Mapping`]s in this process take.
static AREAS: AtomicUsize = AtomicUsize::new(0);
/// Zero until it has been read from the kernel.
static MAX_AREAS: AtomicUsize = AtomicUsize::new(0);

/// A stretch of one of the files that come with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// Which of the files.
    pub file: u32,
    /// A multiple of the page size.
    pub offset: u64,
    /// A multiple of the page size, except in the last extent.
    pub len: u64,
}

/// Readable and writable memory that is unmapped on drop.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    areas: usize,
    /// Set while writes go to the files. Such a mapping does not exist in a forked child.
    shared_in: Option<Generation>,
}

// SAFETY: a `Mapping` owns its address range as a `Box<[u8]>` does.
unsafe impl Send for Mapping {}
// SAFETY: as above; `&Mapping` gives only reads.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Whether this process can take `areas` more mappings and leave enough for `malloc`.
    pub fn has_room_for(areas: usize) -> bool {
        if MAX_AREAS.load(Ordering::Relaxed) == 0 {
            let limit = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
            let limit = limit.and_then(|text| text.trim().parse().ok()).unwrap_or(65_530_usize);
            MAX_AREAS.store(limit.saturating_sub(8192.max(limit / 8)).max(1), Ordering::Relaxed);
        }
        AREAS.load(Ordering::Relaxed) + areas <= MAX_AREAS.load(Ordering::Relaxed)
    }

    /// Zeroed memory of this process alone, in huge pages where the system has them.
    pub fn anonymous(len: usize) -> io::Result<Self> {
        let mapping = Self::aligned(len, READ_WRITE, 1)?;
        // SAFETY: the range is ours, and the advice changes no byte. Without it we are only slower.
        let _ = unsafe { mm::madvise(mapping.at(0), len, Advice::LinuxHugepage) };
        Ok(mapping)
    }

    /// A copy-on-write view. Nothing may write to these extents while it lasts, which the store
    /// ensures for as long as a mapping holds one of its pins.
    pub fn private(files: &[BorrowedFd], extents: &[Extent]) -> io::Result<Self> {
        Self::of_files(files, extents, COPY_ON_WRITE)
    }

    /// A mapping whose writes go to the files. Its owner must be the only user of these extents.
    pub fn shared(files: &[BorrowedFd], extents: &[Extent]) -> io::Result<Self> {
        let _no_fork = super::fork::Shield::raise();
        let mut mapping = Self::of_files(files, extents, MapFlags::SHARED)?;
        // SAFETY: the range is ours. `shared_in` keeps a child from using or unmapping it.
        unsafe { mm::madvise(mapping.at(0), mapping.len, Advice::LinuxDontFork)? };
        mapping.shared_in = Some(Generation::current());
        Ok(mapping)
    }

    /// Turns a shared mapping of these extents into a private one, at the same address.
    pub fn make_private(&mut self, files: &[BorrowedFd], extents: &[Extent]) -> io::Result<()> {
        let _no_fork = super::fork::Shield::raise();
        self.place(files, extents, COPY_ON_WRITE)?;
        self.shared_in = None;
        Ok(())
    }

    /// Its first byte, for a caller that hands the memory to another language.
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.start
    }

    /// The mapping as an Arrow buffer.
    pub fn to_buffer(self: &Arc<Self>) -> Buffer {
        // SAFETY: the buffer keeps the mapping alive, and nothing can write through an `Arc`.
        unsafe { Buffer::from_custom_allocation(self.start, self.len, self.clone()) }
    }

    /// Maps the pages of shared memory many at a time, where writing would fault in each alone.
    #[cfg(feature = "daemon")]
    pub(crate) fn populate(&self) {
        // SAFETY: the range is ours, and the advice changes no byte. Without it we are only slower.
        let _ = unsafe { mm::madvise(self.at(0), self.len, Advice::LinuxPopulateRead) };
    }

    /// Takes the pages of an unwritten private mapping out of this process's resident set.
    #[cfg(feature = "daemon")]
    pub(crate) fn evict_unwritten(&self) {
        // SAFETY: no page was copied, so each comes back from its file with the same bytes.
        let _ = unsafe { mm::madvise(self.at(0), self.len, Advice::LinuxDontNeed) };
    }

    fn of_files(files: &[BorrowedFd], extents: &[Extent], flags: MapFlags) -> io::Result<Self> {
        let len = extents.iter().map(|extent| extent.len).sum::<u64>();
        if let [extent] = extents
            && len < FRAME_BYTES
        {
            let (file, len) = (file_of(files, extent)?, len as usize);
            // SAFETY: the kernel picks an unused address.
            let start =
                unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, flags, file, extent.offset)? };
            return Ok(Self::own(start, len, 1));
        }
        let mut mapping = Self::aligned(len as usize, ProtFlags::empty(), extents.len())?;
        mapping.place(files, extents, flags)?;
        Ok(mapping)
    }

    fn place(
        &mut self,
        files: &[BorrowedFd],
        extents: &[Extent],
        flags: MapFlags,
    ) -> io::Result<()> {
        let mut position = 0;
        for extent in extents {
            let (file, len) = (file_of(files, extent)?, extent.len as usize);
            assert!(position + len <= self.len, "the extents are longer than their mapping");
            let flags = flags | MapFlags::FIXED;
            // SAFETY: the range lies within our own, as asserted.
            unsafe { mm::mmap(self.at(position), len, READ_WRITE, flags, file, extent.offset)? };
            position += len;
        }
        Ok(())
    }

    /// Only a range that starts on a frame can be mapped with huge pages.
    fn aligned(len: usize, protection: ProtFlags, areas: usize) -> io::Result<Self> {
        let frame = FRAME_BYTES as usize;
        let padded = len.checked_add(2 * frame).ok_or(io::ErrorKind::OutOfMemory)? / frame * frame;
        let kept = len.next_multiple_of(page_bytes() as usize);
        // SAFETY: the kernel picks an unused range, and only its two margins are given back.
        unsafe {
            let base = mm::mmap_anonymous(ptr::null_mut(), padded, protection, MapFlags::PRIVATE)?;
            let before = base.addr().next_multiple_of(frame) - base.addr();
            let mapping = Self::own(base.byte_add(before), len, areas);
            if before > 0 {
                mm::munmap(base, before)?;
            }
            mm::munmap(base.byte_add(before + kept), padded - before - kept)?;
            Ok(mapping)
        }
    }

    fn own(start: *mut c_void, len: usize, areas: usize) -> Self {
        AREAS.fetch_add(areas, Ordering::Relaxed);
        let start = NonNull::new(start.cast()).expect("mmap gives no null pointer");
        Self { start, len, areas, shared_in: None }
    }

    fn at(&self, position: usize) -> *mut c_void {
        self.start.as_ptr().wrapping_add(position).cast()
    }

    fn exists(&self) -> bool {
        self.shared_in.is_none_or(Generation::is_current)
    }
}

fn file_of<'a>(files: &[BorrowedFd<'a>], extent: &Extent) -> io::Result<BorrowedFd<'a>> {
    files.get(extent.file as usize).copied().ok_or_else(|| io::Error::other("a file is missing"))
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        assert!(self.exists(), "a draft cannot be used in a forked child");
        // SAFETY: the range is mapped, and by each constructor's terms nobody else writes to it.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Mapping {
    fn deref_mut(&mut self) -> &mut [u8] {
        assert!(self.exists(), "a draft cannot be used in a forked child");
        // SAFETY: as in `deref`, and the range is writable.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        AREAS.fetch_sub(self.areas, Ordering::Relaxed);
        if self.exists() {
            // SAFETY: the range is ours, and no borrow of it outlives `self`.
            let _ = unsafe { mm::munmap(self.at(0), self.len) };
        }
    }
}
