//! Working memory for one page of integers. It is reused, since new memory has to be faulted in.

use std::{
    mem,
    ops::{Deref, DerefMut},
    sync::Mutex,
};

use super::ints::PAGE_VALUES;

/// Bounds what an idle process keeps, at 1 MiB each.
const SPARE_PAGES: usize = 16;

/// Never waited for, because a fork could leave one of the locks held.
static SPARE: [Mutex<Vec<i64>>; SPARE_PAGES] = [const { Mutex::new(Vec::new()) }; SPARE_PAGES];

/// Up to a page of integers, which hold anything until they are written.
pub struct Scratch {
    page: Vec<i64>,
    len: usize,
}

impl Scratch {
    pub fn new(len: usize) -> Self {
        let spare = spare_pages().find(|page| !page.is_empty());
        Self { page: spare.map_or_else(|| vec![0; PAGE_VALUES], |mut p| mem::take(&mut *p)), len }
    }
}

/// Each thread looks in its own places first, for a page that is still in its cache.
fn spare_pages() -> impl Iterator<Item = impl DerefMut<Target = Vec<i64>>> {
    let first = rayon::current_thread_index().unwrap_or(0) * (SPARE_PAGES / 2 + 1);
    (0..SPARE_PAGES).filter_map(move |step| SPARE[(first + step) % SPARE_PAGES].try_lock().ok())
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(mut place) = spare_pages().find(|page| page.is_empty()) {
            *place = mem::take(&mut self.page);
        }
    }
}

impl Deref for Scratch {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.page[..self.len]
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [i64] {
        &mut self.page[..self.len]
    }
}
