//! Makes room in a tier, or says what holds it.

use std::{
    fmt::{self, Write},
    time::Duration,
};

use super::{Store, block::Block, index::Entry};
use crate::types::{Error, ErrorKind, Level, Result, Tier, units::show_size};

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
}

impl Claim<'_> {
    pub fn refuse(self, why: impl fmt::Display) -> Error {
        let Self { name, level, size, .. } = self;
        let message = format!("cannot store {name:?} ({}) at {level}: {why}", show_size(size));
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
        if tier == Tier::Disk {
            return Err(claim.refuse(self.explain_full(tier, bytes, claim.held)));
        }
        let _one_spill_at_a_time = match patience {
            None => self.spilling.lock(),
            Some(patience) => (self.spilling.try_lock_for(patience))
                .ok_or_else(|| claim.refuse(format_args!("{tier} is full until a spill ends.")))?,
        };
        let max_victim_bytes = patience.map_or(u64::MAX, |_| MAX_EXTRA_EVICTION_BYTES);
        while !self.grow_after_sweep(block, bytes) {
            let account = self.storage.ledger.account(tier);
            let needed = account.shortfall(bytes);
            let wanted = needed.max(MAX_EXTRA_EVICTION_BYTES.min(account.capacity / 32));
            let victims = self.choose_victims(tier, needed, wanted, max_victim_bytes);
            let victims =
                victims.ok_or_else(|| claim.refuse(self.explain_full(tier, bytes, claim.held)))?;
            self.evict(victims).map_err(|cause| {
                claim.refuse(format_args!("{tier} is full, and cannot be spilled: {cause}"))
            })?;
        }
        Ok(())
    }

    pub(super) fn grow_after_sweep(&self, block: &mut Block, bytes: u64) -> bool {
        block.try_grow(bytes) || {
            self.storage.sweep(block.tier(), usize::MAX);
            block.try_grow(bytes)
        }
    }

    /// Up to about `wanted` bytes of unpinned copies, least recently used first; or nothing, if
    /// there are not `needed`.
    fn choose_victims(
        &self,
        tier: Tier,
        needed: u64,
        wanted: u64,
        max_victim_bytes: u64,
    ) -> Option<Vec<(Box<str>, Entry)>> {
        if self.index.read().totals[tier].evictable_bytes < needed {
            return None;
        }
        let (mut victims, mut found, mut cursor) = (Vec::new(), 0, 0);
        while found < wanted {
            let Some(next) = self.index.write().coldest(tier, &mut cursor, wanted - found) else {
                break;
            };
            for (name, entry) in next {
                let copy = entry.resident.as_ref()?;
                if copy.footprint() > max_victim_bytes {
                    continue;
                }
                if found >= needed && found + copy.footprint() > wanted {
                    return Some(victims);
                }
                // Evicting what a reader maps would free nothing.
                if !copy.is_pinned() {
                    found += copy.footprint();
                    victims.push((name, entry));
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
            (evictable, "hold values that could spill once no reader maps them"),
            (stats.pinned, "are old values that readers still map"),
            (stats.reserved, "are reserved for writes and spills"),
            (stats.index, "hold the index of names"),
        ] {
            if bytes > 0 {
                let _ = write!(text, "; {} {holder}", show_size(bytes));
            }
        }
        if let Some((name, bytes)) = index.largest(tier) {
            let _ = write!(text, " (largest value: {name:?}, {})", show_size(bytes));
        }
        format!("{text}. {other} something, or raise {flag}.")
    }
}
