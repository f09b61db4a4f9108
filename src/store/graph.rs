//! The lineage graph: datasets, who holds them, and what of them is stored. It does no I/O.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{entry::Entry, guests::Guest};
use crate::{
    protocol::{BlockId, Hold, Part, Shape},
    types::{Blocks, DatasetInfo, Error, ErrorKind, Level, Result},
};

/// A dataset with its share of the tables, and the allocator's headers.
const DATASET_BYTES: usize = size_of::<Dataset>() + 192;
/// An edge is kept at both of its ends, and a hold by both its dataset and its holder.
const LINK_BYTES: usize = 96;

/// About how much one reply describes.
const PAGE_BYTES: u64 = 1 << 20;

/// What survives of a dataset.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub shape: Shape,
    pub level: Level,
    pub ttl_ms: Option<u64>,
    /// It was persisted under a name, so its partitions may be the only copy.
    pub is_kept: bool,
    /// Its partitions agree with each other, but not with any that could be computed now.
    pub is_stale: bool,
    pub redone: u64,
    pub unpersisted: u64,
    pub compute_ns: u64,
    pub meta: Option<String>,
    pub holds: Vec<Hold>,
    /// Its lineage is on another daemon.
    pub guest: Option<Guest>,
    /// The nonce of the last request that named it.
    pub named_by: Option<u64>,
}

impl Record {
    pub fn new(shape: Shape, level: Level) -> Self {
        Self {
            shape,
            level,
            ttl_ms: None,
            is_kept: false,
            is_stale: false,
            redone: 0,
            unpersisted: 0,
            compute_ns: 0,
            meta: None,
            holds: Vec::new(),
            guest: None,
            named_by: None,
        }
    }

    /// Whether a handle needs it, here or at its origin.
    pub fn is_held(&self) -> bool {
        !self.holds.is_empty() || self.guest.as_ref().is_some_and(|guest| guest.is_needed)
    }

    /// Changes whenever what is being computed must no longer be stored.
    pub fn revision(&self) -> u64 {
        self.redone + self.unpersisted
    }

    /// What its checkpoint takes of the disk budget.
    pub fn checkpoint_bytes(&self) -> u64 {
        self.shape.checkpoint.as_ref().filter(|kept| kept.automatic).map_or(0, |kept| kept.bytes)
    }

    /// What it adds to the index.
    pub fn index_bytes(&self) -> u64 {
        let Self { shape, meta, holds, .. } = self;
        let path = shape.checkpoint.as_ref().map_or(0, |found| found.path.as_os_str().len());
        let text = shape.label.len() + meta.as_ref().map_or(0, String::len) + path;
        (DATASET_BYTES + text + (shape.parents.len() + holds.len()) * LINK_BYTES) as u64
    }
}

pub struct Dataset {
    pub record: Record,
    pub names: Vec<Box<str>>,
    pub children: HashSet<Uuid>,
    /// How often one of its partitions has been asked for.
    pub lookups: AtomicU64,
    /// Whether a peer has been told of it.
    pub is_lent: AtomicBool,
    /// For partitions and for shuffle outputs. `count` is of the entries, lost ones included.
    entries: [Blocks; 2],
}

impl Dataset {
    pub fn blocks(&self, part: Part) -> Blocks {
        let shape = &self.record.shape;
        let count = if part == Part::Partition { shape.partitions } else { shape.shuffle_outputs };
        Blocks { count, ..self.entries[part as usize] }
    }

    /// The names that its blocks may have in the index.
    pub fn block_names(&self, id: Uuid, part: Part) -> impl Iterator<Item = String> + use<> {
        let count =
            if self.entries[part as usize].count == 0 { 0 } else { self.blocks(part).count };
        (0..count).map(move |number| BlockId { dataset: id, part, number }.name())
    }

    /// Whether its partitions can be made again by whoever may ask for them.
    pub fn is_droppable(&self) -> bool {
        is_droppable(&self.record, !self.names.is_empty())
    }

