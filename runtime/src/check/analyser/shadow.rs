//! A list for each element of a part, stored once for each run of elements that have the same.

use std::{collections::BTreeMap, ops::Range};

#[derive(Debug)]
struct Cell<T> {
    end: usize,
    items: Vec<T>,
}

/// Cells are keyed by their starts. They do not overlap, and none is empty.
#[derive(Debug)]
pub(super) struct Shadow<T>(BTreeMap<usize, Cell<T>>);

impl<T> Default for Shadow<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone + PartialEq> Shadow<T> {
    pub(super) fn cells(&self) -> usize {
        self.0.len()
    }

    /// Lets `change` at the list of each piece of `run`, in order.
    pub(super) fn update(
        &mut self,
        run: Range<usize>,
        mut change: impl FnMut(Range<usize>, &mut Vec<T>),
    ) {
        if run.is_empty() {
            return;
        }
        self.split(run.start);
        self.split(run.end);
        let mut at = run.start;
        while at < run.end {
            let mut cell = self.0.remove(&at).unwrap_or_else(|| {
                let end = self.0.range(at..run.end).next().map_or(run.end, |(&next, _)| next);
                Cell { end, items: Vec::new() }
            });
            let end = cell.end;
            change(at..end, &mut cell.items);
            self.insert(at, cell);
            at = end;
        }
    }

    pub(super) fn retain(&mut self, mut is_wanted: impl FnMut(&T) -> bool) {
        for (start, mut cell) in std::mem::take(&mut self.0) {
            cell.items.retain(&mut is_wanted);
            self.insert(start, cell);
        }
    }

    fn split(&mut self, at: usize) {
        if let Some((_, cell)) = self.0.range_mut(..at).next_back().filter(|(_, it)| it.end > at) {
            let rest = Cell { end: cell.end, items: cell.items.clone() };
            cell.end = at;
            self.0.insert(at, rest);
        }
    }

    fn insert(&mut self, start: usize, mut cell: Cell<T>) {
        match self.0.range_mut(..start).next_back() {
            _ if cell.items.is_empty() => {}
            Some((_, before)) if before.end == start && before.items == cell.items => {
                before.end = cell.end;
            }
            _ => {
                cell.items.shrink_to_fit();
                self.0.insert(start, cell);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_list_for_each_element() {
        let (mut shadow, mut plain) = (Shadow::default(), vec![Vec::new(); 40]);
        let change = |step: usize, items: &mut Vec<usize>| match step % 5 {
            0 => items.clear(),
            1 => *items = vec![step % 2],
            _ => items.push(step),
        };
        for step in 0..2000_usize {
            let [start, end] =
                [17, 43].map(|shift| step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift);
            let run = start % 41..end % 41;
            let mut next = run.start;
            shadow.update(run.clone(), |piece, items| {
                assert_eq!(piece.start, next);
                assert!(plain[piece.clone()].iter().all(|expected| expected == items));
                next = piece.end;
                change(step, items);
            });
            assert_eq!(next, run.end.max(run.start));
            run.for_each(|index| change(step, &mut plain[index]));
        }
        shadow.update(0..40, |_, items| *items = vec![1]);
        assert_eq!(shadow.cells(), 1);
    }
}
