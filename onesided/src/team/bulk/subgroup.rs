//! Patterns of transfers among any number of equal ranks. Blocks are indexed by place in the group.

use std::ops::Range;

use farside_runtime::Result;

use super::{
    exchange::{Arrival, Buffers, Leg, zeroed},
    schedule::{Exchange, Schedule},
};
use crate::team::{blocks::Blocks, fold::Fold};

/// From this many bytes for each rank, moving the data costs more than starting a transfer.
pub(super) const LARGE_BLOCK: usize = 8 << 10;

/// Some of a team's ranks, this one among them.
pub(super) struct Subgroup {
    pub(super) ranks: Vec<usize>,
    pub(super) place: usize,
    /// The place that the tree grows from.
    pub(super) root: usize,
}

/// An edge of the tree, as one of its ends sees it.
struct Branch {
    rank: usize,
    leads_to_parent: bool,
    /// The places below the edge.
    subtree: Range<usize>,
}

impl Subgroup {
    pub(super) async fn broadcast(
        &self,
        schedule: &Schedule<'_, impl Exchange>,
        data: &mut [u8],
    ) -> Result<()> {
        if self.is_worth_dividing(data) {
            let cuts = self.divide(data, 1);
            self.scatter(schedule, Blocks::Cut(&cuts), data).await?;
            return self.allgather(schedule, Blocks::Cut(&cuts), data).await;
        }
        let whole = 0..data.len();
        self.descend(schedule, data, |_| whole.clone()).await
    }

    /// Only the root's data means anything afterwards.
    pub(super) async fn reduce(
        &self,
        schedule: &Schedule<'_, impl Exchange>,
        data: &mut [u8],
        fold: &Fold<'_>,
    ) -> Result<()> {
        if self.is_worth_dividing(data) {
            let cuts = self.divide(data, fold.element_size);
            self.reduce_scatter(schedule, Blocks::Cut(&cuts), data, fold).await?;
            return self.gather(schedule, Blocks::Cut(&cuts), data).await;
        }
        for Branch { rank, leads_to_parent, subtree } in self.branches().into_iter().rev() {
            let is_below = subtree.start < self.place;
            let arrival = if is_below { Arrival::Precedes(fold) } else { Arrival::Follows(fold) };
            schedule.pass(rank, leads_to_parent, data, arrival).await?;
        }
        Ok(())
    }

    /// All get the same bits: two ranks fold in the same order, and among more each element is finished
    /// by one rank and copied to the rest.
    pub(super) async fn allreduce(
        &self,
        schedule: &Schedule<'_, impl Exchange>,
        data: &mut [u8],
        fold: &Fold<'_>,
    ) -> Result<()> {
        // It moves as many bytes as two steps on halves would.
        if self.size() == 2 {
            let [out, back] = [(); 2].map(|()| Leg::new(self.ranks[self.ahead(1)], 0..data.len()));
            let arrival =
                if self.place == 0 { Arrival::Follows(fold) } else { Arrival::Precedes(fold) };
            return schedule.link.exchange(Buffers::Same(data), out, back, arrival).await;
        }
        if !fold.commutes && data.len() / self.size() < LARGE_BLOCK {
            self.reduce(schedule, data, fold).await?;
            return self.broadcast(schedule, data).await;
        }
        let cuts = self.divide(data, fold.element_size);
        self.reduce_scatter(schedule, Blocks::Cut(&cuts), data, fold).await?;
        self.allgather(schedule, Blocks::Cut(&cuts), data).await
    }

    pub(super) async fn scatter(
        &self,
        schedule: &Schedule<'_, impl Exchange>,
        blocks: Blocks<'_>,
        data: &mut [u8],
    ) -> Result<()> {
        self.descend(schedule, data, |subtree| blocks.span(subtree)).await
    }

    pub(super) async fn gather(
        &self,
        schedule: &Schedule<'_, impl Exchange>,
        blocks: Blocks<'_>,
        data: &mut [u8],
    ) -> Result<()> {
        for Branch { rank, leads_to_parent, subtree } in self.branches().into_iter().rev() {
            let bytes = &mut data[blocks.span(subtree)];
            schedule.pass(rank, leads_to_parent, bytes, Arrival::Direct).await?;
        }
        Ok(())
    }

    /// Each step doubles the run of blocks that a rank has, from its own on round the ring.
    pub(super) async fn allgather(
        &self,
        schedule: &Schedule<'_, impl Exchange>,
        blocks: Blocks<'_>,
        data: &mut [u8],
    ) -> Result<()> {
        for distance in doublings(self.size()) {
            let (behind, ahead) = self.ring_legs(blocks, distance);
            schedule.link.exchange(Buffers::Same(data), behind, ahead, Arrival::Direct).await?;
        }
        Ok(())
    }

