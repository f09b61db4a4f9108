//! A large block while a client writes it.

use std::{fs::File, sync::Arc};

use parking_lot::Mutex;

use super::{
    Store,
    block::{Block, Place},
    room::Claim,
    tiers::{
        disk::{self, Disk},
        memory,
        off_heap::{BlockFile, FILE_STEP_BYTES},
        pins::Grant,
    },
};
use crate::{
    shm::{Extent, page_bytes},
    types::{Error, Level, Result, Tier},
};

/// How many retired blocks a reservation rechecks, in the hope of memory that is still warm.
const PIN_RETRIES: usize = 4;

/// Dropping it gives everything back, once its writer's pin is gone.
pub struct Draft {
    name: Box<str>,
    level: Level,
    cost_ns: Option<u64>,
    block: Block,
    /// How much the client may write.
    capacity: u64,
    target: Target,
}

enum Target {
    Memory,
    OffHeap(Arc<File>),
    Disk(Result<disk::Writer>),
}

impl Store {
    /// Starts a draft with room for `bytes`.
    pub fn reserve(
        &self,
        name: &str,
        level: Level,
        tier: Tier,
        bytes: u64,
        cost_ns: Option<u64>,
    ) -> Result<(Draft, Grant)> {
        self.check_put(name, level)?;
        self.check_disk(Claim::new(name, level, bytes))?;
        let mut block = Block::empty(&self.storage, tier);
        let id = self.storage.next_id();
        let target = match tier {
            Tier::Memory => {
                block.place = Place::Shared(Box::default());
                Target::Memory
            }
            Tier::OffHeap => {
                block.place =
                    Place::File(Box::new(BlockFile { id, crc: 0, sound_at: Mutex::default() }));
                Target::OffHeap(Arc::new(self.storage.off_heap.create(id)?))
            }
            Tier::Disk => Target::Disk(Ok(disk::Writer::new(id))),
        };
        let mut draft = Draft { name: name.into(), level, cost_ns, block, capacity: 0, target };
        let grant = self.extend(&mut draft, bytes)?;
        Ok((draft, grant))
    }

    /// Makes room for at least `bytes` more, and grants that part alone.
    pub fn extend(&self, draft: &mut Draft, bytes: u64) -> Result<Grant> {
        let Draft { name, level, cost_ns, block, capacity, target } = draft;
        let total = capacity.checked_add(bytes).filter(|&total| bytes > 0 && total < 1 << 60);
        let mut total =
            total.ok_or_else(|| Error::invalid(format!("cannot reserve {bytes} bytes")))?;
        let claim =
            Claim { name, level: *level, size: total, held: block.footprint(), cost_ns: *cost_ns };
        let grant = match target {
            Target::Memory => {
                total = total.next_multiple_of(page_bytes());
                self.extend_in_memory(block, total - *capacity, claim)?
            }
            Target::OffHeap(file) => {
                self.check_free_space(Tier::OffHeap, bytes, claim)?;
                self.grow(
                    block,
                    total.next_multiple_of(FILE_STEP_BYTES) - block.footprint(),
                    claim,
                )?;
                let extent = Extent { file: 0, offset: *capacity, len: bytes };
                Grant { files: vec![file.clone()], extents: vec![extent] }
            }
            Target::Disk(writer) => {
                writer.as_ref().map_err(Error::clone)?;
                self.check_free_space(Tier::Disk, bytes, claim)?;
                self.grow(block, Disk::footprint(total) - block.footprint(), claim)?;
                Grant::default()
            }
        };
        *capacity = total;
        Ok(grant)
    }

    fn extend_in_memory(&self, block: &mut Block, bytes: u64, claim: Claim) -> Result<Grant> {
        let storage = &self.storage;
        storage.sweep(Tier::Memory, PIN_RETRIES);
        let mut room = Block::empty(storage, Tier::Memory);
        self.grow(&mut room, bytes, claim)?;
        storage.close_gaps_beyond_budget();
        let ranges = storage.memory.allocate(bytes, storage.room_for_pool()).map_err(|cause| {
            claim.refuse(format_args!("the system gives no more shared memory ({cause})."))
        })?;
        storage.keep_pool_in_budget();
        room.place = Place::Shared(Box::new(ranges.clone()));
        let grant = storage.memory.grant(&ranges, true)?;
        room.place = Place::Reserved(Tier::Memory);
        block.take_room_from(&room, bytes);
        if let Place::Shared(all) = &mut block.place {
            memory::append(all, ranges);
        }
        Ok(grant)
    }

    /// Grants all of a draft that can be mapped.
    pub fn review(&self, draft: &Draft) -> Result<Grant> {
        match (&draft.target, &draft.block.place) {
            (Target::Memory, Place::Shared(ranges)) => self.storage.memory.grant(ranges, false),
            (Target::OffHeap(file), _) => {
                let extent = Extent { file: 0, offset: 0, len: draft.capacity };
                Ok(Grant { files: vec![file.clone()], extents: vec![extent] })
            }
            _ => Err(Error::invalid("a draft on disk cannot be mapped")),
        }
    }

    /// Appends to a draft on disk. A failure is kept for whatever is next asked of the draft.
    pub fn write(&self, draft: &mut Draft, bytes: &[u8]) {
        let Target::Disk(Ok(writer)) = &mut draft.target else { return };
        let written = match writer.len() + bytes.len() as u64 <= draft.capacity {
            true => writer.write(&self.storage.disk, bytes),
            false => Err(Error::invalid("more was written than was reserved")),
        };
        if let Err(error) = written {
            draft.target = Target::Disk(Err(error));
        }
    }

    /// The block in the first `len` bytes of a draft.
    pub(super) fn finish(&self, draft: Draft, len: u64, crc: u32) -> Result<Block> {
        let Draft { mut block, capacity, target, .. } = draft;
        let wrong_length = || Error::invalid(format!("the draft does not hold {len} bytes"));
        if !(1..=capacity).contains(&len) {
            return Err(wrong_length());
        }
        match (target, &mut block.place) {
            (Target::Memory, Place::Shared(ranges)) => {
                let kept = len.next_multiple_of(page_bytes());
                if kept < capacity {
                    let mut surplus = Block::empty(&self.storage, Tier::Memory);
                    surplus.place = Place::Shared(Box::new(memory::split_off(ranges, kept)));
                    surplus.take_room_from(&block, capacity - kept);
                }
            }
            (Target::OffHeap(written), Place::File(file)) => {
                let metadata = written.metadata()?;
                if metadata.len() != len {
                    return Err(wrong_length());
                }
                (file.crc, file.sound_at) = (crc, Mutex::new(Some(metadata.modified()?)));
                block.resize(len.next_multiple_of(FILE_STEP_BYTES));
            }
            (Target::Disk(writer), _) => {
                let writer = Some(writer?).filter(|writer| writer.len() == len);
                let (address, footprint) =
                    writer.ok_or_else(wrong_length)?.finish(&self.storage.disk)?;
                block.place_on_disk(address, footprint);
            }
            _ => unreachable!("`reserve` pairs each target with its place"),
        }
        Ok(block)
    }
}
