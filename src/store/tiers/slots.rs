//! Memory for small blocks, which readers get a copy of.
//!
//! Each size class is an array. A few gaps wait there for the next blocks; beyond that, the last
//! slots move into them, so nothing fragments.

use std::{hint, io, mem};

use parking_lot::RwLock;
use slab::Slab;

use crate::{
    shm::{Arena, page_bytes},
    types::limits::MAX_INLINE_BYTES,
};

/// Sizes go up in steps of this, and later in eighths of a power of two.
const MIN_STEP_BYTES: u64 = 16;
const MAX_GROWTH_BYTES: u64 = 64 << 10;

/// These bound how long closing the gaps holds up readers.
const MAX_GAPS: usize = 4096;
const MAX_GAP_BYTES: u64 = 4 << 20;

/// In place of a key.
const GAP: u32 = u32::MAX;

/// Beyond this, the processor sees for itself that a slot is being read in order.
const PREFETCHED_BYTES: usize = 1024;
const CACHE_LINE_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub struct Slot {
    class: u32,
    key: u32,
}

pub struct Slots {
    /// The size of a slot in each class.
    sizes: Vec<u64>,
    state: RwLock<State>,
}

struct State {
    arena: Arena,
    classes: Vec<Class>,
    /// What is backed and holds no slot, gaps included.
    slack_bytes: u64,
    gaps: usize,
    gap_bytes: u64,
}

#[derive(Default)]
struct Class {
    position_by_key: Slab<u32>,
    key_by_position: Vec<u32>,
    gaps: Vec<u32>,
    backed_bytes: u64,
}

impl Slots {
    pub fn new() -> io::Result<Self> {
        let next = |&size: &u64| Some(size + ((1 << size.ilog2()) / 8).max(MIN_STEP_BYTES));
        let sizes: Vec<_> = std::iter::successors(Some(MIN_STEP_BYTES), next)
            .take_while(|&size| size <= MAX_INLINE_BYTES as u64)
            .collect();
        let classes = sizes.iter().map(|_| Class::default()).collect();
        let arena = Arena::new(sizes.len())?;
        let state = State { arena, classes, slack_bytes: 0, gaps: 0, gap_bytes: 0 };
        Ok(Self { sizes, state: RwLock::new(state) })
    }

    /// What a value of `len` bytes takes.
    pub fn footprint(&self, len: usize) -> u64 {
        self.sizes[self.class(len)]
    }

    fn class(&self, len: usize) -> usize {
        self.sizes.partition_point(|&size| size < len as u64)
    }

    pub fn insert(&self, bytes: &[u8]) -> io::Result<Slot> {
        let number = self.class(bytes.len());
        let size = self.sizes[number];
        let state = &mut *self.state.write();
        let position = state.take_position(number, size)?;
        state.slack_bytes -= size;
        state.arena.array_mut(number)[position * size as usize..][..bytes.len()]
            .copy_from_slice(bytes);
        let class = &mut state.classes[number];
        let key = class.position_by_key.insert(position as u32) as u32;
        class.key_by_position[position] = key;
        Ok(Slot { class: number as u32, key })
    }

