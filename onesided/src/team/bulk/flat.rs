//! Collectives in which every rank's result is its own, so that a host has little to share.

use farside_os::cpu::copy;
use farside_runtime::Result;

use super::{
    exchange::{Arrival, Buffers, Leg, zeroed},
    schedule::{Exchange, Schedule},
    subgroup::doublings,
};
use crate::team::{blocks::Blocks, fold::Fold};

/// In a larger team, the rings between all pairs take much memory.
pub(in crate::team) const FEW_RANKS: usize = 16;

/// Up to this many bytes a block, an all-to-all saves more by fewer steps and partners than it loses
/// by relaying.
pub(in crate::team) fn relayed_block(size: usize) -> usize {
    match size {
        0..=3 => 0,
        4..=FEW_RANKS => 512,
        _ => 4 << 10,
    }
}

impl<E: Exchange> Schedule<'_, E> {
    /// Each step doubles the run of ranks that a value covers.
    pub(in crate::team) async fn scan(&self, data: &mut [u8], fold: &Fold<'_>) -> Result<()> {
        for distance in doublings(self.size) {
            self.pass_up(data, distance, Arrival::Precedes(fold)).await?;
        }
        Ok(())
    }

    /// Gives each rank but the first the data of the one below.
    pub(in crate::team) async fn shift(&self, data: &mut [u8]) -> Result<()> {
        self.pass_up(data, 1, Arrival::Replaces).await
    }

    async fn pass_up(&self, data: &mut [u8], distance: usize, arrival: Arrival<'_>) -> Result<()> {
        let (rank, size, len) = (self.rank, self.size, data.len());
        let leg =
            |rank: Option<usize>| rank.map_or_else(Leg::default, |rank| Leg::new(rank, 0..len));
        let above = Some(rank + distance).filter(|&above| above < size);
        self.link
            .exchange(Buffers::Same(data), leg(above), leg(rank.checked_sub(distance)), arrival)
            .await
    }

    pub(in crate::team) async fn all_to_all(
        &self,
        outgoing: &[u8],
        incoming: &mut [u8],
    ) -> Result<()> {
        let size = self.size;
        let block = outgoing.len() / size;
        if block <= relayed_block(size) {
            return self.relay(block, outgoing, incoming).await;
        }
        let incoming = &mut Vec::from_iter(incoming.chunks_mut(block));
        self.swap_in_pairs(&Vec::from_iter(outgoing.chunks(block)), incoming).await
    }

    /// Both have a block for each rank. Ranks whose blocks are empty do not talk.
    pub(in crate::team) async fn swap_in_pairs(
        &self,
        outgoing: &[&[u8]],
        incoming: &mut [&mut [u8]],
    ) -> Result<()> {
        let rank = self.rank;
        copy::slice(incoming[rank], outgoing[rank]);
        for distance in 1..self.size {
            let (ahead, behind) = self.around(distance);
            let (source, target) = (outgoing[ahead], &mut *incoming[behind]);
            let (out, back) = (Leg::new(ahead, 0..source.len()), Leg::new(behind, 0..target.len()));
            self.link.exchange(Buffers::Apart(source, target), out, back, Arrival::Direct).await?;
        }
        Ok(())
    }

    /// Bruck's all-to-all: a block makes one hop for each bit of the distance that it has to go.
    async fn relay(&self, block: usize, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let (rank, size, blocks) = (self.rank, self.size, Blocks::Even(block));
        // Every rank keeps a block that goes `distance` where the one for itself will end up.
        let place = |distance: usize| blocks.of((rank + size - distance) % size);
        for distance in 0..size {
            let block = &outgoing[blocks.of((rank + distance) % size)];
            copy::slice(&mut incoming[place(distance)], block);
        }
        let mut packed = zeroed(size / 2 * block)?;
        for hop in doublings(size) {
            let movers = || (0..size).filter(move |distance| distance & hop != 0).enumerate();
            movers()
                .for_each(|(at, it)| copy::slice(&mut packed[blocks.of(at)], &incoming[place(it)]));
            let ((ahead, behind), bytes) = (self.around(hop), blocks.span(0..movers().count()));
            let (out, back) = (Leg::new(ahead, bytes.clone()), Leg::new(behind, bytes));
            self.link.exchange(Buffers::Same(&mut packed), out, back, Arrival::Replaces).await?;
            movers()
                .for_each(|(at, it)| copy::slice(&mut incoming[place(it)], &packed[blocks.of(at)]));
        }
        Ok(())
    }

    /// The ranks `distance` ahead and behind on the ring.
    fn around(&self, distance: usize) -> (usize, usize) {
        let (rank, size) = (self.rank, self.size);
        ((rank + distance) % size, (rank + size - distance) % size)
    }
}
