//! The arithmetic of one axis: from an index to its owner, and back.
//!
//! A *slot* is a place along one axis of the grid of ranks. A slot's indices keep their order, and
//! are numbered from 0 by *local* indices. So a range of indices is one range of local ones.

use std::ops::Range;

use super::{distribution::Split, selection::Run};
use crate::team;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    pub(super) len: usize,
    pub(super) slots: usize,
    pub(super) ghosts: usize,
    pub(super) periodic: bool,
    rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rule {
    Whole,
    /// Ranges of `short` indices, of which the first `longer` have one more.
    Even {
        short: usize,
        longer: usize,
    },
    /// Where each slot's range begins, and then the axis's length.
    Cuts(Vec<usize>),
    /// `block` is below the axis's length.
    Cyclic {
        block: usize,
    },
}

impl Axis {
    /// The error says what is wrong with the axis.
    pub(super) fn new(
        len: usize,
        split: &Split,
        slots: usize,
        ghosts: usize,
        periodic: bool,
    ) -> Result<Self, String> {
        let cyclic = |block: usize| match block {
            0 => Err("has blocks of 0 indices; make them longer".to_owned()),
            _ if ghosts > 0 => Err("is cyclic, so it cannot have ghost cells".to_owned()),
            _ if block < len => Ok(Rule::Cyclic { block }),
            _ => Ok(Rule::Cuts((0..=slots).map(|slot| len * slot.min(1)).collect())),
        };
        let rule = match split {
            Split::Whole if slots == 1 => Rule::Whole,
            Split::Whole => return Err(format!("is whole, but the grid has {slots} ranks on it")),
            Split::Block => Rule::Even { short: len / slots, longer: len % slots },
            Split::Cyclic => cyclic(1)?,
            Split::BlockCyclic(block) => cyclic(*block)?,
            Split::Sizes(sizes) => Rule::Cuts(cuts(sizes, len, slots)?),
        };
        if periodic && len > 0 && ghosts > len {
            return Err(format!("is periodic, so it can have {len} ghost cells, not {ghosts}"));
        }
        let rule = if slots == 1 { Rule::Whole } else { rule };
        Ok(Self { len, slots, ghosts, periodic, rule })
    }

    /// The same owners, without ghost cells.
    pub(super) fn bare(&self) -> Self {
        Self { ghosts: 0, periodic: false, ..self.clone() }
    }

    pub(super) fn has_same_owners(&self, other: &Self) -> bool {
        (self.len, self.slots, &self.rule) == (other.len, other.slots, &other.rule)
    }

