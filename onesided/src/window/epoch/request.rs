//! Operations that return before they are complete.
//!
//! A request's buffer is borrowed for `'env`, which outlasts the epoch. What writes to it is kept
//! by the epoch, not by the handle, and is finished or cancelled when the epoch ends, by a panic
//! too. So forgetting a handle leaves nothing behind.

use std::{marker::PhantomData, ptr::NonNull};

use bytemuck::Pod;
use farside_dsm::{Layout, Op, Scalar};
use farside_runtime::Result;

use super::{Epoch, ticket::Ticket};
use crate::window::{
    access::Access,
    deferred::progress_until,
    observer::get_accumulate_verb,
    packing::{self, Unpacking},
};

/// An operation under way, which has the buffer that it fills.
///
/// [`Request::wait`] gives the buffer back, to be read and used again. The handle may also be dropped: the epoch completes
/// every request when it closes, and reports the failure of any that was not waited for.
///
/// ```
/// # let job = farside_onesided::Job::join()?;
/// let mut window = job.window::<u8>(2)?;
/// let mut out = [9];
/// window.lock_all(|epoch| {
///     epoch.put(0, 0, &[1])?;
///     let mut requests = vec![epoch.start_flush(0)?, epoch.start_get(0, 1, &mut out)?];
///     while let Some(done) = epoch.wait_any(&requests)? {
///         assert!(requests[done].test());
///         requests.swap_remove(done).wait()?;
///     }
///     Ok(())
/// })?;
/// assert_eq!(out, [0]);
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct Request<'scope, 'env, T> {
    ticket: Ticket<'scope>,
    /// No reference may exist while the network writes to it.
    buffer: NonNull<[T]>,
    borrow: PhantomData<&'env mut [T]>,
}

// SAFETY: it stands for a `&mut [T]` and a `&RawWindow`.
unsafe impl<T: Send> Send for Request<'_, '_, T> {}
// SAFETY: a shared request gives no access to its buffer.
unsafe impl<T> Sync for Request<'_, '_, T> {}

impl<'env, T> Request<'_, 'env, T> {
    /// Whether [`Request::wait`] would return at once.
    pub fn test(&self) -> bool {
        self.ticket.test()
    }

    /// Waits until the operation is complete, and returns its buffer. For a wait that can be tried
    /// again after a time-out, call [`Epoch::wait_any`] first.
    #[track_caller]
    pub fn wait(mut self) -> Result<&'env mut [T]> {
        self.ticket.wait()?;
        // SAFETY: the buffer was borrowed for `'env`, and the operation has let go of it.
        Ok(unsafe { self.buffer.as_mut() })
    }
}

/// Starting a request waits for a lock or for the target to enter, as other accesses do, but not
/// for the data.
impl<'scope, 'env, T: Pod + Send + Sync> Epoch<'scope, 'env, T> {
    /// Starts an [`Epoch::get`].
    ///
    /// ```
    /// # let mut window = farside_onesided::Job::join()?.window::<u8>(8)?;
    /// let (mut low, mut high) = ([1; 4], [1; 4]);
    /// window.lock_all(|epoch| {
    ///     let request = epoch.start_get(0, 0, &mut low)?;
    ///     epoch.start_get(0, 4, &mut high)?;
    ///     assert_eq!(request.wait()?, [0; 4]);
    ///     Ok(())
    /// })?;
    /// assert_eq!(high, [0; 4]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn start_get(
        &self,
        rank: usize,
        index: usize,
        out: &'env mut [T],
    ) -> Result<Request<'scope, 'env, T>> {
        let whole = Layout::contiguous(0, out.len());
        self.start_get_layout(rank, index, &whole, out, &whole)
    }

    /// Starts an [`Epoch::get_layout`].
    #[track_caller]
    pub fn start_get_layout(
        &self,
        rank: usize,
        index: usize,
        at: &Layout,
        out: &'env mut [T],
        own: &Layout,
    ) -> Result<Request<'scope, 'env, T>> {
        packing::check_to_fill(own, out.len(), at)?;
        let (access, mut buffer) = (Access { rank, index, layout: at }, NonNull::from(out));
        let id = self.origin().start_get(access, |remote, place| {
            // SAFETY: `out` is borrowed for `'env`, and is next used through `buffer` once the epoch
            // has let go of the operation, as the top of this file says. The packed copy is dropped
            // after the operation that fills it.
            let (pending, unpacking) = unsafe {
                let out = buffer.as_mut();
                if own.is_contiguous() {
                    let out = bytemuck::cast_slice_mut(&mut out[own.span()]);
                    (remote.start_gather(place, out), None)
                } else {
                    let mut unpacking = Unpacking::new(out, own)?;
                    (remote.start_gather(place, unpacking.packed()), Some(unpacking))
                }
            };
            Ok((pending, move |()| unpacking.into_iter().for_each(Unpacking::finish)))
        })?;
        Ok(self.request(rank, id, buffer))
    }

    /// Starts an [`Epoch::flush`] of the puts, accumulates and updates so far. After one of those
    /// it makes MPI's request forms of them. Its buffer is empty.
    #[track_caller]
    pub fn start_flush(&self, rank: usize) -> Result<Request<'scope, 'env, T>> {
        let nothing = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);
        Ok(self.request(rank, self.origin().start_flush(rank)?, nothing))
    }

    /// Waits until one of `requests` is complete, and returns its position: `None` if there are
    /// none.
    #[track_caller]
    pub fn wait_any(&self, requests: &[Request<'scope, 'env, T>]) -> Result<Option<usize>> {
        if requests.is_empty() {
            return Ok(None);
        }
        let _call = self.raw.own().observer.enter("wait_any", std::panic::Location::caller(), None);
        let first_done = || requests.iter().position(|it| it.ticket.is_over());
        progress_until(self.raw.own(), first_done)
            .inspect(|&done| requests[done].ticket.note_finished())
            .map(Some)
    }

    fn request(&self, rank: usize, id: u64, buffer: NonNull<[T]>) -> Request<'scope, 'env, T> {
        Request { ticket: Ticket { raw: self.raw, rank, id }, buffer, borrow: PhantomData }
    }
}

impl<'scope, 'env, T: Scalar> Epoch<'scope, 'env, T> {
    /// Starts an [`Epoch::get_accumulate`]. `data` may be reused when this returns.
    #[track_caller]
    pub fn start_get_accumulate(
        &self,
        rank: usize,
        index: usize,
        op: Op,
        data: &[T],
        old: &'env mut [T],
    ) -> Result<Request<'scope, 'env, T>> {
        op.check::<T>()?;
        let layout = &Layout::contiguous(0, data.len());
        packing::check(&Layout::contiguous(0, old.len()), old.len(), layout)?;
        let (access, verb) = (Access { rank, index, layout }, get_accumulate_verb(op));
        let mut buffer = NonNull::from(old);
        let id = self.origin().start_fetch(
            access,
            verb,
            // SAFETY: as in `start_get_layout`.
            |remote, place| unsafe {
                remote.start_get_accumulate(place, op, data, buffer.as_mut())
            },
            drop,
        )?;
        Ok(self.request(rank, id, buffer))
    }
}
