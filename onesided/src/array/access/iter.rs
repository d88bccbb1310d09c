//! Walking over a patch, and fetching it in bulk.

use std::{iter::FusedIterator, ops::Range};

use bytemuck::Pod;
use farside_runtime::Result;

use super::Access;

/// The most that one fetch brings.
const CHUNK_BYTES: usize = 256 << 10;

/// The elements of a patch, in row-major order: see [`Access::iter`].
#[derive(Debug)]
pub struct Iter<'a, 'scope, 'env, T, const N: usize> {
    access: &'a Access<'scope, 'env, T, N>,
    patch: [Range<usize>; N],
    /// The first element that has not been fetched.
    corner: Option<[usize; N]>,
    chunk: Vec<T>,
    taken: usize,
}

impl<'scope, 'env, T: Pod + Send + Sync, const N: usize> Access<'scope, 'env, T, N> {
    /// The elements of a patch in row-major order, fetched up to 256 KiB at a time. It ends after
    /// an error.
    pub fn iter(&self, patch: [Range<usize>; N]) -> Result<Iter<'_, 'scope, 'env, T, N>> {
        let len = self.partition.0.measure(&patch)?;
        let corner = (len > 0).then(|| patch.each_ref().map(|range| range.start));
        Ok(Iter { access: self, patch, corner, chunk: Vec::new(), taken: 0 })
    }
}

impl<T: Pod + Send + Sync, const N: usize> Iter<'_, '_, '_, T, N> {
    /// Fetches the largest box that begins at `corner`, fits, and leaves no gap in the order.
    #[track_caller]
    fn fetch(&mut self, corner: [usize; N]) -> Result<()> {
        let most = (CHUNK_BYTES / size_of::<T>()).max(1);
        let (mut chunk, mut len, mut cut) = (corner.map(|index| index..index + 1), 1, 0);
        for axis in (0..N).rev() {
            chunk[axis].end = self.patch[axis].end.min(corner[axis] + most / len);
            (len, cut) = (len * chunk[axis].len(), axis);
            if chunk[axis] != self.patch[axis] {
                break;
            }
        }
        let mut next = corner;
        let turning = (0..=cut).rfind(|&axis| chunk[axis].end < self.patch[axis].end);
        self.corner = turning.map(|turning| {
            next[turning] = chunk[turning].end;
            (turning + 1..N).for_each(|axis| next[axis] = self.patch[axis].start);
            next
        });
        self.chunk.resize(len, T::zeroed());
        self.taken = 0;
        self.access.get(chunk, &mut self.chunk)
    }
}

impl<T: Pod + Send + Sync, const N: usize> Iterator for Iter<'_, '_, '_, T, N> {
    type Item = Result<T>;

    #[inline]
    #[track_caller]
    fn next(&mut self) -> Option<Result<T>> {
        if self.taken == self.chunk.len()
            && let Err(error) = self.fetch(self.corner?)
        {
            (self.corner, self.taken) = (None, self.chunk.len());
            return Some(Err(error));
        }
        self.taken += 1;
        Some(Ok(self.chunk[self.taken - 1]))
    }
}

impl<T: Pod + Send + Sync, const N: usize> FusedIterator for Iter<'_, '_, '_, T, N> {}
