//! Working buffers, and those for the requests of an epoch.
//!
//! A request borrows its buffer for longer than its epoch lasts, so a call inside the epoch cannot
//! lend one of its own. It takes one from a [`Scratch`] that was made before the epoch opened.

use std::{ptr::NonNull, sync::Mutex};

use bytemuck::Pod;
use farside_runtime::{Result, error::argument};

use crate::unpoisoned;

/// Zeroed room for `len` elements.
pub(super) fn buffer<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| {
        let size = size_of::<T>();
        argument(format!("no memory for a copy of {len} elements of {size} bytes; work in pieces"))
    })
}

/// The first `len` elements of a buffer, which is replaced if it is too short.
pub(super) fn room<T: Pod>(spare: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    if spare.len() < len {
        *spare = buffer(len)?;
    }
    Ok(&mut spare[..len])
}

/// Owns buffers until it is dropped.
#[derive(Debug)]
pub(super) struct Scratch<T>(Mutex<Vec<NonNull<[T]>>>);

// SAFETY: each pointer stands for a `Box<[T]>`, which only `drop` follows.
unsafe impl<T: Send> Sync for Scratch<T> {}

impl<T> Scratch<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        for buffer in unpoisoned(self.0.get_mut()).drain(..) {
            // SAFETY: it came from a box, and `Pool::new` requires that nobody uses it any more.
            drop(unsafe { Box::from_raw(buffer.as_ptr()) });
        }
    }
}

/// Hands out a scratch's buffers, and takes them back for reuse.
#[derive(Debug)]
pub(super) struct Pool<'a, T> {
    scratch: NonNull<Scratch<T>>,
    idle: Mutex<Vec<&'a mut [T]>>,
}

// SAFETY: the pointer stands for a `&Scratch<T>`.
unsafe impl<T: Send> Send for Pool<'_, T> {}
// SAFETY: as for `Send`, and the buffers are behind a mutex.
unsafe impl<T: Send> Sync for Pool<'_, T> {}

impl<'a, T: Pod> Pool<'a, T> {
    /// `'a` may be longer than the scratch lasts, as it is also that of the user's buffers.
    ///
    /// # Safety
    /// The pool and its buffers must not be used once `scratch` is moved or dropped.
    pub(super) unsafe fn new(scratch: &Scratch<T>) -> Self {
        Self { scratch: NonNull::from(scratch), idle: Mutex::default() }
    }

    /// At least `len` elements, with any values.
    pub(super) fn take(&self, len: usize) -> Result<&'a mut [T]> {
        let mut idle = unpoisoned(self.idle.lock());
        if let Some(nth) = idle.iter().position(|buffer| buffer.len() >= len) {
            return Ok(idle.swap_remove(nth));
        }
        // Few lengths, so that growing requests do not each leave a buffer behind.
        let buffer = buffer::<T>(len.next_power_of_two())?;
        let mut buffer = NonNull::from(Box::leak(buffer.into_boxed_slice()));
        // SAFETY: the scratch is alive, as `new` requires.
        unpoisoned(unsafe { self.scratch.as_ref() }.0.lock()).push(buffer);
        // SAFETY: this is the only reference ever made from the pointer, and `new` requires that it
        // is not used once the scratch has freed the buffer.
        Ok(unsafe { buffer.as_mut() })
    }

    pub(super) fn give_back(&self, buffer: &'a mut [T]) {
        unpoisoned(self.idle.lock()).push(buffer);
    }
}
