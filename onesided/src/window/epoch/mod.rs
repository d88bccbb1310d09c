//! The operations inside an epoch.

mod atomics;
mod bulk;
mod bytes;
#[cfg(feature = "arrays")]
mod caching;
mod direct;
mod fetch;
mod request;
mod signals;
mod ticket;

use std::{fmt, marker::PhantomData, mem, ops::Range};

use bytemuck::Pod;
use farside_dsm::{Remote, Shortcut};
use farside_runtime::Result;

pub use self::{direct::Direct, fetch::Fetch, request::Request};
use super::{
    access::EpochKind,
    origin::Origin,
    raw::{OnPanic, RawWindow},
};

/// Access to the parts of a [`Window`](crate::Window), for the length of a closure.
///
/// Indices and lengths count elements. Several threads may share one epoch. Accesses that overlap,
/// of which one writes and that nothing orders, are a race: it gives unspecified values, never
/// undefined behaviour. Two puts from one rank are ordered by a [`flush`](Epoch::flush) between
/// them.
///
/// ```
/// # let job = farside_onesided::Job::join()?;
/// let mut window = job.window::<u8>(4)?;
/// let mut out = [0; 3];
/// window.lock_all(|epoch| {
///     epoch.put(0, 0, &[1, 2])?;
///     epoch.flush(0)?;
///     epoch.put(0, 1, &[3, 4])?;
///     epoch.flush_all()?;
///     epoch.get(0, 0, &mut out)
/// })?;
/// assert_eq!(out, [1, 3, 4]);
/// # Ok::<(), farside_onesided::Error>(())
/// ```
pub struct Epoch<'scope, 'env: 'scope, T> {
    pub(super) raw: &'scope RawWindow,
    /// A copy of the window's, which saves a put one load.
    shortcuts: &'scope [Shortcut],
    /// A copy of the window's, which the compiler can see to be a constant.
    kind: EpochKind,
    // Invariant in both lifetimes, as `std::thread::Scope` is.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env T>,
}

impl<T> fmt::Debug for Epoch<'_, '_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").field("window", self.raw).finish_non_exhaustive()
    }
}

impl<'scope, T: Pod + Send + Sync> Epoch<'scope, 'static, T> {
    /// The epoch that is open, which is of `kind`. Nothing need close it, as its requests borrow
    /// their buffers for ever.
    #[inline(always)]
    pub(super) fn unscoped(raw: &'scope RawWindow, kind: EpochKind) -> Self {
        let shortcuts = raw.origin.targets.shortcuts();
        Self { raw, shortcuts, kind, scope: PhantomData, env: PhantomData }
    }
}

impl<'scope, 'env, T: Pod + Send + Sync> Epoch<'scope, 'env, T> {
    /// Runs `body` in the epoch that is open, which is of `kind`, and closes that.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub(super) fn run<R>(
        raw: &mut RawWindow,
        kind: EpochKind,
        body: impl for<'a> FnOnce(&'a Epoch<'a, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let open = OnPanic(raw, |origin| origin.abort(None));
        let (raw, shortcuts) = (&*open.0, open.0.origin.targets.shortcuts());
        // Each arm closes for itself, so that success moves no error about.
        match body(&Epoch { raw, shortcuts, kind, scope: PhantomData, env: PhantomData }) {
            Ok(value) => {
                let closed = open.0.close(kind, None);
                mem::forget(open);
                closed.map(|()| value)
            }
            Err(error) => {
                open.0.close_after(&error);
                mem::forget(open);
                Err(error)
            }
        }
    }

    /// Another handle on this epoch.
    #[cfg(feature = "arrays")]
    #[inline(always)]
    pub(crate) fn duplicate(&self) -> Self {
        Self { ..*self }
    }

    #[inline(always)]
    fn origin(&self) -> &'scope Origin {
        &self.raw.origin
    }

    /// Writes `data` into the part of `rank`, from `index` on.
    ///
    /// It returns once `data` may be reused. The put is complete after a flush, or when the epoch
    /// closes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn put(&self, rank: usize, index: usize, data: &[T]) -> Result<()> {
        // A store, if the part is mapped and access is granted. Until it is, a small put is staged.
        if self.shortcuts.get(rank).is_some_and(|shortcut| shortcut.put(index, data)) {
            return Ok(());
        }
        // So that a loop of puts keeps its registers for the stores.
        unlikely();
        let Origin { own, targets, .. } = self.origin();
        if targets.stage_at_once(own, self.kind, rank, index, data) {
            return Ok(());
        }
        self.origin().put(rank, index, data.len(), bytemuck::cast_slice(data))
    }

    /// Fills `out` from the part of `rank`, from `index` on, and returns when it is filled.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn get(&self, rank: usize, index: usize, out: &mut [T]) -> Result<()> {
        let (origin, count, out) = (self.origin(), out.len(), bytemuck::cast_slice_mut(out));
        match self.resolve_mapped(rank, index, count) {
            Some((remote, offset)) => remote.get(offset, out).map_err(origin.own.failed_at(rank)),
            None => origin.get(rank, index, count, out),
        }
    }

    /// Returns once all earlier operations of this epoch on `rank` are complete. In a lock epoch it
    /// takes the lock; in a fence or a start it waits for `rank` to enter or post.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn flush(&self, rank: usize) -> Result<()> {
        let origin = self.origin();
        match origin.targets.get(rank) {
            Some(target)
                if target.is_open()
                    && !origin.has_deferred()
                    && target.remote.mapping().is_some() =>
            {
                target.remote.flush().map_err(origin.own.failed_at(rank))
            }
            _ => origin.flush(rank),
        }
    }

    /// Like [`Epoch::flush`], for every rank that this epoch has used.
    #[track_caller]
    pub fn flush_all(&self) -> Result<()> {
        self.origin().flush_all()
    }

    /// Returns once all earlier operations on `rank` are complete here, though perhaps not there.
    /// Only [requests](Request) can be incomplete here, as every other call returns with its
    /// buffers.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<u8>(2)?;
    /// let (mut first, mut second) = ([9], [9]);
    /// window.lock_all(|epoch| {
    ///     let request = epoch.start_get(0, 0, &mut first)?;
    ///     epoch.flush_local(0)?;
    ///     assert!(request.test());
    ///
    ///     let request = epoch.start_get(0, 1, &mut second)?;
    ///     epoch.flush_local_all()?;
    ///     assert!(request.test());
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        self.origin().covered(rank)?;
        self.origin().flush_local(Some(rank))
    }

    /// Like [`Epoch::flush_local`], for all ranks.
    #[track_caller]
    pub fn flush_local_all(&self) -> Result<()> {
        self.origin().flush_local(None)
    }

    /// [`Window::attach`](crate::Window::attach), inside an epoch.
    pub fn attach(&self, len: usize) -> Result<Range<usize>> {
        self.raw.attach(len)
    }

    #[inline(always)]
    fn resolve_open(&self, rank: usize, index: usize, count: usize) -> Option<(&Remote, usize)> {
        self.origin().resolve_open(rank, index, count, size_of::<T>())
    }

    /// The same for mapped memory. Any other access waits for an answer, so it takes the general
    /// path, which notes the call.
    #[inline(always)]
    fn resolve_mapped(&self, rank: usize, index: usize, count: usize) -> Option<(&Remote, usize)> {
        match self.resolve_open(rank, index, count) {
            Some((remote, offset)) if remote.mapping().is_some() => Some((remote, offset)),
            _ => None,
        }
    }
}

#[cold]
#[inline(always)]
fn unlikely() {}
