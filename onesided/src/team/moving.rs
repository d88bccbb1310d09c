//! The collectives that move the ranks' elements without looking at them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use farside_runtime::Result;

use super::{
    blocks::check_even,
    bulk::zeroed,
    call::{Call, Tag},
    handle::Team,
    plan::{Operands, Plan},
};

impl Team {
    /// Copies the `values` of `root` into those of every other rank. Collective.
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, root: usize, values: &mut [T]) -> Result<()> {
        self.run(Plan::broadcast(self, root, values))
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
        self.run(Plan::gather(self, root, own, all))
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
        self.run(Plan::gather_uneven(self, root, own, all, counts))
    }

    /// Divides the root's `all` into every rank's `own`, in rank order. Other ranks' `all` is not
    /// used, and may be empty. Collective.
    #[track_caller]
    pub fn scatter<T: Pod>(&self, root: usize, all: &[T], own: &mut [T]) -> Result<()> {
        self.run(Plan::scatter(self, root, all, own))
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
        self.run(Plan::scatter_uneven(self, root, all, counts, own))
    }

    /// Fills every rank's `all` with every rank's `own`, in rank order. Collective.
    #[track_caller]
    pub fn allgather<T: Pod>(&self, own: &[T], all: &mut [T]) -> Result<()> {
        self.run(Plan::allgather(self, own, all))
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
        self.run(Plan::allgather_uneven(self, own, all, counts))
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
        self.run(Plan::all_to_all(self, outgoing, incoming))
    }

    /// Like [`Team::all_to_all`], where the counts say how many elements go to and come from each
    /// rank. Collective.
    ///
    /// A rank that does not know its `incoming_counts` can use [`Team::all_to_all_vecs`].
    #[track_caller]
    pub fn all_to_all_uneven<T: Pod>(
        &self,
        outgoing: &[T],
        outgoing_counts: &[usize],
        incoming: &mut [T],
        incoming_counts: &[usize],
    ) -> Result<()> {
        self.run(Plan::all_to_all_uneven(
            self,
            outgoing,
            outgoing_counts,
            incoming,
            incoming_counts,
        ))
    }

    /// Sends `outgoing[j]` to rank `j`, and returns what each rank has sent to this one. The blocks
    /// may have any lengths, which the receivers need not know. Collective.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let outgoing = Vec::from_iter((0..job.size()).map(|to| vec![job.rank(); to + 1]));
    /// for (from, block) in job.all_to_all_vecs(&outgoing)?.into_iter().enumerate() {
    ///     assert_eq!(block, vec![from; job.rank() + 1]);
    /// }
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn all_to_all_vecs<T: Pod>(&self, outgoing: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let mut collective = self.begin(Call::of::<T>(Tag::AllToAllVecs))?;
        let blocks = Vec::from_iter(outgoing.iter().map(AsRef::as_ref));
        let counts = Vec::from_iter(blocks.iter().map(|block| block.len()));
        let mut offered = vec![0_usize; self.size()];
        let (outgoing, incoming) = (cast_slice(&counts), cast_slice_mut(&mut offered));
        let checked = check_even("outgoing", blocks.len(), 1, self.size());
        collective.run(checked, Operands::AllToAll { outgoing, incoming })?;

        let mut received = Vec::with_capacity(self.size());
        let allocated =
            offered.into_iter().try_for_each(|len| zeroed(len).map(|it| received.push(it)));
        let outgoing = blocks.into_iter().map(cast_slice).collect();
        let incoming = received.iter_mut().map(|block| cast_slice_mut(block)).collect();
        collective.run(allocated, Operands::Swap { outgoing, incoming })?;
        Ok(received)
    }
}
