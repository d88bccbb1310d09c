//! What each collective does, blocking or not: it pools its data in the opening round if that fits,
//! and otherwise runs a schedule of transfers.

use bytemuck::{bytes_of_mut, cast_slice, cast_slice_mut};
use farside_dsm::Op;
use farside_runtime::Result;

use super::{
    blocks::{Blocks, check_offers, check_own, cuts},
    bulk::{FEW_RANKS, relayed_block, zeroed},
    fold::{self, Fold},
    opening::{Execution, MEDIUM},
    plan::Operands,
    transfer::Transfer,
};

impl Execution<'_, '_> {
    /// `checked` is the result of checking this rank's arguments.
    pub(super) async fn execute(
        &mut self,
        checked: Result<()>,
        operands: Operands<'_>,
    ) -> Result<()> {
        let (size, element_size) = (self.members().size(), self.call().element_size);
        match operands {
            Operands::None => {
                self.check(checked, 0).await?;
                self.open_empty().await
            }
            Operands::Broadcast { root, values } => {
                self.check(checked, values.len()).await?;
                self.broadcast(root, values).await
            }
            Operands::Reduce { root, values, fold } => {
                self.reduce(checked, root, values, &fold).await
            }
            Operands::Scan { values, start, fold } => {
                self.scan(values, start.as_deref(), &fold).await
            }
            Operands::Gather { root, own, all } => {
                self.gather(checked, root, Blocks::Even(own.len()), own, all).await
            }
            Operands::GatherUneven { root, own, len, all, counts } => {
                let (checked, cuts) = self.learn_cuts(checked, root, counts, len).await?;
                self.gather(checked, root, Blocks::Cut(&cuts), own, all).await
            }
            Operands::Scatter { root, all, own } => {
                self.scatter(checked, root, Blocks::Even(own.len()), all, own).await
            }
            Operands::ScatterUneven { root, all, counts, own, len } => {
                let (checked, cuts) = self.learn_cuts(checked, root, counts, len).await?;
                self.scatter(checked, root, Blocks::Cut(&cuts), all, own).await
            }
            Operands::Allgather { own, all } => {
                self.check(checked, own.len().saturating_mul(size)).await?;
                self.allgather(Blocks::Even(own.len()), own, all).await
            }
            Operands::AllgatherUneven { own, all, counts } => {
                self.check_first(checked, all.len()).await?;
                self.allgather(Blocks::Cut(&cuts(counts, element_size)), own, all).await
            }
            Operands::AllToAll { outgoing, incoming } => {
                self.check_first(checked, outgoing.len().saturating_mul(size)).await?;
                self.all_to_all(outgoing, incoming).await
            }
            Operands::AllToAllUneven { mut outgoing, to, mut incoming, from } => {
                self.check(checked, size * size * size_of::<usize>()).await?;
                let mut offered = vec![0_usize; size];
                self.all_to_all(cast_slice(&to), cast_slice_mut(&mut offered)).await?;
                let outgoing =
                    to.iter().flat_map(|count| outgoing.split_off(..count * element_size));
                let incoming =
                    from.iter().flat_map(|count| incoming.split_off_mut(..count * element_size));
                self.swap(check_offers(&offered, &from), outgoing.collect(), incoming.collect())
                    .await
            }
            Operands::Swap { outgoing, incoming } => self.swap(checked, outgoing, incoming).await,
        }
    }

    /// For a call whose `len` may be the bad argument, so that the rank which refuses it cannot tell
    /// how the others open it. All then begin at the barrier.
    async fn check_first(&mut self, checked: Result<()>, len: usize) -> Result<()> {
        self.check(checked, 0).await?;
        if self.overflows_barrier(len) { self.open_empty().await } else { Ok(()) }
    }

    async fn broadcast(&mut self, root: usize, values: &mut [u8]) -> Result<()> {
        if values.len() > MEDIUM {
            return self.transfer(async |transfer| transfer.broadcast(root, values).await).await;
        }
        let pool = self.open_from(root, values.len(), values).await?;
        values.copy_from_slice(&pool);
        Ok(())
    }

    async fn reduce(
        &mut self,
        checked: Result<()>,
        root: Option<usize>,
        values: &mut [u8],
        fold: &Fold<'_>,
    ) -> Result<()> {
        // A round folds host by host.
        let is_in_order = fold.commutes || self.members().topology.is_in_order();
        let fits = values.len() <= MEDIUM && is_in_order;
        self.check(checked, if fits { values.len() } else { 0 }).await?;
        match root {
            Some(root) if !fits => {
                self.transfer(async |it| it.reduce(root, values, fold).await).await
            }
            None if !fits => self.transfer(async |it| it.allreduce(values, fold).await).await,
            Some(root) if root != self.members().rank => {
                self.open(&mut values.to_vec(), &fold.apply).await
            }
            _ => self.open(values, &fold.apply).await,
        }
    }

    /// With a `start`, each rank first takes the values of the one below, and rank 0 takes that.
    async fn scan(
        &mut self,
        values: &mut [u8],
        start: Option<&[u8]>,
        fold: &Fold<'_>,
    ) -> Result<()> {
        let (rank, size) = (self.members().rank, self.members().size());
        let begin = |values: &mut [u8]| {
            if let Some(start) = start.filter(|_| rank == 0) {
                values.chunks_exact_mut(start.len()).for_each(|it| it.copy_from_slice(start));
            }
        };
        let blocks = Blocks::Even(values.len());
        let total = self.total(blocks);
        if total > MEDIUM {
            let schedule = async |transfer: &Transfer| {
                if start.is_some() {
                    transfer.shift(values).await?;
                    begin(values);
                }
                transfer.scan(values, fold).await
            };
            return self.transfer(schedule).await;
        }
        let fill = |pool: &mut [u8]| {
            let place = rank + usize::from(start.is_some());
            if place < size {
                pool[blocks.of(place)].copy_from_slice(values);
            }
            begin(&mut pool[blocks.of(0)]);
        };
        let pool = self.open_shared(total, fill).await?;
        values.copy_from_slice(&pool[blocks.of(0)]);
        (1..=rank).for_each(|place| (fold.apply)(values, &pool[blocks.of(place)]));
        Ok(())
    }

