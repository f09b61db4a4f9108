//! The count of every byte against its tier's budget.

use parking_lot::Mutex;

use crate::types::{Tier, Tiers};

/// `held` is stored, reserved and pinned bytes together.
#[derive(Clone, Copy, Default)]
pub struct Account {
    pub capacity: u64,
    pub held: u64,
    pub reserved: u64,
    pub index: u64,
}

impl Account {
    pub fn used(&self) -> u64 {
        self.held + self.index
    }

    pub fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.used())
    }

    /// How much must be freed before `bytes` fit.
    pub fn shortfall(&self, bytes: u64) -> u64 {
        self.used().saturating_add(bytes).saturating_sub(self.capacity)
    }
}

pub struct Ledger(Tiers<Mutex<Account>>);

impl Ledger {
    pub fn new(capacity: Tiers<u64>) -> Self {
        let account = |tier| Account { capacity: capacity[tier], ..Account::default() };
        Self(Tiers::from_fn(|tier| Mutex::new(account(tier))))
    }

    pub fn account(&self, tier: Tier) -> Account {
        *self.0[tier].lock()
    }

    pub fn try_reserve(&self, tier: Tier, bytes: u64) -> bool {
        let mut account = self.0[tier].lock();
        let fits = account.shortfall(bytes) == 0;
        if fits {
            account.held += bytes;
            account.reserved += bytes;
        }
        fits
    }

    /// Changes a reservation to the size that it turned out to need, whatever the budget.
    pub fn resize(&self, tier: Tier, from_bytes: u64, to_bytes: u64) {
        let mut account = self.0[tier].lock();
        account.held = account.held + to_bytes - from_bytes;
        account.reserved = account.reserved + to_bytes - from_bytes;
    }

    /// Changes the size of what is stored outside any block, whatever the budget.
    pub fn resize_stored(&self, tier: Tier, from_bytes: u64, to_bytes: u64) {
        let mut account = self.0[tier].lock();
        account.held = account.held + to_bytes - from_bytes;
    }

    /// Reserved bytes stay held, as part of a stored or a retired block.
    pub fn settle(&self, tier: Tier, bytes: u64) {
        self.0[tier].lock().reserved -= bytes;
    }

    /// Settled bytes are free again.
    pub fn release(&self, tier: Tier, bytes: u64) {
        self.0[tier].lock().held -= bytes;
    }

    pub fn set_capacity(&self, tier: Tier, bytes: u64) {
        self.0[tier].lock().capacity = bytes;
    }

    pub fn set_index(&self, bytes: u64) {
        self.0.memory.lock().index = bytes;
    }
}
