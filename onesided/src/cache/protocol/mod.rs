//! The directory protocol, over one-sided operations alone. No rank ever waits for another.
//!
//! - **A reader** joins a block's list of sharers, and then fetches the block.
//! - **A writer**, at release, puts the elements that it wrote and flushes them. It then reads the
//!   list, and leaves a notice with each sharer.
//! - **At acquire** a rank takes its notices, and gives up the copies that they name.
//!
//! So either the writer finds the reader on the list, or the reader fetches what was written.
//!
//! Only a sharer takes itself off a list. If a writer emptied it, a second writer could find it
//! empty and finish its release while the first one's notices were still on their way.

mod block_map;
mod lines;

use std::{collections::BTreeSet, iter, mem, ops::Range, slice};

use bytemuck::Pod;

use self::{
    block_map::{Bit, Block, SUMMARY},
    lines::{Line, ones},
};
pub(crate) use self::{
    block_map::{BlockMap, Place},
    lines::Lines,
};

/// Each rank's elements and its words of the directory, as one rank reaches them.
pub(crate) trait Memory<T> {
    type Error;

    fn get(&mut self, at: Place, out: &mut [T]) -> Result<(), Self::Error>;
    /// Until a flush, it may be invisible and may overtake others.
    fn put(&mut self, at: Place, data: &[T]) -> Result<(), Self::Error>;
    fn flush_puts(&mut self, ranks: &[usize]) -> Result<(), Self::Error>;

    /// Changes a word atomically, at some time before the next flush or fetch on that rank. Changes
    /// to one rank keep their order.
    fn post(&mut self, rank: usize, word: usize, change: Change) -> Result<(), Self::Error>;
    /// Changes some words, each atomically, and returns what they were.
    fn fetch(
        &mut self,
        rank: usize,
        words: &[Range<usize>],
        change: Change,
    ) -> Result<Vec<u64>, Self::Error>;
    fn flush_posts(&mut self, ranks: &[usize]) -> Result<(), Self::Error>;
}

type Reach<'a, T, E> = &'a mut dyn Memory<T, Error = E>;

/// What to do to some bits of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Change {
    Keep,
    Set(u64),
    Clear(u64),
}

/// What one rank's cache has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Reads that this rank's cache answered.
    pub hits: u64,
    /// Reads that fetched a block. A write never does.
    pub misses: u64,
    /// Copies that this rank gave up because another rank wrote to their blocks.
    pub invalidations: u64,
    /// Notices that this rank left with the sharers of blocks that it wrote to.
    pub invalidations_sent: u64,
    /// Blocks that were evicted to make room.
    pub evictions: u64,
    /// Elements that were written back to their homes.
    pub written_back: u64,
}

/// One rank's end of the protocol. After an error it must not be used again.
#[derive(Clone, Debug)]
pub(crate) struct Protocol<T> {
    rank: usize,
    map: BlockMap,
    lines: Lines<T>,
    /// The blocks that were written to since the last release, whether or not they are still here.
    written: BTreeSet<Block>,
    /// The ranks with posts that may not have landed.
    posted_to: BTreeSet<usize>,
    pub(crate) statistics: Statistics,
}

