//! The process's threads for bulk work.

use std::{
    ptr,
    sync::atomic::{AtomicPtr, Ordering},
};

use rayon::{ThreadPool, ThreadPoolBuilder};

struct Pool {
    pid: u32,
    threads: ThreadPool,
}

static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

/// One thread for each core.
///
/// Use this and never rayon's global pool, whose threads do not exist in a forked child. No lock
/// guards it, because a fork could leave that lock held.
pub fn pool() -> &'static ThreadPool {
    let pid = std::process::id();
    loop {
        let current = POOL.load(Ordering::Acquire);
        // SAFETY: `POOL` is null or points to a leaked `Pool`, which is never freed or changed.
        if let Some(pool) = unsafe { current.as_ref() }.filter(|pool| pool.pid == pid) {
            return &pool.threads;
        }
        let threads = ThreadPoolBuilder::new()
            .thread_name(|index| format!("blockd-bulk-{index}"))
            .build()
            .expect("the system refuses to start threads");
        let fresh = Box::into_raw(Box::new(Pool { pid, threads }));
        if POOL.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: `fresh` came from `Box::into_raw` above and was never shared.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}
