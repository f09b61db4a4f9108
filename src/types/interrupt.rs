//! Lets a binding end a long call, as on Ctrl-C.

use std::{sync::OnceLock, time::Duration};

use super::{Error, ErrorKind, Result};

/// How long a wait goes without asking.
pub(crate) const INTERRUPT_INTERVAL: Duration = Duration::from_millis(100);

static INTERRUPT_CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// Sets, once for the process, a function that long calls ask whether to give up with
/// [`Interrupted`](ErrorKind::Interrupted). It runs on the thread that made the call.
pub fn set_interrupt_check(is_interrupted: fn() -> bool) {
    INTERRUPT_CHECK.get_or_init(|| is_interrupted);
}

pub(crate) fn check_interrupt() -> Result<()> {
    match INTERRUPT_CHECK.get() {
        // On the pool, a check that takes a lock could wait for a thread that waits for the pool.
        Some(is_interrupted) if rayon::current_thread_index().is_none() && is_interrupted() => {
            Err(Error::new(ErrorKind::Interrupted, "interrupted"))
        }
        _ => Ok(()),
    }
}
