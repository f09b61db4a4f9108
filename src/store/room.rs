//! Makes room in a tier, or says what holds it.

use std::{
    fmt::{self, Write},
    sync::atomic::Ordering,
    time::Duration,
};

use super::{
    Store,
    block::Block,
    index::Victim,
    worth::{self, Bid},
};
use crate::{
    protocol::{BlockId, COMPUTED_PREFIX, Shown},
    types::{
        Error, ErrorKind, Level, Result, Tier, limits::INDEX_ALLOWANCE_BYTES, units::show_size,
    },
};

/// Evicting in batches shares one fsync among many small values.
const MAX_EXTRA_EVICTION_BYTES: u64 = 4 << 20;

/// The value that room is wanted for.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub name: &'a str,
    pub level: Level,
    pub size: u64,
    /// What its draft has already reserved.
    pub held: u64,
    /// How long it took to compute, if it may be dropped.
    pub cost_ns: Option<u64>,
}

impl<'a> Claim<'a> {
    pub fn new(name: &'a str, level: Level, size: u64) -> Self {
        Self { name, level, size, held: 0, cost_ns: None }
    }

    pub fn refuse(self, why: impl fmt::Display) -> Error {
        let Self { name, level, size, .. } = self;
        let message =
            format!("cannot store {} ({}) at {level}: {why}", Shown(name), show_size(size));
        Error::new(ErrorKind::StoreFull, message)
    }
}

impl Store {
    /// Reserves `bytes` more for `block`, evicting if that is needed and is enough.
    pub(super) fn grow(&self, block: &mut Block, bytes: u64, claim: Claim) -> Result<()> {
        self.grow_within(None, block, bytes, claim)
    }

    /// As [`Self::grow`], but with a `patience` it refuses to wait longer for someone else's
    /// spill, or to spill a large value itself.
    pub(super) fn grow_within(
        &self,
        patience: Option<Duration>,
        block: &mut Block,
        bytes: u64,
        claim: Claim,
    ) -> Result<()> {
        let tier = block.tier();
        if self.grow_after_sweep(block, bytes) {
            return Ok(());
        }
        self.collect()?;
        let busy = || claim.refuse(format_args!("{tier} is full until a spill ends."));
        let _one_spill_at_a_time = match patience {
            // Room on disk is made only by dropping, and may be wanted in the middle of a spill.
            _ if tier == Tier::Disk => None,
            None => Some(self.spilling.lock()),
            Some(patience) => Some(self.spilling.try_lock_for(patience).ok_or_else(busy)?),
        };
        let capacity = self.storage.ledger.account(tier).capacity;
        let density = worth::density(tier, claim.level, claim.cost_ns, claim.size);
        let is_optional = claim.name.starts_with(COMPUTED_PREFIX);
        let bid = density.filter(|_| is_optional);
        let bid = bid.map(|density| Bid { density, family: BlockId::family(claim.name) });
        let max_spill_bytes = patience.map_or(u64::MAX, |_| MAX_EXTRA_EVICTION_BYTES);
        self.index.read().charge(tier, worth::rent(density.unwrap_or(0), bytes, capacity));
        while !self.grow_after_sweep(block, bytes) {
            let account = self.storage.ledger.account(tier);
            let needed = account.shortfall(bytes);
            let Some(victims) = self.choose_victims(tier, needed, bid, max_spill_bytes) else {
                if bid.is_none() && account.index >= needed && self.shrink_index(needed)? {
                    continue;
                }
                return Err(claim.refuse(self.explain_full(tier, bytes, claim.held)));
            };
            self.evict(tier, victims).map_err(|cause| {
                claim.refuse(format_args!("{tier} is full, and cannot be spilled: {cause}"))
            })?;
        }
        Ok(())
    }

    /// Holds the part of the memory budget that `bytes` more in the index will take.
    pub(super) fn room_in_index(&self, bytes: u64, claim: Claim) -> Result<Option<Block>> {
        let allowance = INDEX_ALLOWANCE_BYTES.saturating_sub(self.index.read().bytes());
        let needed @ 1.. = bytes.saturating_sub(allowance) else { return Ok(None) };
        let mut room = Block::empty(&self.storage, Tier::Memory);
        self.grow(&mut room, needed, Claim::new("the index", Level::MEMORY_ONLY, needed))
            .map_err(|cause| claim.refuse(cause))?;
        self.storage.keep_pool_in_budget();
        Ok(Some(room))
    }

