//! What each collective does, blocking or not, by each [`Method`].

use std::iter;

use bytemuck::{bytes_of_mut, cast_slice, cast_slice_mut};
use farside_dsm::Op;
use farside_os::cpu::copy;
use farside_runtime::Result;

use super::{
    blocks::{Blocks, check_offers, check_own, cuts, split},
    bulk::{FEW_RANKS, Schedule, relayed_block, zeroed},
    call::Tag,
    direct::Direct,
    fold::{self, Fold},
    method::Method,
    opening::Execution,
    plan::Operands,
    transfer::Transfer,
};

/// The unit of data that may be cut anywhere.
const BYTE: Option<usize> = Some(1);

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
                let blocks = Blocks::Even(own.len());
                self.check(checked, self.load(blocks)).await?;
                self.allgather(blocks, own, all).await
            }
            Operands::AllgatherUneven { own, all, counts } => {
                self.check(checked, 0).await?;
                let cuts = cuts(counts, element_size);
                self.begin_at_barrier(self.load(Blocks::Cut(&cuts))).await?;
                self.allgather(Blocks::Cut(&cuts), own, all).await
            }
            Operands::AllToAll { outgoing, incoming } => {
                self.check(checked, 0).await?;
                self.begin_at_barrier(self.all_to_all_load(outgoing.len())).await?;
                self.all_to_all(outgoing, incoming).await
            }
            Operands::AllToAllUneven { mut outgoing, to, mut incoming, from } => {
                self.check(checked, self.all_to_all_load(size * size_of::<usize>())).await?;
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

    /// For a call whose load may be the bad argument, so that the rank which refuses it cannot tell
    /// how the others open it.
    async fn begin_at_barrier(&mut self, load: usize) -> Result<()> {
        if self.overflows_barrier(load) { self.open_empty().await } else { Ok(()) }
    }

    async fn broadcast(&mut self, root: usize, values: &mut [u8]) -> Result<()> {
        let (rank, size, load) = (self.members().rank, self.members().size(), values.len());
        match self.choose(load, BYTE).await? {
            Method::Schedule => self.schedule(async |it| it.broadcast(root, values).await).await,
            Method::Pooled => {
                let pool = self.open_from(root, load, values).await?;
                copy::slice(values, &pool);
                Ok(())
            }
            method if rank == root => {
                let copies = (0..size).map(|to| if to == root { &[] } else { &*values });
                self.move_direct(method, load, &mut Direct::new(copies, [])).await
            }
            method => {
                self.move_direct(method, load, &mut Direct::new([], only(root, values))).await
            }
        }
    }

    async fn reduce(
        &mut self,
        checked: Result<()>,
        root: Option<usize>,
        values: &mut [u8],
        fold: &Fold<'_>,
    ) -> Result<()> {
        let (rank, size) = (self.members().rank, self.members().size());
        // A round folds host by host.
        let is_in_order = fold.commutes || self.members().topology.is_in_order();
        let load = if is_in_order { values.len() } else { usize::MAX };
        self.check(checked, load).await?;
        // Among more than two, sending all elements to every rank would move more than a schedule does.
        let unit = Some(fold.element_size).filter(|_| size <= 2 && root.is_none());
        match (self.choose(load, unit).await?, root, &mut *self) {
            (Method::Pieces, _, Self::Blocking(collective)) => {
                let piece = collective.capacity() / fold.element_size * fold.element_size;
                collective.reduce_in_pieces(Tag::Piece, values, piece, &fold.apply)
            }
            (Method::Schedule, Some(root), _) => {
                self.schedule(async |it| it.reduce(root, values, fold).await).await
            }
            (Method::Schedule, None, _) => {
                self.schedule(async |it| it.allreduce(values, fold).await).await
            }
            (_, Some(root), _) if root != rank => {
                let mut scratch = Vec::new();
                copy::append(&mut scratch, values);
                self.open(&mut scratch, &fold.apply).await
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
        if self.choose(total, None).await? == Method::Schedule {
            let steps = async |schedule: &Schedule<'_, Transfer>| {
                if start.is_some() {
                    schedule.shift(values).await?;
                    begin(values);
                }
                schedule.scan(values, fold).await
            };
            return self.schedule(steps).await;
        }
        let fill = |pool: &mut [u8]| {
            let place = rank + usize::from(start.is_some());
            if place < size {
                copy::slice(&mut pool[blocks.of(place)], values);
            }
            begin(&mut pool[blocks.of(0)]);
        };
        let pool = self.open_shared(total, fill).await?;
        copy::slice(values, &pool[blocks.of(0)]);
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
        let (rank, load) = (self.members().rank, self.load(blocks));
        self.check(checked, load).await?;
        match self.choose(load, BYTE).await? {
            Method::Schedule => {
                self.schedule(async |it| it.gather(root, blocks, own, all).await).await
            }
            Method::Pooled => {
                let pool = self.pool(blocks, own).await?;
                if rank == root {
                    copy::slice(all, &pool);
                }
                Ok(())
            }
            method => {
                let senders = if rank == root { self.members().size() } else { 0 };
                let direct = &mut Direct::new(only(root, own), split(all, blocks.lens(senders)));
                self.move_direct(method, load, direct).await
            }
        }
    }

    async fn scatter(
        &mut self,
        checked: Result<()>,
        root: usize,
        blocks: Blocks<'_>,
        all: &[u8],
        own: &mut [u8],
    ) -> Result<()> {
        let (rank, load) = (self.members().rank, self.load(blocks));
        self.check(checked, load).await?;
        match self.choose(load, BYTE).await? {
            Method::Schedule => {
                self.schedule(async |it| it.scatter(root, blocks, all, own).await).await
            }
            Method::Pooled => {
                copy::slice(own, &self.open_from(root, load, all).await?[blocks.of(rank)]);
                Ok(())
            }
            method => {
                let receivers = 0..if rank == root { self.members().size() } else { 0 };
                let outgoing = receivers.map(|to| &all[blocks.of(to)]);
                self.move_direct(method, load, &mut Direct::new(outgoing, only(root, own))).await
            }
        }
    }

    async fn allgather(&mut self, blocks: Blocks<'_>, own: &[u8], all: &mut [u8]) -> Result<()> {
        let (size, load) = (self.members().size(), self.load(blocks));
        match self.choose(load, BYTE).await? {
            Method::Schedule => {
                self.schedule(async |it| it.allgather(blocks, own, all).await).await
            }
            Method::Pooled => self.pool(blocks, own).await.map(|pool| copy::slice(all, &pool)),
            method => {
                self.move_direct(method, load, &mut Direct::allgather(size, blocks, own, all)).await
            }
        }
    }

    async fn all_to_all(&mut self, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let (rank, size) = (self.members().rank, self.members().size());
        let (rows, blocks) = (Blocks::Even(outgoing.len()), Blocks::Even(outgoing.len() / size));
        let load = self.all_to_all_load(outgoing.len());
        match self.choose(load, BYTE).await? {
            Method::Schedule => {
                self.schedule(async |it| it.all_to_all(outgoing, incoming).await).await
            }
            Method::Pooled => {
                let pool = self.pool(rows, outgoing).await?;
                for from in 0..size {
                    let block = &pool[rows.of(from)][blocks.of(rank)];
                    copy::slice(&mut incoming[blocks.of(from)], block);
                }
                Ok(())
            }
            method => {
                self.move_direct(method, load, &mut Direct::all_to_all(size, outgoing, incoming))
                    .await
            }
        }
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
        let mut longest = outgoing.iter().map(|block| block.len()).max().unwrap_or(0);
        let keep_longer =
            |left: &mut [u8], right: &[u8]| fold::scalars::<usize>(Op::Max, left, right);
        self.open(bytes_of_mut(&mut longest), &keep_longer).await?;
        if self.members().topology.is_flat() {
            let method = self.choose(longest, BYTE).await?;
            if method != Method::Schedule {
                return self
                    .move_direct(method, longest, &mut Direct::new(outgoing, incoming))
                    .await;
            }
        } else if size > FEW_RANKS && (1..=relayed_block(size)).contains(&longest) {
            let steps = async |schedule: &Schedule<'_, Transfer>| {
                let (mut sent, mut received) = (zeroed(size * longest)?, zeroed(size * longest)?);
                for (padded, block) in sent.chunks_mut(longest).zip(outgoing) {
                    copy::slice(&mut padded[..block.len()], block);
                }
                schedule.all_to_all(&sent, &mut received).await?;
                for (padded, block) in received.chunks(longest).zip(incoming) {
                    copy::slice(block, &padded[..block.len()]);
                }
                Ok(())
            };
            return self.schedule(steps).await;
        }
        self.schedule(async |it| it.swap_in_pairs(&outgoing, &mut incoming).await).await
    }

    /// Opens the call, and gives all ranks each one's block.
    async fn pool(&mut self, blocks: Blocks<'_>, own: &[u8]) -> Result<Vec<u8>> {
        let place = blocks.of(self.members().rank);
        self.open_shared(self.total(blocks), |pool| copy::slice(&mut pool[place], own)).await
    }

    /// Opens the call, and gives all ranks the root's `len` bytes.
    async fn open_from(&mut self, root: usize, len: usize, bytes: &[u8]) -> Result<Vec<u8>> {
        let own = if self.members().rank == root { bytes } else { &[] };
        self.open_shared(len, |pool| copy::slice(&mut pool[..own.len()], own)).await
    }

    fn total(&self, blocks: Blocks<'_>) -> usize {
        blocks.span(0..self.members().size()).len()
    }

    /// That of a call with a block for each rank.
    fn load(&self, blocks: Blocks<'_>) -> usize {
        match self.members().topology.is_flat() {
            true => blocks.lens(self.members().size()).max().unwrap_or(0),
            false => self.total(blocks),
        }
    }

    /// The same if each rank sends a `row` of such blocks.
    fn all_to_all_load(&self, row: usize) -> usize {
        let size = self.members().size();
        if self.members().topology.is_flat() { row / size } else { row.saturating_mul(size) }
    }
}

/// Blocks by rank, all empty but that of `rank`.
fn only<B: Default>(rank: usize, block: B) -> impl Iterator<Item = B> {
    iter::repeat_with(B::default).take(rank).chain([block])
}
