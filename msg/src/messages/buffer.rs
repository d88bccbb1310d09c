//! What a request can hold: memory that it owns, or that a scope has borrowed.

use std::{ptr::NonNull, sync::Arc};

use bytemuck::Pod;
use farside_runtime::{Result, error::argument};

use super::scope::{Lent, LentMut, ScopeId};

/// Memory that a request holds while it is in flight: a `Vec`, an `Arc<[T]>`, a slice that a
/// [scope](super::scope) has lent, or a pair of those.
///
/// # Safety
/// The memory stays where it is when the value is moved or leaked. It stays valid until the
/// [`Buffer::scope`] ends, if there is one, and what [`Buffer::into_owned`] gives is dropped.
pub unsafe trait Buffer: Sized {
    /// The scope that must complete its request, if it is borrowed.
    fn scope(&self) -> Result<Option<ScopeId>>;

    /// What must outlast a request whose handle is dropped.
    fn into_owned(self) -> Box<dyn Send>;
}

/// A buffer that borrows nothing. Its requests are futures, and may move between threads.
pub trait OwnedBuffer: Buffer + Send + 'static {}

/// A buffer whose elements can be sent.
///
/// # Safety
/// Nothing changes the elements while the value is out of reach.
pub unsafe trait SendBuffer: Buffer {
    /// Their type.
    type Element: Pod;

    /// Where they are.
    fn elements(&self) -> NonNull<[Self::Element]>;
}

/// A buffer whose elements can be written.
///
/// # Safety
/// Nothing else reaches the elements while the value is out of reach.
pub unsafe trait ReceiveBuffer: SendBuffer {
    /// Where they are.
    fn elements_mut(&mut self) -> NonNull<[Self::Element]>;
}

macro_rules! owned {
    ($($buffer:ty),+) => {$(
        // SAFETY: the elements are on the heap, or static.
        unsafe impl<T: Pod + Send + Sync> Buffer for $buffer {
            #[inline(always)]
            fn scope(&self) -> Result<Option<ScopeId>> {
                Ok(None)
            }

            fn into_owned(self) -> Box<dyn Send> {
                Box::new(self)
            }
        }

        impl<T: Pod + Send + Sync> OwnedBuffer for $buffer {}

        // SAFETY: it owns the elements, or shares them, and `Pod` has no interior mutability.
        unsafe impl<T: Pod + Send + Sync> SendBuffer for $buffer {
            type Element = T;

            #[inline(always)]
            fn elements(&self) -> NonNull<[T]> {
                self[..].into()
            }
        }
    )+};
}

owned!(Vec<T>, Arc<[T]>, Arc<Vec<T>>);

// SAFETY: it owns the elements.
unsafe impl<T: Pod + Send + Sync> ReceiveBuffer for Vec<T> {
    #[inline(always)]
    fn elements_mut(&mut self) -> NonNull<[T]> {
        self.as_mut_slice().into()
    }
}

macro_rules! lent {
    ($($buffer:ident),+) => {$(
        // SAFETY: the elements are borrowed for the whole of the scope.
        unsafe impl<T> Buffer for $buffer<'_, T> {
            #[inline(always)]
            fn scope(&self) -> Result<Option<ScopeId>> {
                Ok(Some(self.scope))
            }

            fn into_owned(self) -> Box<dyn Send> {
                Box::new(())
            }
        }

        // SAFETY: it stands for a reference, and `Pod` has no interior mutability.
        unsafe impl<T: Pod> SendBuffer for $buffer<'_, T> {
            type Element = T;

            #[inline(always)]
            fn elements(&self) -> NonNull<[T]> {
                self.elements
            }
        }
    )+};
}

lent!(Lent, LentMut);

// SAFETY: it stands for a `&mut [T]`.
unsafe impl<T: Pod> ReceiveBuffer for LentMut<'_, T> {
    #[inline(always)]
    fn elements_mut(&mut self) -> NonNull<[T]> {
        self.elements
    }
}

// SAFETY: it has no memory.
unsafe impl Buffer for () {
    fn scope(&self) -> Result<Option<ScopeId>> {
        Ok(None)
    }

    fn into_owned(self) -> Box<dyn Send> {
        Box::new(())
    }
}

impl OwnedBuffer for () {}

// SAFETY: both are buffers, and one scope at most has lent them.
unsafe impl<A: Buffer, B: Buffer> Buffer for (A, B) {
    fn scope(&self) -> Result<Option<ScopeId>> {
        match (self.0.scope()?, self.1.scope()?) {
            (Some(first), Some(second)) if first != second => Err(argument(
                "two scopes have lent one request's buffers; let one lend both".into(),
            )),
            (first, second) => Ok(first.or(second)),
        }
    }

    fn into_owned(self) -> Box<dyn Send> {
        Box::new((self.0.into_owned(), self.1.into_owned()))
    }
}

impl<A: OwnedBuffer, B: OwnedBuffer> OwnedBuffer for (A, B) {}
