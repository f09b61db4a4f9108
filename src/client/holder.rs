//! This process's standing with the daemon, which its datasets and its rights to compute end with.

use std::{
    mem,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use uuid::Uuid;

use super::{Client, connection::unexpected};
use crate::{
    protocol::{DatasetRequest, Request, Token},
    shm::fork::{PrivateFd, Shield},
    types::{ErrorKind, Result, limits::MAX_BATCH_NAMES},
};

static SERIALS: AtomicU64 = AtomicU64::new(0);

/// Different at each call in one process.
pub fn next_serial() -> u64 {
    SERIALS.fetch_add(1, Ordering::Relaxed)
}

/// Locks what a forked child must not find locked. `act` must not call the daemon or drop a file.
pub fn unforked<S, T>(state: &Mutex<S>, act: impl FnOnce(&mut S) -> T) -> T {
    let _no_fork = Shield::raise();
    act(&mut state.lock().unwrap_or_else(PoisonError::into_inner))
}

#[derive(Debug, Default)]
pub struct Standing {
    /// Its id, and the file that the daemon watches. A forked child has neither.
    holder: Option<(u64, PrivateFd)>,
    /// Holds that ended while no daemon answered.
    unreleased: Vec<(Uuid, Token)>,
}

impl Standing {
    fn id(&self) -> Option<u64> {
        self.holder.as_ref().filter(|(_, lock)| lock.get().is_ok()).map(|&(id, _)| id)
    }
}

impl Client {
    pub(super) fn current_holder(&self) -> Option<u64> {
        unforked(&self.pool.standing, |standing| standing.id())
    }

    /// Joins the daemon, the first time.
    pub(super) fn holder(&self) -> Result<u64> {
        if let Some(id) = self.current_holder() {
            return Ok(id);
        }
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let holder = high ^ low;
        let lock = self.pool.lease()?.call(&Request::Join { holder }, &[])?.fds.pop();
        let mut unused = Some((holder, lock.ok_or_else(unexpected)?));
        Ok(unforked(&self.pool.standing, |standing| {
            standing.id().unwrap_or_else(|| {
                mem::swap(&mut standing.holder, &mut unused);
                standing.unreleased.clear();
                holder
            })
        }))
    }

    /// Tries again as a new holder if the daemon does not know this one, as when its directory has
    /// been wiped.
    pub(super) fn as_holder<T>(&self, mut call: impl FnMut(u64) -> Result<T>) -> Result<T> {
        let holder = self.holder()?;
        match call(holder) {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.is_known(holder)? => {
                let take =
                    |standing: &mut Standing| standing.holder.take_if(|(id, _)| *id == holder);
                drop(unforked(&self.pool.standing, take));
                call(self.holder()?)
            }
            outcome => outcome,
        }
    }

    fn is_known(&self, holder: u64) -> Result<bool> {
        match self.ask(&Request::Joined { holder }) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            asked => asked.map(|_| true),
        }
    }

    /// Ends these holds, and any that could not be ended before. It starts no daemon.
    pub(super) fn release(&self, mut holds: Vec<(Uuid, Token)>) {
        unforked(&self.pool.standing, |standing| {
            // A forked child's copy is its parent's to release.
            if standing.id().is_some() {
                holds.append(&mut standing.unreleased);
            }
        });
        for holds in holds.chunks(MAX_BATCH_NAMES) {
            let request = Request::Datasets(DatasetRequest::Release(holds.to_vec()));
            if self.ask_if_running(&request).is_err() {
                unforked(&self.pool.standing, |standing| standing.unreleased.extend(holds));
            }
        }
    }
}