    /// How many times it has been gone through.
    pub fn passes(&self) -> u64 {
        self.lookups.load(Ordering::Relaxed).div_ceil(self.record.shape.partitions.into())
    }

    pub fn info(&self, id: Uuid) -> DatasetInfo {
        let Record { shape, level, compute_ns, redone, .. } = &self.record;
        DatasetInfo {
            id,
            label: shape.label.clone(),
            names: self.names.iter().map(|name| name.to_string()).collect(),
            parents: shape.parents.clone(),
            level: *level,
            partitions: self.blocks(Part::Partition),
            shuffle: (shape.shuffle_outputs > 0).then(|| self.blocks(Part::ShuffleOutput)),
            checkpoint: shape.checkpoint.clone(),
            compute_ns: *compute_ns,
            redone: *redone,
            under_replicated: 0,
        }
    }
}

pub fn unknown() -> Error {
    Error::new(ErrorKind::NotFound, "the daemon no longer has the dataset")
}

pub fn is_droppable(record: &Record, is_named: bool) -> bool {
    let is_pinned = record.holds.iter().any(|hold| hold.pins);
    !is_pinned && (record.checkpoint_bytes() > 0 || !(record.is_kept || is_named))
}

#[derive(Default)]
pub struct Graph {
    datasets: HashMap<Uuid, Box<Dataset>>,
    by_holder: HashMap<u64, HashSet<Uuid>>,
    /// Datasets that have lost a hold, a name or a child, and may have something to free.
    pub loosened: Vec<Uuid>,
    /// Whether a dataset that a peer knows of has changed in a way that it must hear of.
    pub has_lent_news: bool,
    pub bytes: u64,
    pub checkpoint_bytes: u64,
}

impl Graph {
    pub fn len(&self) -> usize {
        self.datasets.len()
    }

    pub fn get(&self, id: Uuid) -> Option<&Dataset> {
        self.datasets.get(&id).map(|dataset| &**dataset)
    }

    pub fn find(&self, id: Uuid) -> Result<&Dataset> {
        self.get(id).ok_or_else(unknown)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Uuid, &Dataset)> {
        self.datasets.iter().map(|(&id, dataset)| (id, &**dataset))
    }

    pub fn holders(&self) -> impl Iterator<Item = u64> {
        self.by_holder.keys().copied()
    }

    pub fn held_by(&self, holder: u64) -> impl Iterator<Item = Uuid> {
        self.by_holder.get(&holder).into_iter().flatten().copied()
    }

    /// Adds, changes or removes a dataset.
    pub fn set(&mut self, id: Uuid, record: Option<Record>) {
        let dataset = self.datasets.remove(&id);
        if record.as_ref().is_some_and(|new| new.guest.is_some() && !new.is_held()) {
            self.loosened.push(id);
        }
        // The peers may have it from before this daemon was wiped.
        let is_own = |new: &Record| {
            new.guest.is_none() && (new.shape.is_spread || new.level.replication() > 1)
        };
        self.has_lent_news |= record.as_ref().is_some_and(is_own)
            && !dataset.as_ref().is_some_and(|old| is_own(&old.record));
        // The origin of a new guest may have let go of it already.
        self.has_lent_news |=
            dataset.is_none() && record.as_ref().is_some_and(|new| new.guest.is_some());
        if let Some(old) = &dataset {
            let is_news = |new: &Record| {
                new.revision() != old.record.revision()
                    || new.level != old.record.level
                    || is_droppable(new, false) != is_droppable(&old.record, false)
                    || !new.is_held()
            };
            self.has_lent_news |=
                old.is_lent.load(Ordering::Relaxed) && record.as_ref().is_none_or(is_news);
            self.link(id, &old.record, false);
            let shrinks = |new: &Record| {
                new.holds.len() < old.record.holds.len() || new.shape != old.record.shape
            };
            self.loosened.extend(record.as_ref().is_some_and(shrinks).then_some(id));
            if record.as_ref().is_none_or(|new| new.shape.parents.is_empty()) {
                self.loosened.extend(&old.record.shape.parents);
            }
        }
        let Some(record) = record else {
            if self.datasets.capacity() > 4 * self.datasets.len().max(256) {
                self.datasets.shrink_to(2 * self.datasets.len());
            }
            return;
        };
        self.link(id, &record, true);
        let dataset = match dataset {
            Some(old) => Dataset { record, ..*old },
            None => {
                let (names, children, lookups, is_lent, entries) = Default::default();
                Dataset { record, names, children, lookups, is_lent, entries }
            }
        };
        self.datasets.insert(id, Box::new(dataset));
    }

