//! The bytes of a value, in this process.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    os::fd::BorrowedFd,
    sync::Arc,
};

use arrow_array::RecordBatchReader;
use arrow_buffer::Buffer;

use super::{
    connection::unexpected,
    waves::{self, Waves},
};
use crate::{
    shm::{Extent, FRAME_BYTES, Mapping, copy_pieces, fork::PrivateFd},
    types::{Context, Error, Result},
};

/// The bytes of one version of a value, aligned to 64.
///
/// They stay valid and unchanged whatever happens to the name, the client or the daemon, and in
/// forked children. A write changes only this view.
pub struct View {
    memory: Memory,
    len: usize,
}

enum Memory {
    /// The bytes start at the offset. Padding is several times quicker than an aligned `malloc`.
    Heap(Vec<u8>, usize),
    Mapped(Mapping),
}

const ALIGNMENT_BYTES: usize = 64;

pub(super) fn borrow(fds: &[PrivateFd]) -> Result<Vec<BorrowedFd<'_>>> {
    fds.iter().map(|fd| Ok(fd.get()?)).collect()
}

fn padding(heap: &[u8]) -> usize {
    heap.as_ptr().addr().wrapping_neg() % ALIGNMENT_BYTES
}

impl View {
    /// A copy of some bytes.
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut heap = Vec::with_capacity(bytes.len() + ALIGNMENT_BYTES);
        let start = padding(&heap);
        heap.resize(start, 0);
        heap.extend_from_slice(bytes);
        Self { memory: Memory::Heap(heap, start), len: bytes.len() }
    }

    pub(super) fn zeroed(len: u64) -> Result<Self> {
        let len = len as usize;
        let memory = if len as u64 >= FRAME_BYTES && Mapping::has_room_for(1) {
            Mapping::anonymous(len).map(Memory::Mapped)
        } else {
            let mut heap = Vec::new();
            heap.try_reserve_exact(len.saturating_add(ALIGNMENT_BYTES)).map_err(Into::into).map(
                |()| {
                    let start = padding(&heap);
                    heap.resize(start + len, 0);
                    Memory::Heap(heap, start)
                },
            )
        };
        Ok(Self { memory: memory.context(|| format!("cannot allocate {len} bytes"))?, len })
    }

    /// The flat form of a table.
    pub fn of_table(batches: impl RecordBatchReader) -> Result<Self> {
        Self::of_waves(waves::of_batches(batches)?)
    }

    pub(super) fn of_waves(waves: Waves) -> Result<Self> {
        let pieces = waves.collect::<Result<Vec<_>>>()?.concat();
        let mut view = Self::zeroed(waves::len(&pieces))?;
        copy_pieces(&mut view, pieces.iter().map(Buffer::as_slice));
        Ok(view)
    }

    /// The first `len` bytes of the extents: mapped, or copied when mappings are running out.
    pub(super) fn of_extents(fds: &[PrivateFd], extents: &[Extent], len: u64) -> Result<Self> {
        let files = borrow(fds)?;
        if Mapping::has_room_for(extents.len()) {
            return Self::of_mapping(
                Mapping::private(&files, extents).context(|| "cannot map a value")?,
                len,
            );
        }
        let mut view = Self::zeroed(len)?;
        let mut rest = &mut *view;
        for extent in extents {
            let file = files.get(extent.file as usize).ok_or_else(unexpected)?;
            let (mut offset, end) =
                (extent.offset, extent.offset + extent.len.min(rest.len() as u64));
            while offset < end {
                let len @ 1.. =
                    rustix::io::pread(file, &mut rest[..(end - offset) as usize], offset)?
                else {
                    return Err(Error::corrupt("a value's file is cut short"));
                };
                (rest, offset) = (&mut rest[len..], offset + len as u64);
            }
        }
        Ok(view)
    }

    pub(super) fn of_mapping(mapping: Mapping, len: u64) -> Result<Self> {
        let len = Some(len as usize).filter(|&len| len <= mapping.len()).ok_or_else(unexpected)?;
        Ok(Self { memory: Memory::Mapped(mapping), len })
    }

    pub(super) fn mapping_mut(&mut self) -> Option<&mut Mapping> {
        match &mut self.memory {
            Memory::Heap(..) => None,
            Memory::Mapped(mapping) => Some(mapping),
        }
    }

    /// The same memory as an Arrow buffer.
    pub fn into_buffer(self) -> Buffer {
        match self.memory {
            Memory::Heap(heap, start) => Buffer::from_vec(heap).slice(start),
            Memory::Mapped(mapping) => Arc::new(mapping).to_buffer().slice_with_length(0, self.len),
        }
    }
}

impl Deref for View {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(heap, start) => &heap[*start..],
            Memory::Mapped(mapping) => &mapping[..self.len],
        }
    }
}

impl DerefMut for View {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Heap(heap, start) => &mut heap[*start..],
            Memory::Mapped(mapping) => &mut mapping[..self.len],
        }
    }
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({} bytes)", self.len)
    }
}
