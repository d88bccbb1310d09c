//! Boxes of elements. Each owner's share travels as one description.

use std::{array, ops::Range};

use bytemuck::Pod;
use farside_dsm::{Layout, Op, Scalar};
use farside_runtime::{Result, error::argument};
use ndarray::ArrayView;

use super::{Access, block::Block, shares::Shares};
use crate::array::{Dim, Shape, geometry::Piece, part::dim, scratch::buffer};

/// From this many bytes, saving a copy is worth more than overlapping a round trip.
const DIRECT_BYTES: usize = 256 << 10;

/// Up to this many rows are quicker to copy one by one than to describe, in mapped memory.
const FEW_ROWS: usize = 16;

/// A *patch* is a range on each axis. A slice holds a patch's elements in row-major order.
impl<T: Pod + Send + Sync, const N: usize> Access<'_, '_, T, N> {
    /// Fills `out` from a patch. Its owners are asked at the same time.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # use farside_onesided::{Job, Result, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut array = Array::<u32, 2>::new(&job, [4, 4], &Distribution::block())?;
    /// array.fence(|access| access.put([0..2, 1..3], &[1, 2, 3, 4]))?;
    /// array.fence(|access| access.accumulate([1..2, 0..2], Op::Sum, &[10, 10]))?;
    /// array.fence(|access| {
    ///     let mut row = [0; 4];
    ///     access.get([1..2, 0..4], &mut row)?;
    ///     assert_eq!(row, [10, 13, 4, 0]);
    ///
    ///     let column: Vec<u32> = access.iter([0..4, 2..3])?.collect::<Result<_>>()?;
    ///     assert_eq!(column, [2, 4, 0, 0]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn get(&self, patch: [Range<usize>; N], out: &mut [T]) -> Result<()> {
        let Some(block) = Block::new(self.partition, &patch, out.len()) else {
            return self.get_pieces(&patch, out);
        };
        if block.is_contiguous() {
            return self.epoch.get(block.rank, block.start, out);
        }
        if !self.is_observed
            && block.rows() <= FEW_ROWS
            && let Some(part) = self.epoch.direct(block.rank)?
        {
            // Unlike the copy, this fails if the owner is gone.
            self.epoch.get(block.rank, block.start, &mut out[..1])?;
            if block.copy_from(&part, out) {
                return Ok(());
            }
        }
        self.get_block(block, out)
    }

    #[inline(never)]
    #[track_caller]
    fn get_block(&self, block: Block<N>, out: &mut [T]) -> Result<()> {
        let whole = Layout::from(0..out.len());
        self.epoch.get_layout(block.rank, block.start, &block.layout()?, out, &whole)
    }

    #[inline(never)]
    #[track_caller]
    fn get_pieces(&self, patch: &[Range<usize>], out: &mut [T]) -> Result<()> {
        let pieces = self.pieces(patch, out.len())?;
        let (mut shares, mut direct, is_alone) =
            (Shares::new(self.pool), Vec::new(), pieces.len() == 1);
        for piece in pieces {
            match piece.here.as_range() {
                Some(range) if is_alone || range.len() >= DIRECT_BYTES / size_of::<T>() => {
                    direct.push((piece.rank, piece.there.layout(), Layout::from(range)));
                }
                _ => shares.start(&self.epoch, piece)?,
            }
        }
        for (rank, at, own) in direct {
            self.epoch.get_layout(rank, 0, &at, out, &own)?;
        }
        shares.unpack(out)
    }

    /// Writes `data` to a patch. It returns once `data` may be reused.
    #[track_caller]
    pub fn put(&self, patch: [Range<usize>; N], data: &[T]) -> Result<()> {
        if let Some(block) = Block::new(self.partition, &patch, data.len()) {
            let whole = Layout::from(0..data.len());
            return self.epoch.put_layout(block.rank, block.start, &block.layout()?, data, &whole);
        }
        let mut spare = Vec::new();
        for piece in self.pieces(&patch, data.len())? {
            let packed = piece.here.packed(data, &mut spare)?;
            let whole = Layout::from(0..packed.len());
            self.epoch.put_layout(piece.rank, 0, &piece.there.layout(), packed, &whole)?;
        }
        Ok(())
    }

    /// [`Access::get`] into a new array.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution, ndarray}};
    /// # let job = Job::join()?;
    /// let mut array = Array::<u32, 2>::new(&job, [4, 4], &Distribution::block())?;
    /// let tile = ndarray::array![[1, 2], [3, 4]];
    /// array.fence(|access| access.put_view([2, 2], tile.t()))?;
    /// assert_eq!(array.fence(|access| access.get_array([2..4, 2..4]))?, tile.t());
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn get_array(&self, patch: [Range<usize>; N]) -> Result<ndarray::Array<T, Dim<N>>>
    where
        [usize; N]: Shape,
    {
        let mut elements = buffer(self.partition.0.measure(&patch)?)?;
        let shape: Dim<N> = dim(&patch.each_ref().map(Range::len));
        self.get(patch, &mut elements)?;
        Ok(ndarray::Array::from_shape_vec(shape, elements).expect("the patch was measured"))
    }

    /// [`Access::put`] to the patch that begins at `corner` and has the shape of `data`.
    #[track_caller]
    pub fn put_view(&self, corner: [usize; N], data: ArrayView<'_, T, Dim<N>>) -> Result<()>
    where
        [usize; N]: Shape,
    {
        let shape = data.shape();
        if shape.len() != N {
            return Err(argument(format!("a view of shape {shape:?} does not have {N} axes")));
        }
        let patch = array::from_fn(|axis| corner[axis]..corner[axis].saturating_add(shape[axis]));
        if let Some(elements) = data.as_slice() {
            return self.put(patch, elements);
        }
        let mut elements = buffer(self.partition.0.measure(&patch)?)?;
        elements.iter_mut().zip(&data).for_each(|(to, from)| *to = *from);
        self.put(patch, &elements)
    }

    /// Ranks begin with different owners, so that they do not all wait for the same one.
    pub(super) fn pieces(&self, patch: &[Range<usize>], len: usize) -> Result<Vec<Piece>> {
        let mut pieces = self.partition.0.pieces(patch, len)?;
        let first = pieces.iter().position(|piece| piece.rank > self.team.rank());
        pieces.rotate_left(first.unwrap_or(0));
        Ok(pieces)
    }
}