    pub fn read(&self, slot: Slot, len: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes(&self.state.read(), slot)[..len]);
    }

    /// Brings the start of each slot into the processor's cache.
    pub fn prefetch(&self, slots: impl Iterator<Item = Slot>) {
        let state = self.state.read();
        let slots: Vec<_> = slots.map(|slot| self.bytes(&state, slot)).collect();
        // Across the slots first, so that their page walks overlap too.
        for offset in (0..PREFETCHED_BYTES).step_by(CACHE_LINE_BYTES) {
            hint::black_box(
                slots.iter().fold(0, |all, bytes| all | bytes.get(offset).unwrap_or(&0)),
            );
        }
    }

    fn bytes<'a>(&self, state: &'a State, slot: Slot) -> &'a [u8] {
        let (number, size) = (slot.class as usize, self.sizes[slot.class as usize] as usize);
        let position = state.classes[number].position_by_key[slot.key as usize] as usize;
        &state.arena.array(number)[position * size..][..size]
    }

    pub fn remove(&self, slot: Slot) {
        let (number, state) = (slot.class as usize, &mut *self.state.write());
        let class = &mut state.classes[number];
        let gap = class.position_by_key.remove(slot.key as usize);
        class.key_by_position[gap as usize] = GAP;
        class.gaps.push(gap);
        state.gaps += 1;
        state.gap_bytes += self.sizes[number];
        state.slack_bytes += self.sizes[number];
        if state.gaps > MAX_GAPS || state.gap_bytes > MAX_GAP_BYTES {
            state.close_gaps(&self.sizes);
        }
    }

    /// Closes the gaps, if they take more than `bytes`.
    pub fn keep_gaps_within(&self, bytes: u64) {
        if self.state.read().gap_bytes > bytes {
            self.state.write().close_gaps(&self.sizes);
        }
    }

    pub fn pooled_bytes(&self) -> u64 {
        self.state.read().slack_bytes
    }

    /// Gives back every page that holds no slot.
    pub fn trim(&self) {
        let mut state = self.state.write();
        state.close_gaps(&self.sizes);
        for (number, size) in self.sizes.iter().enumerate() {
            let class = &mut state.classes[number];
            class.position_by_key.shrink_to_fit();
            class.key_by_position.shrink_to_fit();
            let end = class.key_by_position.len() as u64 * size;
            state.shrink(number, end.next_multiple_of(page_bytes()));
        }
    }
}

impl State {
    /// A gap, or else a new place at the end.
    fn take_position(&mut self, number: usize, size: u64) -> io::Result<usize> {
        let class = &mut self.classes[number];
        if let Some(gap) = class.gaps.pop() {
            (self.gaps, self.gap_bytes) = (self.gaps - 1, self.gap_bytes - size);
            return Ok(gap as usize);
        }
        let position = class.key_by_position.len();
        let end = (position as u64 + 1) * size;
        if end > class.backed_bytes {
            let backed_bytes = with_growth(end);
            self.arena.populate(number, class.backed_bytes..backed_bytes)?;
            self.slack_bytes += backed_bytes - class.backed_bytes;
            class.backed_bytes = backed_bytes;
        }
        class.key_by_position.push(GAP);
        Ok(position)
    }

    fn close_gaps(&mut self, sizes: &[u64]) {
        for (number, &size) in sizes.iter().enumerate() {
            let class = &mut self.classes[number];
            let count = class.position_by_key.len();
            let beyond = (count..).zip(class.key_by_position.split_off(count));
            let gaps = mem::take(&mut class.gaps).into_iter().filter(|&gap| (gap as usize) < count);
            for (gap, (position, key)) in gaps.zip(beyond.filter(|&(_, key)| key != GAP)) {
                (class.position_by_key[key as usize], class.key_by_position[gap as usize]) =
                    (gap, key);
                let [from, to] = [position, gap as usize].map(|at| at * size as usize);
                self.arena.array_mut(number).copy_within(from..from + size as usize, to);
            }
            let end = count as u64 * size;
            if class.backed_bytes > with_growth(with_growth(end + size)) {
                self.shrink(number, with_growth(end));
            }
        }
        (self.gaps, self.gap_bytes) = (0, 0);
    }

    fn shrink(&mut self, number: usize, bytes: u64) {
        let backed_bytes = &mut self.classes[number].backed_bytes;
        if bytes < *backed_bytes && self.arena.punch(number, bytes..*backed_bytes).is_ok() {
            self.slack_bytes -= *backed_bytes - bytes;
            *backed_bytes = bytes;
        }
    }
}

/// Leaves room to grow, so that few puts make a system call.
fn with_growth(bytes: u64) -> u64 {
    (bytes + (bytes / 64).min(MAX_GROWTH_BYTES)).next_multiple_of(page_bytes())
}