impl<T: Pod> Protocol<T> {
    pub(crate) fn new(rank: usize, map: BlockMap, lines: Lines<T>) -> Self {
        let (written, posted_to, statistics) = Default::default();
        Self { rank, map, lines, written, posted_to, statistics }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn read<E>(&mut self, memory: Reach<T, E>, at: Place) -> Result<T, E> {
        let (block, within) = self.map.block_of(at);
        match self.lines.find(block) {
            Some(line) if self.lines.can_read(line, within) => {
                self.statistics.hits += 1;
                Ok(self.lines.read(line, within))
            }
            _ => self.fetch(memory, block).map(|line| self.lines.read(line, within)),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write<E>(&mut self, memory: Reach<T, E>, at: Place, value: T) -> Result<(), E> {
        let (block, within) = self.map.block_of(at);
        let line = match self.lines.find(block) {
            Some(line) if self.lines.has_dirt(line) => line,
            _ => self.begin_writing(memory, block)?,
        };
        self.lines.write(line, within, value);
        Ok(())
    }

    /// Whether this rank has written the element, and not yet written it back.
    pub(crate) fn is_dirty(&self, at: Place) -> bool {
        let (block, within) = self.map.block_of(at);
        self.lines.find(block).is_some_and(|line| self.lines.is_dirty(line, within))
    }

    pub(crate) fn release<E>(&mut self, memory: Reach<T, E>) -> Result<(), E> {
        let written = Vec::from_iter(mem::take(&mut self.written));
        for &block in &written {
            if let Some(line) = self.lines.find(block) {
                self.write_back(memory, line, block)?;
            }
        }
        let home = |block: &Block| self.map.start_of(*block).rank;
        let by_home: Vec<_> = written.chunk_by(|a, b| home(a) == home(b)).collect();
        let homes: Vec<_> = by_home.iter().map(|blocks| home(&blocks[0])).collect();
        if !homes.is_empty() {
            memory.flush_puts(&homes)?;
        }
        for (home, blocks) in iter::zip(homes, by_home) {
            self.invalidate(memory, home, blocks)?;
        }
        if !self.posted_to.is_empty() {
            memory.flush_posts(&Vec::from_iter(mem::take(&mut self.posted_to)))?;
        }
        Ok(())
    }

    pub(crate) fn acquire<E>(&mut self, memory: Reach<T, E>) -> Result<(), E> {
        let rank = self.rank;
        let take = |memory: Reach<T, E>, words| memory.fetch(rank, &[words], Change::Clear(!0));
        for stretch in ones(&take(memory, SUMMARY..SUMMARY + 1)?) {
            let (words, first) = self.map.stretch(stretch);
            for block in ones(&take(memory, words)?).map(|nth| first.plus(nth)) {
                if let Some(line) = self.lines.find(block)
                    && self.lines.is_shared(line)
                {
                    self.statistics.invalidations += 1;
                    self.leave(memory, line, block)?;
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn fetch<E>(&mut self, memory: Reach<T, E>, block: Block) -> Result<Line, E> {
        self.statistics.misses += 1;
        let line = self.line_for(memory, block)?;
        let start = self.map.start_of(block);
        let Bit { word, mask } = self.map.sharer(block, self.rank);
        memory.fetch(start.rank, slice::from_ref(&(word..word + 1)), Change::Set(mask))?;
        self.posted_to.remove(&start.rank);
        self.lines.fill(line, self.map.len_of(block), |out| memory.get(start, out))?;
        Ok(line)
    }

    #[cold]
    fn begin_writing<E>(&mut self, memory: Reach<T, E>, block: Block) -> Result<Line, E> {
        let line = self.line_for(memory, block)?;
        self.written.insert(block);
        Ok(line)
    }

    /// The block's line, for which another block may be evicted.
    fn line_for<E>(&mut self, memory: Reach<T, E>, block: Block) -> Result<Line, E> {
        if let Some(line) = self.lines.find(block) {
            return Ok(line);
        }
        // Releasing early is always allowed, and bounds the set.
        if self.written.len() >= 2 * self.lines.count() {
            self.release(memory)?;
        }
        // It was evicted. What comes next must not overtake those puts.
        if self.written.contains(&block) {
            memory.flush_puts(&[self.map.start_of(block).rank])?;
        }
        let (line, tenant) = self.lines.choose();
        if let Some(tenant) = tenant {
            self.statistics.evictions += 1;
            self.write_back(memory, line, tenant)?;
            if self.lines.is_shared(line) {
                self.leave(memory, line, tenant)?;
            }
        }
        self.lines.assign(line, block);
        Ok(line)
    }

    fn write_back<E>(&mut self, memory: Reach<T, E>, line: Line, block: Block) -> Result<(), E> {
        let start = self.map.start_of(block);
        self.lines.clean(line, |within, run| {
            self.statistics.written_back += run.len() as u64;
            memory.put(Place { index: start.index + within, ..start }, run)
        })
    }

    /// Gives up a copy. The elements that this rank wrote stay.
    fn leave<E>(&mut self, memory: Reach<T, E>, line: Line, block: Block) -> Result<(), E> {
        self.lines.unshare(line);
        let Bit { word, mask } = self.map.sharer(block, self.rank);
        self.post(memory, self.map.start_of(block).rank, word, Change::Clear(mask))
    }

    /// Leaves a notice with the other sharers of each of these blocks of `home`.
    fn invalidate<E>(
        &mut self,
        memory: Reach<T, E>,
        home: usize,
        blocks: &[Block],
    ) -> Result<(), E> {
        let words: Vec<_> = blocks.iter().map(|&block| self.map.sharers(block)).collect();
        let (lists, writer) = (memory.fetch(home, &words, Change::Keep)?, self.rank);
        self.posted_to.remove(&home);
        for (&block, list) in iter::zip(blocks, lists.chunks(words[0].len())) {
            for sharer in ones(list).filter(|&sharer| sharer != writer) {
                self.statistics.invalidations_sent += 1;
                for Bit { word, mask } in self.map.notice(block) {
                    self.post(memory, sharer, word, Change::Set(mask))?;
                }
            }
        }
        Ok(())
    }

    fn post<E>(
        &mut self,
        memory: Reach<T, E>,
        rank: usize,
        word: usize,
        change: Change,
    ) -> Result<(), E> {
        self.posted_to.insert(rank);
        memory.post(rank, word, change)
    }
}

/// A model tells states apart by all that decides what happens next.
#[cfg(test)]
impl<T: Pod + std::hash::Hash> std::hash::Hash for Protocol<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.lines, &self.written, &self.posted_to).hash(state);
    }
}
