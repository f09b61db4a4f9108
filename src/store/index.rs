//! Every name and its copies, and the orders that eviction and expiry follow. It does no I/O.

use std::{
    collections::BTreeSet,
    hash::BuildHasher,
    hint, iter, mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use indexmap::{IndexMap, map::RawEntryApiV1};

use super::{block::Block, catalog::Record};
use crate::types::{Info, Kind, Meta, Tier, Tiers, limits::MAX_INLINE_BYTES};

/// The allocator's header and rounding, on average.
const ALLOCATION_OVERHEAD_BYTES: usize = 16;
/// An element of a B-tree whose nodes are half full.
const ORDER_BYTES: usize = 2 * size_of::<(u64, usize)>();
/// A block, with its reference counts and its share of a slot table.
const BLOCK_BYTES: usize = size_of::<Block>() + 16 + ALLOCATION_OVERHEAD_BYTES + 16;
/// An entry with its key, its hash and its share of the hash table.
const NODE_BYTES: usize = size_of::<(Box<str>, Node, u64)>() + 16 + ALLOCATION_OVERHEAD_BYTES;

/// About as many cache misses as a core can wait for at once.
const LOOKUP_GROUP: usize = 32;

/// How many entries one call looks at, which bounds how long the lock is held.
const MAX_STEPS: usize = 1024;

/// One version of a name. With neither copy, it is lost.
#[derive(Clone)]
pub struct Entry {
    pub meta: Meta,
    pub created_ms: u64,
    pub expires_ms: Option<u64>,
    /// When the off-heap copy was committed, as an id.
    pub stamp: u64,
    /// The copy in memory or off-heap.
    pub resident: Option<Arc<Block>>,
    pub disk: Option<Arc<Block>>,
    /// Room on disk for a copy in memory that must be able to go there.
    pub owed: Option<Arc<Block>>,
}

impl Entry {
    /// Fastest first.
    pub fn copies(&self) -> impl Iterator<Item = &Arc<Block>> {
        self.resident.iter().chain(&self.disk)
    }

    pub fn has(&self, block: &Arc<Block>) -> bool {
        self.copies().any(|copy| Arc::ptr_eq(copy, block))
    }

    /// The copy that eviction may take.
    fn evictable(&self) -> Option<&Arc<Block>> {
        self.resident.as_ref().filter(|_| self.meta.level.use_disk())
    }

    pub fn record(&self) -> Record {
        Record {
            meta: self.meta,
            created_ms: self.created_ms,
            expires_ms: self.expires_ms,
            stamp: self.stamp,
            off_heap: self.resident.as_ref().and_then(|block| block.as_off_heap()),
            disk: self.disk.as_ref().and_then(|block| block.as_disk()),
        }
    }

    pub fn info(&self, name: String) -> Info {
        let Meta { version, level, kind, size, rows, .. } = self.meta;
        let mut stored = Tiers::default();
        self.copies().for_each(|copy| stored[copy.tier()] = copy.footprint());
        Info {
            name,
            kind,
            level,
            version,
            size,
            rows: (kind == Kind::Table).then_some(rows),
            stored,
            lost: self.copies().next().is_none(),
            created_ms: self.created_ms,
            expires_ms: self.expires_ms,
        }
    }

    /// What it adds to the index.
    pub fn index_bytes(&self, name: &str) -> u64 {
        let blocks = self.copies().chain(&self.owed).count();
        let orders =
            usize::from(self.evictable().is_some()) + usize::from(self.expires_ms.is_some());
        (NODE_BYTES + name.len() + blocks * BLOCK_BYTES + orders * ORDER_BYTES) as u64
    }
}

struct Node {
    entry: Entry,
    /// A read only sets this. Eviction moves the node in its order when it comes across it.
    used_at: AtomicU64,
    ordered_at: u64,
}

#[derive(Default)]
pub struct Totals {
    pub blocks: u64,
    pub stored_bytes: u64,
    pub evictable_bytes: u64,
}

/// The orders hold a key and a position in `nodes`.
#[derive(Default)]
pub struct Index {
    nodes: IndexMap<Box<str>, Node>,
    clock: AtomicU64,
    by_use: Tiers<BTreeSet<(u64, usize)>>,
    /// Large blocks only.
    by_footprint: Tiers<BTreeSet<(u64, usize)>>,
    by_expiry: BTreeSet<(u64, usize)>,
    pub totals: Tiers<Totals>,
    pub bytes: u64,
}

impl Index {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.nodes.get(name).map(|node| &node.entry)
    }

    /// As [`Self::get`] for each name, and counts as a use.
    pub fn touch(&self, names: &[&str]) -> Vec<Option<&Entry>> {
        let mut entries = Vec::with_capacity(names.len());
        for names in names.chunks(LOOKUP_GROUP) {
            let mut hashes = [0; LOOKUP_GROUP];
            iter::zip(&mut hashes, names)
                .for_each(|(hash, name)| *hash = self.nodes.hasher().hash_one(name));
            // A lookup is three cache misses in a row. Taken a step at a time, a group's overlap.
            if names.len() > 1 {
                let positions =
                    hashes.map(|hash| self.nodes.raw_entry_v1().index_from_hash(hash, |_| true));
                let nodes = positions.map(|position| self.at(position?));
                hint::black_box(nodes.map(|node| {
                    node.map(|(name, entry)| {
                        (name.bytes().next(), entry.copies().next().map(|copy| copy.len))
                    })
                }));
            }
            entries.extend(iter::zip(hashes, names).map(|(hash, &name)| {
                let (_, node) = self.nodes.raw_entry_v1().from_key_hashed_nocheck(hash, name)?;
                if node.entry.meta.level.use_disk() {
                    node.used_at
                        .store(self.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
                }
                Some(&node.entry)
            }));
        }
        entries
    }

    /// Removal only ever moves the last entry, so a walk from the end misses none.
    pub fn at(&self, position: usize) -> Option<(&str, &Entry)> {
        self.nodes.get_index(position).map(|(name, node)| (&**name, &node.entry))
    }

    /// Returns the entry that was there.
    pub fn insert(&mut self, name: Box<str>, entry: Entry) -> Option<Entry> {
        let now = self.clock.fetch_add(1, Ordering::Relaxed);
        let mut node = Node { entry, used_at: AtomicU64::new(now), ordered_at: now };
        let (position, old) = match self.nodes.get_index_of(&name) {
            Some(position) => {
                self.count(position, false);
                // Being written to disk, or given another level, is not a use.
                let old = &mut self.nodes[position];
                if node.entry.resident.as_ref().is_some_and(|copy| old.entry.has(copy)) {
                    (*node.used_at.get_mut(), node.ordered_at) =
                        (*old.used_at.get_mut(), old.ordered_at);
                }
                (position, Some(mem::replace(&mut self.nodes[position], node).entry))
            }
            None => (self.nodes.insert_full(name, node).0, None),
        };
        self.count(position, true);
        old
    }

    pub fn remove(&mut self, name: &str) -> Option<Entry> {
        let (position, last) = (self.nodes.get_index_of(name)?, self.len() - 1);
        self.count(position, false);
        if position != last {
            self.count(last, false);
        }
        let (_, node) = self.nodes.swap_remove_index(position)?;
        if position != last {
            self.count(position, true);
        }
        if self.nodes.capacity() > MAX_STEPS.max(4 * self.len()) {
            self.nodes.shrink_to(2 * self.len());
        }
        Some(node.entry)
    }

    /// Adds a node to the totals and the orders, or takes it out.
    fn count(&mut self, position: usize, add: bool) {
        let (name, node) = self.nodes.get_index(position).expect("the position is in use");
        let tally = |total: &mut u64, by: u64| *total = if add { *total + by } else { *total - by };
        let order = |set: &mut BTreeSet<_>, key: u64| {
            if add {
                set.insert((key, position))
            } else {
                set.remove(&(key, position))
            };
        };
        tally(&mut self.bytes, node.entry.index_bytes(name));
        for copy in node.entry.copies() {
            tally(&mut self.totals[copy.tier()].blocks, 1);
            tally(&mut self.totals[copy.tier()].stored_bytes, copy.footprint());
            if copy.len > MAX_INLINE_BYTES as u64 {
                order(&mut self.by_footprint[copy.tier()], copy.footprint());
            }
        }
        if let Some(copy) = node.entry.evictable() {
            tally(&mut self.totals[copy.tier()].evictable_bytes, copy.footprint());
            order(&mut self.by_use[copy.tier()], node.ordered_at);
        }
        if let Some(expires_ms) = node.entry.expires_ms {
            order(&mut self.by_expiry, expires_ms);
        }
    }

    /// The next evictable entries, least recently used first, up to about `bytes` of them.
    /// `cursor` starts at zero. Returns `None` once all have been seen.
    pub fn coldest(
        &mut self,
        tier: Tier,
        cursor: &mut u64,
        bytes: u64,
    ) -> Option<Vec<(Box<str>, Entry)>> {
        let order = &mut self.by_use[tier];
        order.range((*cursor, 0)..).next()?;
        let (mut found, mut found_bytes) = (Vec::new(), 0);
        for _ in 0..MAX_STEPS {
            let next = order.range((*cursor, 0)..).next().filter(|_| found_bytes < bytes);
            let Some(&(ordered_at, position)) = next else { break };
            let (name, node) = self.nodes.get_index_mut(position)?;
            if *node.used_at.get_mut() > ordered_at {
                node.ordered_at = *node.used_at.get_mut();
                order.remove(&(ordered_at, position));
                order.insert((node.ordered_at, position));
            } else {
                *cursor = ordered_at + 1;
                found_bytes += node.entry.evictable()?.footprint();
                found.push((name.clone(), node.entry.clone()));
            }
        }
        Some(found)
    }

    /// The name of the tier's largest block, and its footprint.
    pub fn largest(&self, tier: Tier) -> Option<(&str, u64)> {
        let &(footprint, position) = self.by_footprint[tier].last()?;
        Some((self.at(position)?.0, footprint))
    }

    pub fn next_expiry_ms(&self) -> Option<u64> {
        self.by_expiry.first().map(|&(expires_ms, _)| expires_ms)
    }

    /// Some of the names whose time is up.
    pub fn expired(&self, now_ms: u64) -> impl Iterator<Item = &str> {
        let due = self.by_expiry.range(..=(now_ms, usize::MAX)).take(MAX_STEPS);
        due.filter_map(|&(_, position)| Some(self.at(position)?.0))
    }
}
