//! Every name and its copies, and the orders that eviction and expiry follow. It does no I/O.

use std::{
    collections::{BTreeSet, HashMap},
    hash::BuildHasher,
    hint, iter, mem,
    sync::atomic::{AtomicU64, Ordering},
};

use indexmap::{IndexMap, map::RawEntryApiV1};

use super::{
    block::Block,
    entry::{Entry, Role, Stake},
    graph::{Graph, tally},
    results::{self, Results},
    worth::{self, Bid},
};
use crate::{
    protocol::{BlockId, COMPUTED_PREFIX},
    types::{Tier, Tiers, limits::MAX_INLINE_BYTES},
};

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

/// What an entry adds to the index.
pub fn index_bytes(name: &str, entry: &Entry) -> u64 {
    let blocks = entry.copies().chain(&entry.owed).count();
    let stakes = Tier::ALL.into_iter().filter_map(|tier| entry.stake(tier)).count();
    let orders = stakes + usize::from(entry.expires_ms.is_some());
    (NODE_BYTES + name.len() + blocks * BLOCK_BYTES + orders * ORDER_BYTES) as u64
}

/// When an entry was last used, by the clock of its home tier and of the disk, and how often.
#[derive(Clone, Copy, Default, PartialEq)]
struct Usage {
    clocks: [u64; 2],
    uses: u64,
}

struct Node {
    entry: Entry,
    /// A read only sets these. Eviction moves the node in its orders when it comes across it.
    clocks: [AtomicU64; 2],
    uses: AtomicU64,
    ordered: Usage,
}

impl Node {
    fn new(entry: Entry, usage: Usage) -> Self {
        Self {
            entry,
            clocks: usage.clocks.map(Into::into),
            uses: usage.uses.into(),
            ordered: usage,
        }
    }

    fn usage(&self) -> Usage {
        let load = |value: &AtomicU64| value.load(Ordering::Relaxed);
        Usage { clocks: self.clocks.each_ref().map(load), uses: load(&self.uses) }
    }

    fn priority(&self, tier: Tier, stake: Stake) -> u64 {
        let credit = match self.entry.role {
            Role::Computed { .. } => worth::credit(stake.density, self.ordered.uses),
            _ => stake.density / 2,
        };
        self.ordered.clocks[usize::from(tier == Tier::Disk)].saturating_add(credit)
    }
}

/// An entry that may be evicted.
pub struct Victim {
    pub name: Box<str>,
    pub entry: Entry,
    pub bytes: u64,
}

/// A place in an order.
pub type Cursor = (u64, usize);

#[derive(Default)]
pub struct Totals {
    pub blocks: u64,
    pub stored_bytes: u64,
    pub evictable_bytes: u64,
}

/// The orders hold a key and a position in `nodes`.
#[derive(Default)]
pub struct Index {
    nodes: IndexMap<Box<str>, Node, foldhash::fast::RandomState>,
    pub graph: Graph,
    pub results: HashMap<Box<str>, Results>,
    clocks: Tiers<AtomicU64>,
    by_priority: Tiers<BTreeSet<(u64, usize)>>,
    /// Large blocks only.
    by_footprint: Tiers<BTreeSet<(u64, usize)>>,
    by_expiry: BTreeSet<(u64, usize)>,
    pub totals: Tiers<Totals>,
    /// How many entries are values or datasets, and not computed blocks.
    pub names: u64,
    /// The latest version of a shared name whose entry has been dropped.
    pub horizon: u64,
    pub shared_names: u64,
    entry_bytes: u64,
}

impl Index {
    pub fn bytes(&self) -> u64 {
        self.entry_bytes + self.graph.bytes
    }

    /// What the clocks of an entry's home tier and of the disk say. It counts as a use.
    fn tick(&self, entry: &Entry) -> [u64; 2] {
        let home = self.clocks[entry.meta.level.home()].fetch_add(1, Ordering::Relaxed);
        [home, self.clocks.disk.load(Ordering::Relaxed)]
    }

    /// Advances a tier's clock. See [`worth`].
    pub fn charge(&self, tier: Tier, rent: u64) {
        let later = |clock: u64| clock.checked_add(rent).filter(|&later| later < u64::MAX / 2);
        let _ = self.clocks[tier].fetch_update(Ordering::Relaxed, Ordering::Relaxed, later);
    }

    pub fn reserve(&mut self, entries: usize) {
        self.nodes.reserve(entries);
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.nodes.get(name).map(|node| &node.entry)
    }

    /// Its uses since it was stored.
    pub fn hits(&self, name: &str) -> u64 {
        self.nodes.get(name).map_or(0, |node| node.usage().uses.saturating_sub(1))
    }

    /// As [`Self::get`] for each name, and several times quicker for many.
    pub fn get_all(&self, names: &[impl AsRef<str>]) -> Vec<Option<&Entry>> {
        self.visit(names, |_| ())
    }

    /// As [`Self::get_all`], and counts as a use.
    pub fn touch(&self, names: &[&str]) -> Vec<Option<&Entry>> {
        self.visit(names, |node| {
            if node.entry.meta.level.use_disk() || node.entry.role != Role::Value {
                iter::zip(&node.clocks, self.tick(&node.entry))
                    .for_each(|(clock, now)| clock.store(now, Ordering::Relaxed));
                node.uses.fetch_add(1, Ordering::Relaxed);
            }
        })
    }