    /// For start-up, when a child may have been added before its parent.
    pub fn link_all(&mut self) {
        let edges = self.iter().flat_map(|(id, child)| {
            child.record.shape.parents.iter().map(move |&parent| (parent, id))
        });
        for (parent, child) in edges.collect::<Vec<_>>() {
            self.datasets.get_mut(&parent).map(|parent| parent.children.insert(child));
        }
        self.loosened = self.datasets.keys().copied().collect();
    }

    fn link(&mut self, id: Uuid, record: &Record, add: bool) {
        let member = |set: &mut HashSet<Uuid>| if add { set.insert(id) } else { set.remove(&id) };
        tally(&mut self.bytes, record.index_bytes(), add);
        tally(&mut self.checkpoint_bytes, record.checkpoint_bytes(), add);
        for parent in &record.shape.parents {
            self.datasets.get_mut(parent).map(|parent| member(&mut parent.children));
        }
        for Hold { token, .. } in &record.holds {
            let held = self.by_holder.entry(token.holder).or_default();
            member(held);
            if held.is_empty() {
                self.by_holder.remove(&token.holder);
            }
        }
    }

    /// Adds an entry of the index to the dataset that it names or is a block of, or takes it out.
    pub fn count(&mut self, name: &str, entry: &Entry, add: bool) {
        if let Some(id) = entry.dataset()
            && let Some(dataset) = self.datasets.get_mut(&id)
        {
            self.has_lent_news |= *dataset.is_lent.get_mut();
            dataset.names.retain(|other| **other != *name);
            if add { dataset.names.push(name.into()) } else { self.loosened.push(id) }
        } else if let Some(BlockId { dataset, part, .. }) = BlockId::parse(name)
            && let Some(dataset) = self.datasets.get_mut(&dataset)
        {
            let blocks = &mut dataset.entries[part as usize];
            let step = |count: u32| if add { count + 1 } else { count - 1 };
            blocks.count = step(blocks.count);
            if entry.copies().next().is_some() {
                blocks.stored = step(blocks.stored);
                tally(&mut blocks.rows, entry.meta.rows, add);
                tally(&mut blocks.size, entry.meta.size, add);
            }
            for copy in entry.copies() {
                tally(&mut blocks.bytes[copy.tier()], copy.footprint(), add);
            }
        }
    }

    /// The datasets, and then as many of their ancestors as fit in a reply.
    pub fn describe(&self, ids: &[Uuid]) -> Vec<DatasetInfo> {
        let (mut queue, mut seen) = (VecDeque::from_iter(ids), HashSet::<&Uuid>::from_iter(ids));
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(&id) = queue.pop_front()
        {
            let Some(dataset) = self.get(id) else { continue };
            queue.extend(dataset.record.shape.parents.iter().filter(|&parent| seen.insert(parent)));
            bytes += dataset.record.index_bytes();
            page.push(dataset.info(id));
        }
        page
    }
}

/// Wraps, so that figures from a client cannot overflow it, and taking out still undoes adding.
pub fn tally(total: &mut u64, by: u64, add: bool) {
    *total = if add { total.wrapping_add(by) } else { total.wrapping_sub(by) };
}
