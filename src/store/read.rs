//! Snapshots, listings and figures.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use uuid::Uuid;

use super::{
    Grant, Store,
    block::Block,
    chores::log_failure,
    clock,
    entry::{Entry, Role},
    index::Index,
    tiers::off_heap::{FILE_STEP_BYTES, ReadAhead},
};
use crate::{
    protocol::{Found, Part, Place, Shown, check_name},
    shm::page_bytes,
    types::{Error, ErrorKind, Info, Level, Meta, Result, Reuse, Stats, Tier, TierStats, Tiers},
};

/// As many as stay in the cache until they are sent.
const PREFETCHED_VALUES: usize = 256;
const LIST_PAGE_NAMES: usize = 1000;
const BARE_PAGE_NAMES: usize = 8192;

/// One version of a name. Its bytes stay as they are for as long as this does.
pub struct Held {
    meta: Meta,
    content: Content,
}

enum Content {
    Block(Arc<Block>),
    /// A peer's copy, which no name here has.
    Visitor(Arc<Block>),
    Dataset(Uuid),
}

impl Held {
    pub(super) fn of_block(meta: Meta, block: Arc<Block>) -> Self {
        Self { meta, content: Content::Block(block) }
    }

    pub(super) fn visitor(meta: Meta, block: Arc<Block>) -> Self {
        Self { meta, content: Content::Visitor(block) }
    }

    pub fn of_dataset(meta: Meta, id: Uuid) -> Self {
        Self { meta, content: Content::Dataset(id) }
    }
}

pub fn not_found(name: &str) -> Error {
    match check_name(name) {
        Err(too_long) if !name.is_empty() => too_long,
        _ => Error::new(ErrorKind::NotFound, format!("nothing is stored as {name:?}")),
    }
}

pub fn lost(name: &str, level: Level) -> Error {
    let message = format!(
        "{name:?} at {level} was lost, in a restart or to damage. Put it again, or delete it."
    );
    Error::new(ErrorKind::Lost, message)
}

impl Store {
    /// What the names hold at one moment.
    pub fn snapshot(&self, names: &[&str]) -> Vec<Result<Held>> {
        let index = self.index.read();
        let mut hits = Tiers::<u64>::default();
        let entries = index.touch(names);
        if entries.len() > 1 {
            let blocks = entries.iter().flatten().filter_map(|entry| entry.resident.as_deref());
            self.storage.slots.prefetch(blocks.filter_map(Block::slot).take(PREFETCHED_VALUES));
        }
        let hold = |(name, entry): (&&str, _)| {
            let entry = self.readable(name, entry).inspect_err(|_| {
                self.misses.fetch_add(1, Ordering::Relaxed);
            })?;
            let content = match (entry.dataset(), entry.copies().next()) {
                (Some(id), _) => Content::Dataset(id),
                (None, copy) => {
                    let block = copy.expect("a readable value has a copy").clone();
                    hits[block.tier()] += 1;
                    Content::Block(block)
                }
            };
            Ok(Held { meta: entry.meta, content })
        };
        let snapshot = names.iter().zip(entries).map(hold).collect();
        for (tier, &count) in hits.iter().filter(|&(_, &count)| count > 0) {
            self.hits[tier].fetch_add(count, Ordering::Relaxed);
        }
        snapshot
    }

    /// As a snapshot of one computed block, except that a miss is not counted.
    pub(super) fn hold_if_stored(&self, index: &Index, name: &str) -> Option<Held> {
        let entry = index.touch(&[name]).pop()?.filter(|entry| self.is_live(entry))?;
        let block = entry.copies().next()?.clone();
        self.hits[block.tier()].fetch_add(1, Ordering::Relaxed);
        Some(Held { meta: entry.meta, content: Content::Block(block) })
    }

    /// Returns once the name can be read, or the time is up.
    pub fn wait_for(&self, name: &str, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        let mut guard = self.claims.lock();
        while self.readable(name, self.index.read().get(name)).is_err()
            && !self.changed.wait_until(&mut guard, deadline).timed_out()
        {}
    }

