//! Keeps a forked child from holding its parent's connections and pins.
//!
//! The daemon learns that a client is gone when its socket closes, and that a range is free when
//! its pin closes. A child that kept a copy of either would hold space for as long as it lived.

use std::{
    cell::Cell,
    collections::BTreeSet,
    io,
    os::fd::{BorrowedFd, IntoRawFd, OwnedFd, RawFd},
    sync::{
        Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
};

static FORKING: RwLock<()> = RwLock::new(());
static PRIVATE_FDS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
static GENERATION: AtomicU32 = AtomicU32::new(0);
static HANDLERS_INSTALLED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static HELD_FOR_FORK: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
}

/// Tells a process from its forked descendants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    /// This process's.
    pub fn current() -> Self {
        Self(GENERATION.load(Ordering::Relaxed))
    }

    /// Whether no `fork` lies between then and now.
    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

/// Holds off `fork`, so a lock taken under it is never copied while held.
///
/// Hold it briefly, and neither take a second one nor drop a [`PrivateFd`] meanwhile.
pub struct Shield(#[allow(dead_code)] RwLockReadGuard<'static, ()>);

impl Shield {
    /// Waits for a `fork` in progress.
    pub fn raise() -> Self {
        // No `Once`: a fork in the middle of one would leave the child waiting for ever.
        if !HANDLERS_INSTALLED.load(Ordering::Relaxed)
            && !HANDLERS_INSTALLED.swap(true, Ordering::Relaxed)
        {
            // SAFETY: the handlers are plain functions that live as long as this code does.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        }
        Self(FORKING.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Takes over a descriptor that was opened under this shield.
    pub fn adopt(&self, fd: OwnedFd) -> PrivateFd {
        let raw = fd.into_raw_fd();
        private_fds().insert(raw);
        PrivateFd { raw, generation: Generation::current() }
    }
}

fn private_fds() -> MutexGuard<'static, BTreeSet<RawFd>> {
    PRIVATE_FDS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before() {
    HELD_FOR_FORK.set(Some(FORKING.write().unwrap_or_else(PoisonError::into_inner)));
}

extern "C" fn in_parent() {
    HELD_FOR_FORK.take();
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    for raw in std::mem::take(&mut *private_fds()) {
        // SAFETY: its `PrivateFd` is now of an older generation, and never uses it again.
        unsafe { rustix::io::close(raw) };
    }
    HELD_FOR_FORK.take();
}

/// A descriptor that is closed in every forked child.
#[derive(Debug)]
pub struct PrivateFd {
    raw: RawFd,
    generation: Generation,
}

impl PrivateFd {
    /// The descriptor, unless this is a forked child.
    pub fn get(&self) -> io::Result<BorrowedFd<'_>> {
        if !self.generation.is_current() {
            return Err(io::Error::other("it was begun before a fork, and belongs to the parent"));
        }
        // SAFETY: in the generation that adopted it, it is open until `self` is dropped.
        Ok(unsafe { BorrowedFd::borrow_raw(self.raw) })
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        let _shield = Shield::raise();
        if self.generation.is_current() {
            private_fds().remove(&self.raw);
            // SAFETY: `self` owns it, and it has not been closed by a fork.
            unsafe { rustix::io::close(self.raw) };
        }
    }
}
