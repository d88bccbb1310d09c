//! Some indices on each axis of a row-major array, and copying the elements that they select.

use std::{iter, ops::Range};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use farside_dsm::Layout;
use farside_os::cpu::{CACHE_LINE, copy, prefetch_to_write};

/// `count` ranges of `len` indices, each `stride` after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub(super) start: usize,
    pub(super) len: usize,
    pub(super) count: usize,
    pub(super) stride: usize,
}

impl Run {
    pub(super) fn single(start: usize, len: usize) -> Self {
        Self { start, len, count: 1, stride: 0 }
    }

    pub(super) fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count)
            .map(move |nth| self.start + nth * self.stride)
            .map(move |at| at..at + self.len)
    }

    /// Adds a range to the end of a list, by lengthening its last run if that can be done.
    pub(super) fn append(runs: &mut Vec<Self>, start: usize, len: usize) {
        match runs.last_mut() {
            Some(last) if last.count == 1 && last.start + last.len == start => last.len += len,
            Some(last) if last.len == len && last.count == 1 && last.start < start => {
                (last.count, last.stride) = (2, start - last.start);
            }
            Some(last) if last.len == len && last.start + last.count * last.stride == start => {
                last.count += 1;
            }
            _ => runs.push(Self::single(start, len)),
        }
    }
}

/// The indices of a list of runs.
pub(super) fn indices(runs: impl IntoIterator<Item = Run>) -> impl Iterator<Item = usize> {
    runs.into_iter().flat_map(Run::ranges).flatten()
}

/// How many those are.
pub(super) fn count(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.len * run.count).sum()
}

/// Every combination of the indices chosen on each axis, in row-major order.
#[derive(Clone, Debug)]
pub(super) struct Selection {
    /// That of the array.
    shape: Vec<usize>,
    axes: Vec<Vec<Run>>,
}

impl Selection {
    pub(super) fn new(shape: Vec<usize>, axes: impl IntoIterator<Item = Vec<Run>>) -> Self {
        Self { shape, axes: axes.into_iter().collect() }
    }

    /// One range on each axis.
    pub(super) fn of_box(shape: Vec<usize>, ranges: impl Iterator<Item = Range<usize>>) -> Self {
        Self::new(shape, ranges.map(|range| vec![Run::single(range.start, range.len())]))
    }

    /// How many indices each axis has.
    pub(super) fn counts(&self) -> Vec<usize> {
        self.axes.iter().map(|runs| count(runs)).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.axes.iter().map(|runs| count(runs)).product()
    }

    /// The elements, if they are adjacent in the array.
    pub(super) fn as_range(&self) -> Option<Range<usize>> {
        let (mut start, mut len) = (0, 1);
        for (runs, &extent) in iter::zip(&self.axes, &self.shape) {
            let &[run @ Run { count: 1, .. }] = &runs[..] else { return None };
            if len > 1 && run.len < extent {
                return None;
            }
            (start, len) = (start * extent + run.start, len * run.len);
        }
        Some(start..start + len)
    }

    /// The same elements, in a form that can be sent.
    pub(super) fn layout(&self) -> Layout {
        if let Some(range) = self.as_range() {
            return range.into();
        }
        let range = |runs: &Vec<Run>| match runs[..] {
            [Run { start, len, count: 1, .. }] => Some(start..start + len),
            _ => None,
        };
        let ranges: Option<Vec<_>> = self.axes.iter().map(range).collect();
        if let Some(Ok(layout)) = ranges.map(|ranges| Layout::subarray(&self.shape, &ranges)) {
            return layout;
        }
        let mut rows = Vec::new();
        self.for_each_run(&mut |run| rows.push(run));
        match rows[..] {
            [Run { start, len, count, stride }] => Layout::strided(start, count, len, stride),
            _ => Layout::blocks(rows.into_iter().flat_map(Run::ranges)),
        }
    }

    /// Calls `each` with runs of elements, in order.
    pub(super) fn for_each_run(&self, each: &mut dyn FnMut(Run)) {
        if self.len() == 0 {
            return;
        }
        // Trailing axes that are selected whole only lengthen the runs.
        let is_whole = |axis: &usize| self.axes[*axis] == [Run::single(0, self.shape[*axis])];
        let last = (1..self.axes.len()).rfind(|axis| !is_whole(axis)).unwrap_or(0);
        self.descend(0, last, 0, each);
    }

