//! Computing a block once: the first to miss it gets the right to, and the others wait.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{Client, Source, Value, connection::unexpected, holder::next_serial};
use crate::{
    protocol::{Computed, Frame, Miss, Mode, Reply, Request, Token},
    shm::fork::Generation,
    types::{ErrorKind, INTERRUPT_INTERVAL, Level, Result, check_interrupt, units::millis},
};

/// How long work that has begun waits for a daemon to come back.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);
const RESTART_INTERVAL: Duration = Duration::from_millis(20);

/// Repeats a call for as long as the daemon may be restarting.
pub fn patiently<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let mut first_failure = None;
    loop {
        match call() {
            Err(error)
                if error.kind() == ErrorKind::Unavailable
                    && first_failure.get_or_insert_with(Instant::now).elapsed()
                        < RESTART_PATIENCE =>
            {
                check_interrupt()?;
                thread::sleep(RESTART_INTERVAL);
            }
            outcome => return outcome,
        }
    }
}

pub enum Looked {
    /// With whether it should be brought back from disk.
    Stored(Value, bool),
    /// Someone else is computing it.
    Busy,
    /// There is no claim unless one was asked for, and the block is to be stored.
    Missing(Miss, Option<Claim>),
}

/// The right to compute a block. Dropping it lets a waiter take over.
pub struct Claim {
    client: Client,
    name: String,
    token: Token,
    /// The process that has the right, until it ends.
    held_in: Option<Generation>,
    pub level: Level,
    pub is_droppable: bool,
    revision: u64,
}

/// What is stored beside a computed block.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub cost: Duration,
    pub digest: u64,
    pub ttl: Option<Duration>,
}

impl Client {
    /// Looks for a computed block and, given this process's `holder`, claims it if it is missing.
    pub(super) fn look(&self, name: &str, holder: Option<u64>) -> Result<Looked> {
        // Made first, so that a call that is cut short gives back what it may have been granted.
        let mut claim = holder.map(|holder| Claim {
            client: self.clone(),
            name: name.to_owned(),
            token: Token { holder, serial: next_serial() },
            held_in: Some(Generation::current()),
            level: Level::NONE,
            is_droppable: true,
            revision: 0,
        });
        let looked =
            self.look_once(name, claim.as_ref().map(|claim| claim.token), Duration::ZERO)?;
        match (looked, &mut claim) {
            (Looked::Missing(miss, _), Some(granted)) if miss.level != Level::NONE => {
                (granted.level, granted.revision) = (miss.level, miss.revision);
                granted.is_droppable = miss.is_droppable;
                Ok(Looked::Missing(miss, claim))
            }
            (looked, unused) => {
                unused.iter_mut().for_each(|claim| claim.held_in = None);
                Ok(looked)
            }
        }
    }

    /// Waits a moment for whoever is computing a block.
    pub(super) fn await_computing(&self, name: &str) -> Result<()> {
        check_interrupt()?;
        match self.look_once(name, None, INTERRUPT_INTERVAL) {
            // The next look finds it missing.
            Err(error) if error.kind() == ErrorKind::Corrupt => Ok(()),
            looked => looked.map(drop),
        }
    }

    fn look_once(&self, name: &str, token: Option<Token>, wait: Duration) -> Result<Looked> {
        let mut lease = self.pool.lease()?;
        let request = Request::Look { name, token, wait_ms: millis(wait) as u32 };
        let Frame { header, mut payload, fds } = lease.call(&request, &[])?;
        match header {
            Reply::Missing(miss) if miss.is_busy => Ok(Looked::Busy),
            Reply::Missing(miss) => Ok(Looked::Missing(*miss, None)),
            Reply::Values(mut found) => {
                let found = found.pop().ok_or_else(unexpected)??;
                Ok(Looked::Stored(self.receive(name, &found, &mut payload, &fds)?, found.promote))
            }
            _ => Err(unexpected()),
        }
    }
}

impl Claim {
    /// Stores the block, and ends the claim. Returns false if it was no longer wanted.
    pub fn store(&mut self, source: Source, origin: Origin) -> Result<bool> {
        let mode = Mode::Computed(Computed {
            token: self.token,
            revision: self.revision,
            cost_ns: origin.cost.as_nanos() as u64,
            is_droppable: self.is_droppable,
            digest: origin.digest,
            ttl_ms: origin.ttl.map(millis),
        });
        let is_stored = self.client.put_copy(&self.name, mode, self.level, source)?;
        self.held_in = None;
        Ok(is_stored)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.held_in.is_some_and(Generation::is_current) {
            // If no daemon answers, it has forgotten the claim.
            let _ = self
                .client
                .ask_if_running(&Request::Unclaim { name: &self.name, token: self.token });
        }
    }
}
