//! A rank's copies of blocks. Any block may lie in any line, and the clock algorithm picks the line
//! to empty.

use std::{iter, mem, ops::Range};

use bytemuck::{Pod, Zeroable, allocation::try_zeroed_slice_box};

use super::block_map::Block;

#[derive(Clone, Copy, Debug)]
pub(super) struct Line(usize);

/// A line's number plus one, or 0 for none. So zeroed memory is an empty cache, and takes up no
/// room until it is used.
type LineId = usize;

#[derive(Clone, Copy, Debug, Hash, Zeroable)]
struct Tag {
    block: usize,
    /// The next line in the same bucket.
    next: LineId,
    /// This rank is on the block's list, and has all its elements. Otherwise it has only the dirty.
    is_shared: bool,
    has_dirt: bool,
    /// It was used since the hand last passed.
    is_recent: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Lines<T> {
    /// A line has two to this power elements.
    shift: u32,
    /// Their number is a power of two.
    buckets: Box<[LineId]>,
    tags: Box<[Tag]>,
    elements: Box<[T]>,
    /// A bit for each element, set if this rank wrote it. Each line begins a word.
    dirt: Box<[u64]>,
    /// The lines below this hold blocks.
    used: usize,
    hand: usize,
}

impl<T: Pod> Lines<T> {
    /// `None` if there is not the memory. `count` is not 0, and `block_len` is a power of two.
    pub(crate) fn new(count: usize, block_len: usize) -> Option<Self> {
        Some(Self {
            shift: block_len.ilog2(),
            buckets: try_zeroed_slice_box(count.checked_mul(2)?.checked_next_power_of_two()?)
                .ok()?,
            tags: try_zeroed_slice_box(count).ok()?,
            elements: try_zeroed_slice_box(count.checked_mul(block_len)?).ok()?,
            dirt: try_zeroed_slice_box(count * block_len.div_ceil(64)).ok()?,
            used: 0,
            hand: 0,
        })
    }

