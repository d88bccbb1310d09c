//! Scopes, which complete the requests that were started on borrowed buffers.
//!
//! The scope holds each operation and a handle only its number, so a forgotten handle changes nothing.

use std::{
    cell::{Cell, RefCell},
    fmt,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    panic::Location,
    ptr::NonNull,
};

use farside_runtime::{Result, check::Caller};
use slab::Slab;

use super::operation::Operation;

/// With so many operations, a scope first lets go of those that have ended without a handle.
const FIRST_SWEEP: usize = 1024;

/// Runs `body`, in which requests may use buffers that the scope [lends](Scope::lend), and then
/// waits for all those requests. It gives the first error of one that was not waited for.
///
/// After an error or a panic it cancels the receives that have not matched, and the collective
/// calls. Sends are still completed, as they do not need the receiver's program.
#[track_caller]
pub fn scope<'env, R>(
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
) -> Result<R> {
    let registry = Registry { operations: RefCell::default(), sweep_at: FIRST_SWEEP.into() };
    let _unwinding = Abandon(&registry, Location::caller());
    let result = body(&Scope { id: ScopeId(NonNull::from(&registry)), lifetimes: PhantomData })?;
    registry.complete(Location::caller()).map(|()| result)
}

/// Lends buffers to requests, until its [`scope`] ends.
#[derive(Debug)]
pub struct Scope<'scope, 'env: 'scope> {
    id: ScopeId,
    /// Both are invariant, as in [`std::thread::Scope`].
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Makes a slice a buffer to send from.
    #[inline(always)]
    pub fn lend<T>(&'scope self, elements: &'scope [T]) -> Lent<'scope, T> {
        Lent { elements: elements.into(), scope: self.id, borrow: PhantomData }
    }

    /// Makes a slice a buffer to receive into, or to send from. The request gives it back.
    #[inline(always)]
    pub fn lend_mut<T>(&'scope self, elements: &'scope mut [T]) -> LentMut<'scope, T> {
        LentMut { elements: elements.into(), scope: self.id, borrow: PhantomData }
    }
}

/// A `&[T]` that a [`Scope`] has lent.
pub struct Lent<'scope, T> {
    pub(super) elements: NonNull<[T]>,
    pub(super) scope: ScopeId,
    borrow: PhantomData<&'scope [T]>,
}

/// A `&mut [T]` that a [`Scope`] has lent.
pub struct LentMut<'scope, T> {
    /// No reference, as moving one would assert that nothing else writes there.
    pub(super) elements: NonNull<[T]>,
    pub(super) scope: ScopeId,
    borrow: PhantomData<&'scope mut [T]>,
}

impl<T> Clone for Lent<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Lent<'_, T> {}

macro_rules! like_a_slice {
    ($($buffer:ident),+) => {$(
        impl<T> Deref for $buffer<'_, T> {
            type Target = [T];

            #[inline(always)]
            fn deref(&self) -> &[T] {
                // SAFETY: the slice is borrowed, and a request that writes it keeps this value.
                unsafe { self.elements.as_ref() }
            }
        }

        impl<T: fmt::Debug> fmt::Debug for $buffer<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self[..].fmt(f)
            }
        }
    )+};
}

like_a_slice!(Lent, LentMut);

impl<T> DerefMut for LentMut<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the slice is borrowed mutably, and a request that uses it keeps this value.
        unsafe { self.elements.as_mut() }
    }
}

/// Tells one [`Scope`] from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScopeId(NonNull<Registry>);

impl ScopeId {
    /// # Safety
    /// The caller holds a buffer that the scope has lent, for as long as it uses the result.
    #[inline(always)]
    pub(super) unsafe fn registry<'a>(self) -> &'a Registry {
        // SAFETY: such a buffer cannot outlive the scope's body, or leave its thread.
        unsafe { self.0.as_ref() }
    }
}

struct Entry {
    operation: Operation,
    /// What the operation's handle owned, once that is dropped. It is dropped second.
    orphaned: Option<Box<dyn Send>>,
}

pub(super) struct Registry {
    operations: RefCell<Slab<Entry>>,
    sweep_at: Cell<usize>,
}

impl Registry {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn insert(&self, operation: Operation) -> usize {
        let operations = &mut *self.operations.borrow_mut();
        if operations.len() >= self.sweep_at.get() {
            operations.retain(|_, it| it.orphaned.is_none() || !it.operation.retire());
            self.sweep_at.set(FIRST_SWEEP.max(2 * operations.len()));
        }
        operations.insert(Entry { operation, orphaned: None })
    }

    /// `action` does not reach this registry again: no other thread's waker or task can.
    #[inline(always)]
    pub(super) fn with<R>(&self, key: usize, action: impl FnOnce(&mut Operation) -> R) -> R {
        action(&mut self.operations.borrow_mut()[key].operation)
    }

    #[inline(always)]
    pub(super) fn remove(&self, key: usize) -> Operation {
        self.operations.borrow_mut().remove(key).operation
    }

    #[inline(always)]
    pub(super) fn orphan(&self, key: usize, owned: Box<dyn Send>) {
        self.operations.borrow_mut()[key].orphaned = Some(owned);
    }

    /// Stops at the first error.
    fn complete(&self, at: Caller) -> Result<()> {
        let operations = &mut *self.operations.borrow_mut();
        operations.iter_mut().try_for_each(|(_, entry)| entry.operation.complete(at).map(drop))?;
        operations.clear();
        Ok(())
    }
}

/// Ends the operations that are left after an error or a panic.
struct Abandon<'a>(&'a Registry, Caller);

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        let operations = &mut *self.0.operations.borrow_mut();
        if !operations.is_empty() {
            operations.iter_mut().for_each(|(_, entry)| entry.operation.cancel_unless_sending());
            operations.iter_mut().for_each(|(_, entry)| entry.operation.wait(self.1));
        }
    }
}
