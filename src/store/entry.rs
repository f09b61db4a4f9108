//! One version of a name.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{block::Block, catalog::Record, spill::room_to_spill, worth};
use crate::{
    protocol::BlockId,
    types::{Info, Meta, Tier, Tiers},
};

/// What an entry is to the lineage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// It has no lineage, and is lost if it has no copy.
    Value,
    /// The name of a dataset. It has no copy of its own.
    Dataset(Uuid),
    /// A partition or a cached result, which takes this long to get back.
    Computed { cost_ns: u64, is_droppable: bool },
    /// The entry outlives its copies, to tell whether computing it again gives the same.
    ShuffleOutput { digest: u64 },
    /// A shared name has been deleted. To anyone but the peers, there is no such entry.
    Deleted,
}

#[derive(Clone)]
pub struct Entry {
    pub meta: Meta,
    pub role: Role,
    /// If the whole cluster shares the name, how often this version has changed its level.
    pub moves: Option<u32>,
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

/// What evicting an entry from a tier would free, and how much each of those bytes is worth.
#[derive(Clone, Copy)]
pub struct Stake {
    pub bytes: u64,
    pub density: u64,
}

impl Entry {
    /// With no copy yet.
    pub fn new(meta: Meta, role: Role) -> Self {
        let (created_ms, expires_ms, stamp, resident, disk, owed) = Default::default();
        Self { meta, role, moves: None, created_ms, expires_ms, stamp, resident, disk, owed }
    }

    /// Fastest first.
    pub fn copies(&self) -> impl Iterator<Item = &Arc<Block>> {
        self.resident.iter().chain(&self.disk)
    }

    pub fn has(&self, block: &Arc<Block>) -> bool {
        self.copies().any(|copy| Arc::ptr_eq(copy, block))
    }

    pub fn dataset(&self) -> Option<Uuid> {
        let Role::Dataset(id) = self.role else { return None };
        Some(id)
    }

    /// What getting it back would cost, if it may be dropped.
    pub fn drop_cost_ns(&self) -> Option<u64> {
        let Role::Computed { cost_ns, is_droppable: true } = self.role else { return None };
        Some(cost_ns)
    }

    /// The entry, unless it has lost its copies and nobody needs to be told so.
    pub fn if_needed(self) -> Option<Self> {
        let is_computed = matches!(self.role, Role::Computed { .. });
        (!is_computed || self.copies().next().is_some()).then_some(self)
    }

    /// There is none if it cannot be evicted from the tier.
    pub fn stake(&self, tier: Tier) -> Option<Stake> {
        let bytes = match (tier, &self.resident, &self.disk) {
            (Tier::Disk, _, Some(copy)) => copy.footprint(),
            (Tier::Disk, Some(copy), None) if self.owed.is_some() => room_to_spill(copy.len),
            (_, Some(copy), _) if copy.tier() == tier => copy.footprint(),
            _ => return None,
        };
        let density = worth::density(tier, self.meta.level, self.drop_cost_ns(), bytes)?;
        Some(Stake { bytes, density })
    }

    /// What the catalog keeps of it. A partition in memory would leave nothing of use.
    pub fn record(&self, name: &str) -> Option<Record> {
        let record = Record {
            meta: self.meta,
            created_ms: self.created_ms,
            expires_ms: self.expires_ms,
            stamp: self.stamp,
            off_heap: self.resident.as_ref().and_then(|block| block.as_off_heap()),
            disk: self.disk.as_ref().and_then(|block| block.as_disk()),
            role: self.role,
            moves: self.moves,
        };
        let is_partition =
            matches!(self.role, Role::Computed { .. }) && BlockId::parse(name).is_some();
        (!is_partition || record.off_heap.is_some() || record.disk.is_some()).then_some(record)
    }

    /// What it occupies in each tier.
    pub fn stored(&self) -> Tiers<u64> {
        let mut stored = Tiers::default();
        self.copies().for_each(|copy| stored[copy.tier()] = copy.footprint());
        stored
    }

    pub fn info(&self, name: String) -> Info {
        let (stored, lost) = (self.stored(), self.copies().next().is_none());
        Info { stored, lost, ..Info::of(name, &self.meta, self.created_ms, self.expires_ms) }
    }
}
