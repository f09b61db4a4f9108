//! Rust objects that Java holds by number, so that no mistake of Java's can free one twice.

use std::{
    any::Any,
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicI64, Ordering},
    },
};

use blockd::{Error, Result};

type Object = Arc<Mutex<dyn Any + Send>>;

static OBJECTS: Mutex<BTreeMap<i64, Object>> = Mutex::new(BTreeMap::new());
static LAST: AtomicI64 = AtomicI64::new(0);

pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns its number, which is never zero.
pub fn keep(object: impl Any + Send) -> i64 {
    let handle = LAST.fetch_add(1, Ordering::Relaxed) + 1;
    lock(&OBJECTS).insert(handle, Arc::new(Mutex::new(object)));
    handle
}

pub fn with<T: Any, R>(handle: i64, act: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
    let closed = || Error::invalid("it belongs to an application or a task that has ended");
    let object = lock(&OBJECTS).get(&handle).cloned().ok_or_else(closed)?;
    act(lock(&object).downcast_mut().ok_or_else(closed)?)
}

pub fn close(handle: i64) {
    // Dropping it may call the daemon, so that happens outside the lock.
    let object = lock(&OBJECTS).remove(&handle);
    drop(object);
}
