//! How parts divide into blocks, and where things lie in the directory.
//!
//! A rank's words of the directory are, in order:
//!
//! | words | a bit for each | set while |
//! |---|---|---|
//! | the summary | 64th of the inbox | that stretch may hold a notice |
//! | the inbox | block of any rank | another rank has written to it |
//! | a list for each block of its own | rank | that rank has a copy |

use std::ops::Range;

pub(super) const SUMMARY: usize = 0;
const INBOX: usize = 1;

/// An element of a rank's part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) rank: usize,
    pub(crate) index: usize,
}

/// Blocks are numbered through all the parts, in the order of their ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Block(pub(super) usize);

impl Block {
    pub(super) fn plus(self, blocks: usize) -> Self {
        Self(self.0 + blocks)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Bit {
    pub(super) word: usize,
    pub(super) mask: u64,
}

impl Bit {
    fn nth(first_word: usize, nth: usize) -> Self {
        Self { word: first_word + nth / 64, mask: 1 << (nth % 64) }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct BlockMap {
    /// A block has two to this power elements.
    shift: u32,
    /// Each rank's blocks, and its number of elements.
    parts: Box<[(Range<usize>, usize)]>,
    /// The words of the inbox that one bit of the summary stands for.
    stretch_len: usize,
}

impl BlockMap {
    /// `block_len` is a power of two.
    pub(crate) fn new(part_lens: impl IntoIterator<Item = usize>, block_len: usize) -> Self {
        let mut blocks = 0..0;
        let part = |len: usize| {
            blocks = blocks.end..blocks.end + len.div_ceil(block_len);
            (blocks.clone(), len)
        };
        let parts = part_lens.into_iter().map(part).collect();
        Self { shift: block_len.ilog2(), parts, stretch_len: blocks.end.div_ceil(64 * 64) }
    }

    pub(crate) fn blocks(&self) -> usize {
        self.parts.last().map_or(0, |(blocks, _)| blocks.end)
    }

    /// How many words of the directory `rank` holds.
    pub(crate) fn words_at(&self, rank: usize) -> usize {
        self.parts[rank].0.len().saturating_mul(self.list_len()).saturating_add(self.lists())
    }

    /// The element's block, and its index in that.
    #[inline(always)]
    pub(super) fn block_of(&self, Place { rank, index }: Place) -> (Block, usize) {
        (Block(self.parts[rank].0.start + (index >> self.shift)), index & ((1 << self.shift) - 1))
    }

    pub(super) fn start_of(&self, Block(block): Block) -> Place {
        let rank = self.parts.partition_point(|(blocks, _)| blocks.end <= block);
        Place { rank, index: (block - self.parts[rank].0.start) << self.shift }
    }

    /// A part's last block may be short.
    pub(super) fn len_of(&self, block: Block) -> usize {
        let Place { rank, index } = self.start_of(block);
        (self.parts[rank].1 - index).min(1 << self.shift)
    }

    /// The block's list, at its home.
    pub(super) fn sharers(&self, block: Block) -> Range<usize> {
        let first = self.lists() + (self.start_of(block).index >> self.shift) * self.list_len();
        first..first + self.list_len()
    }

    pub(super) fn sharer(&self, block: Block, rank: usize) -> Bit {
        Bit::nth(self.sharers(block).start, rank)
    }

    /// The bits to set at a sharer, in this order: it clears them in the other.
    pub(super) fn notice(&self, Block(block): Block) -> [Bit; 2] {
        [Bit::nth(INBOX, block), Bit::nth(SUMMARY, block / 64 / self.stretch_len)]
    }

    /// The words that the summary's `nth` bit stands for, and the block of their first bit.
    pub(super) fn stretch(&self, nth: usize) -> (Range<usize>, Block) {
        let before = nth * self.stretch_len;
        (INBOX + before..self.lists().min(INBOX + before + self.stretch_len), Block(64 * before))
    }

    fn lists(&self) -> usize {
        INBOX + self.blocks().div_ceil(64)
    }

    fn list_len(&self) -> usize {
        self.parts.len().div_ceil(64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_has_a_list_and_a_notice_of_its_own_among_any_number_of_ranks() {
        for ranks in [1, 3, 64, 65, 700] {
            let lens = (0..ranks).map(|rank| (rank + 5) * 13 % 7 * 15);
            let map = BlockMap::new(lens.clone(), 4);
            let mut next = Block(0);
            for (rank, len) in lens.enumerate() {
                let mut free_word = map.lists();
                for index in (0..len).step_by(4) {
                    let (start, block) = (Place { rank, index }, next);
                    assert_eq!(map.block_of(start), (block, 0));
                    assert_eq!(map.start_of(block), start);
                    assert_eq!(map.len_of(block), 4.min(len - index));

                    let list = map.sharers(block);
                    assert_eq!(list.start, free_word);
                    assert_eq!(map.sharer(block, ranks - 1).word, list.end - 1);

                    let [notice, summary] = map.notice(block);
                    let (words, first) = map.stretch(summary.mask.ilog2() as usize);
                    assert!(summary.word == SUMMARY && words.contains(&notice.word));
                    let nth = 64 * (notice.word - words.start) + notice.mask.ilog2() as usize;
                    assert_eq!(first.plus(nth), block);
                    (free_word, next) = (list.end, block.plus(1));
                }
                assert_eq!(map.words_at(rank), free_word);
            }
        }
    }
}