    /// The slot and local index of an index that is within the axis.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn locate(&self, index: usize) -> (usize, usize) {
        match self.rule {
            Rule::Whole => (0, index),
            Rule::Even { short, longer } => match index.checked_sub(longer * (short + 1)) {
                None => divide(index, short + 1),
                Some(beyond) => {
                    let (slot, local) = divide(beyond, short);
                    (longer + slot, local)
                }
            },
            Rule::Cuts(ref cuts) => {
                let slot = cuts.partition_point(|&cut| cut <= index) - 1;
                (slot, index - cuts[slot])
            }
            Rule::Cyclic { block } => {
                let (nth, within) = divide(index, block);
                let (turn, slot) = divide(nth, self.slots);
                (slot, turn * block + within)
            }
        }
    }

    /// [`Axis::locate`] for a range that is within the axis and not empty, if it is one stretch of a
    /// slot. With it comes that slot's [count](Axis::count).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn locate_range(&self, start: usize, len: usize) -> Option<(usize, usize, usize)> {
        match self.rule {
            Rule::Whole => Some((0, start, self.len)),
            Rule::Even { .. } => {
                let (slot, local) = self.locate(start);
                Some((slot, local, self.count(slot))).filter(|it| local + len <= it.2)
            }
            _ => self.locate_uneven_range(start, len),
        }
    }

    fn locate_uneven_range(&self, start: usize, len: usize) -> Option<(usize, usize, usize)> {
        let (slot, local) = self.locate(start);
        (len <= self.stretch(start, (slot, local))).then(|| (slot, local, self.count(slot)))
    }

    /// The reverse of [`Axis::locate`].
    pub(super) fn global(&self, slot: usize, local: usize) -> usize {
        match self.rule {
            Rule::Whole => local,
            Rule::Even { short, longer } => slot * short + slot.min(longer) + local,
            Rule::Cuts(ref cuts) => cuts[slot] + local,
            Rule::Cyclic { block } => (local / block * self.slots + slot) * block + local % block,
        }
    }

    /// How many of a slot's indices are below `index`.
    pub(super) fn count_below(&self, slot: usize, index: usize) -> usize {
        if index < self.len {
            let (owner, local) = self.locate(index);
            return match self.rule {
                _ if slot == owner => local,
                Rule::Cyclic { block } => (local / block + usize::from(slot < owner)) * block,
                _ => self.count(slot) * usize::from(slot < owner),
            };
        }
        self.count(slot)
    }

    /// How many indices a slot has.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn count(&self, slot: usize) -> usize {
        match self.rule {
            Rule::Whole => self.len,
            Rule::Even { short, longer } => short + usize::from(slot < longer),
            Rule::Cuts(ref cuts) => cuts[slot + 1] - cuts[slot],
            Rule::Cyclic { block } => {
                let (blocks, rest) = divide(self.len, block);
                let (turns, last) = divide(blocks, self.slots);
                (turns + usize::from(slot < last)) * block + if slot == last { rest } else { 0 }
            }
        }
    }

    /// The local indices that a slot has of `range`.
    pub(super) fn share(&self, slot: usize, range: &Range<usize>) -> Range<usize> {
        self.count_below(slot, range.start)..self.count_below(slot, range.end)
    }

    /// How many indices from `index` on, at least one, are sure to have its slot.
    pub(super) fn stretch(&self, index: usize, (slot, local): (usize, usize)) -> usize {
        match self.rule {
            Rule::Cyclic { block } => (block - divide(local, block).1).min(self.len - index),
            _ => self.count(slot) - local,
        }
    }

    /// About how many adjacent indices share a slot.
    pub(super) fn typical_stretch(&self) -> usize {
        if let Rule::Cyclic { block } = self.rule { block } else { self.len / self.slots }
    }

    /// The slots that have some of `range`, and perhaps empty ones between them.
    pub(super) fn slots_of(&self, range: &Range<usize>) -> impl Iterator<Item = usize> {
        let (first, count) = match self.rule {
            _ if range.is_empty() => (0, 0),
            Rule::Cyclic { block } => {
                (range.start / block, (range.end - 1) / block - range.start / block + 1)
            }
            _ => {
                let first = self.locate(range.start).0;
                (first, self.locate(range.end - 1).0 - first + 1)
            }
        };
        (first..first + count.min(self.slots)).map(|slot| slot % self.slots)
    }

    /// The indices of some of a slot's local ones, counted from `origin`: at most three runs.
    pub(super) fn runs(&self, slot: usize, local: Range<usize>, origin: usize) -> Vec<Run> {
        let single = |local: Range<usize>| {
            let start = || self.global(slot, local.start) - origin;
            (!local.is_empty()).then(|| Run::single(start(), local.len()))
        };
        let Rule::Cyclic { block } = self.rule else { return single(local).into_iter().collect() };
        let head_end = local.start.next_multiple_of(block).min(local.end);
        let count = (local.end - head_end) / block;
        let body = single(head_end..head_end + count.min(1) * block).map(|first| Run {
            count,
            stride: block.saturating_mul(self.slots),
            ..first
        });
        let tail = single(head_end + count * block..local.end);
        [single(local.start..head_end), body, tail].into_iter().flatten().collect()
    }

    /// All of a slot's indices.
    pub(super) fn all_runs(&self, slot: usize) -> Vec<Run> {
        self.runs(slot, 0..self.count(slot), 0)
    }
}

fn cuts(sizes: &[usize], len: usize, slots: usize) -> Result<Vec<usize>, String> {
    if sizes.len() != slots {
        return Err(format!("has {} sizes, but the grid has {slots} ranks on it", sizes.len()));
    }
    let total: u128 = sizes.iter().map(|&size| size as u128).sum();
    if total != len as u128 {
        return Err(format!("has {len} indices, but its sizes add up to {total}"));
    }
    Ok(team::cuts(sizes.iter().copied(), 1))
}

/// Quotient and remainder. Powers of two are common, and a division would dominate an update.
#[cfg_attr(not(debug_assertions), inline(always))]
fn divide(number: usize, by: usize) -> (usize, usize) {
    if by & by.wrapping_sub(1) == 0 {
        (number.wrapping_shr(by.trailing_zeros()), number & by.wrapping_sub(1))
    } else {
        (number / by, number % by)
    }
}
