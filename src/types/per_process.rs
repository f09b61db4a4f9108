//! State that a forked child must make anew, such as anything that has threads.

use std::{
    marker::PhantomData,
    process, ptr,
    sync::atomic::{AtomicPtr, Ordering},
};

/// One `T` for each process. No lock guards it, because a fork could leave that lock held.
///
/// A child never drops its parent's `T`, whose threads it does not have.
pub struct PerProcess<T> {
    current: AtomicPtr<(u32, T)>,
    owns: PhantomData<T>,
}

impl<T: Send + Sync> PerProcess<T> {
    /// With no value yet.
    #[allow(clippy::new_without_default, reason = "it is for statics")]
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }

    /// Threads that race may each call `make`, and all get the same value.
    pub fn get(&self, make: impl Fn() -> T) -> &T {
        let pid = process::id();
        loop {
            let current = self.current.load(Ordering::Acquire);
            // SAFETY: it is null or from `Box::into_raw`, and is freed only by `drop`.
            if let Some((_, value)) = unsafe { current.as_ref() }.filter(|made| made.0 == pid) {
                return value;
            }
            let fresh = Box::into_raw(Box::new((pid, make())));
            let (success, failure) = (Ordering::AcqRel, Ordering::Acquire);
            if self.current.compare_exchange(current, fresh, success, failure).is_err() {
                // SAFETY: `fresh` came from `Box::into_raw` above and was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: it is null or from `Box::into_raw`, and nothing borrows `self` any more.
        unsafe {
            if current.as_ref().is_some_and(|made| made.0 == process::id()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
