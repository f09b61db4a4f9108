//! Changes the budgets of a running store.

use super::{Store, chores::log_failure, index::Victim};
use crate::types::{Tier, Tiers};

/// Others get their turn to spill between two such steps.
const STEP_BYTES: u64 = 64 << 20;

impl Store {
    /// Spills or drops what it may until each tier fits, and returns by how much each is still
    /// over. Such a tier keeps its values, and takes a new one only once there is room.
    pub fn set_budgets(&self, capacity: Tiers<u64>) -> Tiers<u64> {
        let ledger = &self.storage.ledger;
        Tier::ALL.into_iter().for_each(|tier| ledger.set_capacity(tier, capacity[tier]));
        log_failure(self.collect());
        // The disk goes first, since the others spill into it.
        [Tier::Disk, Tier::Memory, Tier::OffHeap].into_iter().for_each(|tier| self.shrink(tier));
        self.storage.keep_pool_in_budget();
        self.storage.janitor.ring();
        Tiers::from_fn(|tier| ledger.account(tier).shortfall(0))
    }

    fn shrink(&self, tier: Tier) {
        let (mut cursor, mut failure) = (Default::default(), Ok(()));
        loop {
            let _one_spill_at_a_time = self.spilling.lock();
            self.storage.sweep(tier, usize::MAX);
            let over @ 1.. = self.storage.ledger.account(tier).shortfall(0) else { return };
            let next = self.index.write().coldest(tier, &mut cursor, over.min(STEP_BYTES), None);
            let Some(mut victims) = next else { return log_failure(failure) };
            // Evicting what a reader maps would free nothing.
            victims.retain(|Victim { entry, .. }| {
                !entry.copies().any(|copy| copy.tier() == tier && copy.is_pinned())
            });
            // What cannot be spilled stays, and must not keep the rest from being dropped.
            let (droppable, others) =
                victims.into_iter().partition(|victim| victim.entry.drop_cost_ns().is_some());
            failure = failure.and(self.evict(tier, droppable)).and(self.evict(tier, others));
        }
    }
}
