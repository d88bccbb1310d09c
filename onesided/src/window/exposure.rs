//! The closure of a post.

use std::{marker::PhantomData, mem};

use bytemuck::Pod;
use farside_runtime::Result;

use super::{
    access::EpochKind,
    epoch::Epoch,
    post::Nesting,
    raw::{OnPanic, RawWindow},
};

/// A rank's part while it is open to some origins: see [`Window::post`](crate::Window::post).
///
/// ```
/// # let job = farside_onesided::Job::join()?;
/// let mut window = job.window::<u8>(2)?;
/// window.post(&[0], |exposed| {
///     exposed.write_local(0, &[1])?;
///     assert!(!exposed.test()?, "rank 0 has yet to start");
///     exposed.start(&[0], |epoch| epoch.put(0, 1, &[2]))?;
///     let mut own = [0];
///     exposed.read_local(0, &mut own)?;
///     assert_eq!(own, [1]);
///     Ok(())
/// })?;
/// assert_eq!(*window.local()?, [1, 2]);
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct Exposure<'a, T> {
    raw: &'a mut RawWindow,
    element: PhantomData<T>,
}

impl<T: Pod + Send + Sync> Exposure<'_, T> {
    /// [`Window::start`](crate::Window::start), while this rank's own part stays exposed.
    #[inline]
    #[track_caller]
    pub fn start<'env, R>(
        &mut self,
        targets: &[usize],
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.raw.open_start(targets, Nesting::Nested)?;
        Epoch::run(self.raw, EpochKind::Start, body)
    }

    /// Whether every origin has completed its epoch, so that leaving the closure will not wait. It
    /// gives the error that the post will give, if one of them has failed.
    pub fn test(&self) -> Result<bool> {
        self.raw.post.test(&self.raw.origin)
    }

    /// As [`Window::read_local`](crate::Window::read_local).
    #[track_caller]
    pub fn read_local(&self, index: usize, out: &mut [T]) -> Result<()> {
        self.raw.own().read(index, bytemuck::cast_slice_mut(out))
    }

    /// As [`Window::write_local`](crate::Window::write_local).
    #[track_caller]
    pub fn write_local(&mut self, index: usize, data: &[T]) -> Result<()> {
        self.raw.write_local(index, bytemuck::cast_slice(data))
    }
}

/// Runs `body` in the post that is open, and closes that.
#[inline]
#[track_caller]
pub(super) fn run<T, R>(
    raw: &mut RawWindow,
    body: impl FnOnce(&mut Exposure<'_, T>) -> Result<R>,
) -> Result<R> {
    let posted = OnPanic(raw, |origin| origin.own.break_window(None));
    let result = body(&mut Exposure { raw: posted.0, element: PhantomData });
    mem::forget(posted);
    let closed = raw.post.close(&mut raw.origin, result.as_ref().err());
    result.and_then(|value| closed.map(|()| value))
}
