//! Keeps a field's type out of the debug information of the structs around it.
//!
//! The compiler describes every type that a function can reach, once in each of a crate's hundreds
//! of units, and in the user's too. From a window, that is nearly all of farside, which makes a debug
//! build slow. A trait object ends the description. So debug builds box the large
//! private states behind one, and optimised builds hold them in place.

#[cfg(debug_assertions)]
pub use boxed::{Hidden, Opaque, opaque};

/// A `T`. Reach it only by dereferencing implicitly, so that the code suits both builds.
#[cfg(not(debug_assertions))]
pub type Opaque<T> = T;

/// Makes an [`Opaque`].
#[cfg(not(debug_assertions))]
pub fn opaque<T: Send + Sync + 'static>(value: T) -> Opaque<T> {
    value
}

#[cfg(debug_assertions)]
mod boxed {
    use std::{
        borrow::BorrowMut,
        fmt,
        ops::{Deref, DerefMut},
    };

    /// A `T`. Reach it only by dereferencing implicitly, so that the code suits both builds.
    pub type Opaque<T> = Box<dyn Hidden<T>>;

    /// Makes an [`Opaque`].
    pub fn opaque<T: Send + Sync + 'static>(value: T) -> Opaque<T> {
        Box::new(value)
    }

    /// What an [`Opaque`] holds.
    pub trait Hidden<T>: BorrowMut<T> + Send + Sync {}

    impl<T: Send + Sync> Hidden<T> for T {}

    impl<T> Deref for dyn Hidden<T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.borrow()
        }
    }

    impl<T> DerefMut for dyn Hidden<T> {
        fn deref_mut(&mut self) -> &mut T {
            self.borrow_mut()
        }
    }

    impl<T: fmt::Debug> fmt::Debug for dyn Hidden<T> {
        fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            T::fmt(self, formatter)
        }
    }

    impl<T: Default + Send + Sync + 'static> Default for Opaque<T> {
        fn default() -> Self {
            opaque(T::default())
        }
    }
}
