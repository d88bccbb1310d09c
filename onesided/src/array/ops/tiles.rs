//! Cutting a rank's part into tiles that each have one owner in another array, and fit in cache.

use std::{iter, ops::Range};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use farside_os::cpu::copy;
use farside_runtime::Result;

use crate::array::{
    axis::Axis,
    geometry::{Geometry, Piece},
    selection::{Run, Selection, for_each_choice},
};

/// A tile and its transposed copy stay in the second-level cache.
const TILE_BYTES: usize = 128 << 10;

/// How the axes of the source go with those of the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Same,
    Reversed,
}

impl Order {
    /// The axis, of `axes`, that goes with `axis`.
    pub(super) fn turn(self, axis: usize, axes: usize) -> usize {
        if self == Self::Same { axis } else { axes - 1 - axis }
    }
}

/// Indices of one axis that the source has on this rank, and the target in one slot.
#[derive(Clone, Debug, Default)]
pub(super) struct Strip {
    pub(super) slot: usize,
    /// In the source's storage.
    pub(super) here: Vec<Run>,
    /// In the target's.
    pub(super) there: Vec<Run>,
    len: usize,
}

/// Divides the indices that `source` has of `range` in `slot` among the slots of `target`, where the
/// range begins at `corner`. A strip has at most `most`.
pub(super) fn strips(
    (source, range): (&Axis, &Range<usize>),
    slot: usize,
    (target, corner): (&Axis, usize),
    most: usize,
) -> Vec<Strip> {
    let (mut full, mut open) = (Vec::new(), vec![Strip::default(); target.slots]);
    let share = source.share(slot, range);
    let mut here = source.ghosts + share.start;
    for indices in source.runs(slot, share, range.start).into_iter().flat_map(Run::ranges) {
        let (mut start, end) = (corner + indices.start, corner + indices.end);
        while start < end {
            let (slot, local) = target.locate(start);
            let strip = &mut open[slot];
            let len = target.stretch(start, (slot, local)).min(end - start).min(most - strip.len);
            Run::append(&mut strip.here, here, len);
            Run::append(&mut strip.there, target.ghosts + local, len);
            (strip.slot, strip.len, here, start) = (slot, strip.len + len, here + len, start + len);
            if strip.len == most {
                full.push(std::mem::take(strip));
            }
        }
    }
    full.extend(open.into_iter().filter(|strip| strip.len > 0));
    full
}

/// Calls `each` with tiles that together cover what `rank` owns of a patch of `source`, which is
/// to fill one of `target`.
pub(super) fn for_each_tile(
    rank: usize,
    (source, from): (&Geometry, &[Range<usize>]),
    (target, to): (&Geometry, &[Range<usize>]),
    order: Order,
    element_size: usize,
    each: &mut dyn FnMut(Piece) -> Result<()>,
) -> Result<()> {
    let Some(slots) = source.slots(rank) else { return Ok(()) };
    let (last, local) = (slots.len() - 1, source.owned_of(rank, from).counts());
    if local.contains(&0) {
        return Ok(());
    }
    let turn = |axis: usize| order.turn(axis, last + 1);
    let sides = tile_shape(&local, order, (TILE_BYTES / element_size).max(1));
    let mut lists: Vec<_> = (0..=last)
        .map(|axis| {
            let theirs = (&target.axes[turn(axis)], to[turn(axis)].start);
            strips((&source.axes[axis], &from[axis]), slots[axis], theirs, sides[axis])
        })
        .collect();
    // Ranks begin at different places, so that they do not all write to the same one at once.
    let first = lists[0].len() * rank / source.ranks;
    lists[0].rotate_left(first);
    let shape = source.storage_shape(rank);
    for_each_choice(&lists, |strips| {
        let turned = || (0..=last).map(|axis| strips[turn(axis)]);
        let rank = target.rank_at(turned().map(|strip| strip.slot));
        each(Piece {
            rank,
            there: Selection::new(target.storage_shape(rank), turned().map(|it| it.there.clone())),
            here: Selection::new(shape.clone(), strips.iter().map(|it| it.here.clone())),
        })
    })
}

/// About `room` elements, in rows that are long in both arrays.
fn tile_shape(local: &[usize], order: Order, mut room: usize) -> Vec<usize> {
    let mut sides = vec![1; local.len()];
    let kept =
        if order == Order::Reversed && local.len() > 1 { local[0].min(room.isqrt()) } else { 1 };
    room /= kept;
    for (side, &len) in iter::zip(&mut sides, local).skip(1).rev() {
        *side = len.min(room);
        room /= *side;
    }
    sides[0] = room * kept;
    sides
}

/// Copies a row-major array of `shape` into one with its axes reversed.
pub(super) fn reverse_axes<T: Pod>(from: &[T], shape: &[usize], to: &mut [T]) {
    let &[rows, ref middle @ .., columns] = shape else {
        return copy::slice(cast_slice_mut(to), cast_slice(from));
    };
    let planes: usize = middle.iter().product();
    for plane in 0..planes {
        let digits = |(turned, rest), len: &usize| (turned * len + rest % len, rest / len);
        let (turned, _) = middle.iter().rev().fold((0, plane), digits);
        let from = (&from[plane * columns..], planes * columns);
        transpose(from, [rows, columns], (&mut to[turned * rows..], planes * rows));
    }
}

/// Each slice comes with the distance between its rows. A band of rows at a time gives whole cache
/// lines of the result.
fn transpose<T: Copy>(from: (&[T], usize), [rows, columns]: [usize; 2], to: (&mut [T], usize)) {
    const BAND: usize = 8;
    let row = |nth: usize| &from.0[nth * from.1..][..columns];
    let banded = rows - rows % BAND;
    for first in (0..banded).step_by(BAND) {
        let band: [_; BAND] = std::array::from_fn(|nth| row(first + nth));
        for column in 0..columns {
            let line = &mut to.0[column * to.1 + first..][..BAND];
            iter::zip(line, &band).for_each(|(to, from)| *to = from[column]);
        }
    }
    for nth in banded..rows {
        row(nth).iter().enumerate().for_each(|(column, from)| to.0[column * to.1 + nth] = *from);
    }
}
