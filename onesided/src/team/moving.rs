//! The collectives that move the ranks' elements without looking at them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use farside_runtime::{Error, Result};

use super::{
    blocks::{Blocks, check_even, check_own, check_uneven, cuts},
    call::{Call, Tag},
    collective::Collective,
    handle::Team,
    opening::SMALL,
};

impl Team {
    /// Copies the `values` of `root` into those of every other rank. Collective.
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, root: usize, values: &mut [T]) -> Result<()> {
        let mut collective = self.begin(Call::on(Tag::Broadcast, values).at(root))?;
        collective.check(self.members().check(root))?;
        collective.broadcast(root, cast_slice_mut(values))
    }

    /// Fills the root's `all` with every rank's `own`, in rank order. Other ranks' `all` is not
    /// used, and may be empty. Collective.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let (mut all, mut own) = (vec![0; job.size()], [0]);
    /// job.gather(0, &[job.rank() + 1], &mut all)?;
    /// job.scatter(0, &all, &mut own)?;
    /// assert_eq!(own, [job.rank() + 1]);
    ///
    /// job.allgather(&own, &mut all)?;
    /// assert_eq!(all, Vec::from_iter(1..=job.size()));
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn gather<T: Pod>(&self, root: usize, own: &[T], all: &mut [T]) -> Result<()> {
        let mut collective = self.begin(Call::on(Tag::Gather, own).at(root))?;
        collective.check(
            self.check_root(root, || check_even("all", all.len(), own.len(), self.size())),
        )?;
        let blocks = Blocks::Even(size_of_val(own));
        collective.gather(root, blocks, cast_slice(own), cast_slice_mut(all))
    }

    /// Like [`Team::gather`], where each rank's `own` has as many elements as the root's `counts`
    /// say. Other ranks' `counts` are not used. Collective.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let counts = Vec::from_iter(1..=job.size());
    /// let (mut all, mut own) = (vec![0; counts.iter().sum()], vec![7; counts[job.rank()]]);
    /// job.gather_uneven(0, &own, &mut all, &counts)?;
    /// all.iter_mut().for_each(|element| *element *= 2);
    /// job.scatter_uneven(0, &all, &counts, &mut own)?;
    /// job.allgather_uneven(&own, &mut all, &counts)?;
    /// assert!(all.iter().all(|&element| element == 14));
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn gather_uneven<T: Pod>(
        &self,
        root: usize,
        own: &[T],
        all: &mut [T],
        counts: &[usize],
    ) -> Result<()> {
        let mut collective = self.begin(Call::of::<T>(Tag::GatherUneven).at(root))?;
        collective
            .check(self.check_root(root, || check_uneven("all", all.len(), counts, self.size())))?;
        let cuts = collective.learn_cuts(root, counts, own.len())?;
        collective.gather(root, Blocks::Cut(&cuts), cast_slice(own), cast_slice_mut(all))
    }

    /// Divides the root's `all` into every rank's `own`, in rank order. Other ranks' `all` is not
    /// used, and may be empty. Collective.
    #[track_caller]
    pub fn scatter<T: Pod>(&self, root: usize, all: &[T], own: &mut [T]) -> Result<()> {
        let mut collective = self.begin(Call::on(Tag::Scatter, own).at(root))?;
        collective.check(
            self.check_root(root, || check_even("all", all.len(), own.len(), self.size())),
        )?;
        let blocks = Blocks::Even(size_of_val(own));
        collective.scatter(root, blocks, cast_slice(all), cast_slice_mut(own))
    }

    /// Like [`Team::scatter`], where each rank's `own` has as many elements as the root's `counts`
    /// say. Other ranks' `counts` are not used. Collective.
    #[track_caller]
    pub fn scatter_uneven<T: Pod>(
        &self,
        root: usize,
        all: &[T],
        counts: &[usize],
        own: &mut [T],
    ) -> Result<()> {
        let mut collective = self.begin(Call::of::<T>(Tag::ScatterUneven).at(root))?;
        collective
            .check(self.check_root(root, || check_uneven("all", all.len(), counts, self.size())))?;
        let cuts = collective.learn_cuts(root, counts, own.len())?;
        collective.scatter(root, Blocks::Cut(&cuts), cast_slice(all), cast_slice_mut(own))
    }

    /// Fills every rank's `all` with every rank's `own`, in rank order. Collective.
    #[track_caller]
    pub fn allgather<T: Pod>(&self, own: &[T], all: &mut [T]) -> Result<()> {
        let mut collective = self.begin(Call::on(Tag::Allgather, own))?;
        collective.check(check_even("all", all.len(), own.len(), self.size()))?;
        collective.allgather(Blocks::Even(size_of_val(own)), cast_slice(own), cast_slice_mut(all))
    }

    /// Like [`Team::allgather`], where each rank's `own` has as many elements as `counts` say.
    /// Collective: all ranks give the same counts.
    #[track_caller]
    pub fn allgather_uneven<T: Pod>(
        &self,
        own: &[T],
        all: &mut [T],
        counts: &[usize],
    ) -> Result<()> {
        let mut collective = self.begin(Call::of::<T>(Tag::AllgatherUneven).listing(counts))?;
        collective.check(check_uneven("all", all.len(), counts, self.size()))?;
        collective.check(check_own(own.len(), counts[self.rank()]))?;
        let cuts = cuts(counts.iter().copied(), size_of::<T>());
        collective.allgather(Blocks::Cut(&cuts), cast_slice(own), cast_slice_mut(all))
    }

    /// Cuts both slices into an equal block for each rank, and copies block `j` of rank `i`'s
    /// `outgoing` into block `i` of rank `j`'s `incoming`. Collective.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// // Rank `j` gets `j + 1` elements from each.
    /// let outgoing_counts = Vec::from_iter(1..=job.size());
    /// let mut incoming_counts = vec![0; job.size()];
    /// job.all_to_all(&outgoing_counts, &mut incoming_counts)?;
    ///
    /// let outgoing = vec![7; outgoing_counts.iter().sum()];
    /// let mut incoming = vec![0; incoming_counts.iter().sum()];
    /// job.all_to_all_uneven(&outgoing, &outgoing_counts, &mut incoming, &incoming_counts)?;
    /// assert_eq!(incoming, vec![7; job.size() * (job.rank() + 1)]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn all_to_all<T: Pod>(&self, outgoing: &[T], incoming: &mut [T]) -> Result<()> {
        let mut collective = self.begin(Call::on(Tag::AllToAll, outgoing))?;
        let each = outgoing.len().div_ceil(self.size());
        collective.check(check_even("outgoing", outgoing.len(), each, self.size()))?;
        collective.check(check_even("incoming", incoming.len(), each, self.size()))?;
        collective.all_to_all(cast_slice(outgoing), cast_slice_mut(incoming))
    }

    /// Like [`Team::all_to_all`], where the counts say how many elements go to and come from each
    /// rank. Collective.
    ///
    /// A rank that does not know its `incoming_counts` gets them by an [`all_to_all`](Team::all_to_all)
    /// of the `outgoing_counts`.
    #[track_caller]
    pub fn all_to_all_uneven<T: Pod>(
        &self,
        outgoing: &[T],
        outgoing_counts: &[usize],
        incoming: &mut [T],
        incoming_counts: &[usize],
    ) -> Result<()> {
        let mut collective = self.begin(Call::of::<T>(Tag::AllToAllUneven))?;
        collective.check(check_uneven("outgoing", outgoing.len(), outgoing_counts, self.size()))?;
        collective.check(check_uneven("incoming", incoming.len(), incoming_counts, self.size()))?;
        let mut offered = vec![0_usize; self.size()];
        collective.all_to_all(cast_slice(outgoing_counts), cast_slice_mut(&mut offered))?;
        collective.check(check_offers(&offered, incoming_counts))?;
        let [to, from] = [outgoing_counts, incoming_counts]
            .map(|counts| cuts(counts.iter().copied(), size_of::<T>()));
        collective.transfer(|transfer| {
            let (outgoing, incoming) = (cast_slice(outgoing), cast_slice_mut(incoming));
            transfer.swap_in_pairs(Blocks::Cut(&to), outgoing, Blocks::Cut(&from), incoming)
        })
    }

    /// Checks that `root` exists, and there the arguments that only it gives.
    fn check_root(&self, root: usize, check: impl FnOnce() -> Result<()>) -> Result<()> {
        if root == self.rank() { check() } else { self.members().check(root) }
    }
}