    fn visit(&self, names: &[impl AsRef<str>], found: impl Fn(&Node)) -> Vec<Option<&Entry>> {
        let mut entries = Vec::with_capacity(names.len());
        for names in names.chunks(LOOKUP_GROUP) {
            let mut hashes = [0; LOOKUP_GROUP];
            iter::zip(&mut hashes, names)
                .for_each(|(hash, name)| *hash = self.nodes.hasher().hash_one(name.as_ref()));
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
            entries.extend(iter::zip(hashes, names).map(|(hash, name)| {
                let (_, node) =
                    self.nodes.raw_entry_v1().from_key_hashed_nocheck(hash, name.as_ref())?;
                found(node);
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
        // A partition that comes back has been asked for as often as its dataset.
        let dataset = BlockId::parse(&name).and_then(|block| self.graph.get(block.dataset));
        let uses = dataset.map_or(1, |dataset| dataset.passes());
        let mut usage = Usage { clocks: self.tick(&entry), uses };
        let (position, old) = match self.nodes.get_index_of(&name) {
            Some(position) => {
                self.count(position, false);
                let old = &mut self.nodes[position];
                if entry.meta.version == old.entry.meta.version {
                    usage.uses = old.usage().uses;
                }
                // Being written to disk, or given another level, is not a use.
                if entry.resident.as_ref().is_some_and(|copy| old.entry.has(copy)) {
                    usage = old.usage();
                }
                (position, Some(mem::replace(old, Node::new(entry, usage)).entry))
            }
            None => (self.nodes.insert_full(name, Node::new(entry, usage)).0, None),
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
        let tally = |total: &mut u64, by: u64| tally(total, by, add);
        let order = |set: &mut BTreeSet<_>, key: u64| {
            if add {
                set.insert((key, position))
            } else {
                set.remove(&(key, position))
            };
        };
        tally(&mut self.entry_bytes, index_bytes(name, &node.entry));
        tally(
            &mut self.names,
            (!name.starts_with(COMPUTED_PREFIX) && node.entry.role != Role::Deleted).into(),
        );
        tally(&mut self.shared_names, node.entry.moves.is_some().into());
        if node.entry.role != Role::Value {
            self.graph.count(name, &node.entry, add);
            results::count(&mut self.results, name, &node.entry, add);
        }
        for copy in node.entry.copies() {
            tally(&mut self.totals[copy.tier()].blocks, 1);
            tally(&mut self.totals[copy.tier()].stored_bytes, copy.footprint());
            if copy.len > MAX_INLINE_BYTES as u64 {
                order(&mut self.by_footprint[copy.tier()], copy.footprint());
            }
        }
        for tier in Tier::ALL {
            if let Some(stake) = node.entry.stake(tier) {
                tally(&mut self.totals[tier].evictable_bytes, stake.bytes);
                order(&mut self.by_priority[tier], node.priority(tier, stake));
            }
        }
        if let Some(expires_ms) = node.entry.expires_ms {
            order(&mut self.by_expiry, expires_ms);
        }
    }

    /// The next evictable entries, lowest priority first, up to about `bytes` of them. With a `bid`,
    /// only those that are worth less. Returns `None` once all have been seen.
    pub fn coldest(
        &mut self,
        tier: Tier,
        cursor: &mut Cursor,
        bytes: u64,
        bid: Option<Bid>,
    ) -> Option<Vec<Victim>> {
        let clock = *self.clocks[tier].get_mut();
        let limit = bid.map_or(u64::MAX, |bid| clock.saturating_add(bid.density));
        let next = |index: &Self, cursor: Cursor| {
            index.by_priority[tier].range(cursor..).next().copied().filter(|next| next.0 <= limit)
        };
        next(self, *cursor)?;
        let (mut found, mut found_bytes) = (Vec::new(), 0);
        for _ in 0..MAX_STEPS {
            let Some((priority, position)) = next(self, *cursor).filter(|_| found_bytes < bytes)
            else {
                break;
            };
            let (name, node) = self.nodes.get_index(position)?;
            let mut usage = node.usage();
            if let Some(bid) = bid.filter(|bid| bid.family.is_some_and(|f| name.starts_with(f))) {
                // Its dataset is in use. Moving it past the limit saves the next sibling this step.
                let clock = &mut usage.clocks[usize::from(tier == Tier::Disk)];
                *clock = clock.saturating_add(limit - priority).saturating_add(bid.density / 8 + 1);
            }
            if usage == node.ordered {
                *cursor = (priority, position + 1);
                let bytes = node.entry.stake(tier)?.bytes;
                found_bytes += bytes;
                found.push(Victim { name: name.clone(), entry: node.entry.clone(), bytes });
            } else {
                self.count(position, false);
                let node = &mut self.nodes[position];
                (node.clocks, node.ordered) = (usage.clocks.map(Into::into), usage);
                self.count(position, true);
            }
        }
        Some(found)
    }

    /// The name of the tier's largest block, and its footprint.
    pub fn largest(&self, tier: Tier) -> Option<(&str, u64)> {
        let &(footprint, position) = self.by_footprint[tier].last()?;
        Some((self.at(position)?.0, footprint))
    }

    /// The entries with a large block in the tier, largest first.
    pub fn by_size(&self, tier: Tier) -> impl Iterator<Item = (&str, &Entry)> {
        self.by_footprint[tier].iter().rev().filter_map(|&(_, position)| self.at(position))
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
