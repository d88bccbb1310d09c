//! A layout laid over bytes: walking it, and describing parts of it to a peer.
//!
//! A *position* counts bytes along the layout, as if its elements were packed end to end.

use std::ops::Range;

use farside_os::cpu::copy;

use super::{Axis, Layout, Run, Shape};
use crate::codec::{MAX_VARINT, Reader, put_varint};

/// A [`Layout`] over an array in a segment.
#[derive(Clone, Copy, Debug)]
pub struct Placement<'a> {
    /// Which elements.
    pub layout: &'a Layout,
    /// The offset of element 0, in bytes.
    pub base: usize,
    /// The size of an element, in bytes.
    pub unit: usize,
}

/// Evenly spaced blocks of bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub(crate) offset: usize,
    pub(crate) block: usize,
    pub(crate) count: usize,
    pub(crate) stride: usize,
}

impl Row {
    fn single(offset: usize, block: usize) -> Self {
        Self { offset, block, count: 1, stride: 0 }
    }

    #[inline]
    pub(crate) fn starts(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |nth| self.offset + nth * self.stride)
    }
}

const GRID: u8 = 0;
const LIST: u8 = 1;

impl Placement<'_> {
    /// Fills `out` from `array`, along the layout from `position` on. `None` if that does not fit.
    pub fn pack(&self, array: &[u8], position: usize, mut out: &mut [u8]) -> Option<()> {
        self.for_each_row(position..position.checked_add(out.len())?, |row| {
            row.starts().try_for_each(|start| {
                copy::slice(out.split_off_mut(..row.block)?, array.get(start..start + row.block)?);
                Some(())
            })
        })
    }

    /// The reverse of [`Placement::pack`].
    pub fn unpack(&self, array: &mut [u8], position: usize, mut data: &[u8]) -> Option<()> {
        self.for_each_row(position..position.checked_add(data.len())?, |row| {
            row.starts().try_for_each(|start| {
                copy::slice(array.get_mut(start..start + row.block)?, data.split_off(..row.block)?);
                Some(())
            })
        })
    }

    /// The bytes of all its elements, if they all end before `limit` and can be counted.
    #[inline]
    pub(crate) fn size_within(&self, limit: usize) -> Option<usize> {
        let end = self.layout.span.end.checked_mul(self.unit)?.checked_add(self.base)?;
        let size = self.layout.len.checked_mul(self.unit)?;
        (end <= limit && end.max(size) < usize::MAX).then_some(size)
    }

    /// Walks the bytes at `positions` in order, and stops if `each` gives `None`.
    #[inline]
    pub(crate) fn for_each_row(
        &self,
        mut positions: Range<usize>,
        mut each: impl FnMut(Row) -> Option<()>,
    ) -> Option<()> {
        self.size_within(usize::MAX).filter(|&size| positions.end <= size)?;
        let mut next_block = None;
        while !positions.is_empty() {
            let row = match &self.layout.shape {
                Shape::Grid { block, axes } => self.grid_row(*block, axes, &positions),
                Shape::List(blocks) => {
                    let begun = |block: &Run| block.position * self.unit <= positions.start;
                    let nth = next_block.unwrap_or_else(|| blocks.partition_point(begun) - 1);
                    next_block = Some(nth + 1);
                    self.list_row(blocks[nth], &positions)
                }
            };
            each(row)?;
            positions.start += row.block * row.count;
        }
        Some(())
    }

    #[inline]
    fn grid_row(&self, block: usize, axes: &[Axis], positions: &Range<usize>) -> Row {
        let mut offset = self.base + self.layout.span.start * self.unit;
        let Some(inner) = axes.first() else {
            return Row::single(offset + positions.start, positions.len());
        };
        let (block, stride) = (block * self.unit, inner.stride * self.unit);
        // Most walks are of a whole layout, whose first row takes no division to find.
        if positions.start == 0 && positions.end >= block * inner.count {
            return Row { offset, block, count: inner.count, stride };
        }
        let (mut nth, within) = (positions.start / block, positions.start % block);
        let left_in_row = inner.count - nth % inner.count;
        for axis in axes {
            offset += nth % axis.count * axis.stride * self.unit;
            nth /= axis.count;
        }
        if within > 0 || positions.len() < block {
            return Row::single(offset + within, positions.len().min(block - within));
        }
        let count = left_in_row.min(positions.len() / block);
        Row { offset, block, count, stride }
    }

    #[inline]
    fn list_row(&self, block: Run, positions: &Range<usize>) -> Row {
        let within = positions.start - block.position * self.unit;
        let len = positions.len().min(block.len * self.unit - within);
        Row::single(self.base + block.start * self.unit + within, len)
    }

    /// Describes as many of `positions` as `room` allows, and returns how many that is. With
    /// `carried`, their data counts against the room too, and is cut at a multiple of 16 bytes,
    /// so never within a scalar.
    pub(crate) fn describe(
        &self,
        positions: Range<usize>,
        room: usize,
        carried: bool,
        out: &mut Vec<u8>,
    ) -> usize {
        let fitting = |used: usize, len: usize| match carried {
            true => len.min(room.saturating_sub(used) & !15),
            false => len,
        };
        let put = |out: &mut Vec<u8>, value: usize| put_varint(out, value as u64);
        out.clear();
        if let Shape::Grid { block, axes } = &self.layout.shape {
            out.push(GRID);
            put(out, positions.start);
            put(out, self.base + self.layout.span.start * self.unit);
            put(out, block * self.unit);
            axes.iter()
                .flat_map(|axis| [axis.count, axis.stride * self.unit])
                .for_each(|it| put(out, it));
            return fitting(out.len(), positions.len());
        }
        out.push(LIST);
        let mut described = 0;
        self.for_each_row(positions, |row| {
            let used = out.len() + 2 * MAX_VARINT + if carried { described } else { 0 };
            let len = Some(fitting(used, row.block)).filter(|&len| len > 0 && used <= room)?;
            put(out, row.offset);
            put(out, len);
            described += len;
            (len == row.block).then_some(())
        });
        described
    }
}