    /// Tells all ranks the root's counts. Returns the check of this rank's `len` against them, and
    /// their cuts.
    async fn learn_cuts(
        &mut self,
        checked: Result<()>,
        root: usize,
        mut counts: Vec<usize>,
        len: usize,
    ) -> Result<(Result<()>, Vec<usize>)> {
        counts.resize(self.members().size(), 0);
        self.check(checked, size_of_val(&counts[..])).await?;
        self.broadcast(root, cast_slice_mut(&mut counts)).await?;
        Ok((check_own(len, counts[self.members().rank]), cuts(counts, self.call().element_size)))
    }

    async fn gather(
        &mut self,
        checked: Result<()>,
        root: usize,
        blocks: Blocks<'_>,
        own: &[u8],
        all: &mut [u8],
    ) -> Result<()> {
        let (rank, total) = (self.members().rank, self.total(blocks));
        self.check(checked, total).await?;
        if total > MEDIUM {
            return self.transfer(async |it| it.gather(root, blocks, own, all).await).await;
        }
        let pool = self.pool(blocks, own).await?;
        if rank == root {
            all.copy_from_slice(&pool);
        }
        Ok(())
    }

    async fn scatter(
        &mut self,
        checked: Result<()>,
        root: usize,
        blocks: Blocks<'_>,
        all: &[u8],
        own: &mut [u8],
    ) -> Result<()> {
        let (rank, total) = (self.members().rank, self.total(blocks));
        self.check(checked, total).await?;
        if total > MEDIUM {
            return self.transfer(async |it| it.scatter(root, blocks, all, own).await).await;
        }
        own.copy_from_slice(&self.open_from(root, total, all).await?[blocks.of(rank)]);
        Ok(())
    }

    async fn allgather(&mut self, blocks: Blocks<'_>, own: &[u8], all: &mut [u8]) -> Result<()> {
        if all.len() > MEDIUM {
            return self.transfer(async |it| it.allgather(blocks, own, all).await).await;
        }
        all.copy_from_slice(&self.pool(blocks, own).await?);
        Ok(())
    }

    async fn all_to_all(&mut self, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let (rank, size) = (self.members().rank, self.members().size());
        let (rows, blocks) = (Blocks::Even(outgoing.len()), Blocks::Even(outgoing.len() / size));
        if self.total(rows) > MEDIUM {
            return self.transfer(async |it| it.all_to_all(outgoing, incoming).await).await;
        }
        let pool = self.pool(rows, outgoing).await?;
        for from in 0..size {
            incoming[blocks.of(from)].copy_from_slice(&pool[rows.of(from)][blocks.of(rank)]);
        }
        Ok(())
    }

    /// An all-to-all of blocks of any lengths. Among many ranks short ones are padded and relayed,
    /// so that not every pair needs rings.
    async fn swap(
        &mut self,
        checked: Result<()>,
        outgoing: Vec<&[u8]>,
        mut incoming: Vec<&mut [u8]>,
    ) -> Result<()> {
        self.check(checked, 0).await?;
        let size = self.members().size();
        if size > FEW_RANKS {
            let mut longest = outgoing.iter().map(|block| block.len()).max().unwrap_or(0);
            let keep_longer =
                |left: &mut [u8], right: &[u8]| fold::scalars::<usize>(Op::Max, left, right);
            self.open(bytes_of_mut(&mut longest), &keep_longer).await?;
            if (1..=relayed_block(size)).contains(&longest) {
                let schedule = async |transfer: &Transfer| {
                    let (mut sent, mut received) =
                        (zeroed(size * longest)?, zeroed(size * longest)?);
                    for (padded, block) in sent.chunks_mut(longest).zip(outgoing) {
                        padded[..block.len()].copy_from_slice(block);
                    }
                    transfer.all_to_all(&sent, &mut received).await?;
                    for (padded, block) in received.chunks(longest).zip(incoming) {
                        block.copy_from_slice(&padded[..block.len()]);
                    }
                    Ok(())
                };
                return self.transfer(schedule).await;
            }
        }
        self.transfer(async |it| it.swap_in_pairs(&outgoing, &mut incoming).await).await
    }

    /// Opens the call, and gives all ranks each one's block.
    async fn pool(&mut self, blocks: Blocks<'_>, own: &[u8]) -> Result<Vec<u8>> {
        let place = blocks.of(self.members().rank);
        self.open_shared(self.total(blocks), |pool| pool[place].copy_from_slice(own)).await
    }

    /// Opens the call, and gives all ranks the root's `len` bytes.
    async fn open_from(&mut self, root: usize, len: usize, bytes: &[u8]) -> Result<Vec<u8>> {
        let own = if self.members().rank == root { bytes } else { &[] };
        self.open_shared(len, |pool| pool[..own.len()].copy_from_slice(own)).await
    }

    fn total(&self, blocks: Blocks<'_>) -> usize {
        blocks.span(0..self.members().size()).len()
    }
}
