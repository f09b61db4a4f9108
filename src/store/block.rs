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

use arrow_buffer::Buffer;

use super::{
    catalog::{OffHeapAddress, Stored},
    storage::Storage,
    tiers::{
        disk::{self, Address},
        memory::Ranges,
        off_heap::{BlockFile, ReadAhead},
        pins::Grant,
        slots::Slot,
    },
};
use crate::{
    protocol,
    shm::Mapping,
    types::{Result, Tier},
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

    pub fn slot(&self) -> Option<Slot> {
        let Place::Slot(slot) = self.place else { return None };
        Some(slot)
    }

    pub fn is_pinned(&self) -> bool {
        self.storage.is_pinned(&self.place)
    }

    /// Readies the block for a reader. A small one is appended to `payload`, unless this fails.
    pub fn offer(&self, payload: &mut Vec<u8>) -> Result<(protocol::Place, Grant)> {
        self.offer_next(payload, &mut ReadAhead::default())
    }

    /// As [`Self::offer`], for one of a snapshot.
    pub fn offer_next(
        &self,
        payload: &mut Vec<u8>,
        ahead: &mut ReadAhead,
    ) -> Result<(protocol::Place, Grant)> {
        let Storage { memory, slots, off_heap, disk, .. } = &*self.storage;
        let mapped = |Grant { files, extents }| {
            (protocol::Place::Mapped(extents), Grant { files, extents: Vec::new() })
        };
        match self.place {
            Place::Shared(ref ranges) => return memory.grant_read(ranges).map(mapped),
            Place::File(ref file) => return off_heap.grant_read(file, self.len).map(mapped),
            Place::Disk(Address::Chunks(id)) => {
                // A packed value has checksums that its reader checks.
                if !self.packed {
                    self.check()?;
                }
                return Ok((protocol::Place::Chunks(disk::layout(self.len)), disk.grant_read(id)?));
            }
            Place::Disk(Address::Row(id)) => disk.read_row(id, payload)?,
            Place::Slot(slot) => slots.read(slot, self.len as usize, payload),
            Place::Small { offset, crc } => {
                let start = payload.len();
                payload.resize(start + self.len as usize, 0);
                let read = off_heap.read_next(offset, crc, &mut payload[start..], ahead);
                read.inspect_err(|_| payload.truncate(start))?;
            }
            Place::Reserved(_) => unreachable!("a reservation is never a copy"),
        }
        Ok((protocol::Place::Inline, Grant::default()))
    }

    /// Checks what [`Self::offer`] leaves to the reader.
    pub fn check(&self) -> Result<()> {
        match self.place {
            Place::Disk(Address::Chunks(id)) => self.storage.disk.check(id, self.len),
            _ => Ok(()),
        }
    }

    /// The bytes of a block in memory or off-heap, and their mapping if they are not a copy.
    pub fn load(&self) -> Result<(Buffer, Option<Arc<Mapping>>)> {
        let mut bytes = Vec::new();
        let (protocol::Place::Mapped(extents), grant) = self.offer(&mut bytes)? else {
            return Ok((Buffer::from_vec(bytes), None));
        };
        let files: Vec<_> = grant.files.iter().map(|file| file.as_fd()).collect();
        let mapping = Arc::new(Mapping::private(&files, &extents)?);
        Ok((mapping.to_buffer().slice_with_length(0, self.len as usize), Some(mapping)))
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