/// What [`Placement::describe`] wrote: a layout of bytes, and where in it to begin.
#[derive(Debug)]
pub(crate) struct Described {
    layout: Layout,
    pub(crate) position: usize,
}

impl Described {
    pub(crate) fn contiguous(offset: usize, len: usize) -> Self {
        Self { layout: Layout::contiguous(offset, len), position: 0 }
    }

    pub(crate) fn read(description: &[u8]) -> Option<Self> {
        let mut reader = Reader(description);
        let grid = match reader.byte()? {
            GRID => Some((reader.size()?, reader.size()?, reader.size()?)),
            LIST => None,
            _ => return None,
        };
        let mut pairs = Vec::new();
        while !reader.0.is_empty() {
            pairs.push((reader.size()?, reader.size()?));
        }
        let Some((position, start, block)) = grid else {
            return Some(Self { layout: Layout::list(pairs.into_iter()), position: 0 });
        };
        let axes = pairs.into_iter().map(|(count, stride)| Axis { count, stride });
        Some(Self { layout: Layout::grid(start, block, axes), position })
    }

    pub(crate) fn placement(&self) -> Placement<'_> {
        Placement { layout: &self.layout, base: 0, unit: 1 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// A layout, and its elements as plain loops give them.
    fn layouts() -> impl Strategy<Value = (Layout, Vec<usize>)> {
        let strided = (0..50_usize, 0..60_usize, 0..9_usize, 0..20_usize).prop_map(
            |(start, count, block, stride)| {
                let elements =
                    (0..count).flat_map(|nth| (0..block).map(move |at| start + nth * stride + at));
                (Layout::strided(start, count, block, stride), elements.collect())
            },
        );
        let subarray = vec((0..3_usize, 0..5_usize, 0..3_usize), 0..5).prop_map(|sides| {
            let shape: Vec<_> =
                sides.iter().map(|(before, len, after)| before + len + after).collect();
            let ranges: Vec<_> =
                sides.iter().map(|&(before, len, _)| before..before + len).collect();
            let elements = ranges.iter().zip(&shape).fold(vec![0], |outer, (range, len)| {
                outer
                    .iter()
                    .flat_map(|outer| range.clone().map(move |at| outer * len + at))
                    .collect()
            });
            (Layout::subarray(&shape, &ranges).unwrap(), elements)
        });
        let blocks = vec((0..99_usize, 0..40_usize), 0..80).prop_map(|blocks| {
            let ranges = blocks.iter().map(|&(start, len)| start..start + len);
            (Layout::blocks(ranges.clone()), ranges.flatten().collect())
        });
        prop_oneof![strided, subarray, blocks]
    }

    fn offsets(placement: Placement<'_>, positions: Range<usize>) -> Vec<usize> {
        let mut offsets = Vec::new();
        let walked = placement.for_each_row(positions, |row| {
            offsets.extend(row.starts().flat_map(|start| start..start + row.block));
            Some(())
        });
        assert!(walked.is_some());
        offsets
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn described_pieces_cover_the_same_bytes_in_order(
            (layout, elements) in layouts(), unit in 1..20_usize, room in 64..400_usize, carried: bool,
        ) {
            let placement = Placement { layout: &layout, base: 4096, unit };
            let bytes = |element: &usize| 4096 + element * unit..4096 + (element + 1) * unit;
            let expected: Vec<_> = elements.iter().flat_map(bytes).collect();
            prop_assert_eq!(&offsets(placement, 0..expected.len()), &expected);

            let (mut seen, mut description) = (Vec::new(), Vec::new());
            while seen.len() < expected.len() {
                let len = placement.describe(seen.len()..expected.len(), room, carried, &mut description);
                let data = if carried { len } else { 0 };
                prop_assert!(len > 0 && description.len() + data <= room);
                let piece = Described::read(&description).unwrap();
                seen.extend(offsets(piece.placement(), piece.position..piece.position + len));
            }
            prop_assert_eq!(seen, expected);
        }

        #[test]
        fn no_description_reaches_past_its_limit(
            kind in 0..2_u8, numbers in vec(prop_oneof![0..9_u64, any::<u64>(), Just(u64::MAX)], 0..12),
        ) {
            let mut description = vec![kind];
            numbers.iter().for_each(|&number| put_varint(&mut description, number));
            if let Some(piece) = Described::read(&description)
                && let Some(size) = piece.placement().size_within(1000)
            {
                prop_assert!(offsets(piece.placement(), 0..size.min(500)).iter().all(|&at| at < 1000));
            }
        }
    }
}
