//! Where a rank's elements lie in a row-major file.

use std::{array, io, ops::Range};

use farside_runtime::Result;

use crate::array::{Distribution, Split, geometry::Geometry, selection::Selection};

/// Shorter reads and writes cost more than copying the array into [`slabs`] does.
pub(super) const LEAST_BYTES: usize = 4096;
/// The same for writes that each wait for a server's disk.
pub(super) const LEAST_SYNCHRONOUS_BYTES: usize = 64 << 10;

/// A distribution in which each rank's elements lie in few, long stretches of the file.
pub(super) fn slabs<const N: usize>(shape: [usize; N], ranks: usize) -> Result<Geometry> {
    let longest = (0..N).rev().max_by_key(|&axis| shape[axis]).unwrap_or(0);
    let cut = shape.iter().position(|&len| len >= ranks).unwrap_or(longest);
    let splits = array::from_fn(|axis| if axis == cut { Split::Block } else { Split::Whole });
    Geometry::new(shape, &Distribution::new(splits), ranks)
}

/// Whether the ranks had better read and write their parts as they are than go through `slabs`.
/// `least` is the shortest stretch that is worth it, in elements.
pub(super) fn is_coarse(geometry: &Geometry, slabs: &Geometry, least: usize) -> bool {
    let mut len = 1;
    for axis in geometry.axes.iter().rev() {
        len *= axis.typical_stretch();
        if axis.slots > 1 || axis.ghosts > 0 {
            break;
        }
    }
    geometry == slabs || len >= least
}

/// Calls `each` with the longest stretches that are adjacent both in a rank's storage and in the
/// file: their elements in the one, and the index of the first in the other.
pub(super) fn for_each_extent(
    geometry: &Geometry,
    rank: usize,
    each: &mut dyn FnMut(Range<usize>, usize) -> io::Result<()>,
) -> io::Result<()> {
    let axes = (0..geometry.axes.len()).map(|axis| geometry.runs(rank, axis));
    let mut stored = ranges(&geometry.owned(rank)).into_iter();
    let mut left = 0..0;
    for mut filed in ranges(&Selection::new(geometry.shape(), axes)) {
        while !filed.is_empty() {
            if left.is_empty() {
                left = stored.next().expect("both selections have the rank's elements");
            }
            let len = filed.len().min(left.len());
            each(left.start..left.start + len, filed.start)?;
            (left.start, filed.start) = (left.start + len, filed.start + len);
        }
    }
    Ok(())
}

fn ranges(selection: &Selection) -> Vec<Range<usize>> {
    let mut ranges = Vec::<Range<usize>>::new();
    selection.for_each_run(&mut |run| {
        for range in run.ranges() {
            match ranges.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
    });
    ranges
}
