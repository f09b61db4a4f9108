//! The tiers and their ledger together: what a [`Block`](super::block::Block) lives in.

use std::{
    collections::VecDeque,
    mem,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;
use rayon::prelude::*;

use super::{
    alarm::Alarm,
    block::Place,
    ledger::Ledger,
    tiers::{
        disk::{Address, Disk},
        memory::Memory,
        off_heap::OffHeap,
        slots::Slots,
    },
};
use crate::types::{Result, Tier, Tiers, parallel};

/// An id is an epoch above this many bits of count.
pub const COUNT_BITS: u32 = 40;

/// The kernel frees a file's pages on the thread that deletes it, so this many share the cores.
const MIN_PARALLEL_FILES: usize = 8;

pub struct Storage {
    pub ledger: Ledger,
    pub memory: Memory,
    pub slots: Slots,
    pub off_heap: OffHeap,
    pub disk: Disk,
    /// The share of the disk tier that is rows.
    pub row_bytes: AtomicU64,
    pub janitor: Alarm,
    next_id: AtomicU64,
    retired: Tiers<Retired>,
}

/// Places that no block needs any more, each with its footprint.
#[derive(Default)]
struct Retired {
    fresh: Mutex<Vec<(Place, u64)>>,
    /// Locked for the whole of a sweep, so that its end means that the space is back.
    pinned: Mutex<VecDeque<(Place, u64)>>,
}

impl Storage {
    pub fn new(capacity: Tiers<u64>, off_heap: OffHeap, disk: Disk, epoch: u64) -> Result<Self> {
        Ok(Self {
            ledger: Ledger::new(capacity),
            memory: Memory::new(capacity.memory),
            slots: Slots::new()?,
            off_heap,
            disk,
            row_bytes: AtomicU64::new(0),
            janitor: Alarm::default(),
            next_id: AtomicU64::new(epoch << COUNT_BITS),
            retired: Tiers::default(),
        })
    }

    /// Greater than every id, version and stamp before it, in this run or an earlier one.
    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Takes a place whose bytes are settled in the ledger. Nothing that outlives the daemon is
    /// touched until a sweep.
    pub fn retire(&self, place: Place, footprint: u64) {
        match place {
            Place::Slot(_) | Place::Reserved(_) => self.free(place, footprint),
            _ => self.retired[place.tier()].fresh.lock().push((place, footprint)),
        }
        self.janitor.ring();
    }

    /// Frees the retired places that nobody pins, and returns how many are left. Of those that
    /// were pinned last time, it tries at most `retries`.
    pub fn sweep(&self, tier: Tier, retries: usize) -> usize {
        let retired = &self.retired[tier];
        let mut pinned = retired.pinned.lock();
        let mut unchecked = mem::take(&mut *retired.fresh.lock());
        let retries = retries.min(pinned.len());
        unchecked.extend(pinned.drain(..retries));
        let free_unless_pinned = |(place, footprint)| match self.is_pinned(&place) {
            true => Some((place, footprint)),
            false => {
                self.free(place, footprint);
                None
            }
        };
        let is_file = |(place, _): &&(Place, u64)| matches!(place, Place::File(_));
        if unchecked.iter().filter(is_file).count() >= MIN_PARALLEL_FILES {
            let left = unchecked.into_par_iter().filter_map(free_unless_pinned);
            pinned.extend(parallel::pool().install(|| left.collect::<Vec<_>>()));
        } else {
            pinned.extend(unchecked.into_iter().filter_map(free_unless_pinned));
        }
        if tier == Tier::Disk {
            // After a failure, the janitor tries again and says why.
            let _ = self.disk.delete_dead_rows();
        }
        pinned.len()
    }

    /// Visits the places that the last sweep found pinned, each with its footprint.
    pub fn for_each_retired(&self, tier: Tier, mut visit: impl FnMut(&Place, u64)) {
        self.retired[tier].pinned.lock().iter().for_each(|(place, bytes)| visit(place, *bytes));
    }

    pub fn is_pinned(&self, place: &Place) -> bool {
        match place {
            Place::Shared(ranges) => self.memory.is_pinned(ranges),
            Place::File(file) => self.off_heap.is_pinned(file.id),
            &Place::Disk(Address::Chunks(id)) => self.disk.is_pinned(id),
            _ => false,
        }
    }

    fn free(&self, place: Place, footprint: u64) {
        let tier = place.tier();
        match place {
            Place::Reserved(_) => {}
            Place::Slot(slot) => self.slots.remove(slot),
            Place::Shared(ranges) => self.memory.free(*ranges),
            Place::Small { offset, .. } => self.off_heap.free_small(offset, footprint),
            Place::File(file) => {
                if let Err(error) = self.off_heap.delete(file.id) {
                    tracing::warn!("cannot delete an off-heap file until the next start: {error}");
                }
            }
            Place::Disk(address) => {
                if let Address::Row(_) = address {
                    self.row_bytes.fetch_sub(footprint, Ordering::Relaxed);
                }
                self.disk.delete(address, footprint);
            }
        }
        self.ledger.release(tier, footprint);
    }

    pub fn pooled_bytes(&self, tier: Tier) -> u64 {
        match tier {
            Tier::Memory => self.memory.pooled_bytes() + self.slots.pooled_bytes(),
            Tier::OffHeap => self.off_heap.pooled_bytes(),
            Tier::Disk => 0,
        }
    }

    /// Pooled pages count against the budget too, so they make way for anything else.
    pub fn keep_pool_in_budget(&self) {
        self.close_gaps_beyond_budget();
        self.memory.trim(self.room_for_pool());
    }

    pub fn close_gaps_beyond_budget(&self) {
        self.slots.keep_gaps_within(self.ledger.account(Tier::Memory).free());
    }

    /// How much of the memory budget is left for pooled pages.
    pub fn room_for_pool(&self) -> u64 {
        self.ledger.account(Tier::Memory).free().saturating_sub(self.slots.pooled_bytes())
    }
}
