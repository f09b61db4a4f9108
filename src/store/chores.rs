//! The background threads. Each sleeps without a timer when it has nothing to do.

use std::{
    sync::{Arc, atomic::Ordering},
    thread,
    time::{Duration, Instant},
};

use super::{Store, directory::Anchors};
use crate::{
    shm::process::{exit_now, trim_heap},
    types::{Result, Tier},
};

/// Lets a burst of changes share one round of work.
const JANITOR_DELAY: Duration = Duration::from_millis(50);
const SYNC_DELAY: Duration = Duration::from_secs(2);

/// How long nothing must have been freed before the pools go back to the system.
const IDLE_AFTER: Duration = Duration::from_secs(3);

/// The kernel does not say when a pin goes, so the janitor asks, less and less often.
const MAX_PIN_INTERVAL: Duration = Duration::from_secs(10);

/// How long a chore that has failed waits before it is tried again.
pub const RETRY_DELAY: Duration = Duration::from_secs(3);

/// A suspended machine delays the deletion of an expired value by at most this.
const MAX_EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

impl Store {
    /// Starts threads that last as long as the process.
    pub fn start_chores(self: &Arc<Self>) -> Result<()> {
        self.watch_holders()?;
        let [janitor, syncer] = [self.clone(), self.clone()];
        thread::Builder::new().name("blockd-janitor".into()).spawn(move || janitor.tidy())?;
        thread::Builder::new().name("blockd-syncer".into()).spawn(move || syncer.keep_synced())?;
        let anchors = Anchors::new(&self.directory, self.storage.off_heap.dir())?;
        thread::Builder::new().name("blockd-watcher".into()).spawn(move || {
            let gone = anchors.await_removal();
            // Going on would acknowledge writes to deleted files, or write into a new daemon's.
            tracing::error!("stopping, because {} is gone", gone.display());
            exit_now(1)
        })?;
        Ok(())
    }

    fn keep_synced(&self) {
        loop {
            if self.syncer.wait(None) {
                thread::sleep(SYNC_DELAY);
                self.syncer.answer();
                log_failure(self.sync());
            }
        }
    }

    fn tidy(&self) {
        let alarm = &self.storage.janitor;
        let (mut rung_at, mut pinned) = (Instant::now(), 0);
        let mut trim_is_due = true;
        loop {
            thread::sleep(JANITOR_DELAY);
            alarm.answer();
            let expiry = self.expire();
            let collected = self.collect();
            // Asking about every pin takes time, so a busy store asks only about some.
            let retries = if rung_at.elapsed() < IDLE_AFTER { 64 } else { usize::MAX };
            let still_pinned = Tier::ALL.map(|tier| self.storage.sweep(tier, retries)).iter().sum();
            trim_is_due |= still_pinned < pinned;
            pinned = still_pinned;
            if self.storage.pooled_bytes(Tier::OffHeap)
                > self.storage.ledger.account(Tier::OffHeap).free()
            {
                self.storage.off_heap.trim();
            }
            if trim_is_due && rung_at.elapsed() >= IDLE_AFTER {
                trim_is_due = false;
                self.trim();
            }
            let purge = self.storage.disk.purge();
            let compacted =
                self.catalog.compact_rows(self.storage.row_bytes.load(Ordering::Relaxed));
            let purge = collected.and(compacted).and(purge).unwrap_or_else(|error| {
                tracing::error!("cannot free the space of deleted values: {error}");
                Some(RETRY_DELAY)
            });

            let trim = trim_is_due.then(|| IDLE_AFTER.saturating_sub(rung_at.elapsed()));
            let recheck = (pinned > 0).then(|| rung_at.elapsed().min(MAX_PIN_INTERVAL));
            if alarm.wait([expiry, purge, trim, recheck].into_iter().flatten().min()) {
                (rung_at, trim_is_due) = (Instant::now(), true);
            }
        }
    }

    /// Deletes what has expired, and returns the time until more will have.
    fn expire(&self) -> Option<Duration> {
        loop {
            let now_ms = self.now_ms();
            let wait_ms = self.index.read().next_expiry_ms()?.saturating_sub(now_ms);
            if wait_ms > 0 {
                return Some(Duration::from_millis(wait_ms).min(MAX_EXPIRY_INTERVAL));
            }
            let deleted = self.commit(|index| {
                let remains = |name| index.get(name)?.remains(now_ms);
                Ok(index.expired(now_ms).map(|name| (name.into(), remains(name))).collect())
            });
            if let Err(error) = deleted {
                tracing::error!("cannot delete expired values: {error}");
                return Some(RETRY_DELAY);
            }
        }
    }

    fn trim(&self) {
        self.storage.memory.trim(0);
        self.storage.slots.trim();
        self.storage.off_heap.trim();
        trim_heap();
    }
}

pub fn log_failure(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::error!("{error}");
    }
}
