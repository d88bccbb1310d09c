//! The fast path of a patch that has one owner. It allocates nothing.

use std::ops::Range;

use bytemuck::Pod;
use farside_dsm::Layout;
use farside_os::cpu::copy::transfer;
use farside_runtime::Result;

use crate::{array::Partition, window::Direct};

/// Up to this many elements are quicker to move one by one than by a call.
const SHORT_ROW: usize = 6;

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
    #[cfg_attr(not(debug_assertions), inline(always))]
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
            let count = end - start;
            let (slot, local, owned) = axis.locate_range(start, count)?;
            let extent = owned + 2 * axis.ghosts;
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

    /// Copies it out of its owner's `part`, unseen by the checker and the meter. Returns false,
    /// having done nothing, if it does not fit `part` and `out`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn copy_from<T: Pod + Send + Sync>(
        &self,
        part: &Direct<'_, '_, T>,
        out: &mut [T],
    ) -> bool {
        if self.last >= part.len() || self.len != out.len() {
            return false;
        }
        let (len, mut index, mut start) = (self.counts[N - 1], [0; N], self.start);
        let (first, mut rest) = (part.as_ptr().cast::<T>(), out);
        while let Some(row) = rest.split_off_mut(..len) {
            // SAFETY: each row lies between `start` and `last`, so in the part, which is mapped
            // while `part` lives. The copy tolerates other ranks' writes, and any bytes are a `T`.
            unsafe { copy_row(first.add(start).as_ptr(), row) };
            let mut stride = 1;
            for axis in (0..N - 1).rev() {
                stride *= self.extents[axis + 1];
                (index[axis], start) = (index[axis] + 1, start + stride);
                if axis == 0 || index[axis] < self.counts[axis] {
                    break;
                }
                (index[axis], start) = (0, start - self.counts[axis] * stride);
            }
        }
        true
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

/// # Safety
/// `from` must be readable for the length of `row`.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn copy_row<T: Pod>(from: *const T, row: &mut [T]) {
    let to = row.as_mut_ptr();
    // SAFETY: the caller's promise, and each copy stays within the length of `row`.
    unsafe {
        // `transfer` has one instruction for these sizes.
        if matches!(size_of::<T>(), 4 | 8 | 16) && row.len() <= SHORT_ROW {
            for nth in 0..row.len() {
                transfer(to.add(nth).cast(), from.add(nth).cast(), size_of::<T>());
            }
        } else {
            transfer(to.cast(), from.cast(), size_of_val(row));
        }
    }
}
