//! Makes off-heap copies survive a loss of power.

use std::{mem, sync::Arc};

use super::{
    Store,
    block::{Block, Place},
    catalog::{Batch, Status},
};
use crate::types::{Context, ErrorKind, Result, Tier};

/// How many entries are looked at while the index is locked.
const WALK_NAMES: usize = 4096;

impl Store {
    /// Makes every off-heap copy and every change so far survive a loss of power.
    pub fn sync(&self) -> Result<()> {
        self.sync_off_heap().inspect_err(|_| self.syncer.ring())
    }

    fn sync_off_heap(&self) -> Result<()> {
        let mut is_in_doubt = self.last_sync_in_doubt.lock();
        let mut batch = Batch::default();
        let mut journal = self.journal.lock();
        let mut synced_stamp = journal.status.synced_stamp;
        let had_unsynced = mem::take(&mut journal.has_unsynced);
        if had_unsynced {
            let (stamp, files) = (self.storage.next_id(), mem::take(&mut journal.unsynced_files));
            drop(journal);
            let rewritten = if *is_in_doubt { self.rewrite_after(synced_stamp) } else { Ok(()) };
            let synced = rewritten.and_then(|()| Ok(self.storage.off_heap.sync(&files)?));
            *is_in_doubt = synced.is_err();
            journal = self.journal.lock();
            if synced.is_err() {
                journal.has_unsynced = true;
                journal.unsynced_files.extend(files);
                return synced.context(|| "cannot sync the off-heap files");
            }
            synced_stamp = stamp;
            batch.set_status(&Status { synced_stamp, ..journal.status.clone() });
        }
        let ticket =
            self.catalog.write(batch).inspect_err(|_| journal.has_unsynced |= had_unsynced)?;
        journal.status.synced_stamp = synced_stamp;
        drop(journal);
        self.await_durable(ticket)
    }

    /// A failed fsync leaves its pages marked as clean, so a later one would succeed without writing
    /// them. Each copy that it was to save is therefore checked, and written again.
    fn rewrite_after(&self, synced_stamp: u64) -> Result<()> {
        let (mut end, mut damage) = (self.index.read().len(), Ok(()));
        while end > 0 {
            let (start, index) = (end.saturating_sub(WALK_NAMES), self.index.read());
            let unsynced = |position| {
                let (name, entry) = index.at(position).filter(|(_, e)| e.stamp > synced_stamp)?;
                let copy = entry.resident.clone().filter(|copy| copy.tier() == Tier::OffHeap)?;
                Some((name.into(), copy))
            };
            let copies: Vec<(Box<str>, Arc<Block>)> = (start..end).filter_map(unsynced).collect();
            drop(index);
            for (name, copy) in copies {
                let off_heap = &self.storage.off_heap;
                let rewritten = match copy.place {
                    Place::Small { offset, crc } => off_heap.rewrite_small(offset, copy.len, crc),
                    Place::File(ref file) => off_heap.rewrite(file),
                    _ => unreachable!("the tier has no other place"),
                };
                match rewritten {
                    Err(error) if error.kind() == ErrorKind::Corrupt => {
                        damage = Err(self.discard(&name, &copy, error))
                    }
                    other => other?,
                }
            }
            end = start;
        }
        damage
    }
}