fn check_offers(offered: &[usize], expected: &[usize]) -> Result<()> {
    let Some(rank) = offered.iter().zip(expected).position(|(a, b)| a != b) else { return Ok(()) };
    let problem = format!(
        "rank {rank} of the team sends {} elements, but its incoming count is {}; make them equal",
        offered[rank], expected[rank]
    );
    Err(Error::Argument { problem })
}

impl Collective<'_> {
    fn broadcast(&mut self, root: usize, values: &mut [u8]) -> Result<()> {
        if values.len() > SMALL {
            return self.transfer(|transfer| transfer.broadcast(root, values));
        }
        let pool = self.open_from(root, values.len(), values)?;
        values.copy_from_slice(&pool[..values.len()]);
        Ok(())
    }

    /// Tells all ranks the root's counts, and checks this rank's length against them.
    fn learn_cuts(&mut self, root: usize, counts: &[usize], own: usize) -> Result<Vec<usize>> {
        let (rank, size) = (self.team.members.rank, self.team.members.size());
        let mut counts = if rank == root { counts.to_vec() } else { vec![0; size] };
        self.broadcast(root, cast_slice_mut(&mut counts))?;
        self.check(check_own(own, counts[rank]))?;
        Ok(cuts(counts, self.call.element_size))
    }

    fn gather(
        &mut self,
        root: usize,
        blocks: Blocks<'_>,
        own: &[u8],
        all: &mut [u8],
    ) -> Result<()> {
        let (rank, total) = (self.team.members.rank, self.total(blocks));
        if total > SMALL {
            return self.transfer(|transfer| transfer.gather(root, blocks, own, all));
        }
        let pool = self.open_shared(total, |pool| pool[blocks.of(rank)].copy_from_slice(own))?;
        if rank == root {
            all.copy_from_slice(&pool[..total]);
        }
        Ok(())
    }

    fn scatter(
        &mut self,
        root: usize,
        blocks: Blocks<'_>,
        all: &[u8],
        own: &mut [u8],
    ) -> Result<()> {
        let (rank, total) = (self.team.members.rank, self.total(blocks));
        if total > SMALL {
            return self.transfer(|transfer| transfer.scatter(root, blocks, all, own));
        }
        own.copy_from_slice(&self.open_from(root, total, all)?[blocks.of(rank)]);
        Ok(())
    }

    pub(super) fn allgather(
        &mut self,
        blocks: Blocks<'_>,
        own: &[u8],
        all: &mut [u8],
    ) -> Result<()> {
        if all.len() > SMALL {
            return self.transfer(|transfer| transfer.allgather(blocks, own, all));
        }
        // Every rank is a root.
        self.gather(self.team.members.rank, blocks, own, all)
    }

    fn all_to_all(&mut self, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let (rank, size) = (self.team.members.rank, self.team.members.size());
        let (rows, blocks) = (Blocks::Even(outgoing.len()), Blocks::Even(outgoing.len() / size));
        let total = self.total(rows);
        if total > SMALL {
            return self.transfer(|transfer| transfer.all_to_all(outgoing, incoming));
        }
        let pool = self.open_shared(total, |pool| pool[rows.of(rank)].copy_from_slice(outgoing))?;
        for from in 0..size {
            incoming[blocks.of(from)].copy_from_slice(&pool[rows.of(from)][blocks.of(rank)]);
        }
        Ok(())
    }

    fn open_from(&mut self, root: usize, len: usize, bytes: &[u8]) -> Result<[u8; SMALL]> {
        let is_root = self.team.members.rank == root;
        self.open_shared(len, |pool| {
            if is_root {
                pool.copy_from_slice(bytes);
            }
        })
    }

    fn total(&self, blocks: Blocks<'_>) -> usize {
        blocks.span(0..self.team.members.size()).len()
    }
}
