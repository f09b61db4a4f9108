//! The one way in which names change: first in the catalog, then in the index.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use foldhash::{HashMap, HashSet, HashSetExt};
use indexmap::{IndexMap, map};
use uuid::Uuid;

use super::{
    Store,
    block::{Block, Place},
    catalog::{Batch, Record, Status, Ticket},
    clock,
    collect::remove_checkpoint,
    entry::Entry,
    graph,
    index::Index,
    tiers::disk::Address,
};
use crate::types::{Error, ErrorKind, Result, Tier, limits::INDEX_ALLOWANCE_BYTES};

/// What a name is to become. `None` deletes it.
pub type Change = (Box<str>, Option<Entry>);

/// Changes that are made together, or not at all.
#[derive(Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// What datasets are to become, parents first. `None` removes one.
    pub datasets: IndexMap<Uuid, Option<graph::Record>>,
    pub must_sync: bool,
}

impl Plan {
    /// A dataset's record, to be changed.
    pub fn record(&mut self, index: &Index, id: Uuid) -> Result<&mut graph::Record> {
        let planned = match self.datasets.entry(id) {
            map::Entry::Occupied(planned) => planned.into_mut(),
            map::Entry::Vacant(place) => place.insert(Some(index.graph.find(id)?.record.clone())),
        };
        planned.as_mut().ok_or_else(graph::unknown)
    }
}

/// What a change has replaced. It is kept while the catalog could still fall back to it.
pub struct Superseded {
    ticket: Ticket,
    _entries: Vec<Entry>,
    checkpoints: Vec<PathBuf>,
}

/// Locked from planning a change until it is applied, so the catalog and the index see one order.
#[derive(Default)]
pub struct Journal {
    pub status: Status,
    /// Whether an off-heap copy is later than `status.synced_stamp`.
    pub has_unsynced: bool,
    pub unsynced_files: Vec<u64>,
    /// Names whose last change waits for an fsync. A later change must wait for it too, or a
    /// version from before both could come back.
    pub syncing: HashMap<Box<str>, Ticket>,
    /// Left by changes whose sync failed.
    pub superseded: Vec<Superseded>,
}

impl Journal {
    pub fn note_unsynced(&mut self, off_heap_copy: &Block) {
        self.has_unsynced = true;
        if let Place::File(file) = &off_heap_copy.place {
            self.unsynced_files.push(file.id);
        }
    }
}

impl Store {
    /// Applies all the changes that `plan` makes, or none. Returns how many there were.
    pub(super) fn commit(&self, plan: impl FnOnce(&Index) -> Result<Vec<Change>>) -> Result<usize> {
        self.commit_plan(|index| Ok(Plan { changes: plan(index)?, ..Plan::default() }))
    }

    /// As [`Self::commit`], for a plan that may change datasets too.
    pub(super) fn commit_plan(&self, plan: impl FnOnce(&Index) -> Result<Plan>) -> Result<usize> {
        self.exchange(plan).map(|(count, _replaced)| count)
    }

