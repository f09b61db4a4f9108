//! Puts, deletes and changes of level.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use super::{
    Draft, Store,
    block::{Block, Place},
    index::Entry,
    room::Claim,
    spill::room_to_spill,
    tiers::{
        disk::{self, Disk},
        off_heap::OffHeap,
    },
};
use crate::{
    protocol::{Item, Mode, check_name},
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
    name: Box<str>,
    mode: Mode,
    entry: Entry,
}

impl Store {
    pub(super) fn check_put(&self, name: &str, level: Level) -> Result<()> {
        check_name(name)?;
        if level == Level::NONE {
            return Err(Error::invalid(format!(
                "cannot store {name:?} at NONE, which has no tier. Choose another level."
            )));
        }
        if level.replication() > 1 {
            return Err(Error::new(
                ErrorKind::NotEnoughReplicas,
                format!(
                    "cannot store {name:?} at {level}: that takes {} daemons, and this one has no \
                     peer. Use a level with one copy.",
                    level.replication()
                ),
            ));
        }
        Ok(())
    }

    pub fn stage(&self, item: &Item, content: Content, author: u32) -> Result<Staged> {
        let &Item { name, mode, level, kind, size, rows, packed, len, .. } = item;
        self.check_put(name, level)?;
        let claim = Claim { name, level, size, held: 0 };
        let is_promotion = matches!(mode, Mode::Promote { .. });
        let mut block = match content {
            Content::Draft { draft, crc } => {
                self.finish(*draft, len, crc).context(|| format!("cannot store {name:?}"))?
            }
            // It was packed because it did not fit at home, however small that has made it.
            Content::Inline(bytes) if packed && !level.packs() => {
                self.store_inline(Tier::Disk, bytes, claim)?
            }
            Content::Inline(bytes) => match self.store_inline(level.home(), bytes, claim) {
                Err(error)
                    if error.kind() == ErrorKind::StoreFull
                        && level.use_disk()
                        && !is_promotion =>
                {
                    self.store_inline(Tier::Disk, bytes, claim)?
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
        let entry = Entry { meta, created_ms: 0, expires_ms: None, stamp: 0, resident, disk, owed };
        Ok(Staged { name: name.into(), mode, entry })
    }

    fn store_inline(&self, tier: Tier, bytes: &[u8], claim: Claim) -> Result<Block> {
        if bytes.len() > MAX_INLINE_BYTES {
            return Err(Error::invalid(format!(
                "a value over {MAX_INLINE_BYTES} bytes needs a draft"
            )));
        }
        let storage = &self.storage;
        let mut block = Block::empty(storage, tier);
        let failed = || format!("cannot store {:?}", claim.name);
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
                let offset = storage.off_heap.write_small(bytes).context(failed)?;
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
        let mut room = Block::empty(&self.storage, Tier::Disk);
        self.grow(&mut room, room_to_spill(len), claim)?;
        Ok(Some(Arc::new(room)))
    }

    /// Shows readers all of the values at once. Returns how many names changed.
    pub fn publish(&self, staged: Vec<Staged>) -> Result<usize> {
        let _room_for_names = self.room_in_index(&staged)?;
        let now_ms = self.now_ms();
        self.commit(|index| {
            self.check_open()?;
            let changes = staged.into_iter().filter_map(|Staged { name, mode, entry }| {
                let current = |version| index.get(&name).filter(|now| now.meta.version == version);
                let entry = match mode {
                    Mode::New { ttl_ms, restored } => {
                        let (version, author) =
                            (self.storage.next_id(), entry.meta.author.filter(|_| !restored));
                        let ttl_ms = ttl_ms.or(self.default_ttl_ms);
                        Entry {
                            meta: Meta { version, author, ..entry.meta },
                            created_ms: now_ms,
                            expires_ms: ttl_ms.map(|ttl_ms| now_ms.saturating_add(ttl_ms)),
                            ..entry
                        }
                    }
                    Mode::Move { version } => {
                        let &Entry { meta, created_ms, expires_ms, .. } = current(version)?;
                        let meta = Meta { level: entry.meta.level, ..meta };
                        Entry { meta, created_ms, expires_ms, ..entry }
                    }
                    Mode::Promote { version } => {
                        let now = current(version).filter(|now| {
                            now.meta.level == entry.meta.level
                                && now.resident.is_none()
                                && now.disk.is_some()
                        })?;
                        self.promotions.fetch_add(1, Ordering::Relaxed);
                        Entry { resident: entry.resident, ..now.clone() }
                    }
                };
                Some((name, Some(entry)))
            });
            Ok(changes.collect())
        })
    }

    /// Holds the part of the memory budget that the entries will take, once past the allowance.
    fn room_in_index(&self, staged: &[Staged]) -> Result<Option<Block>> {
        let index = self.index.read();
        let bytes = |Staged { name, mode, entry }: &Staged| match (mode, index.get(name)) {
            (Mode::Promote { .. }, Some(old)) => {
                Entry { disk: old.disk.clone(), ..entry.clone() }.index_bytes(name)
            }
            _ => entry.index_bytes(name),
        };
        let allowance = INDEX_ALLOWANCE_BYTES.saturating_sub(index.bytes);
        if staged.iter().map(bytes).sum::<u64>() <= allowance {
            return Ok(None);
        }
        let before = |name: &str| index.get(name).map_or(0, |old| old.index_bytes(name));
        let growth = staged.iter().map(|staged| bytes(staged).saturating_sub(before(&staged.name)));
        let needed @ 1.. = growth.sum::<u64>().saturating_sub(allowance) else { return Ok(None) };
        drop(index);
        let Staged { name, entry, .. } = &staged[0];
        let claim = Claim { name, level: entry.meta.level, size: entry.meta.size, held: 0 };
        let mut room = Block::empty(&self.storage, Tier::Memory);
        self.grow(&mut room, needed, claim)?;
        self.storage.keep_pool_in_budget();
        Ok(Some(room))
    }

    /// Returns how many of the names existed.
    pub fn delete(&self, names: &[&str]) -> Result<usize> {
        let mut existed = HashSet::<&&str>::new();
        self.commit(|index| {
            self.check_open()?;
            existed.extend(
                names.iter().filter(|name| index.get(name).is_some_and(|e| self.is_live(e))),
            );
            Ok(names.iter().map(|&name| (name.into(), None)).collect())
        })?;
        Ok(existed.len())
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
            _ if level == old.meta.level => return Ok(true),
            (Some(copy), None) => {
                self.room_owed(copy.len, Claim { name, level, size: old.meta.size, held: 0 })?
            }
            (_, Some(_)) => None,
        };
        let new = Entry { meta: Meta { level, ..old.meta }, resident, disk, owed, ..old };
        let changed = self.commit(|index| {
            self.check_open()?;
            let is_current = |now: &&Entry| new.copies().all(|copy| now.has(copy));
            let now = index.get(name).filter(is_current);
            Ok(now.map(|_| (name.into(), Some(new.clone()))).into_iter().collect())
        })?;
        Ok(changed > 0)
    }
}
