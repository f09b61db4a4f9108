//! Puts, deletes and changes of level.

use std::{
    fmt::Display,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use super::{
    Draft, Store,
    block::{Block, Place},
    clock::Moment,
    commit::Plan,
    entry::{Entry, Role},
    holders::terms,
    index::{Index, index_bytes},
    room::Claim,
    spill::room_to_spill,
    tiers::{
        disk::{self, Disk},
        off_heap::{OffHeap, Run},
    },
};
use crate::{
    protocol::{
        BlockId, Body, COMPUTED_PREFIX, Computed, Item, Mode, Part, Shown, check_name,
        check_user_name,
    },
    types::{
        Context, Error, ErrorKind, Level, Meta, Result, Tier,
        limits::{INDEX_ALLOWANCE_BYTES, MAX_INLINE_BYTES},
    },
};

/// How long a small value that can go to disk waits for a spill to make room for it.
const SPILL_PATIENCE: Duration = Duration::from_millis(20);

/// Where the bytes of a value are.
pub enum Content<'a> {
    Inline(&'a [u8]),
    Draft { draft: Box<Draft>, crc: u32 },
}

/// A value that is whole and in its tier, and that no reader can see yet.
pub struct Staged {
    pub(super) name: Box<str>,
    pub(super) mode: Mode,
    pub(super) entry: Entry,
}

impl Store {
    pub(super) fn check_put(&self, name: &str, level: Level) -> Result<()> {
        check_name(name)?;
        self.check_level(Shown(name), level)?;
        let (copies, daemons) =
            (usize::from(level.replication()), self.daemons.load(Ordering::Relaxed));
        // What can be computed again carries on with fewer copies.
        if copies > daemons && !name.starts_with(COMPUTED_PREFIX) {
            let peers =
                if daemons == 1 { "no peer".into() } else { format!("only {} more", daemons - 1) };
            return Err(Error::new(
                ErrorKind::NotEnoughReplicas,
                format!(
                    "cannot store {name:?} at {level}: that takes {copies} daemons, and this one has \
                     {peers}. Use a level with fewer copies, or add a --peer."
                ),
            ));
        }
        Ok(())
    }

    pub(super) fn check_level(&self, what: impl Display, level: Level) -> Result<()> {
        if level == Level::NONE {
            return Err(Error::invalid(format!(
                "cannot store {what} at NONE, which has no tier. Choose another level."
            )));
        }
        Ok(())
    }

    /// Refuses a put while the catalog cannot be written, or its disk is full.
    pub(super) fn check_disk(&self, claim: Claim) -> Result<()> {
        let ready =
            self.with_space(|| self.catalog.make_writable().and_then(|()| self.ballast.restore()));
        ready.map_err(|cause| Error::new(cause.kind(), claim.refuse(cause).message()))
    }

    /// If `attempt` finds a file system full, it is made again after the off-heap tier has given
    /// back what it keeps for reuse.
    pub(super) fn with_space(&self, attempt: impl Fn() -> Result<()>) -> Result<()> {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::StoreFull => {
                self.storage.sweep(Tier::OffHeap, usize::MAX);
                self.storage.off_heap.trim();
                attempt()
            }
            outcome => outcome,
        }
    }

    pub fn stage(&self, item: &Item, content: Content, author: u32) -> Result<Staged> {
        self.stage_in(None, item, content, author)
    }

    /// Stages small off-heap values with few writes. Gives none if they are not all such, or if
    /// anything fails: [`Self::stage`] then finds each another tier, or the reason.
    pub fn stage_together(
        &self,
        items: &[Item],
        mut payload: &[u8],
        author: u32,
    ) -> Option<Vec<Staged>> {
        let suits = |item: &Item| matches!(item.body, Body::Inline) && item.level.use_off_heap();
        if items.len() < 2 || !items.iter().all(suits) {
            return None;
        }
        let mut run = Run::default();
        let stage = |item: &Item| {
            let content = Content::Inline(payload.split_off(..item.len as usize)?);
            self.stage_in(Some(&mut run), item, content, author).ok()
        };
        let mut staged = Vec::with_capacity(items.len());
        for one in items.iter().map(stage) {
            staged.push(one?);
        }
        self.storage.off_heap.end_run(&mut run).ok().map(|()| staged)
    }

    fn stage_in(
        &self,
        run: Option<&mut Run>,
        item: &Item,
        content: Content,
        author: u32,
    ) -> Result<Staged> {
        let &Item { name, mode, level, kind, size, rows, packed, len, .. } = item;
        self.check_put(name, level)?;
        if let Mode::New { .. } = mode {
            check_user_name(name)?;
        }
        let claim = Claim { cost_ns: mode.drop_cost_ns(), ..Claim::new(name, level, size) };
        self.check_disk(claim)?;
        let is_promotion = matches!(mode, Mode::Promote { .. });
        let mut block = match content {
            Content::Draft { draft, crc } => {
                self.finish(*draft, len, crc).context(|| format!("cannot store {}", Shown(name)))?
            }
            // It was packed because it did not fit at home, however small that has made it.
            Content::Inline(bytes) if packed && !level.packs() => {
                self.store_inline(Tier::Disk, bytes, claim, None)?
            }
            Content::Inline(bytes) => match self.store_inline(level.home(), bytes, claim, run) {
                Err(error)
                    if error.kind() == ErrorKind::StoreFull
                        && level.use_disk()
                        && !is_promotion =>
                {
                    self.store_inline(Tier::Disk, bytes, claim, None)?
                }
                stored => stored?,
            },
        };
        (block.len, block.packed) = (len, packed);
        let (resident, disk) = match block.tier() {
            Tier::Disk if level.use_disk() && !is_promotion => (None, Some(Arc::new(block))),
            tier if tier == level.home() && tier != Tier::Disk => (Some(Arc::new(block)), None),
            tier => return Err(Error::invalid(format!("{name:?} at {level} cannot be in {tier}"))),
        };
        let owes = disk.is_none() && !is_promotion;
        let owed = if owes { self.room_owed(len, claim)? } else { None };
        let meta = Meta { version: 0, level, kind, size, rows, author: Some(author) };
        let entry = Entry { resident, disk, owed, ..Entry::new(meta, Role::Value) };
        Ok(Staged { name: name.into(), mode, entry })
    }

    fn store_inline(
        &self,
        tier: Tier,
        bytes: &[u8],
        claim: Claim,
        run: Option<&mut Run>,
    ) -> Result<Block> {
        if bytes.len() > MAX_INLINE_BYTES {
            return Err(Error::invalid(format!(
                "a value over {MAX_INLINE_BYTES} bytes needs a draft"
            )));
        }
        if tier != Tier::Memory && self.promised_bytes() > 0 {
            self.check_free_space(tier, bytes.len() as u64, claim)?;
        }
        let storage = &self.storage;
        let mut block = Block::empty(storage, tier);
        let failed = || format!("cannot store {}", Shown(claim.name));
        let fits_on_disk = claim.level.use_disk()
            && storage.ledger.account(Tier::Disk).free() >= Disk::footprint(bytes.len() as u64);
        let patience = fits_on_disk.then_some(SPILL_PATIENCE);
        match tier {
            Tier::Memory => {
                let footprint = storage.slots.footprint(bytes.len());
                self.grow_within(patience, &mut block, footprint, claim)?;
                block.place = Place::Slot(storage.slots.insert(bytes).context(failed)?);
                storage.keep_pool_in_budget();
            }
            Tier::OffHeap => {
                let footprint = OffHeap::small_footprint(bytes.len() as u64);
                self.grow_within(patience, &mut block, footprint, claim)?;
                let offset = storage.off_heap.write_small(bytes, run).context(failed)?;
                block.place = Place::Small { offset, crc: crc32fast::hash(bytes) };
            }
            Tier::Disk => {
                self.grow(&mut block, Disk::footprint(bytes.len() as u64), claim)?;
                let mut writer = disk::Writer::new(storage.next_id());
                writer.write(&storage.disk, bytes)?;
                let (address, footprint) = writer.finish(&storage.disk).context(failed)?;
                block.place_on_disk(address, footprint);
            }
        }
        Ok(block)
    }

    /// A clean stop must be able to write a value at `MEMORY_AND_DISK*`.
    fn room_owed(&self, len: u64, claim: Claim) -> Result<Option<Arc<Block>>> {
        if !(claim.level.use_memory() && claim.level.use_disk()) {
            return Ok(None);
        }
        self.check_free_space(Tier::Disk, room_to_spill(len), claim)?;
        let mut room = Block::empty(&self.storage, Tier::Disk);
        self.grow(&mut room, room_to_spill(len), claim)?;
        Ok(Some(Arc::new(room)))
    }

    /// Shows readers all of the values at once. Returns how many names changed.
    pub fn publish(&self, staged: Vec<Staged>) -> Result<usize> {
        let _room_for_names = self.room_for_names(&staged)?;
        let claim = |Staged { name, mode, .. }: &Staged| match mode {
            Mode::Computed(computed) => Some((name.clone(), computed.token)),
            _ => None,
        };
        let claims: Vec<_> = staged.iter().filter_map(claim).collect();
        let mut count = 0;
        self.commit_plan(|index| {
            self.check_open()?;
            let mut plan = Plan { changes: Vec::with_capacity(staged.len()), ..Plan::default() };
            let now = Moment::now();
            for Staged { name, mode, entry } in staged {
                if let Some(entry) = self.admit(index, &mut plan, &name, mode, entry, now)? {
                    plan.changes.push((name, Some(entry)));
                    count += 1;
                }
            }
            Ok(plan)
        })?;
        claims.iter().for_each(|(name, token)| self.end_claim(name, *token));
        Ok(count)
    }

    /// What a name becomes with a staged entry, unless that is out of date.
    fn admit(
        &self,
        index: &Index,
        plan: &mut Plan,
        name: &str,
        mode: Mode,
        mut entry: Entry,
        moment: Moment,
    ) -> Result<Option<Entry>> {
        let current = |version| index.get(name).filter(|now| now.meta.version == version);
        Ok(match mode {
            Mode::New { ttl_ms, restored } => {
                entry.meta.author = entry.meta.author.filter(|_| !restored);
                Some(self.dated_at(moment, entry, ttl_ms))
            }
            Mode::Move { version } => {
                current(version).filter(|now| now.dataset().is_none()).map(|now| {
                    let &Entry { meta, role, created_ms, expires_ms, .. } = now;
                    let meta = Meta { level: entry.meta.level, ..meta };
                    Entry { meta, role, created_ms, expires_ms, ..entry }
                })
            }
            Mode::Promote { version } => {
                let now = current(version).filter(|now| {
                    now.meta.level == entry.meta.level
                        && now.resident.is_none()
                        && now.disk.is_some()
                });
                self.promotions.fetch_add(now.is_some().into(), Ordering::Relaxed);
                now.map(|now| Entry { resident: entry.resident, ..now.clone() })
            }
            Mode::Computed(computed) => {
                let entry = self.admit_computed(index, plan, name, computed, entry)?;
                self.computations.fetch_add(entry.is_some().into(), Ordering::Relaxed);
                entry
            }
        })
    }

    fn admit_computed(
        &self,
        index: &Index,
        plan: &mut Plan,
        name: &str,
        Computed { revision, cost_ns, digest, ttl_ms, .. }: Computed,
        entry: Entry,
    ) -> Result<Option<Entry>> {
        let terms = terms(index, name, false)?;
        let role = Role::Computed { cost_ns, is_droppable: terms.is_droppable };
        let Some(BlockId { dataset, part, .. }) = BlockId::parse(name) else {
            return Ok(Some(self.dated(Entry { role, ..entry }, ttl_ms)));
        };
        let old = index.get(name);
        let is_stored = old.is_some_and(|old| self.is_live(old) && old.copies().count() > 0);
        if is_stored || terms.revision != revision || terms.level == Level::NONE {
            return Ok(None);
        }
        let role = if part == Part::Partition { role } else { Role::ShuffleOutput { digest } };
        if part == Part::ShuffleOutput && old.is_some_and(|old| old.role != role) {
            let redo = Plan::redo(index, dataset)?;
            plan.changes.extend(redo.changes);
            plan.datasets.extend(redo.datasets);
        }
        let entry = self.dated(Entry { role, ..entry }, index.graph.find(dataset)?.record.ttl_ms);
        Ok(Some(Entry { expires_ms: entry.expires_ms.filter(|_| terms.is_droppable), ..entry }))
    }

    /// Makes the entry a new version, which starts now.
    pub(super) fn dated(&self, entry: Entry, ttl_ms: Option<u64>) -> Entry {
        self.dated_at(Moment::now(), entry, ttl_ms)
    }

    fn dated_at(&self, moment: Moment, entry: Entry, ttl_ms: Option<u64>) -> Entry {
        let (version, Moment { now_ms, calendar_ms: created_ms }) =
            (self.storage.next_id(), moment);
        let expires_ms = ttl_ms.or(self.default_ttl_ms).map(|ttl_ms| now_ms.saturating_add(ttl_ms));
        Entry { meta: Meta { version, ..entry.meta }, created_ms, expires_ms, ..entry }
    }

    pub(super) fn room_for_names(&self, staged: &[Staged]) -> Result<Option<Block>> {
        let index = self.index.read();
        let bytes = |Staged { name, mode, entry }: &Staged| match mode {
            Mode::Promote { .. } => {
                let disk = index.get(name).and_then(|old| old.disk.clone());
                index_bytes(name, &Entry { disk, ..entry.clone() })
            }
            _ => index_bytes(name, entry),
        };
        if index.bytes() + staged.iter().map(bytes).sum::<u64>() <= INDEX_ALLOWANCE_BYTES {
            return Ok(None);
        }
        let olds = index.get_all(&Vec::from_iter(staged.iter().map(Staged::name)));
        let growth = staged.iter().zip(olds).map(|(staged, old)| {
            bytes(staged).saturating_sub(old.map_or(0, |old| index_bytes(&staged.name, old)))
        });
        let growth = growth.sum();
        drop(index);
        let Some(Staged { name, entry, .. }) = staged.first() else { return Ok(None) };
        self.room_in_index(growth, Claim::new(name, entry.meta.level, entry.meta.size))
    }

    /// Returns how many of the names existed.
    pub fn delete(&self, names: &[&str]) -> Result<usize> {
        let (_, deleted) = self.exchange(|_| {
            self.check_open()?;
            let changes = names.iter().map(|&name| (name.into(), None)).collect();
            Ok(Plan { changes, ..Plan::default() })
        })?;
        Ok(deleted.iter().filter(|old| self.is_live(old)).count())
    }

    /// Changes a value's level with the copies that it has. Returns false if they do not suit it.
    pub fn relevel(&self, name: &str, level: Level) -> Result<bool> {
        self.check_put(name, level)?;
        let old = self.readable(name, self.index.read().get(name))?.clone();
        let form = |level: Level| (level.home(), level.packs());
        let resident = old.resident.clone().filter(|_| form(level) == form(old.meta.level));
        let disk = old.disk.clone().filter(|_| level.use_disk());
        let owed = match (&resident, &disk) {
            (None, None) => return Ok(false),
            // It is committed all the same, to wait for the sync of whoever gave it this level.
            _ if level == old.meta.level => old.owed.clone(),
            (Some(copy), None) => {
                self.room_owed(copy.len, Claim::new(name, level, old.meta.size))?
            }
            (_, Some(_)) => None,
        };
        let changed = self.commit(|index| {
            self.check_open()?;
            // A flush may have given it a copy meanwhile, which must not be dropped.
            let is_current =
                |now: &&Entry| now.copies().map(Arc::as_ptr).eq(old.copies().map(Arc::as_ptr));
            let change = index.get(name).filter(is_current).map(|now| {
                let meta = Meta { level, ..now.meta };
                (name.into(), Some(Entry { meta, resident, disk, owed, ..now.clone() }))
            });
            Ok(change.into_iter().collect())
        })?;
        Ok(changed > 0)
    }
}
