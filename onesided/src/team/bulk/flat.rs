//! Collectives in which every rank's result is its own, so that a host has little to share.

use farside_runtime::Result;

use super::{
    port::{Arrival, Buffers, Leg, Transfer, zeroed},
    subgroup::doublings,
};
use crate::team::{blocks::Blocks, fold::Fold};

/// Up to this many bytes a block, an all-to-all saves more by fewer steps than it loses by relaying.
const RELAYED_BLOCK: usize = 512;

impl Transfer<'_> {
    /// Each step doubles the run of ranks that a value covers.
    pub(crate) fn scan(&mut self, data: &mut [u8], fold: Fold<'_>) -> Result<()> {
        doublings(self.members.size())
            .try_for_each(|distance| self.pass_up(data, distance, Arrival::Precedes(fold)))
    }

    /// Gives each rank but the first the data of the one below.
    pub(crate) fn shift(&mut self, data: &mut [u8]) -> Result<()> {
        self.pass_up(data, 1, Arrival::Replaces)
    }

    fn pass_up(&mut self, data: &mut [u8], distance: usize, arrival: Arrival<'_>) -> Result<()> {
        let (rank, size, len) = (self.members.rank, self.members.size(), data.len());
        let leg =
            |rank: Option<usize>| rank.map_or_else(Leg::default, |rank| Leg::new(rank, 0..len));
        let above = Some(rank + distance).filter(|&above| above < size);
        self.exchange(Buffers::Same(data), leg(above), leg(rank.checked_sub(distance)), arrival)
    }

    pub(crate) fn all_to_all(&mut self, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let size = self.members.size();
        let block = outgoing.len() / size;
        if block <= RELAYED_BLOCK && size > 3 {
            return self.relay(block, outgoing, incoming);
        }
        self.swap_in_pairs(Blocks::Even(block), outgoing, Blocks::Even(block), incoming)
    }

    pub(crate) fn swap_in_pairs(
        &mut self,
        to: Blocks<'_>,
        outgoing: &[u8],
        from: Blocks<'_>,
        incoming: &mut [u8],
    ) -> Result<()> {
        let rank = self.members.rank;
        incoming[from.of(rank)].copy_from_slice(&outgoing[to.of(rank)]);
        (1..self.members.size()).try_for_each(|distance| {
            let (ahead, behind) = self.around(distance);
            let (out, back) = (Leg::new(ahead, to.of(ahead)), Leg::new(behind, from.of(behind)));
            self.exchange(Buffers::Apart(outgoing, incoming), out, back, Arrival::Replaces)
        })
    }

    /// Bruck's all-to-all: a block makes one hop for each bit of the distance that it has to go.
    fn relay(&mut self, block: usize, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let (rank, size, blocks) = (self.members.rank, self.members.size(), Blocks::Even(block));
        // Every rank keeps a block that goes `distance` where the one for itself will end up.
        let place = |distance: usize| blocks.of((rank + size - distance) % size);
        for distance in 0..size {
            incoming[place(distance)]
                .copy_from_slice(&outgoing[blocks.of((rank + distance) % size)]);
        }
        let mut packed = zeroed(size / 2 * block)?;
        for hop in doublings(size) {
            let movers = || (0..size).filter(move |distance| distance & hop != 0).enumerate();
            movers()
                .for_each(|(at, it)| packed[blocks.of(at)].copy_from_slice(&incoming[place(it)]));
            let ((ahead, behind), bytes) = (self.around(hop), blocks.span(0..movers().count()));
            let (out, back) = (Leg::new(ahead, bytes.clone()), Leg::new(behind, bytes));
            self.exchange(Buffers::Same(&mut packed), out, back, Arrival::Replaces)?;
            movers()
                .for_each(|(at, it)| incoming[place(it)].copy_from_slice(&packed[blocks.of(at)]));
        }
        Ok(())
    }

    /// The ranks `distance` ahead and behind on the ring.
    fn around(&self, distance: usize) -> (usize, usize) {
        let (rank, size) = (self.members.rank, self.members.size());
        ((rank + distance) % size, (rank + size - distance) % size)
    }
}
