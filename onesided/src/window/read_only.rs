//! An epoch that cannot write.
//!
//! It runs beside a guard's `&[T]`, so soundness rests on this file: it must offer no call that
//! writes to a part, and must not give the epoch that it wraps to safe code.

use bytemuck::Pod;
use farside_dsm::Layout;
use farside_runtime::Result;

use super::{Epoch, Fetch, Request, Window, access::EpochKind, forward::forward_to_epoch};

/// The operations of an [`Epoch`] that only read: see [`Window::read_only`].
#[derive(Debug)]
pub struct ReadEpoch<'scope, 'env, T>(&'scope Epoch<'scope, 'env, T>);

impl<T: Pod + Send + Sync, M> Window<T, M> {
    /// Like [`Window::lock_all`], for reading. It runs beside the guards of [`Window::local`] as
    /// well as beside shared epochs, and waits only for exclusive locks and mutable guards.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<u8>(2)?;
    /// window.write_local(0, &[1, 2])?;
    /// let mut out = [0; 2];
    /// window.read_only(|epoch| epoch.get(0, 0, &mut out))?;
    /// assert_eq!(out, [1, 2]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn read_only<'env, R>(
        &mut self,
        body: impl for<'scope> FnOnce(&ReadEpoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch(EpochKind::ReadOnly, |epoch| body(&ReadEpoch(epoch)))
    }
}

impl<'scope, 'env, T: Pod + Send + Sync> ReadEpoch<'scope, 'env, T> {
    #[inline(always)]
    fn epoch(&self) -> &'scope Epoch<'scope, 'env, T> {
        self.0
    }

    /// # Safety
    /// The caller must write to no part through the epoch, nor let others do so.
    #[cfg(feature = "arrays")]
    pub(crate) unsafe fn as_epoch(&self) -> &'scope Epoch<'scope, 'env, T> {
        self.0
    }

    forward_to_epoch! {
        fn get(rank: usize, index: usize, out: &mut [T]) -> ();
        fn get_layout(rank: usize, index: usize, at: &Layout, out: &mut [T], own: &Layout) -> ();
        fn start_get(rank: usize, index: usize, out: &'env mut [T]) -> Request<'scope, 'env, T>;
        fn start_get_layout(
            rank: usize, index: usize, at: &Layout, out: &'env mut [T], own: &Layout,
        ) -> Request<'scope, 'env, T>;
        fn start_get_owned(rank: usize, index: usize, out: Vec<T>) -> Fetch<'scope, Vec<T>>;
        fn wait_any(requests: &[Request<'scope, 'env, T>]) -> Option<usize>;
        fn flush(rank: usize) -> ();
        fn flush_all() -> ();
        fn wait_signal(signal: usize, from: Option<usize>, until: impl FnMut(u64) -> bool) -> u64;
    }
}
