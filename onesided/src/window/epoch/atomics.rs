//! Atomics on one element.

use farside_dsm::{Layout, Op, Remote, Scalar};
use farside_runtime::Result;

use super::Epoch;
use crate::{
    team::noted,
    window::{
        access::Access,
        observer::{Verb, atomic_verb, call_of},
    },
};

/// Atomics and [accumulates](Epoch::accumulate) on one element are linearisable among all ranks.
/// One thread's to a rank keep their order.
impl<T: Scalar> Epoch<'_, '_, T> {
    /// Adds `value` to an element and returns the old value. Integers wrap.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<u64>(1)?;
    /// window.lock_all(|epoch| {
    ///     assert_eq!(epoch.fetch_add(0, 0, 5)?, 0);
    ///     assert_eq!(epoch.swap(0, 0, 2)?, 5);
    ///     assert_eq!(epoch.fetch_op(0, 0, Op::Max, 9)?, 2);
    ///     assert_eq!(epoch.compare_swap(0, 0, 9, 1)?, 9);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn fetch_add(&self, rank: usize, index: usize, value: T) -> Result<T> {
        self.fetch_op(rank, index, Op::Sum, value)
    }

    /// Stores `value` in an element and returns the old value.
    #[inline(always)]
    #[track_caller]
    pub fn swap(&self, rank: usize, index: usize, value: T) -> Result<T> {
        self.fetch_op(rank, index, Op::Replace, value)
    }

    /// Combines `value` into an element and returns the old value.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn fetch_op(&self, rank: usize, index: usize, op: Op, value: T) -> Result<T> {
        self.atomically(
            rank,
            index,
            atomic_verb(op),
            #[inline(always)]
            move |remote, offset| remote.fetch_op(offset, op, value),
        )
    }

    /// Stores `new` in an element if it has exactly the bits of `expected`. Returns the old value.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn compare_swap(&self, rank: usize, index: usize, expected: T, new: T) -> Result<T> {
        self.atomically(
            rank,
            index,
            Verb::Atomic,
            #[inline(always)]
            move |remote, offset| remote.compare_swap(offset, expected, new),
        )
    }

    /// Adds `value` to an element, without waiting: see [`Epoch::update`].
    #[inline(always)]
    #[track_caller]
    pub fn add(&self, rank: usize, index: usize, value: T) -> Result<()> {
        self.update(rank, index, Op::Sum, value)
    }

    /// Like [`Epoch::fetch_op`] without the old value. Like a put, it is complete after a flush.
    ///
    /// Updates are batched: into packets on a network, and in shared memory so that their cache
    /// misses overlap. A stream of them is many times faster than one of fetching atomics. In shared
    /// memory that holds for the first thread that updates in an epoch; others' are made at once.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<u64>(2)?;
    /// window.lock_all(|epoch| {
    ///     (1..=4).try_for_each(|n| epoch.add(0, 0, n))?;
    ///     (1..=4).try_for_each(|n| epoch.update(0, 1, Op::Max, n))
    /// })?;
    /// assert_eq!(*window.local()?, [10, 4]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn update(&self, rank: usize, index: usize, op: Op, value: T) -> Result<()> {
        if let Some(shortcut) = self.shortcuts.get(rank) {
            if !shortcut.prefetch_update::<T>(index) {
                // The first atomic on an element may time out, which a queued one could not report.
                if shortcut.reread_prefix() {
                    return self.update_slowly(rank, index, op, value);
                }
            } else if self.origin().updates.push(self.shortcuts, rank, index, op, value) {
                return Ok(());
            }
        }
        match self.resolve_open(rank, index, 1) {
            Some((remote, offset)) => {
                let own = &self.origin().own;
                noted!(
                    own.team,
                    call_of(Verb::Update),
                    rank,
                    remote,
                    remote.update(offset, op, value)
                )
                .map_err(own.failed_at(rank))
            }
            None => self.update_slowly(rank, index, op, value),
        }
    }

    #[inline(never)]
    #[track_caller]
    fn update_slowly(&self, rank: usize, index: usize, op: Op, value: T) -> Result<()> {
        op.check::<T>()?;
        let access = Access { rank, index, layout: &Layout::contiguous(0, 1) };
        self.origin().write(access, Verb::Update, &[value], move |to, place, value| {
            to.update(place.base, op, value[0])
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn atomically<R>(
        &self,
        rank: usize,
        index: usize,
        verb: Verb,
        operation: impl FnOnce(&Remote, usize) -> farside_dsm::Result<R>,
    ) -> Result<R> {
        match self.resolve_mapped(rank, index, 1) {
            Some((remote, offset)) if !self.origin().has_deferred() => {
                operation(remote, offset).map_err(self.origin().own.failed_at(rank))
            }
            _ => self.atomically_slowly(rank, index, verb, operation),
        }
    }

    #[inline(never)]
    #[track_caller]
    fn atomically_slowly<R>(
        &self,
        rank: usize,
        index: usize,
        verb: Verb,
        operation: impl FnOnce(&Remote, usize) -> farside_dsm::Result<R>,
    ) -> Result<R> {
        let origin = self.origin();
        let access = Access { rank, index, layout: &Layout::contiguous(0, 1) };
        origin.fetch(access, verb, |remote, place| {
            operation(remote, place.base).map_err(origin.own.failed_at(rank))
        })
    }
}
