//! Blocks that go straight to the ranks that need them, on the rounds of a flat team.

use std::{iter, ops::Range};

use farside_dsm::{Hop, Payload, Topology};
use farside_os::cpu::copy;

use super::blocks::{Blocks, split};

/// A block for each rank, and room for one from each. A round carries one piece of each block.
pub(super) struct Direct<'a> {
    outgoing: [&'a [u8]; Topology::MOST_ROOTS],
    incoming: [&'a mut [u8]; Topology::MOST_ROOTS],
    piece: Range<usize>,
}

impl<'a> Direct<'a> {
    /// Both are by rank. This rank's own blocks must have the same length.
    #[inline]
    pub(super) fn new(
        outgoing: impl IntoIterator<Item = &'a [u8]>,
        incoming: impl IntoIterator<Item = &'a mut [u8]>,
    ) -> Self {
        let mut direct = Self { outgoing: [&[]; _], incoming: Default::default(), piece: 0..0 };
        direct.outgoing.iter_mut().zip(outgoing).for_each(|(place, block)| *place = block);
        direct.incoming.iter_mut().zip(incoming).for_each(|(place, block)| *place = block);
        direct
    }

    #[inline]
    pub(super) fn allgather(
        size: usize,
        blocks: Blocks<'_>,
        own: &'a [u8],
        all: &'a mut [u8],
    ) -> Self {
        Self::new(iter::repeat_n(own, size), split(all, blocks.lens(size)))
    }

    #[inline]
    pub(super) fn all_to_all(size: usize, outgoing: &'a [u8], incoming: &'a mut [u8]) -> Self {
        let blocks = Blocks::Even(outgoing.len() / size);
        Self::new((0..size).map(|to| &outgoing[blocks.of(to)]), split(incoming, blocks.lens(size)))
    }

    /// Chooses the next round's piece, and copies that of the block from `rank` to itself.
    #[inline]
    pub(super) fn select(&mut self, rank: usize, piece: Range<usize>) {
        self.piece = piece;
        let own = self.within(self.outgoing[rank].len());
        copy::slice(&mut self.incoming[rank][own.clone()], &self.outgoing[rank][own]);
    }

    /// The piece of a block of `len` bytes.
    #[inline]
    fn within(&self, len: usize) -> Range<usize> {
        self.piece.start.min(len)..self.piece.end.min(len)
    }
}

impl Payload for Direct<'_> {
    #[inline]
    fn load(&mut self, _: Hop, to: usize) -> &[u8] {
        &self.outgoing[to][self.within(self.outgoing[to].len())]
    }

    #[inline]
    fn unload(&mut self, hop: Hop, from: usize, bytes: &[u8]) -> bool {
        self.room(hop, from, bytes.len()).map(|room| copy::slice(room, bytes)).is_some()
    }

    #[inline]
    fn room(&mut self, _: Hop, from: usize, len: usize) -> Option<&mut [u8]> {
        let piece = self.within(self.incoming[from].len());
        Some(&mut self.incoming[from][piece]).filter(|room| room.len() == len)
    }
}