    fn descend(&self, axis: usize, last: usize, base: usize, each: &mut dyn FnMut(Run)) {
        let step: usize = self.shape[axis + 1..].iter().product();
        for &run in &self.axes[axis] {
            let start = base + run.start * step;
            if axis == last {
                let stride = if run.count > 1 { run.stride * step } else { 0 };
                each(Run { start, len: run.len * step, stride, ..run });
            } else if let (1, &[inner @ Run { count: 1, .. }]) = (run.count, &self.axes[last][..])
                && axis + 1 == last
            {
                // A face of a box is one call, however short its rows are.
                let unit = step / self.shape[last];
                let (start, len) = (start + inner.start * unit, inner.len * unit);
                each(Run { start, len, count: run.len, stride: step });
            } else {
                indices([run]).for_each(|at| self.descend(axis + 1, last, base + at * step, each));
            }
        }
    }

    /// Copies the selected elements of `array` to the start of `packed`.
    pub(super) fn pack<T: Pod>(&self, array: &[T], packed: &mut [T]) {
        self.pack_bytes(size_of::<T>(), cast_slice(array), cast_slice_mut(packed));
    }

    /// The selected elements of `array`: in place if they are adjacent, or else copied to `spare`.
    pub(super) fn packed<'a, T: Pod>(
        &self,
        array: &'a [T],
        spare: &'a mut Vec<T>,
    ) -> farside_runtime::Result<&'a [T]> {
        if let Some(range) = self.as_range() {
            return Ok(&array[range]);
        }
        let packed = super::scratch::room(spare, self.len())?;
        self.pack(array, packed);
        Ok(packed)
    }

    /// The reverse of [`Selection::pack`].
    pub(super) fn unpack<T: Pod>(&self, packed: &[T], array: &mut [T]) {
        self.unpack_bytes(size_of::<T>(), cast_slice(packed), cast_slice_mut(array));
    }

    fn pack_bytes(&self, unit: usize, array: &[u8], packed: &mut [u8]) {
        let mut at = 0;
        self.for_each_run(&mut |Run { start, len, count, stride }| {
            let block = len * unit;
            copy((&mut packed[at..], block), (&array[start * unit..], stride * unit), count, block);
            at += count * block;
        });
    }

    fn unpack_bytes(&self, unit: usize, packed: &[u8], array: &mut [u8]) {
        let mut at = 0;
        self.for_each_run(&mut |Run { start, len, count, stride }| {
            let block = len * unit;
            copy((&mut array[start * unit..], stride * unit), (&packed[at..], block), count, block);
            at += count * block;
        });
    }
}

/// Copies `count` blocks between slices, each of which comes with its stride.
fn copy(to: (&mut [u8], usize), from: (&[u8], usize), count: usize, block: usize) {
    #[inline(always)]
    fn blocks(to: (&mut [u8], usize), from: (&[u8], usize), count: usize, block: usize) {
        for nth in 0..count {
            copy::slice(&mut to.0[nth * to.1..][..block], &from.0[nth * from.1..][..block]);
        }
    }
    // A constant length makes each copy one move.
    match block {
        4 => blocks(to, from, count, 4),
        8 => blocks(to, from, count, 8),
        16 => blocks(to, from, count, 16),
        _ if from.1 < 2 * block => blocks(to, from, count, block),
        // The processor's own prefetching does not jump from one row to the next.
        _ => (0..count).for_each(|nth| {
            let next = from.0.get((nth + 1) * from.1..).unwrap_or_default();
            next.iter()
                .take(block.min(1024))
                .step_by(CACHE_LINE)
                .for_each(|it| prefetch_to_write(it));
            copy::slice(&mut to.0[nth * to.1..][..block], &from.0[nth * from.1..][..block]);
        }),
    }
}

/// Calls `each` with every way to choose one item from each list, the last varying fastest.
pub(super) fn for_each_choice<I, E>(
    lists: &[Vec<I>],
    mut each: impl FnMut(&[&I]) -> Result<(), E>,
) -> Result<(), E> {
    let Some(mut chosen) = lists.iter().map(|list| list.first()).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let mut places = vec![0; lists.len()];
    loop {
        each(&chosen)?;
        let Some(turning) = (0..lists.len()).rfind(|&nth| places[nth] + 1 < lists[nth].len())
        else {
            return Ok(());
        };
        places[turning] += 1;
        places[turning + 1..].fill(0);
        (turning..lists.len()).for_each(|nth| chosen[nth] = &lists[nth][places[nth]]);
    }
}
