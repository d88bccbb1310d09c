//! A window together with an epoch that stays open.
//!
//! It owns the window and lends it to nobody, so no guard can exist while it does.

use std::ops::Range;

use bytemuck::Pod;
use farside_dsm::{Layout, Op, Scalar};
use farside_runtime::Result;

use super::{
    Allocated, Direct, Epoch, Fetch, Request, Window, access::EpochKind, forward::forward_to_epoch,
};

/// A window with a [`lock_all`](Window::lock_all) epoch that lasts until it is closed. Make one with
/// [`Window::open`].
///
/// It can be a field of a struct, and any number of threads use it through `&self`. This rank
/// reaches its own part as it does the others, or by [`OpenWindow::read_local`] and
/// [`OpenWindow::write_local`]. Other ranks' guards and exclusive locks wait for it, on the parts
/// that it has used.
///
/// Dropping it closes it, and ignores any error. A panic that drops it poisons the parts that it has
/// locked. If it is forgotten, they stay locked.
///
/// ```
/// # use farside_onesided::{Job, OpenWindow, Result};
/// struct Counters(OpenWindow<u64>);
///
/// impl Counters {
///     fn next(&self, rank: usize) -> Result<u64> {
///         self.0.fetch_add(rank, 0, 1)
///     }
/// }
///
/// let job = Job::join()?;
/// let counters = Counters(job.window(1)?.open()?);
/// assert_eq!((counters.next(0)?, counters.next(0)?), (0, 1));
/// let window = counters.0.close()?;
/// assert_eq!(*window.local()?, [2]);
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct OpenWindow<T, M = Allocated>(Window<T, M>);

impl<T: Pod + Send + Sync, M> Window<T, M> {
    /// Opens an epoch as [`Window::lock_all`] does, and leaves it open. It is not collective, and
    /// does not block.
    #[track_caller]
    pub fn open(mut self) -> Result<OpenWindow<T, M>> {
        self.raw.open_owned()?;
        Ok(OpenWindow(self))
    }
}

impl<T: Pod + Send + Sync, M> OpenWindow<T, M> {
    /// Completes all accesses, unlocks, and gives the window back. It is not collective. After an
    /// error the window is dropped.
    #[track_caller]
    pub fn close(mut self) -> Result<Window<T, M>> {
        self.0.raw.close_owned()?;
        Ok(self.0)
    }

    /// The open epoch, for a function that takes one. It costs nothing.
    ///
    /// No closure ends it, so a request can only borrow a buffer that lives for ever. Use
    /// [`OpenWindow::start_get_owned`].
    #[inline(always)]
    pub fn epoch(&self) -> Epoch<'_, 'static, T> {
        Epoch::unscoped(&self.0.raw, EpochKind::LockAll)
    }

    /// As [`Window::len`].
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// As [`Window::is_empty`].
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As [`Window::len_of`].
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        self.0.len_of(rank)
    }

    /// As [`Window::read_local`].
    #[track_caller]
    pub fn read_local(&self, index: usize, out: &mut [T]) -> Result<()> {
        self.0.read_local(index, out)
    }

    /// As [`Window::write_local`].
    #[track_caller]
    pub fn write_local(&self, index: usize, data: &[T]) -> Result<()> {
        self.0.raw.own().write(index, bytemuck::cast_slice(data))
    }

    forward_to_epoch! {
        fn put(rank: usize, index: usize, data: &[T]) -> ();
        fn put_layout(rank: usize, index: usize, at: &Layout, data: &[T], own: &Layout) -> ();
        fn get(rank: usize, index: usize, out: &mut [T]) -> ();
        fn get_layout(rank: usize, index: usize, at: &Layout, out: &mut [T], own: &Layout) -> ();
        fn start_get_owned(rank: usize, index: usize, out: Vec<T>) -> Fetch<'_, Vec<T>>;
        fn direct(rank: usize) -> Option<Direct<'_, 'static, T>>;
        fn flush(rank: usize) -> ();
        fn flush_all() -> ();
        fn flush_local(rank: usize) -> ();
        fn flush_local_all() -> ();
        fn start_flush(rank: usize) -> Request<'_, 'static, T>;
        fn signal(rank: usize, signal: usize, op: Op, value: u64) -> ();
        fn put_signal(rank: usize, index: usize, data: &[T], signal: usize, value: u64) -> ();
        fn wait_signal(signal: usize, from: Option<usize>, until: impl FnMut(u64) -> bool) -> u64;
        fn attach(len: usize) -> Range<usize>;
    }
}

impl<T: Scalar, M> OpenWindow<T, M> {
    forward_to_epoch! {
        fn fetch_add(rank: usize, index: usize, value: T) -> T;
        fn swap(rank: usize, index: usize, value: T) -> T;
        fn fetch_op(rank: usize, index: usize, op: Op, value: T) -> T;
        fn compare_swap(rank: usize, index: usize, expected: T, new: T) -> T;
        fn start_fetch_add(rank: usize, index: usize, value: T) -> Fetch<'_, T>;
        fn start_swap(rank: usize, index: usize, value: T) -> Fetch<'_, T>;
        fn start_fetch_op(rank: usize, index: usize, op: Op, value: T) -> Fetch<'_, T>;
        fn start_compare_swap(rank: usize, index: usize, expected: T, new: T) -> Fetch<'_, T>;
        fn add(rank: usize, index: usize, value: T) -> ();
        fn update(rank: usize, index: usize, op: Op, value: T) -> ();
        fn accumulate(rank: usize, index: usize, op: Op, data: &[T]) -> ();
        fn accumulate_layout(
            rank: usize, index: usize, at: &Layout, op: Op, data: &[T], own: &Layout,
        ) -> ();
        fn get_accumulate(rank: usize, index: usize, op: Op, data: &[T], old: &mut [T]) -> ();
        #[expect(clippy::too_many_arguments, reason = "those of the epoch's call")]
        fn get_accumulate_layout(
            rank: usize, index: usize, at: &Layout, op: Op, data: &[T], old: &mut [T], own: &Layout,
        ) -> ();
        fn wait_until(index: usize, from: Option<usize>, until: impl FnMut(T) -> bool) -> T;
    }
}