    pub(super) fn count(&self) -> usize {
        self.tags.len()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn find(&self, block: Block) -> Option<Line> {
        let mut link = self.buckets[self.bucket(block)];
        loop {
            let line = link.wrapping_sub(1);
            let tag = self.tags.get(line)?;
            if tag.block == block.0 {
                return Some(Line(line));
            }
            link = tag.next;
        }
    }

    #[inline(always)]
    pub(super) fn is_shared(&self, Line(line): Line) -> bool {
        self.tags[line].is_shared
    }

    #[inline(always)]
    pub(super) fn has_dirt(&self, Line(line): Line) -> bool {
        self.tags[line].has_dirt
    }

    #[inline(always)]
    pub(super) fn is_dirty(&self, line: Line, within: usize) -> bool {
        self.dirt[self.dirt_of(line).start + within / 64] >> (within % 64) & 1 != 0
    }

    #[inline(always)]
    pub(super) fn can_read(&self, line: Line, within: usize) -> bool {
        self.is_shared(line) || self.is_dirty(line, within)
    }

    #[inline(always)]
    pub(super) fn read(&mut self, Line(line): Line, within: usize) -> T {
        self.tags[line].is_recent = true;
        self.elements[line << self.shift | within]
    }

    #[inline(always)]
    pub(super) fn write(&mut self, line: Line, within: usize, value: T) {
        let tag = &mut self.tags[line.0];
        (tag.is_recent, tag.has_dirt) = (true, true);
        self.dirt[self.dirt_of(line).start + within / 64] |= 1 << (within % 64);
        self.elements[line.0 << self.shift | within] = value;
    }

    /// Has `get` fetch the line's first `len` elements, and keeps those that are dirty.
    pub(super) fn fill<E>(
        &mut self,
        line: Line,
        len: usize,
        get: impl FnOnce(&mut [T]) -> Result<(), E>,
    ) -> Result<(), E> {
        let dirt = &self.dirt[self.dirt_of(line)];
        let elements = &mut self.elements[line.0 << self.shift..][..len];
        let own: Vec<_> = ones(dirt).map(|within| (within, elements[within])).collect();
        get(elements)?;
        own.into_iter().for_each(|(within, value)| elements[within] = value);
        self.tags[line.0].is_shared = true;
        Ok(())
    }

    /// Gives `put` each run of dirty elements and its index in the line. They are then clean.
    pub(super) fn clean<E>(
        &mut self,
        line: Line,
        mut put: impl FnMut(usize, &[T]) -> Result<(), E>,
    ) -> Result<(), E> {
        if !mem::take(&mut self.tags[line.0].has_dirt) {
            return Ok(());
        }
        let (words, elements) = (self.dirt_of(line), &self.elements[line.0 << self.shift..]);
        let dirt = &mut self.dirt[words];
        let mut end = 0;
        while let Some(start) = seek(dirt, end, true) {
            end = seek(dirt, start, false).unwrap_or(64 * dirt.len());
            put(start, &elements[start..end])?;
        }
        dirt.fill(0);
        Ok(())
    }

    pub(super) fn unshare(&mut self, Line(line): Line) {
        let tag = &mut self.tags[line];
        (tag.is_shared, tag.is_recent) = (false, false);
    }

    /// The line to [assign](Self::assign) next, and the block that it holds.
    pub(super) fn choose(&mut self) -> (Line, Option<Block>) {
        if self.used < self.count() {
            return (Line(self.used), None);
        }
        loop {
            let line = self.hand;
            self.hand = (line + 1) % self.count();
            if !mem::take(&mut self.tags[line].is_recent) {
                return (Line(line), Some(Block(self.tags[line].block)));
            }
        }
    }

    /// Gives a chosen line, which is clean and not shared, to a block that has none.
    pub(super) fn assign(&mut self, Line(line): Line, block: Block) {
        if line == self.used {
            self.used += 1;
        } else {
            self.unlink(line);
        }
        let next = mem::replace(&mut self.buckets[self.bucket(block)], line + 1);
        self.tags[line] = Tag { block: block.0, next, ..Tag::zeroed() };
    }

    fn unlink(&mut self, line: usize) {
        let Tag { block, next, .. } = self.tags[line];
        let mut link = &mut self.buckets[self.bucket(Block(block))];
        while *link != line + 1 {
            let before = *link - 1;
            link = &mut self.tags[before].next;
        }
        *link = next;
    }

    /// Fibonacci hashing, so that blocks at any even spacing spread out.
    #[inline(always)]
    fn bucket(&self, Block(block): Block) -> usize {
        let hash = (block as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((u128::from(hash) * self.buckets.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn dirt_of(&self, Line(line): Line) -> Range<usize> {
        let shift = self.shift.saturating_sub(6);
        line << shift..(line + 1) << shift
    }
}

/// For the model, which has far fewer states without the elements that cannot be read.
#[cfg(test)]
impl<T: Pod + std::hash::Hash> std::hash::Hash for Lines<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.buckets, &self.tags, &self.dirt, self.used, self.hand).hash(state);
        for (nth, element) in self.elements.iter().enumerate() {
            let (line, within) = (Line(nth >> self.shift), nth % (1 << self.shift));
            self.can_read(line, within).then_some(element).hash(state);
        }
    }
}

/// The first bit at or after `from` that is set, or that is clear.
fn seek(words: &[u64], from: usize, is_set: bool) -> Option<usize> {
    (from / 64..words.len()).find_map(|nth| {
        let passed = if nth == from / 64 { from % 64 } else { 0 };
        let wanted = (if is_set { words[nth] } else { !words[nth] }) & !0 << passed;
        (wanted != 0).then(|| 64 * nth + wanted.trailing_zeros() as usize)
    })
}

/// The numbers of the bits that are set, in rising order.
pub(super) fn ones(words: &[u64]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(nth, &word)| {
        iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
            .take_while(|&rest| rest != 0)
            .map(move |rest| 64 * nth + rest.trailing_zeros() as usize)
    })
}
