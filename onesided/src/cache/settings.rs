//! The size of a cache and of its blocks.

use bytemuck::Pod;
use farside_runtime::{Result, error::argument};

use super::protocol::{BlockMap, Lines};

const BLOCK_BYTES: usize = 4 << 10;
const CACHE_BYTES: usize = 64 << 20;
const MOST_BLOCK_LEN: usize = 1 << 24;

/// The size of a [`Cache`](super::Cache). The default is 64 MiB, in blocks of up to 4 KiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    block_len: Option<usize>,
    blocks: Option<usize>,
}

impl Settings {
    /// How many elements are fetched and invalidated together: a power of two up to 2^24, and the
    /// same on all ranks.
    #[must_use]
    pub fn block_len(self, elements: usize) -> Self {
        Self { block_len: Some(elements), ..self }
    }

    /// The most blocks that this rank holds at once: at least one.
    #[must_use]
    pub fn blocks(self, blocks: usize) -> Self {
        Self { blocks: Some(blocks), ..self }
    }

    pub(super) fn block_len_for<T>(self) -> usize {
        self.block_len.unwrap_or(1 << (BLOCK_BYTES / size_of::<T>()).max(1).ilog2())
    }

    /// An empty cache for an array whose parts have these lengths.
    pub(super) fn build<T: Pod>(
        self,
        part_lens: impl Iterator<Item = usize>,
    ) -> Result<(BlockMap, Lines<T>)> {
        let block_len = self.block_len_for::<T>();
        if !block_len.is_power_of_two() || block_len > MOST_BLOCK_LEN {
            return Err(argument(format!(
                "a cache cannot have blocks of {block_len} elements; use a power of two up to \
                 {MOST_BLOCK_LEN}"
            )));
        }
        let blocks = self.blocks.unwrap_or((CACHE_BYTES / size_of::<T>() / block_len).max(1));
        if blocks == 0 {
            return Err(argument("a cache cannot have 0 blocks; give it at least 1".into()));
        }
        let map = BlockMap::new(part_lens, block_len);
        let blocks = blocks.min(map.blocks()).max(1);
        let lines = Lines::new(blocks, block_len).ok_or_else(|| {
            argument(format!(
                "there is no memory for a cache of {blocks} blocks of {block_len} elements; ask \
                 for fewer or smaller blocks"
            ))
        })?;
        Ok((map, lines))
    }
}
