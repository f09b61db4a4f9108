//! The bytes of a value, in this process.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    os::fd::BorrowedFd,
    sync::Arc,
};

use arrow_buffer::{Buffer, MutableBuffer};

use super::connection::unexpected;
use crate::{
    shm::{Extent, FRAME_BYTES, Mapping, fork::PrivateFd},
    types::{Context, Error, ErrorKind, Result},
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
    Heap(MutableBuffer),
    Mapped(Mapping),
}

pub(super) fn borrow(fds: &[PrivateFd]) -> Result<Vec<BorrowedFd<'_>>> {
    fds.iter().map(|fd| Ok(fd.get()?)).collect()
}

impl View {
    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        let mut copy = MutableBuffer::with_capacity(bytes.len());
        copy.extend_from_slice(bytes);
        Self { memory: Memory::Heap(copy), len: bytes.len() }
    }

    pub(super) fn zeroed(len: u64) -> Result<Self> {
        let memory = if len >= FRAME_BYTES && Mapping::has_room_for(1) {
            Mapping::anonymous(len as usize).map(Memory::Mapped).map_err(Error::from)
        } else {
            let heap = MutableBuffer::try_from_len_zeroed(len as usize);
            heap.map(Memory::Heap).map_err(|cause| Error::new(ErrorKind::Io, cause.to_string()))
        };
        Ok(Self {
            memory: memory.context(|| format!("cannot allocate {len} bytes"))?,
            len: len as usize,
        })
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
            Memory::Heap(_) => None,
            Memory::Mapped(mapping) => Some(mapping),
        }
    }

    /// The same memory as an Arrow buffer.
    pub fn into_buffer(self) -> Buffer {
        match self.memory {
            Memory::Heap(bytes) => bytes.into(),
            Memory::Mapped(mapping) => Arc::new(mapping).to_buffer().slice_with_length(0, self.len),
        }
    }
}

impl Deref for View {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(bytes) => bytes,
            Memory::Mapped(mapping) => &mapping[..self.len],
        }
    }
}

impl DerefMut for View {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Heap(bytes) => bytes,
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
