//! The process's threads for bulk work.

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::PerProcess;

static POOL: PerProcess<ThreadPool> = PerProcess::new();

/// One thread for each core.
///
/// Use this and never rayon's global pool, whose threads do not exist in a forked child.
pub fn pool() -> &'static ThreadPool {
    POOL.get(|| {
        ThreadPoolBuilder::new()
            .thread_name(|index| format!("blockd-bulk-{index}"))
            .build()
            .expect("the system refuses to start threads")
    })
}