    /// As [`Self::commit_plan`], and also returns the entries that were replaced.
    pub(super) fn exchange(
        &self,
        plan: impl FnOnce(&Index) -> Result<Plan>,
    ) -> Result<(usize, Vec<Entry>)> {
        let mut journal = self.journal.lock();
        let index = self.index.read();
        let Plan { mut changes, mut datasets, must_sync: plan_must_sync } = plan(&index)?;
        keep_last_of_each_name(&mut changes);

        let mut batch = Batch::default();
        let (mut must_sync, horizon) = (Vec::new(), journal.status.horizon);
        let olds = index.get_all(&Vec::from_iter(changes.iter().map(|(name, _)| name)));
        for ((name, new), old) in changes.iter_mut().zip(olds) {
            let waits = !journal.syncing.is_empty() && journal.syncing.contains_key(name);
            if self.log(&mut journal, &mut batch, name, old, new.as_mut()) || waits {
                must_sync.push(name.clone());
            }
        }
        let mut old_checkpoints = Vec::new();
        datasets.retain(|&id, new| {
            let old = index.graph.get(id).map(|old| &old.record);
            let kept = |record: Option<&graph::Record>| {
                let checkpoint = record?.shape.checkpoint.as_ref();
                checkpoint.filter(|found| found.automatic).map(|found| found.path.clone())
            };
            old_checkpoints
                .extend(kept(old).filter(|path| Some(path) != kept(new.as_ref()).as_ref()));
            let is_change = old != new.as_ref();
            if is_change {
                batch.set_dataset(id, new.as_ref());
            }
            is_change
        });
        drop(index);
        let ticket = self.catalog.write(batch).map_err(|cause| {
            journal.status.horizon = horizon;
            // This may be the retry of a change that was made, and could not be synced.
            let is_in_doubt = must_sync.iter().any(|name| journal.syncing.contains_key(name));
            let kind = if is_in_doubt { ErrorKind::Unavailable } else { cause.kind() };
            Error::new(kind, format!("cannot write to the catalog: {cause}"))
        })?;
        journal.syncing.extend(must_sync.iter().map(|name| (name.clone(), ticket)));
        let count = changes.len();
        let replaced = self.apply(changes, datasets);
        drop(journal);

        if plan_must_sync || !must_sync.is_empty() || !old_checkpoints.is_empty() {
            if let Err(cause) = self.await_durable(ticket) {
                let old = Superseded { ticket, _entries: replaced, checkpoints: old_checkpoints };
                self.journal.lock().superseded.push(old);
                self.syncer.ring();
                let message = format!("the change was made, but may not survive a crash: {cause}");
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            old_checkpoints.iter().for_each(|path| remove_checkpoint(path));
        }
        Ok((count, replaced))
    }

    /// Adds one change to the batch, and returns whether it must be synced before it is
    /// acknowledged: when it makes a durable copy, or takes one away.
    fn log(
        &self,
        journal: &mut Journal,
        batch: &mut Batch,
        name: &str,
        old: Option<&Entry>,
        mut new: Option<&mut Entry>,
    ) -> bool {
        if let Some(new) = new.as_deref_mut()
            && let Some(copy) = &new.resident
            && copy.tier() == Tier::OffHeap
            && !old.is_some_and(|old| old.has(copy))
        {
            new.stamp = self.storage.next_id();
            journal.note_unsynced(copy);
            self.syncer.ring();
        }
        // Peers order a value with one copy by its date, and the last may be by a clock that is ahead.
        if let (Some(old), Some(new)) = (old, new.as_deref_mut())
            && new.moves.is_none()
            && self.daemons.load(Ordering::Relaxed) > 1
        {
            new.created_ms = new.created_ms.max(old.created_ms);
        }
        let new = new.as_deref();
        if let Some(version) = dropped_version(old, new).filter(|&v| v > journal.status.horizon) {
            journal.status.horizon = version;
            batch.set_status(&journal.status);
        }
        let record = new.and_then(|new| new.record(name));
        if record != old.and_then(|old| old.record(name)) {
            let dated = |record: Record| Record {
                expires_ms: record.expires_ms.map(clock::to_calendar),
                ..record
            };
            batch.set(name, record.map(dated).as_ref());
        }
        let was_synced = old.is_some_and(|old| old.stamp <= journal.status.synced_stamp);
        let added = only_in(new, old).map(|copy| (copy, false));
        // A dataset's blocks may be on disk, whatever its name's own entry has.
        let mut must_sync = old.into_iter().chain(new).any(|entry| entry.dataset().is_some());
        for (copy, dropped) in added.chain(only_in(old, new).map(|copy| (copy, true))) {
            if let Place::Disk(Address::Row(id)) = copy.place {
                batch.set_orphan(id, dropped);
            }
            must_sync |= match copy.tier() {
                Tier::Memory => false,
                Tier::OffHeap => dropped && was_synced,
                Tier::Disk => true,
            };
        }
        must_sync
    }

    /// Changes the index alone, and returns the entries that were there.
    pub(super) fn apply(
        &self,
        changes: impl IntoIterator<Item = Change>,
        datasets: impl IntoIterator<Item = (Uuid, Option<graph::Record>)>,
    ) -> Vec<Entry> {
        let mut index = self.index.write();
        let (next_expiry_ms, old_checkpoint_bytes) =
            (index.next_expiry_ms(), index.graph.checkpoint_bytes);
        // An entry is counted in its dataset, which must be there before it and go after it.
        let mut removed = Vec::new();
        for (id, record) in datasets {
            if record.is_some() { index.graph.set(id, record) } else { removed.push(id) }
        }
        let replaced = changes.into_iter().filter_map(|(name, new)| {
            if new.as_ref().is_none_or(|new| new.moves.is_none()) && index.shared_names > 0 {
                index.horizon =
                    index.horizon.max(dropped_version(index.get(&name), None).unwrap_or(0));
            }
            let Some(entry) = new else { return index.remove(&name) };
            entry.copies().for_each(|copy| copy.settle());
            index.insert(name, entry)
        });
        let replaced = replaced.collect();
        removed.into_iter().for_each(|id| index.graph.set(id, None));
        if std::mem::take(&mut index.graph.has_lent_news) {
            self.lent_changed.ring();
        }
        let checkpoint_bytes = index.graph.checkpoint_bytes;
        if checkpoint_bytes != old_checkpoint_bytes {
            self.storage.ledger.resize_stored(Tier::Disk, old_checkpoint_bytes, checkpoint_bytes);
        }
        self.count_index(&index);
        if index.next_expiry_ms() != next_expiry_ms || !index.graph.loosened.is_empty() {
            self.storage.janitor.ring();
        }
        drop(index);
        let _not_between_check_and_wait = self.claims.lock();
        self.changed.notify_all();
        replaced
    }

    pub(super) fn count_index(&self, index: &Index) {
        self.storage.ledger.set_index(index.bytes().saturating_sub(INDEX_ALLOWANCE_BYTES));
    }

    /// Syncs the catalog up to a ticket, and lets go of what waited for that.
    pub(super) fn await_durable(&self, ticket: Ticket) -> Result<()> {
        self.catalog.sync(ticket)?;
        let mut journal = self.journal.lock();
        let Journal { syncing, superseded, .. } = &mut *journal;
        syncing.retain(|_, waiting| *waiting > ticket);
        syncing.shrink_to(2 * syncing.len());
        let freed: Vec<_> = superseded.extract_if(.., |old| old.ticket <= ticket).collect();
        drop(journal);
        freed.iter().flat_map(|old| &old.checkpoints).for_each(|path| remove_checkpoint(path));
        Ok(())
    }
}

/// The version of a shared name that a change leaves no trace of.
fn dropped_version(old: Option<&Entry>, new: Option<&Entry>) -> Option<u64> {
    let is_dropped = new.is_none_or(|new| new.moves.is_none());
    old.filter(|old| old.moves.is_some() && is_dropped).map(|old| old.meta.version)
}

/// The copies that `entry` has and `other` has not.
fn only_in<'a>(
    entry: Option<&'a Entry>,
    other: Option<&'a Entry>,
) -> impl Iterator<Item = &'a Arc<Block>> {
    let copies = entry.into_iter().flat_map(Entry::copies);
    copies.filter(move |copy| !other.is_some_and(|other| other.has(copy)))
}

fn keep_last_of_each_name(changes: &mut Vec<Change>) {
    if changes.len() > 1 {
        let mut seen = HashSet::with_capacity(changes.len());
        let mut is_last: Vec<_> =
            changes.iter().rev().map(|(name, _)| seen.insert(&**name)).collect();
        changes.retain(|_| is_last.pop() == Some(true));
    }
}
