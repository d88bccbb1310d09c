//! References to a rank's own part of a window.
//!
//! They are sound because nobody else writes to the part while one lives, or reads it while a
//! mutable one does. This rank's lock keeps out all lock epochs but read-only ones, which have no
//! call that writes, and for a mutable guard those too. Other epochs reach a part only while its
//! rank is inside a fence or a post, which borrows the window mutably; if that fails, the lock is
//! poisoned. Other processes get at the segment only through this library, as the job's key is not
//! exposed.

use std::{
    fmt,
    marker::PhantomData,
    ops::{Deref, DerefMut, RangeBounds},
    ptr::NonNull,
    thread,
};

use bytemuck::Pod;
use farside_dsm::LockMode;
use farside_runtime::Result;

use super::{
    observer::{Step, Verb},
    raw::RawWindow,
};

/// A rank's own part of a window, locked for reading. It dereferences to `[T]`.
///
/// See [`Window::local`](crate::Window::local).
pub struct Local<'a, T> {
    elements: NonNull<[T]>,
    raw: &'a RawWindow,
    /// A guard made during a panic, by a destructor, says nothing about the data.
    was_panicking: bool,
}

/// A rank's own part of a window, locked for writing. It dereferences to `[T]`.
///
/// See [`Window::local`](crate::Window::local).
pub struct LocalMut<'a, T>(Local<'a, T>, PhantomData<&'a mut [T]>);

// SAFETY: a guard stands for a reference to `[T]`, and any thread may release the lock.
unsafe impl<T: Send + Sync> Send for Local<'_, T> {}
// SAFETY: a shared guard gives only `&[T]`.
unsafe impl<T: Sync> Sync for Local<'_, T> {}

impl<'a, T: Pod> Local<'a, T> {
    /// `raw` must be a window of `T`.
    #[inline]
    #[track_caller]
    pub(super) fn new(
        raw: &'a RawWindow,
        range: impl RangeBounds<usize>,
        verb: Verb,
    ) -> Result<Self> {
        let (own, range) = (raw.own(), raw.own().bounds(range)?);
        let elements = own.elements(range.clone())?;
        let mode = if verb == Verb::Guard { LockMode::Frozen } else { LockMode::Exclusive };
        raw.own_lock.add_guard(&raw.origin, mode)?;
        raw.own_lock.invalidate(own, range.clone());
        own.observer.local_access(range, verb);
        Ok(Self { elements, raw, was_panicking: thread::panicking() })
    }
}

impl<'a, T: Pod> LocalMut<'a, T> {
    #[track_caller]
    pub(super) fn new(raw: &'a mut RawWindow, range: impl RangeBounds<usize>) -> Result<Self> {
        raw.remove_guards();
        let range = raw.own().bounds(range)?;
        let guard = Local::new(raw, range.clone(), Verb::GuardMut)?;
        raw.own_lock.mark_dirty(raw.own(), range);
        Ok(Self(guard, PhantomData))
    }
}

impl<T> Deref for Local<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the elements are aligned, in the segment that `raw` keeps mapped, and valid
        // for any bits. Nobody writes them while the guard lives: see the top of this file.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> Deref for LocalMut<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for LocalMut<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `Local`. This guard borrows the window mutably, so it is the only one.
        unsafe { self.0.elements.as_mut() }
    }
}

impl<T> Drop for Local<'_, T> {
    fn drop(&mut self) {
        let own = self.raw.own();
        if thread::panicking() && !self.was_panicking {
            own.observer.step(|| Step::Break);
            own.abandon_lock(&own.segment);
        }
        self.raw.own_lock.remove_guard(own);
    }
}

impl<T: fmt::Debug> fmt::Debug for Local<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for LocalMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
