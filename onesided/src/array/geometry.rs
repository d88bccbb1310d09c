//! Where the elements of an array lie, whatever their type and however many axes there are.
//!
//! A rank's *storage* is its part of the window: its elements and their ghost cells, row-major.

use std::{iter, ops::Range};

use farside_runtime::{Result, check::Indices, error::argument};

use super::{
    axis::Axis,
    distribution::{Distribution, Split},
    selection::{Run, Selection, for_each_choice},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Geometry {
    pub(super) axes: Vec<Axis>,
    /// The size of the team.
    pub(super) ranks: usize,
}

/// What one rank has of a patch, or is sent of another array.
#[derive(Debug)]
pub(super) struct Piece {
    pub(super) rank: usize,
    /// In that rank's storage.
    pub(super) there: Selection,
    /// In the caller's elements.
    pub(super) here: Selection,
}

impl Geometry {
    pub(super) fn new<const N: usize>(
        shape: [usize; N],
        distribution: &Distribution<N>,
        ranks: usize,
    ) -> Result<Self> {
        let Distribution { splits, grid, ghosts, periodic } = distribution;
        let grid = grid.map_or_else(|| choose_grid(splits, ranks), Vec::from);
        check_sizes(&shape, ghosts, &grid, ranks)?;
        let axes = (0..N).map(|nth| {
            Axis::new(shape[nth], &splits[nth], grid[nth], ghosts[nth], periodic[nth])
                .map_err(|problem| argument(format!("axis {nth} {problem}")))
        });
        Ok(Self { axes: axes.collect::<Result<_>>()?, ranks })
    }

    /// The same owners, without ghost cells.
    pub(super) fn bare(&self) -> Self {
        Self { axes: self.axes.iter().map(Axis::bare).collect(), ranks: self.ranks }
    }

    pub(super) fn has_same_owners(&self, other: &Self) -> bool {
        iter::zip(&self.axes, &other.axes).all(|(ours, theirs)| ours.has_same_owners(theirs))
    }

    pub(super) fn has_ghosts(&self) -> bool {
        self.axes.iter().any(|axis| axis.ghosts > 0)
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    /// A rank's slot on each axis, if it is on the grid.
    pub(super) fn slots(&self, mut rank: usize) -> Option<Vec<usize>> {
        let mut slots = vec![0; self.axes.len()];
        for (slot, axis) in iter::zip(&mut slots, &self.axes).rev() {
            (rank, *slot) = (rank / axis.slots, rank % axis.slots);
        }
        (rank == 0).then_some(slots)
    }

    /// The reverse of [`Geometry::slots`].
    pub(super) fn rank_at(&self, slots: impl IntoIterator<Item = usize>) -> usize {
        iter::zip(&self.axes, slots).fold(0, |rank, (axis, slot)| rank * axis.slots + slot)
    }

    pub(super) fn local_shape(&self, rank: usize) -> Vec<usize> {
        match self.slots(rank) {
            Some(slots) => iter::zip(&self.axes, slots).map(|(axis, it)| axis.count(it)).collect(),
            None => vec![0; self.axes.len()],
        }
    }

    pub(super) fn storage_shape(&self, rank: usize) -> Vec<usize> {
        let mut shape = self.local_shape(rank);
        iter::zip(&mut shape, &self.axes).for_each(|(len, axis)| *len += 2 * axis.ghosts);
        shape
    }

    /// A rank's elements, in its storage.
    pub(super) fn owned(&self, rank: usize) -> Selection {
        let ranges = iter::zip(&self.axes, self.local_shape(rank))
            .map(|(axis, len)| axis.ghosts..axis.ghosts + len);
        Selection::of_box(self.storage_shape(rank), ranges)
    }

    /// A rank's elements of a patch that lies within the array, in its storage.
    pub(super) fn owned_of(&self, rank: usize, patch: &[Range<usize>]) -> Selection {
        let slots = self.slots(rank);
        let ranges = iter::zip(&self.axes, patch).enumerate().map(|(nth, (axis, range))| {
            let local = slots.as_ref().map_or(0..0, |slots| axis.share(slots[nth], range));
            axis.ghosts + local.start..axis.ghosts + local.end
        });
        Selection::of_box(self.storage_shape(rank), ranges)
    }

    /// A rank's indices on one axis.
    pub(super) fn runs(&self, rank: usize, axis: usize) -> Vec<Run> {
        let (Some(slots), Some(it)) = (self.slots(rank), self.axes.get(axis)) else {
            return Vec::new();
        };
        it.all_runs(slots[axis])
    }

    /// What a rank stores of each axis, for the checker.
    pub(super) fn indices(&self, rank: usize) -> Vec<Indices> {
        let of_axis = |(nth, axis): (usize, &Axis)| {
            let runs = self.runs(rank, nth).into_iter();
            let runs = runs.map(|Run { start, len, count, stride }| [start, len, count, stride]);
            Indices { ghosts: axis.ghosts, runs: runs.collect() }
        };
        self.axes.iter().enumerate().map(of_axis).collect()
    }

    /// How many elements a patch has, if it lies within the array.
    pub(super) fn measure(&self, patch: &[Range<usize>]) -> Result<usize> {
        if iter::zip(patch, &self.axes).all(|(it, axis)| it.start <= it.end && it.end <= axis.len) {
            return Ok(patch.iter().map(Range::len).product());
        }
        let shape = self.shape();
        Err(argument(format!("the patch {patch:?} is not within an array of shape {shape:?}")))
    }

    /// Divides a patch among its owners. It must have `len` elements.
    pub(super) fn pieces(&self, patch: &[Range<usize>], len: usize) -> Result<Vec<Piece>> {
        let needed = self.measure(patch)?;
        if needed != len {
            return Err(argument(format!(
                "the patch {patch:?} has {needed} elements, but the slice has {len}; make them equal"
            )));
        }
        let shares = iter::zip(&self.axes, patch).map(|(axis, range)| {
            let shares = axis.slots_of(range).map(|slot| (slot, axis.share(slot, range)));
            shares.filter(|(_, local)| !local.is_empty()).collect()
        });
        let mut pieces = Vec::new();
        for_each_choice(&shares.collect::<Vec<Vec<_>>>(), |shares| -> Result<()> {
            let rank = self.rank_at(shares.iter().map(|share| share.0));
            let there = iter::zip(&self.axes, shares)
                .map(|(axis, (_, local))| axis.ghosts + local.start..axis.ghosts + local.end);
            let here = iter::zip(&self.axes, shares)
                .zip(patch)
                .map(|((axis, (slot, local)), range)| axis.runs(*slot, local.clone(), range.start));
            pieces.push(Piece {
                rank,
                there: Selection::of_box(self.storage_shape(rank), there),
                here: Selection::new(patch.iter().map(Range::len).collect(), here),
            });
            Ok(())
        })?;
        Ok(pieces)
    }
}

/// After this, no product of lengths overflows, even in an array that is empty.
fn check_sizes(shape: &[usize], ghosts: &[usize], grid: &[usize], ranks: usize) -> Result<()> {
    let on_grid = grid.iter().try_fold(1_usize, |all, &slots| all.checked_mul(slots));
    if on_grid.is_none_or(|on_grid| on_grid == 0 || on_grid > ranks) {
        return Err(argument(format!(
            "a grid of {grid:?} does not suit a team of {ranks}; give it from 1 to {ranks} ranks"
        )));
    }
    let cells = iter::zip(shape, ghosts).try_fold(1_usize, |all, (len, ghosts)| {
        all.checked_mul(ghosts.checked_mul(2)?.checked_add(*len)?.max(1))
    });
    if cells.is_none_or(|cells| cells > isize::MAX as usize) {
        return Err(argument(format!(
            "a shape of {shape:?} with {ghosts:?} ghost cells is too large to count; make it smaller"
        )));
    }
    Ok(())
}

fn choose_grid(splits: &[Split], ranks: usize) -> Vec<usize> {
    let given = |split: &Split| match split {
        Split::Whole => Some(1),
        Split::Sizes(sizes) => Some(sizes.len()),
        _ => None,
    };
    let taken = splits.iter().filter_map(given).fold(1, usize::saturating_mul);
    let free = splits.iter().filter(|split| given(split).is_none()).count();
    let mut factors = even_factors((ranks / taken.max(1)).max(1), free, usize::MAX);
    let mut next = || factors.as_mut().and_then(Vec::pop).unwrap_or(1);
    splits.iter().map(|split| given(split).unwrap_or_else(&mut next)).collect()
}

/// `count` factors of `product`, none above `most`, in falling order and with the least first one.
fn even_factors(product: usize, count: usize, most: usize) -> Option<Vec<usize>> {
    if count == 0 {
        return (product == 1).then(Vec::new);
    }
    (1..=product.min(most)).filter(|&first| product.is_multiple_of(first)).find_map(|first| {
        Some([vec![first], even_factors(product / first, count - 1, first)?].concat())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_grid_is_even_and_leaves_given_axes_alone() {
        use Split::{Block, Cyclic, Sizes, Whole};
        assert_eq!(choose_grid(&[Block, Block], 2), [1, 2]);
        assert_eq!(choose_grid(&[Block, Cyclic], 72), [8, 9]);
        assert_eq!(choose_grid(&[Block, Whole, Block, Block], 60), [3, 1, 4, 5]);
        assert_eq!(choose_grid(&[Block, Sizes(vec![4, 4])], 7), [3, 2]);
        assert_eq!(choose_grid(&[Whole], 7), [1]);
    }
}
