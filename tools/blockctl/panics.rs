//! Turns a panic in the Parquet or Arrow code, which odd data can cause, into an error.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicUsize, Ordering},
};

use blockd::{Error, Result};

/// For the whole process, because the work that is guarded spreads over the pool's threads.
static GUARDS: AtomicUsize = AtomicUsize::new(0);

/// Keeps the panics that [`catch`] will report off standard error.
pub fn install_hook() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if GUARDS.load(Ordering::SeqCst) == 0 {
            report(info);
        }
    }));
}

/// After an error, whatever `work` was using must only be dropped.
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    GUARDS.fetch_add(1, Ordering::SeqCst);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDS.fetch_sub(1, Ordering::SeqCst);
    outcome.unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied());
        Err(Error::invalid(message.unwrap_or("an internal check failed")))
    })
}