    /// Readies a value for its reader. An inline one is appended to `payload`.
    pub fn offer(
        &self,
        name: &str,
        held: &mut Held,
        payload: &mut Vec<u8>,
        ahead: &mut ReadAhead,
    ) -> Result<(Found, Grant)> {
        let (meta, block) = match &*held {
            Held { meta, content: Content::Block(block) | Content::Visitor(block) } => {
                (meta, block)
            }
            &Held { meta, content: Content::Dataset(id) } => {
                let place = Place::Dataset(id);
                let found = Found { meta, packed: true, len: 0, promote: false, place };
                return Ok((found, Grant::default()));
            }
        };
        let (place, grant) = match block.offer_next(payload, ahead) {
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                let error = self.discard(name, block, error);
                let other =
                    self.disk_copy(name, meta.version).filter(|other| !Arc::ptr_eq(other, block));
                held.content = Content::Block(other.ok_or(error)?);
                return self.offer(name, held, payload, ahead);
            }
            offered => offered?,
        };
        let home = meta.level.home();
        let at_home = if meta.level.packs() { block.len } else { meta.size };
        let promote = matches!(held.content, Content::Block(_))
            && block.tier() != home
            && at_home <= self.storage.ledger.account(home).capacity;
        Ok((Found { meta: *meta, packed: block.packed, len: block.len, promote, place }, grant))
    }

    /// Checks the disk copy of a version, if it is still current.
    pub fn check(&self, name: &str, version: u64) -> Result<()> {
        let Some(copy) = self.disk_copy(name, version) else { return Ok(()) };
        copy.check().map_err(|error| match error.kind() {
            ErrorKind::Corrupt => self.discard(name, &copy, error),
            _ => error,
        })
    }

    fn disk_copy(&self, name: &str, version: u64) -> Option<Arc<Block>> {
        self.index.read().get(name).filter(|now| now.meta.version == version)?.disk.clone()
    }

    /// Drops a damaged copy, so that no later read trips on it, and words the error.
    pub(super) fn discard(&self, name: &str, copy: &Arc<Block>, cause: Error) -> Error {
        let shown = Shown(name);
        tracing::error!("{shown} is damaged in the {} tier: {cause}", copy.tier());
        let dropped = self.commit(|index| {
            let sound = |other: &Option<Arc<Block>>| {
                other.clone().filter(|other| !Arc::ptr_eq(other, copy))
            };
            let change = index.get(name).filter(|now| now.has(copy)).map(|now| {
                let (resident, disk) = (sound(&now.resident), sound(&now.disk));
                // An empty reservation: it is for `flush` to find room for a new copy.
                let owes = resident.as_ref().is_some_and(|copy| copy.tier() == Tier::Memory);
                let owed = owes.then(|| Arc::new(Block::empty(&self.storage, Tier::Disk)));
                (name.into(), Entry { resident, disk, owed, ..now.clone() }.if_needed())
            });
            Ok(change.into_iter().collect())
        });
        self.damage_found.ring();
        if let Err(error) = dropped {
            tracing::error!("cannot drop the damaged copy of {shown}: {error}");
        }
        Error::corrupt(format!("{shown} is damaged: {cause}. Put it again, or delete it."))
    }

    pub(super) fn is_live(&self, entry: &Entry) -> bool {
        entry.role != Role::Deleted
            && entry.expires_ms.is_none_or(|expires_ms| self.now_ms() < expires_ms)
    }

    fn live<'a>(&self, name: &str, entry: Option<&'a Entry>) -> Result<&'a Entry> {
        entry.filter(|entry| self.is_live(entry)).ok_or_else(|| not_found(name))
    }

    pub(super) fn readable<'a>(&self, name: &str, entry: Option<&'a Entry>) -> Result<&'a Entry> {
        let entry = self.live(name, entry)?;
        if entry.copies().next().is_some() || entry.dataset().is_some() {
            return Ok(entry);
        }
        Err(lost(name, entry.meta.level))
    }

    pub fn info(&self, name: &str) -> Result<Info> {
        let index = self.index.read();
        let entry = self.live(name, index.get(name))?;
        let reuse = entry.drop_cost_ns().map(|cost_ns| Reuse { hits: index.hits(name), cost_ns });
        let expires_ms = entry.expires_ms.map(clock::to_calendar);
        let info = Info { reuse, expires_ms, ..entry.info(name.to_owned()) };
        let Some(id) = entry.dataset() else { return Ok(info) };
        let dataset = index.graph.find(id)?;
        let (blocks, checkpoint) =
            (dataset.blocks(Part::Partition), &dataset.record.shape.checkpoint);
        let (size, rows) =
            checkpoint.as_ref().map_or((blocks.size, blocks.rows), |c| (c.size, c.rows));
        let disk = blocks.bytes.disk + dataset.record.checkpoint_bytes();
        Ok(Info {
            level: dataset.record.level,
            size,
            rows: Some(rows),
            stored: Tiers { disk, ..blocks.bytes },
            lost: checkpoint.is_none() && !blocks.is_whole(),
            partitions: Some(blocks.count),
            ..info
        })
    }

    /// The next names with a prefix, in order. It is empty only when there are no more.
    pub fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<Info>> {
        self.page(prefix, after, LIST_PAGE_NAMES, |names| {
            names.iter().filter_map(|name| self.info(name).ok()).collect()
        })
    }

    /// As [`Self::list`], with nothing but the names.
    pub fn names(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>> {
        self.page(prefix, after, BARE_PAGE_NAMES, |mut names| {
            let index = self.index.read();
            let mut entries = index.get_all(&names).into_iter();
            names.retain(|_| entries.next().flatten().is_some_and(|entry| self.is_live(entry)));
            names
        })
    }

    /// What `describe` makes of the first page of the catalog that it makes anything of.
    fn page<T>(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
        describe: impl Fn(Vec<String>) -> Vec<T>,
    ) -> Result<Vec<T>> {
        let mut after = after.map(str::to_owned);
        loop {
            let names = self.catalog.names(prefix, after.as_deref(), limit)?;
            after = names.last().cloned();
            let page = describe(names);
            if after.is_none() || !page.is_empty() {
                return Ok(page);
            }
        }
    }

    pub fn stats(&self) -> Stats {
        log_failure(self.collect());
        for tier in Tier::ALL {
            self.storage.sweep(tier, usize::MAX);
        }
        let row_bytes = self.storage.row_bytes.load(Ordering::Relaxed);
        let catalog_bytes = self.catalog.file_bytes().saturating_sub(row_bytes);
        let tiers = Tiers::from_fn(|tier| self.tier_stats(tier));
        let index = self.index.read();
        Stats {
            tiers,
            names: index.names,
            index_bytes: index.bytes(),
            catalog_bytes,
            hits: Tiers::from_fn(|tier| self.hits[tier].load(Ordering::Relaxed)),
            misses: self.misses.load(Ordering::Relaxed),
            spills: self.spills.load(Ordering::Relaxed),
            promotions: self.promotions.load(Ordering::Relaxed),
            drops: self.drops.load(Ordering::Relaxed),
            computations: self.computations.load(Ordering::Relaxed),
            datasets: index.graph.len() as u64,
        }
    }

    pub(super) fn tier_stats(&self, tier: Tier) -> TierStats {
        let pooled = self.storage.pooled_bytes(tier);
        let index = self.index.read();
        let (account, totals) = (self.storage.ledger.account(tier), &index.totals[tier]);
        let checkpoints = if tier == Tier::Disk { index.graph.checkpoint_bytes } else { 0 };
        let stored = totals.stored_bytes + checkpoints;
        let step = match tier {
            Tier::Memory => page_bytes(),
            Tier::OffHeap => FILE_STEP_BYTES,
            Tier::Disk => 1,
        };
        TierStats {
            capacity: account.capacity,
            used: account.used(),
            free: account.free() / step * step,
            blocks: totals.blocks,
            stored,
            reserved: account.reserved,
            pinned: account.held - account.reserved - stored,
            index: account.index,
            pooled,
        }
    }
}
