//! The fast path of a patch that has one owner. It allocates nothing.

use std::ops::Range;

use farside_dsm::Layout;
use farside_runtime::Result;

use crate::array::Partition;

/// A patch that lies in one rank's storage, and has elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block<const N: usize> {
    pub(super) rank: usize,
    /// Where its first element is stored.
    pub(super) start: usize,
    /// The same for its last.
    last: usize,
    len: usize,
    counts: [usize; N],
    /// The shape of the storage.
    extents: [usize; N],
}

impl<const N: usize> Block<N> {
    /// `None` for any other patch, and for one that is wrong or does not have `len` elements.
    #[inline(always)]
    pub(super) fn new(
        partition: &Partition<N>,
        patch: &[Range<usize>; N],
        len: usize,
    ) -> Option<Self> {
        let mut block =
            Self { rank: 0, start: 0, last: 0, len: 1, counts: [0; N], extents: [0; N] };
        for (nth, axis) in partition.0.axes[..N].iter().enumerate() {
            let Range { start, end } = patch[nth];
            if start >= end || end > axis.len {
                return None;
            }
            let (count, (slot, local)) = (end - start, axis.locate(start));
            if count > axis.stretch(start, (slot, local)) {
                return None;
            }
            let extent = axis.count(slot) + 2 * axis.ghosts;
            block.rank = block.rank * axis.slots + slot;
            block.start = block.start * extent + axis.ghosts + local;
            block.last = block.last * extent + axis.ghosts + local + count - 1;
            block.len *= count;
            (block.counts[nth], block.extents[nth]) = (count, extent);
        }
        (block.len == len).then_some(block)
    }

    /// Whether its elements are adjacent in the storage.
    #[inline(always)]
    pub(super) fn is_contiguous(&self) -> bool {
        self.last - self.start + 1 == self.len
    }

    /// How many ranges it has on the last axis.
    #[inline(always)]
    pub(super) fn rows(&self) -> usize {
        self.counts[..N - 1].iter().product()
    }

    /// Where each row is stored, and its place among the block's elements.
    #[inline(always)]
    pub(super) fn each_row(self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (len, mut index, mut next) = (self.counts[N - 1], [0; N], self.start);
        (0..self.rows()).map(move |nth| {
            let (start, mut stride) = (next, 1);
            for axis in (0..N - 1).rev() {
                stride *= self.extents[axis + 1];
                (index[axis], next) = (index[axis] + 1, next + stride);
                if axis == 0 || index[axis] < self.counts[axis] {
                    break;
                }
                (index[axis], next) = (0, next - self.counts[axis] * stride);
            }
            (start, nth * len..(nth + 1) * len)
        })
    }

    /// Its elements, counted from [`Block::start`].
    pub(super) fn layout(&self) -> Result<Layout> {
        Ok(match (&self.counts[..], &self.extents[..]) {
            _ if self.is_contiguous() => Layout::contiguous(0, self.len),
            (&[rows, row], &[_, stride]) => Layout::strided(0, rows, row, stride),
            _ => Layout::subarray(&self.extents, &self.counts.map(|count| 0..count))?,
        })
    }
}
