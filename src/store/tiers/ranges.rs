//! Free space, as ranges that merge with their neighbours.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

pub struct FreeRanges {
    /// The size of a page or a frame: what can be had from the system, or given back.
    unit: u64,
    bytes: u64,
    end_by_start: BTreeMap<u64, u64>,
    /// Length and start.
    by_len: BTreeSet<(u64, u64)>,
    /// The length of the whole units in a range, and the start of the range.
    by_whole_len: BTreeSet<(u64, u64)>,
}

impl FreeRanges {
    pub fn new(unit: u64) -> Self {
        let (end_by_start, by_len, by_whole_len) = Default::default();
        Self { unit, bytes: 0, end_by_start, by_len, by_whole_len }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn contains(&self, range: &Range<u64>) -> bool {
        self.end_by_start
            .range(..=range.start)
            .next_back()
            .is_some_and(|(_, &end)| range.end <= end)
    }

    pub fn add(&mut self, Range { mut start, mut end }: Range<u64>) {
        if let Some((&before, &its_end)) = self.end_by_start.range(..start).next_back()
            && its_end == start
        {
            start = self.remove(before).start;
        }
        if self.end_by_start.contains_key(&end) {
            end = self.remove(end).end;
        }
        self.insert(start..end);
    }

    /// The first `len` bytes of the smallest range that has them.
    pub fn take(&mut self, len: u64) -> Option<Range<u64>> {
        let &(_, start) = self.by_len.range((len, 0)..).next()?;
        Some(self.cut(start, start..start + len))
    }

    /// A run of whole units: `len` bytes if any range has them, and else as many as one has.
    pub fn take_whole(&mut self, len: u64) -> Option<Range<u64>> {
        let fitting = self.by_whole_len.range((len, 0)..).next();
        let &(whole_len, start) = fitting.or(self.by_whole_len.last())?;
        let first = start.next_multiple_of(self.unit);
        Some(self.cut(start, first..first + whole_len.min(len)))
    }

    pub fn take_largest(&mut self) -> Option<Range<u64>> {
        let &(_, start) = self.by_len.last()?;
        Some(self.remove(start))
    }

    fn cut(&mut self, start: u64, taken: Range<u64>) -> Range<u64> {
        let range = self.remove(start);
        self.insert(range.start..taken.start);
        self.insert(taken.end..range.end);
        taken
    }

    fn whole_len(&self, range: &Range<u64>) -> u64 {
        (range.end / self.unit * self.unit).saturating_sub(range.start.next_multiple_of(self.unit))
    }

    fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        self.bytes += range.end - range.start;
        self.end_by_start.insert(range.start, range.end);
        self.by_len.insert((range.end - range.start, range.start));
        if let whole_len @ 1.. = self.whole_len(&range) {
            self.by_whole_len.insert((whole_len, range.start));
        }
    }

    fn remove(&mut self, start: u64) -> Range<u64> {
        let end = self.end_by_start.remove(&start).expect("the three indexes agree");
        self.bytes -= end - start;
        self.by_len.remove(&(end - start, start));
        self.by_whole_len.remove(&(self.whole_len(&(start..end)), start));
        start..end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_is_handed_out_twice_and_everything_merges_again() {
        const TOTAL: u64 = 4096;
        let mut random = fastrand::Rng::with_seed(1);
        let mut free = FreeRanges::new(16);
        free.add(0..TOTAL);
        let mut held: Vec<Range<u64>> = Vec::new();
        for _ in 0..20_000 {
            let taken = match random.u8(..5) {
                0 => free.take(random.u64(1..100)),
                1 => free.take_whole(16 * random.u64(1..8)).inspect(|range| {
                    assert_eq!((range.start % 16, range.end % 16), (0, 0));
                }),
                _ if random.bool() && !held.is_empty() => {
                    free.add(held.swap_remove(random.usize(..held.len())));
                    None
                }
                _ => None,
            };
            if let Some(new) = taken {
                assert!(held.iter().all(|old| old.end <= new.start || new.end <= old.start));
                held.push(new);
            }
            assert_eq!(free.bytes() + held.iter().map(|r| r.end - r.start).sum::<u64>(), TOTAL);
        }
        held.into_iter().for_each(|range| free.add(range));
        assert_eq!(free.take_largest(), Some(0..TOTAL));
    }
}