    /// Drops computed blocks of the other tiers, for the sake of the memory that their entries
    /// take. Returns whether there were any.
    fn shrink_index(&self, bytes: u64) -> Result<bool> {
        let (mut victims, mut found) = (Vec::new(), 0);
        for tier in [Tier::Disk, Tier::OffHeap] {
            let mut cursor = Default::default();
            while found < bytes.max(MAX_EXTRA_EVICTION_BYTES / 64) {
                let next = self.index.write().coldest(tier, &mut cursor, 1, None);
                let Some(next) = next else { break };
                for victim in next.into_iter().filter(|v| v.entry.drop_cost_ns().is_some()) {
                    found += super::index::index_bytes(&victim.name, &victim.entry);
                    victims.push(victim);
                }
            }
        }
        Ok(found >= bytes && self.drop_blocks(victims)? > 0)
    }

    /// Returns how many were still as they had been when they were chosen.
    pub(super) fn drop_blocks(&self, victims: Vec<Victim>) -> Result<usize> {
        let dropped = self.commit(|index| {
            let is_unchanged = |Victim { name, entry, .. }: &Victim| {
                let now = index.get(name).filter(|now| now.drop_cost_ns().is_some());
                now.is_some_and(|now| now.meta.version == entry.meta.version)
            };
            Ok(victims.into_iter().filter(is_unchanged).map(|victim| (victim.name, None)).collect())
        })?;
        self.drops.fetch_add(dropped as u64, Ordering::Relaxed);
        Ok(dropped)
    }

    pub(super) fn grow_after_sweep(&self, block: &mut Block, bytes: u64) -> bool {
        block.try_grow(bytes) || {
            self.storage.sweep(block.tier(), usize::MAX);
            block.try_grow(bytes)
        }
    }

    /// Unpinned copies of at least `needed` bytes, lowest priority first; or nothing, if there are
    /// not that many.
    fn choose_victims(
        &self,
        tier: Tier,
        needed: u64,
        bid: Option<Bid>,
        max_spill_bytes: u64,
    ) -> Option<Vec<Victim>> {
        if self.index.read().totals[tier].evictable_bytes < needed {
            return None;
        }
        let capacity = self.storage.ledger.account(tier).capacity;
        let wanted = needed.max(MAX_EXTRA_EVICTION_BYTES.min(capacity / 32));
        let (mut victims, mut found, mut cursor) = (Vec::new(), 0, Default::default());
        while found < wanted {
            let bytes =
                needed.checked_sub(found).filter(|&left| left > 0).unwrap_or(wanted - found);
            let Some(next) = self.index.write().coldest(tier, &mut cursor, bytes, bid) else {
                break;
            };
            for victim in next {
                let Victim { entry, bytes, .. } = &victim;
                let spills = tier != Tier::Disk && entry.meta.level.use_disk();
                if spills && *bytes > max_spill_bytes {
                    continue;
                }
                let touches_disk = entry.meta.level.use_disk();
                if found >= needed && (!touches_disk || found + bytes > wanted) {
                    return Some(victims);
                }
                // Evicting what a reader maps would free nothing.
                if !entry.copies().any(|copy| copy.tier() == tier && copy.is_pinned()) {
                    found += bytes;
                    victims.push(victim);
                }
            }
        }
        (found >= needed).then_some(victims)
    }

    /// Why there is no room for `bytes` beyond the `held` that the same value has.
    pub(super) fn explain_full(&self, tier: Tier, bytes: u64, held: u64) -> String {
        let mut stats = self.tier_stats(tier);
        (stats.free, stats.reserved) = (stats.free + held, stats.reserved.saturating_sub(held));
        let capacity = show_size(stats.capacity);
        let (flag, other) = match tier {
            Tier::Memory => ("--memory", "Use a level with disk, delete"),
            Tier::OffHeap => ("--off-heap", "Use a level with disk, delete"),
            Tier::Disk => ("--disk", "Delete"),
        };
        if held + bytes > stats.capacity {
            let other =
                if tier == Tier::Disk { "Raise" } else { "Use a level with disk, or raise" };
            return format!(
                "that is more than the whole {tier} tier ({capacity}). {other} {flag}."
            );
        }
        let index = self.index.read();
        let mut text =
            format!("{} of the {tier} tier's {capacity} are free", show_size(stats.free));
        let evictable = index.totals[tier].evictable_bytes;
        for (bytes, holder) in [
            (stats.stored.saturating_sub(evictable), "hold values that have nowhere else to go"),
            (evictable, "hold values that could be evicted once no reader maps them"),
            (stats.pinned, "are old values that readers still map"),
            (stats.reserved, "are reserved for writes and spills"),
            (stats.index, "hold the index of names"),
        ] {
            if bytes > 0 {
                let _ = write!(text, "; {} {holder}", show_size(bytes));
            }
        }
        if let Some((name, bytes)) = index.largest(tier) {
            let _ = write!(text, " (largest value: {}, {})", Shown(name), show_size(bytes));
        }
        format!("{text}. {other} something, or raise {flag}.")
    }
}
