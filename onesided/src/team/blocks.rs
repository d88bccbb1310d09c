//! A buffer as a block of bytes for each rank, and checks that a caller's slices fit that.

use std::ops::Range;

use farside_runtime::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) enum Blocks<'a> {
    /// Each has this many bytes.
    Even(usize),
    /// Where each starts, and then where the last one ends.
    Cut(&'a [usize]),
}

impl Blocks<'_> {
    /// The bytes of consecutive blocks.
    pub(super) fn span(self, blocks: Range<usize>) -> Range<usize> {
        match self {
            Self::Even(len) => len.saturating_mul(blocks.start)..len.saturating_mul(blocks.end),
            Self::Cut(cuts) => cuts[blocks.start]..cuts[blocks.end],
        }
    }

    pub(super) fn of(self, block: usize) -> Range<usize> {
        self.span(block..block + 1)
    }

    /// The lengths of the first `count` blocks.
    pub(super) fn lens(self, count: usize) -> impl Iterator<Item = usize> {
        (0..count).map(move |block| self.of(block).len())
    }
}

/// The cuts between blocks of `counts` elements.
pub(crate) fn cuts(counts: impl IntoIterator<Item = usize>, element_size: usize) -> Vec<usize> {
    let ends = counts.into_iter().scan(0_usize, |end, count| {
        *end = end.saturating_add(count.saturating_mul(element_size));
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

/// Checks that the slice called `name` has `each` elements for each of `size` ranks.
pub(super) fn check_even(name: &str, len: usize, each: usize, size: usize) -> Result<()> {
    if each.checked_mul(size) == Some(len) {
        return Ok(());
    }
    let problem = format!("`{name}` has {len} elements; give it {each} for each of {size} ranks");
    Err(Error::Argument { problem })
}

/// The same for any number of elements.
pub(super) fn check_divisible(name: &str, len: usize, size: usize) -> Result<()> {
    if len.is_multiple_of(size) {
        return Ok(());
    }
    let problem = format!("`{name}` has {len} elements; give it as many for each of {size} ranks");
    Err(Error::Argument { problem })
}

/// Checks that there is a count for each of `size` ranks, and that they fill the slice `name`.
pub(super) fn check_uneven(name: &str, len: usize, counts: &[usize], size: usize) -> Result<()> {
    let sum: u128 = counts.iter().map(|&count| count as u128).sum();
    let problem = if counts.len() != size {
        format!("`{name}` has {} counts; give one for each of {size} ranks", counts.len())
    } else if sum != len as u128 {
        format!("`{name}` has {len} elements, but its counts add up to {sum}; make them equal")
    } else {
        return Ok(());
    };
    Err(Error::Argument { problem })
}

/// Checks that this rank's slice has the length that the counts give it.
pub(super) fn check_own(len: usize, count: usize) -> Result<()> {
    if len == count {
        return Ok(());
    }
    let problem =
        format!("`own` has {len} elements, but its rank's count is {count}; make them equal");
    Err(Error::Argument { problem })
}

/// Checks that each rank sends as many elements as this one expects.
pub(super) fn check_offers(offered: &[usize], expected: &[usize]) -> Result<()> {
    let Some(rank) = offered.iter().zip(expected).position(|(a, b)| a != b) else { return Ok(()) };
    let problem = format!(
        "rank {rank} of the team sends {} elements, but its incoming count is {}; make them equal",
        offered[rank], expected[rank]
    );
    Err(Error::Argument { problem })
}

/// Cuts `bytes` into consecutive blocks of these lengths, which must fit.
pub(super) fn split(
    mut bytes: &mut [u8],
    lens: impl IntoIterator<Item = usize>,
) -> impl Iterator<Item = &mut [u8]> {
    lens.into_iter().map(move |len| bytes.split_off_mut(..len).expect("the lengths were checked"))
}
