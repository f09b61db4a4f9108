//! Wakes a background thread, which otherwise sleeps without a timer.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Alarm {
    rung: AtomicBool,
    lock: Mutex<()>,
    bell: Condvar,
}

impl Alarm {
    /// Costs one atomic operation while the thread has yet to answer an earlier ring.
    pub fn ring(&self) {
        if !self.rung.swap(true, Ordering::AcqRel) {
            let _not_between_check_and_wait = self.lock.lock();
            self.bell.notify_one();
        }
    }

    /// Returns whether it was rung. It stays so until [`Self::answer`].
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        let mut guard = self.lock.lock();
        if !self.rung.load(Ordering::Acquire) {
            match timeout {
                Some(timeout) => drop(self.bell.wait_for(&mut guard, timeout)),
                None => self.bell.wait(&mut guard),
            }
        }
        self.rung.load(Ordering::Acquire)
    }

    pub fn answer(&self) {
        self.rung.swap(false, Ordering::AcqRel);
    }
}
