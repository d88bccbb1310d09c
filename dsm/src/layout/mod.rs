//! Which elements of an array an operation touches, and in what order.

mod placement;

use std::{ops::Range, sync::Arc};

pub use placement::Placement;
pub(crate) use placement::{Described, Row};

use crate::{Error, Result};

/// A sequence of elements of an array: a range, a strided or N-dimensional pattern, or a list.
///
/// It travels as a description, not element by element, and can be used many times. It is checked
/// against an array's length when it is used.
///
/// ```
/// # use farside_dsm::Layout;
/// // Column 2 of a row-major matrix of 4 rows and 5 columns, in three ways.
/// for column in [
///     Layout::strided(2, 4, 1, 5),
///     Layout::subarray(&[4, 5], &[0..4, 2..3])?,
///     Layout::indexed([2, 7, 12, 17]),
/// ] {
///     assert_eq!((column.len(), column.span()), (4, 2..18));
/// }
/// # Ok::<(), farside_dsm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout {
    shape: Shape,
    // These saturate, so that an absurd layout fits no array. Within one, nothing overflows.
    len: usize,
    span: Range<usize>,
}

#[derive(Clone, Debug)]
enum Shape {
    /// Blocks of `block` elements from the span's start. The innermost axis comes first.
    Grid {
        block: usize,
        axes: Vec<Axis>,
    },
    List(Arc<[Run]>),
}

#[derive(Clone, Copy, Debug)]
struct Axis {
    count: usize,
    stride: usize,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    start: usize,
    len: usize,
    /// How many elements the earlier blocks have.
    position: usize,
}

impl Layout {
    /// The most dimensions of a subarray.
    pub const MAX_DIMENSIONS: usize = 16;

    /// `count` blocks of `block` elements. The first begins at `start`, and each of the others
    /// `stride` elements after the one before it begins.
    pub fn strided(start: usize, count: usize, block: usize, stride: usize) -> Self {
        Self::grid(start, block, [Axis { count, stride }])
    }

    /// A box within a row-major array of the given shape, with one range for each dimension.
    pub fn subarray(shape: &[usize], ranges: &[Range<usize>]) -> Result<Self> {
        let fits = |(range, &len): (&Range<usize>, _)| range.start <= range.end && range.end <= len;
        if shape.len() != ranges.len()
            || shape.len() > Self::MAX_DIMENSIONS
            || !ranges.iter().zip(shape).all(fits)
        {
            return Err(Error::Setting {
                name: "a subarray",
                value: format!("{ranges:?} of {shape:?}"),
                expected: "a range within each dimension, and at most 16 dimensions",
            });
        }
        let (mut start, mut stride, mut axes) = (0_usize, 1, Vec::new());
        for (range, &len) in ranges.iter().zip(shape).rev() {
            start = start.saturating_add(range.start.saturating_mul(stride));
            axes.push(Axis { count: range.len(), stride });
            stride = len.saturating_mul(stride);
        }
        Ok(Self::grid(start, 1, axes))
    }

    /// Single elements, in the order given.
    pub fn indexed(indices: impl IntoIterator<Item = usize>) -> Self {
        Self::list(indices.into_iter().map(|index| (index, 1)))
    }

    /// Ranges of elements, in the order given.
    pub fn blocks(blocks: impl IntoIterator<Item = Range<usize>>) -> Self {
        Self::list(blocks.into_iter().map(|block| (block.start, block.len())))
    }

    /// `len` elements from `start` on.
    #[inline]
    pub fn contiguous(start: usize, len: usize) -> Self {
        let shape = Shape::Grid { block: len, axes: Vec::new() };
        Self { shape, len, span: start..start.saturating_add(len) }
    }

    /// How many elements it names, counting repeats.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it names no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The least range that holds all its elements.
    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// Whether it names each element of its span once, in order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        matches!(&self.shape, Shape::Grid { axes, .. } if axes.is_empty())
    }

    /// Calls `each` with its runs of adjacent elements, in order.
    pub fn for_each_run(&self, mut each: impl FnMut(Range<usize>)) {
        Placement { layout: self, base: 0, unit: 1 }.for_each_row(0..self.len, |row| {
            row.starts().for_each(|start| each(start..start + row.block));
            Some(())
        });
    }

    /// Axes that only lengthen the block are merged into it.
    fn grid(start: usize, mut block: usize, given: impl IntoIterator<Item = Axis>) -> Self {
        let (mut len, mut reach, mut axes) = (block, block, Vec::new());
        for axis in given.into_iter().filter(|axis| axis.count != 1) {
            len = len.saturating_mul(axis.count);
            reach = reach.saturating_add(axis.count.saturating_sub(1).saturating_mul(axis.stride));
            if axes.is_empty() && axis.stride == block { block = len } else { axes.push(axis) }
        }
        if len == 0 {
            return Self::contiguous(0, 0);
        }
        Self { shape: Shape::Grid { block, axes }, len, span: start..start.saturating_add(reach) }
    }

    fn list(given: impl Iterator<Item = (usize, usize)>) -> Self {
        let (mut position, mut blocks) = (0_usize, Vec::<Run>::new());
        let end = |block: &Run| block.start.saturating_add(block.len);
        for (start, len) in given.filter(|&(_, len)| len > 0) {
            match blocks.last_mut() {
                Some(last) if end(last) == start => last.len = last.len.saturating_add(len),
                _ => blocks.push(Run { start, len, position }),
            }
            position = position.saturating_add(len);
        }
        let start = blocks.iter().map(|block| block.start).min().unwrap_or(0);
        let span = start..blocks.iter().map(end).max().unwrap_or(0);
        match blocks.len() {
            0 | 1 => Self::contiguous(start, position),
            _ => Self { shape: Shape::List(blocks.into()), len: position, span },
        }
    }
}

impl From<Range<usize>> for Layout {
    fn from(range: Range<usize>) -> Self {
        Self::contiguous(range.start, range.len())
    }
}
