//! What takes the space, by value, dataset and cached function, and which processes pin it.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
};

use uuid::Uuid;

use super::{Store, block::Place, entry::Entry, graph::Dataset, index::Index};
use crate::{
    protocol::{BlockId, COMPUTED_PREFIX, Mapper, Part, Spot},
    types::{Blocks, Level, Pins, Share, Tier, Tiers, UsageOptions, limits::MAX_SHARES},
};

/// Up to this many entries, small values are ranked too. The index orders only the large ones.
const MAX_RANKED_ENTRIES: usize = 20_000;

/// How many of a tier's large blocks are looked at, which bounds how long the lock is held.
const MAX_STEPS: usize = 20_000;

/// Keeps a reply within its frame.
const MAX_PINNERS: usize = 1000;

/// What a block is counted under.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Owner<'a> {
    Value(&'a str),
    Dataset(Uuid),
    Function(&'a str),
}

impl<'a> Owner<'a> {
    fn of(name: &'a str) -> Self {
        match BlockId::parse(name) {
            Some(block) => Self::Dataset(block.dataset),
            None => super::results::function_of(name).map_or(Self::Value(name), Self::Function),
        }
    }
}

impl Store {
    /// The largest shares, and the stored bytes that are left over.
    pub fn largest(&self, options: &UsageOptions, mappers: &[Mapper]) -> (Vec<Share>, Tiers<u64>) {
        let mut pinners = HashMap::<Spot, Vec<u32>>::new();
        for Mapper { pid, spots } in mappers {
            spots.iter().for_each(|(spot, _)| pinners.entry(*spot).or_default().push(*pid));
        }
        let inodes = self.storage.memory.inodes();
        let index = self.index.read();
        let ranked = rank(&index, options);
        let mut pinned_by: HashMap<_, _> =
            ranked.iter().map(|(owner, _)| (*owner, BTreeSet::<u32>::new())).collect();
        for tier in [Tier::Memory, Tier::OffHeap].into_iter().filter(|_| !pinners.is_empty()) {
            for (name, entry) in index.by_size(tier).take(MAX_STEPS) {
                let spot = entry.resident.as_ref().and_then(|at| self.spot(&at.place, &inodes));
                if let Some(pids) = spot.and_then(|spot| pinners.get(&spot))
                    && let Some(all) = pinned_by.get_mut(&Owner::of(name))
                {
                    all.extend(pids);
                }
            }
        }
        let mut rest = Tiers::from_fn(|tier| index.totals[tier].stored_bytes);
        rest.disk += index.graph.checkpoint_bytes;
        let shares = ranked.into_iter().filter_map(|(owner, stored)| {
            stored.iter().for_each(|(tier, bytes)| rest[tier] = rest[tier].saturating_sub(*bytes));
            let pinned_by = pinned_by.remove(&owner)?.into_iter().take(MAX_PINNERS).collect();
            let (name, kind, level, blocks) = describe(&index, owner)?;
            Some(Share { name, kind, level, blocks, stored, pinned_by })
        });
        (shares.collect(), rest)
    }

    /// How much of this store each process maps.
    pub fn pins(&self, mappers: &[Mapper]) -> Vec<Pins> {
        let inodes = self.storage.memory.inodes();
        let ours = HashSet::<&u64>::from_iter(&inodes);
        let mut retired = HashMap::new();
        for tier in [Tier::Memory, Tier::OffHeap] {
            self.storage.for_each_retired(tier, |place, footprint| {
                retired.extend(self.spot(place, &inodes).map(|spot| (spot, footprint)));
            });
        }
        let count = |mapper: &Mapper| {
            let mut pins = Pins::default();
            for (spot, len) in &mapper.spots {
                let total = match spot {
                    Spot::Memory { inode, .. } if ours.contains(inode) => &mut pins.memory,
                    Spot::OffHeap { store, .. } if *store == self.directory.id => {
                        &mut pins.off_heap
                    }
                    _ => continue,
                };
                *total = total.saturating_add(*len);
                pins.stale = pins.stale.saturating_add(retired.get(spot).copied().unwrap_or(0));
            }
            pins
        };
        mappers.iter().map(count).collect()
    }

    /// Where a reader's mapping of the block starts.
    fn spot(&self, place: &Place, inodes: &[u64]) -> Option<Spot> {
        match place {
            Place::Shared(ranges) => {
                let (segment, offset) = super::tiers::memory::start(ranges)?;
                Some(Spot::Memory { inode: *inodes.get(segment)?, offset })
            }
            Place::File(file) => Some(Spot::OffHeap { store: self.directory.id, id: file.id }),
            _ => None,
        }
    }
}

fn rank<'a>(index: &'a Index, options: &UsageOptions) -> Vec<(Owner<'a>, Tiers<u64>)> {
    let (prefix, limit) = (&*options.prefix, options.limit.min(MAX_SHARES));
    let is_wanted =
        |(name, _): &(&str, &Entry)| !name.starts_with(COMPUTED_PREFIX) && name.starts_with(prefix);
    let value = |(name, entry): (&'a str, &Entry)| (Owner::Value(name), entry.stored());
    let mut all = Vec::new();
    if index.len() <= MAX_RANKED_ENTRIES {
        all.extend((0..index.len()).filter_map(|at| index.at(at)).filter(is_wanted).map(value));
    } else {
        let largest = |tier| index.by_size(tier).take(MAX_STEPS).filter(is_wanted).take(limit);
        let values: HashMap<_, _> = Tier::ALL.into_iter().flat_map(largest).map(value).collect();
        all.extend(values);
    }
    let datasets = index.graph.iter().filter(|(_, dataset)| title(dataset).starts_with(prefix));
    all.extend(datasets.map(|(id, dataset)| {
        let [partitions, outputs] = parts(dataset).map(|blocks| blocks.bytes);
        let mut stored = Tiers::from_fn(|tier| partitions[tier] + outputs[tier]);
        stored.disk += dataset.record.checkpoint_bytes();
        (Owner::Dataset(id), stored)
    }));
    let functions = index.results.iter().filter(|(name, _)| name.starts_with(prefix));
    all.extend(functions.map(|(name, results)| (Owner::Function(name), results.stored)));

    let size = |stored: &Tiers<u64>| match options.tier {
        Some(tier) => stored[tier],
        None => stored.memory.max(stored.off_heap).max(stored.disk),
    };
    let order = |&(owner, stored): &(Owner<'a>, Tiers<u64>)| (Reverse(size(&stored)), owner);
    all.retain(|(_, stored)| size(stored) > 0);
    if all.len() > limit {
        all.select_nth_unstable_by_key(limit, order);
        all.truncate(limit);
    }
    all.sort_unstable_by_key(order);
    all
}

fn parts(dataset: &Dataset) -> [Blocks; 2] {
    [Part::Partition, Part::ShuffleOutput].map(|part| dataset.blocks(part))
}

fn title(dataset: &Dataset) -> &str {
    dataset.names.iter().min().map_or(&dataset.record.shape.label, |name| name)
}

/// What a dataset is called in a report.
pub fn dataset_name(id: Uuid, dataset: &Dataset) -> String {
    match dataset.names.is_empty() {
        true => format!("{} {:08x}", title(dataset), id.as_fields().0),
        false => title(dataset).to_owned(),
    }
}

fn describe(index: &Index, owner: Owner) -> Option<(String, String, Option<Level>, u64)> {
    Some(match owner {
        Owner::Value(name) => {
            let meta = index.get(name)?.meta;
            (name.to_owned(), meta.kind.to_string(), Some(meta.level), 1)
        }
        Owner::Dataset(id) => {
            let dataset = index.graph.get(id)?;
            let level = Some(dataset.record.level).filter(|&level| level != Level::NONE);
            let blocks = parts(dataset).iter().map(|blocks| u64::from(blocks.stored)).sum();
            (dataset_name(id, dataset), "dataset".into(), level, blocks)
        }
        Owner::Function(name) => {
            (name.to_owned(), "function".into(), None, index.results.get(name)?.count)
        }
    })
}