    /// Leaves each rank the finished block of its place. It sends each other block once.
    async fn reduce_scatter(
        &self,
        schedule: &Schedule<'_, impl Exchange>,
        blocks: Blocks<'_>,
        data: &mut [u8],
        fold: &Fold<'_>,
    ) -> Result<()> {
        if !fold.commutes {
            return self.reduce_scatter_in_order(schedule, blocks, data, fold).await;
        }
        // An allgather run backwards.
        for distance in doublings(self.size()).rev() {
            let (behind, ahead) = self.ring_legs(blocks, distance);
            schedule
                .link
                .exchange(Buffers::Same(data), ahead, behind, Arrival::Follows(fold))
                .await?;
        }
        Ok(())
    }

    /// A rank receives from the places below it in falling order, and then those above it likewise.
    async fn reduce_scatter_in_order(
        &self,
        schedule: &Schedule<'_, impl Exchange>,
        blocks: Blocks<'_>,
        data: &mut [u8],
        fold: &Fold<'_>,
    ) -> Result<()> {
        let (own, last) = (blocks.of(self.place), self.size() - 1);
        let mut above = zeroed(if self.place < last { own.len() } else { 0 })?;
        for distance in 1..self.size() {
            let (to, from) = (self.ahead(distance), self.ahead(self.size() - distance));
            let (buffers, bytes) = if from < self.place {
                (Buffers::Same(data), own.clone())
            } else {
                (Buffers::Apart(data, &mut above), 0..own.len())
            };
            let arrival = if from == last { Arrival::Replaces } else { Arrival::Precedes(fold) };
            let outgoing = Leg::new(self.ranks[to], blocks.of(to));
            schedule
                .link
                .exchange(buffers, outgoing, Leg::new(self.ranks[from], bytes), arrival)
                .await?;
        }
        if self.place < last {
            (fold.apply)(&mut data[own], &above);
        }
        Ok(())
    }

    /// The blocks from this place on, for the rank `distance` behind; and as many from the place
    /// `distance` ahead on, for the rank there.
    fn ring_legs(&self, blocks: Blocks<'_>, distance: usize) -> (Leg, Leg) {
        let (size, count) = (self.size(), distance.min(self.size() - distance));
        let leg = |partner: usize, first: usize| {
            let runs = [first..size.min(first + count), 0..(first + count).saturating_sub(size)];
            Leg { rank: self.ranks[partner], pieces: runs.map(|run| blocks.span(run)) }
        };
        (
            leg(self.ahead(size - distance), self.place),
            leg(self.ahead(distance), self.ahead(distance)),
        )
    }

    async fn descend(
        &self,
        schedule: &Schedule<'_, impl Exchange>,
        data: &mut [u8],
        bytes_for: impl Fn(Range<usize>) -> Range<usize>,
    ) -> Result<()> {
        for Branch { rank, leads_to_parent, subtree } in self.branches() {
            let bytes = &mut data[bytes_for(subtree)];
            schedule.pass(rank, !leads_to_parent, bytes, Arrival::Direct).await?;
        }
        Ok(())
    }

    /// This rank's edges, from the top down. The head of a run of places keeps the half that it is
    /// in and hands the other on, so a subtree is a run wherever the root is.
    fn branches(&self) -> Vec<Branch> {
        let (mut run, mut head, mut branches) = (0..self.size(), self.root, Vec::new());
        while run.len() > 1 {
            let middle = run.start + run.len() / 2;
            let (low, high) = (run.start..middle, middle..run.end);
            let (kept, handed) = if head < middle { (low, high) } else { (high, low) };
            let leads_to_parent = self.place == handed.start;
            if leads_to_parent || self.place == head {
                let rank = self.ranks[if leads_to_parent { head } else { handed.start }];
                branches.push(Branch { rank, leads_to_parent, subtree: handed.clone() });
            }
            (head, run) =
                if kept.contains(&self.place) { (head, kept) } else { (handed.start, handed) };
        }
        branches
    }

    /// Whether to spread the work on `data` over all ranks, rather than pass it whole along a tree.
    fn is_worth_dividing(&self, data: &[u8]) -> bool {
        self.size() > 2 && data.len() / self.size() >= LARGE_BLOCK
    }

    /// Cuts for nearly equal blocks of whole elements.
    fn divide(&self, data: &[u8], element_size: usize) -> Vec<usize> {
        let elements = data.len() / element_size;
        let (each, extra) = (elements / self.size(), elements % self.size());
        (0..=self.size()).map(|place| (place * each + place.min(extra)) * element_size).collect()
    }

    fn ahead(&self, distance: usize) -> usize {
        (self.place + distance) % self.size()
    }

    fn size(&self) -> usize {
        self.ranks.len()
    }
}

/// The powers of two below `size`.
pub(super) fn doublings(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|step| 1 << step)
}
