//! One copy of one value. It owns its space and its entry in the ledger, and gives both back when
//! the last name, snapshot or draft lets go of it.

use std::{
    mem,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use super::{
    catalog::{OffHeapAddress, Stored},
    storage::Storage,
    tiers::{disk::Address, memory::Ranges, off_heap::BlockFile, pins::Grant, slots::Slot},
};
use crate::{
    shm::Mapping,
    types::{Error, Result, Tier, limits::MAX_INLINE_BYTES},
};

pub enum Place {
    /// Room in a budget, with nothing in it yet.
    Reserved(Tier),
    Slot(Slot),
    /// Boxed, as is a file, to keep the index small for the small blocks.
    Shared(Box<Ranges>),
    Small {
        offset: u64,
        crc: u32,
    },
    File(Box<BlockFile>),
    Disk(Address),
}

impl Place {
    pub fn tier(&self) -> Tier {
        match self {
            Self::Reserved(tier) => *tier,
            Self::Slot(_) | Self::Shared(_) => Tier::Memory,
            Self::Small { .. } | Self::File(_) => Tier::OffHeap,
            Self::Disk(_) => Tier::Disk,
        }
    }
}

pub struct Block {
    storage: Arc<Storage>,
    pub place: Place,
    pub len: u64,
    pub packed: bool,
    footprint: AtomicU64,
    settled: AtomicBool,
}

impl Block {
    /// Takes no room until it is given some.
    pub fn empty(storage: &Arc<Storage>, tier: Tier) -> Self {
        Self {
            storage: storage.clone(),
            place: Place::Reserved(tier),
            len: 0,
            packed: false,
            footprint: AtomicU64::new(0),
            settled: AtomicBool::new(false),
        }
    }

    pub fn tier(&self) -> Tier {
        self.place.tier()
    }

    /// What it takes of its tier's budget.
    pub fn footprint(&self) -> u64 {
        self.footprint.load(Ordering::Relaxed)
    }

    /// Reserves `bytes` more, if the budget has them.
    pub fn try_grow(&mut self, bytes: u64) -> bool {
        let fits = self.storage.ledger.try_reserve(self.tier(), bytes);
        *self.footprint.get_mut() += if fits { bytes } else { 0 };
        fits
    }

    /// Sets the footprint of a block that is still only reserved.
    pub fn resize(&mut self, bytes: u64) {
        let before = mem::replace(self.footprint.get_mut(), bytes);
        self.storage.ledger.resize(self.tier(), before, bytes);
    }

    /// Moves up to `bytes` of `other`'s reservation, which is in the same tier, to this block.
    pub fn take_room_from(&mut self, other: &Self, bytes: u64) {
        let less = |footprint: u64| Some(footprint.saturating_sub(bytes));
        let had = other.footprint.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
        *self.footprint.get_mut() += had.unwrap_or_default().min(bytes);
    }

    /// Puts a reserved block on disk.
    pub fn place_on_disk(&mut self, address: Address, footprint: u64) {
        if let Address::Row(_) = address {
            self.storage.row_bytes.fetch_add(footprint, Ordering::Relaxed);
        }
        self.place = Place::Disk(address);
        self.resize(footprint);
    }

    /// Its bytes no longer count as reserved.
    pub fn settle(&self) {
        if !self.settled.swap(true, Ordering::Relaxed) {
            self.storage.ledger.settle(self.tier(), self.footprint());
        }
    }

    pub fn is_pinned(&self) -> bool {
        self.storage.is_pinned(&self.place)
    }

    /// Whether readers get a copy in the reply.
    pub fn is_inline(&self) -> bool {
        match self.place {
            Place::Slot(_) | Place::Small { .. } => true,
            Place::Disk(_) => self.len <= MAX_INLINE_BYTES as u64,
            _ => false,
        }
    }

    /// Appends an inline block to `out`, or after an error, nothing.
    pub fn read_inline(&self, out: &mut Vec<u8>) -> Result<()> {
        let (start, len) = (out.len(), self.len as usize);
        match self.place {
            Place::Slot(slot) => {
                self.storage.slots.read(slot, len, out);
                Ok(())
            }
            Place::Small { offset, crc } => {
                out.resize(start + len, 0);
                self.storage.off_heap.read_small(offset, crc, &mut out[start..])
            }
            _ => self.read_disk(0, self.len, |piece| {
                out.extend_from_slice(piece);
                Ok(())
            }),
        }
        .inspect_err(|_| out.truncate(start))
    }

    /// Hands `len` bytes of a block on disk to `take`, in pieces.
    pub fn read_disk(
        &self,
        offset: u64,
        len: u64,
        take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        match (&self.place, offset.checked_add(len)) {
            (&Place::Disk(address), Some(end)) if end <= self.len => {
                self.storage.disk.read(address, offset..end, take)
            }
            _ => Err(Error::invalid("the read is not within a value on disk")),
        }
    }

    /// What a reader needs to map the block, if it can be mapped.
    pub fn grant_read(&self) -> Result<Option<Grant>> {
        match &self.place {
            Place::Shared(ranges) => self.storage.memory.grant_read(ranges).map(Some),
            Place::File(file) => self.storage.off_heap.grant_read(file, self.len).map(Some),
            _ => Ok(None),
        }
    }

    /// The daemon's own view, if the block can be mapped.
    pub fn map(&self) -> Result<Option<Mapping>> {
        let Some(Grant { files, extents }) = self.grant_read()? else { return Ok(None) };
        let files: Vec<_> = files.iter().map(|file| file.as_fd()).collect();
        Ok(Some(Mapping::private(&files, &extents)?))
    }

    pub fn as_off_heap(&self) -> Option<Stored<OffHeapAddress>> {
        let address = match &self.place {
            &Place::Small { offset, crc } => OffHeapAddress::Small { offset, crc },
            Place::File(file) => OffHeapAddress::File { id: file.id, crc: file.crc },
            _ => return None,
        };
        Some(Stored { address, len: self.len, packed: self.packed })
    }

    pub fn as_disk(&self) -> Option<Stored<Address>> {
        let Place::Disk(address) = self.place else { return None };
        Some(Stored { address, len: self.len, packed: self.packed })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.settle();
        let nothing = Place::Reserved(self.tier());
        self.storage.retire(mem::replace(&mut self.place, nothing), self.footprint());
    }
}