impl<T: Scalar, const N: usize> Access<'_, '_, T, N> {
    /// Combines `data` into a patch. It is atomic for each element against accumulates and atomics,
    /// and returns once `data` may be reused.
    #[track_caller]
    pub fn accumulate(&self, patch: [Range<usize>; N], op: Op, data: &[T]) -> Result<()> {
        op.check::<T>()?;
        if let Some(block) = Block::new(self.partition, &patch, data.len()) {
            let (at, whole) = (block.layout()?, Layout::from(0..data.len()));
            return self.epoch.accumulate_layout(block.rank, block.start, &at, op, data, &whole);
        }
        let mut spare = Vec::new();
        for piece in self.pieces(&patch, data.len())? {
            let packed = piece.here.packed(data, &mut spare)?;
            let (at, whole) = (piece.there.layout(), Layout::from(0..packed.len()));
            self.epoch.accumulate_layout(piece.rank, 0, &at, op, packed, &whole)?;
        }
        Ok(())
    }

    /// Adds `alpha` times `data` to a patch, as [`Access::accumulate`] does.
    #[track_caller]
    pub fn accumulate_scaled(&self, patch: [Range<usize>; N], alpha: T, data: &[T]) -> Result<()> {
        let mut scaled = buffer(data.len())?;
        scaled.iter_mut().zip(data).for_each(|(to, from)| *to = from.combine(Op::Product, alpha));
        self.accumulate(patch, Op::Sum, &scaled)
    }
}
