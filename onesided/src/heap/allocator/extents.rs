//! Free ranges of offsets, taken by best fit and coalesced when they are given back.
//!
//! Segments lie far apart, so no extent spans two.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Shape, round_up};

/// How many extents that may be too short once aligned are tried, before one that cannot be.
const TRIES: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Extents {
    /// Each one's length and start.
    by_len: BTreeSet<(usize, usize)>,
    ends_by_start: FxHashMap<usize, usize>,
    starts_by_end: FxHashMap<usize, usize>,
}

impl Extents {
    /// Returns the start of a range of that shape, which is then no longer free.
    pub(super) fn take(&mut self, shape: Shape) -> Option<usize> {
        let at_least = |len| self.by_len.range((len, 0)..).copied();
        let fits = |&(len, start): &_| round_up(start, shape.alignment) + shape.size <= start + len;
        let found = at_least(shape.size).take(TRIES).find(fits);
        let (len, start) = found.or_else(|| at_least(shape.with_padding()).next())?;
        let taken = round_up(start, shape.alignment);
        self.remove(start, start + len);
        self.insert(start, taken);
        self.insert(taken + shape.size, start + len);
        Some(taken)
    }

    /// Takes this range, if it is one whole extent.
    pub(super) fn take_exactly(&mut self, start: usize, len: usize) -> bool {
        self.by_len.contains(&(len, start)).then(|| self.remove(start, start + len)).is_some()
    }

    pub(super) fn give(&mut self, mut start: usize, len: usize) {
        let mut end = start + len;
        if let Some(&before) = self.starts_by_end.get(&start) {
            self.remove(before, start);
            start = before;
        }
        if let Some(&after) = self.ends_by_start.get(&end) {
            self.remove(end, after);
            end = after;
        }
        self.insert(start, end);
    }

    fn insert(&mut self, start: usize, end: usize) {
        if start < end {
            self.by_len.insert((end - start, start));
            self.ends_by_start.insert(start, end);
            self.starts_by_end.insert(end, start);
        }
    }

    fn remove(&mut self, start: usize, end: usize) {
        self.by_len.remove(&(end - start, start));
        self.ends_by_start.remove(&start);
        self.starts_by_end.remove(&end);
    }
}
