//! Transfers along layouts, and accumulates.

use bytemuck::Pod;
use farside_dsm::{Layout, Op, Scalar};
use farside_runtime::Result;

use super::Epoch;
use crate::window::{
    access::Access,
    observer::{Verb, get_accumulate_verb},
    packing,
};

/// In these, `at` names elements of the target's part, counted from `index`, and `own` names as
/// many in the caller's slices. The n-th of one goes with the n-th of the other. For a whole slice,
/// use `Layout::from(0..len)`. A layout that is written must not name an element twice.
impl<T: Pod + Send + Sync> Epoch<'_, '_, T> {
    /// An [`Epoch::put`] along layouts.
    ///
    /// ```
    /// # use farside_dsm::Layout;
    /// # let mut matrix = farside_onesided::Job::join()?.window::<u8>(3 * 4)?;
    /// let (column, whole) = (Layout::strided(0, 3, 1, 4), Layout::from(0..3));
    /// matrix.lock(0, |epoch| epoch.put_layout(0, 1, &column, &[7, 8, 9], &whole))?;
    /// assert_eq!(*matrix.local()?, [0, 7, 0, 0, 0, 8, 0, 0, 0, 9, 0, 0]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn put_layout(
        &self,
        rank: usize,
        index: usize,
        at: &Layout,
        data: &[T],
        own: &Layout,
    ) -> Result<()> {
        packing::check(own, data.len(), at)?;
        let packed = packing::pack(data, own)?;
        let (origin, access) = (self.origin(), Access { rank, index, layout: at });
        origin.write(access, Verb::Put, &packed, |to, place, data| {
            to.scatter(place, bytemuck::cast_slice(data))
        })
    }

    /// An [`Epoch::get`] along layouts.
    ///
    /// ```
    /// # use farside_dsm::Layout;
    /// # let job = farside_onesided::Job::join()?;
    /// let mut matrix = job.window::<u8>(4)?;
    /// matrix.write_local(0, &[1, 2, 3, 4])?;
    /// let (column, whole) = (Layout::strided(0, 2, 1, 2), Layout::from(0..2));
    /// let (mut left, mut right) = ([0; 2], [0; 2]);
    /// matrix.lock_shared(0, |epoch| {
    ///     epoch.start_get_layout(0, 0, &column, &mut left, &whole)?;
    ///     epoch.get_layout(0, 1, &column, &mut right, &whole)
    /// })?;
    /// assert_eq!((left, right), ([1, 3], [2, 4]));
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn get_layout(
        &self,
        rank: usize,
        index: usize,
        at: &Layout,
        out: &mut [T],
        own: &Layout,
    ) -> Result<()> {
        packing::check_to_fill(own, out.len(), at)?;
        let (origin, access) = (self.origin(), Access { rank, index, layout: at });
        origin.fetch(access, Verb::Get, |remote, place| {
            packing::fill(out, own, |packed| {
                remote
                    .gather(place, bytemuck::cast_slice_mut(packed))
                    .map_err(origin.own.failed_at(rank))
            })
        })
    }
}

/// Accumulates are atomic for each element against other accumulates and [atomics](Epoch::fetch_op),
/// whatever their operations. One thread's accumulates and atomics to a rank keep their order.
impl<T: Scalar> Epoch<'_, '_, T> {
    /// Combines `data` into the part of `rank`, from `index` on. Like a put, it returns once `data`
    /// may be reused, and is complete after a flush.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<f64>(2)?;
    /// let (mut old, mut new) = ([0.0; 2], [0.0; 2]);
    /// window.lock_all(|epoch| {
    ///     epoch.accumulate(0, 0, Op::Sum, &[1.0, 2.0])?;
    ///     epoch.get_accumulate(0, 0, Op::Product, &[3.0, 3.0], &mut old)?;
    ///     epoch.start_get_accumulate(0, 0, Op::Keep, &[0.0; 2], &mut new)?;
    ///     Ok(())
    /// })?;
    /// assert_eq!((old, new), ([1.0, 2.0], [3.0, 6.0]));
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn accumulate(&self, rank: usize, index: usize, op: Op, data: &[T]) -> Result<()> {
        // It must follow any updates that are queued.
        if self.origin().updates.ring.is_empty()
            && self.shortcuts.get(rank).is_some_and(|it| it.accumulate(index, op, data))
        {
            return Ok(());
        }
        let layout = &Layout::contiguous(0, data.len());
        self.accumulate_packed(Access { rank, index, layout }, op, data)
    }

    /// An [`Epoch::accumulate`] that fills `old` with what was there before, and is then complete.
    /// With [`Op::Keep`] it only reads.
    #[track_caller]
    pub fn get_accumulate(
        &self,
        rank: usize,
        index: usize,
        op: Op,
        data: &[T],
        old: &mut [T],
    ) -> Result<()> {
        let whole = Layout::contiguous(0, data.len());
        packing::check(&Layout::contiguous(0, old.len()), old.len(), &whole)?;
        self.get_accumulate_layout(rank, index, &whole, op, data, old, &whole)
    }

    /// An [`Epoch::accumulate`] along layouts, as in [`Epoch::put_layout`]. Here `at` may name an
    /// element more than once.
    ///
    /// ```
    /// # use farside_dsm::{Layout, Op};
    /// # let job = farside_onesided::Job::join()?;
    /// let mut bins = job.window::<u32>(3)?;
    /// let mut old = [0; 2];
    /// bins.lock_all(|epoch| {
    ///     let (hits, ends) = (Layout::indexed([2, 0, 2]), Layout::indexed([0, 2]));
    ///     epoch.accumulate_layout(0, 0, &hits, Op::Sum, &[1; 3], &Layout::from(0..3))?;
    ///     epoch.get_accumulate_layout(0, 0, &ends, Op::Replace, &[0; 2], &mut old, &(0..2).into())
    /// })?;
    /// assert_eq!(old, [1, 2]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn accumulate_layout(
        &self,
        rank: usize,
        index: usize,
        at: &Layout,
        op: Op,
        data: &[T],
        own: &Layout,
    ) -> Result<()> {
        packing::check(own, data.len(), at)?;
        self.accumulate_packed(Access { rank, index, layout: at }, op, &packing::pack(data, own)?)
    }

    #[inline(never)]
    #[track_caller]
    fn accumulate_packed(&self, access: Access<'_>, op: Op, data: &[T]) -> Result<()> {
        op.check::<T>()?;
        self.origin().write(access, Verb::Accumulate, data, move |to, place, data| {
            to.accumulate(place, op, data)
        })
    }

    /// An [`Epoch::get_accumulate`] along layouts. `own` applies to both `data` and `old`.
    #[expect(clippy::too_many_arguments, reason = "those of the two calls that it combines")]
    #[track_caller]
    pub fn get_accumulate_layout(
        &self,
        rank: usize,
        index: usize,
        at: &Layout,
        op: Op,
        data: &[T],
        old: &mut [T],
        own: &Layout,
    ) -> Result<()> {
        packing::check_to_fill(own, data.len().min(old.len()), at)?;
        let packed = packing::pack(data, own)?;
        let (origin, access) = (self.origin(), Access { rank, index, layout: at });
        origin.fetch(access, get_accumulate_verb(op), |remote, place| {
            packing::fill(old, own, |old| {
                remote.get_accumulate(place, op, &packed, old).map_err(origin.own.failed_at(rank))
            })
        })
    }
}
