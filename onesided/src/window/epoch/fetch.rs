//! Requests that borrow no buffer: fetching atomics, and gets into a vector.
//!
//! The epoch owns the operation and any vector until it is over, and then hands the result to the
//! handle. So dropping or forgetting a handle leaves nothing behind.

use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use farside_dsm::{Layout, Op, Pending, Remote, Scalar};
use farside_runtime::Result;

use super::{Epoch, ticket::Ticket};
use crate::{
    Atomic,
    window::{
        access::Access,
        observer::{Verb, atomic_verb},
    },
};

/// An operation under way that gives an `R`: the old value of an atomic, or a filled vector.
///
/// Like a [`Request`](crate::Request), it is complete after [`Fetch::wait`] or a flush, and the
/// handle may be dropped.
///
/// ```
/// # let job = farside_onesided::Job::join()?;
/// let mut window = job.window::<u64>(1)?;
/// let tickets = window.lock_all(|epoch| {
///     let started: Result<Vec<_>, _> = (0..3).map(|_| epoch.start_fetch_add(0, 0, 1)).collect();
///     started?.into_iter().map(|fetch| fetch.wait()).collect::<Result<Vec<_>, _>>()
/// })?;
/// assert_eq!(tickets, [0, 1, 2]);
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct Fetch<'scope, R>(State<'scope, R>);

#[derive(Debug)]
enum State<'scope, R> {
    Ready(R),
    Started(Ticket<'scope>, Arc<OnceLock<R>>),
}

impl<R> Fetch<'_, R> {
    #[inline(always)]
    pub(crate) fn ready(result: R) -> Self {
        Self(State::Ready(result))
    }

    /// Whether [`Fetch::wait`] would return at once.
    pub fn test(&self) -> bool {
        match &self.0 {
            State::Ready(_) => true,
            State::Started(ticket, _) => ticket.test(),
        }
    }

    /// Waits until the operation is complete, and returns its result.
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<R> {
        match self.0 {
            State::Ready(result) => Ok(result),
            State::Started(ticket, slot) => ticket.wait().map(|()| {
                let result = Arc::into_inner(slot).and_then(OnceLock::into_inner);
                result.expect("a request delivers its result before it counts as over")
            }),
        }
    }
}

impl<'scope, T: Pod + Send + Sync> Epoch<'scope, '_, T> {
    /// Starts an [`Epoch::get`] that fills all of `out`. As it borrows nothing, the vector may be
    /// made inside the epoch, and be used again once [`Fetch::wait`] has given it back.
    ///
    /// ```
    /// # let mut window = farside_onesided::Job::join()?.window::<u8>(4)?;
    /// window.write_local(0, &[1, 2, 3, 4])?;
    /// window.lock_all(|epoch| {
    ///     let block = epoch.start_get_owned(0, 0, vec![0; 2])?.wait()?;
    ///     assert_eq!(block, [1, 2]);
    ///     assert_eq!(epoch.start_get_owned(0, 2, block)?.wait()?, [3, 4]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn start_get_owned(
        &self,
        rank: usize,
        index: usize,
        out: Vec<T>,
    ) -> Result<Fetch<'scope, Vec<T>>> {
        self.start_get_layout_owned(rank, index, &Layout::contiguous(0, out.len()), out)
    }

    /// The same for the elements of `at`, which have as many bytes as `out`.
    #[track_caller]
    pub(crate) fn start_get_layout_owned<P: Pod + Send + Sync>(
        &self,
        rank: usize,
        index: usize,
        at: &Layout,
        mut out: Vec<P>,
    ) -> Result<Fetch<'scope, Vec<P>>> {
        let access = Access { rank, index, layout: at };
        let slot = Arc::new(OnceLock::new());
        let filled = slot.clone();
        let id = self.origin().start_get(access, move |remote, place| {
            // SAFETY: the closure below owns the vector. The epoch calls it once the operation is
            // over, or else drops it after the operation. If both are leaked, so is the memory.
            let pending = unsafe { remote.start_gather(place, bytemuck::cast_slice_mut(&mut out)) };
            Ok((pending, move |()| _ = filled.set(out)))
        })?;
        Ok(Fetch(State::Started(Ticket { raw: self.raw, rank, id }, slot)))
    }
}

/// On a network these return before the answer comes, so that many can be in flight. They keep their
/// order with the thread's other atomics to that rank, as the [blocking ones](Epoch::fetch_op) do.
impl<'scope, T: Scalar> Epoch<'scope, '_, T> {
    /// Starts an [`Epoch::fetch_add`].
    #[inline]
    #[track_caller]
    pub fn start_fetch_add(&self, rank: usize, index: usize, value: T) -> Result<Fetch<'scope, T>> {
        self.start_fetch_op(rank, index, Op::Sum, value)
    }

    /// Starts an [`Epoch::swap`].
    #[inline]
    #[track_caller]
    pub fn start_swap(&self, rank: usize, index: usize, value: T) -> Result<Fetch<'scope, T>> {
        self.start_fetch_op(rank, index, Op::Replace, value)
    }

    /// Starts an [`Epoch::fetch_op`].
    #[inline]
    #[track_caller]
    pub fn start_fetch_op(
        &self,
        rank: usize,
        index: usize,
        op: Op,
        value: T,
    ) -> Result<Fetch<'scope, T>> {
        op.check::<T>()?;
        if self.is_mapped_and_open(rank, index) {
            return self.fetch_op(rank, index, op, value).map(|old| Fetch(State::Ready(old)));
        }
        let access = Access { rank, index, layout: &Layout::contiguous(0, 1) };
        self.start_atomic(access, atomic_verb(op), |to, at| to.start_fetch_op(at, op, value))
    }

    /// Starts an [`Epoch::compare_swap`].
    #[inline]
    #[track_caller]
    pub fn start_compare_swap(
        &self,
        rank: usize,
        index: usize,
        expected: T,
        new: T,
    ) -> Result<Fetch<'scope, T>> {
        // One that is too wide is refused there at once.
        if size_of::<T>() > size_of::<u64>() || self.is_mapped_and_open(rank, index) {
            let old = self.compare_swap(rank, index, expected, new)?;
            return Ok(Fetch(State::Ready(old)));
        }
        let access = Access { rank, index, layout: &Layout::contiguous(0, 1) };
        self.start_atomic(access, Verb::Atomic, |to, at| to.start_compare_swap(at, expected, new))
    }

    /// Then an atomic is one instruction, and needs no request.
    #[inline(always)]
    fn is_mapped_and_open(&self, rank: usize, index: usize) -> bool {
        self.resolve_mapped(rank, index, 1).is_some()
    }

    #[inline(never)]
    #[track_caller]
    pub(super) fn start_atomic<A: Atomic>(
        &self,
        access: Access<'_>,
        verb: Verb,
        start: impl FnOnce(&Remote, usize) -> Pending<A::Bits>,
    ) -> Result<Fetch<'scope, A>> {
        let (slot, rank) = (Arc::new(OnceLock::new()), access.rank);
        let filled = slot.clone();
        let deliver = move |old| _ = filled.set(bytemuck::cast(old));
        let id = self.origin().start_fetch(access, verb, |to, at| start(to, at.base), deliver)?;
        Ok(Fetch(State::Started(Ticket { raw: self.raw, rank, id }, slot)))
    }
}
