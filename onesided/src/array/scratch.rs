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
            // SAFETY: it came from a box, and was lent only for a borrow of `self`, which is over.
            drop(unsafe { Box::from_raw(buffer.as_ptr()) });
        }
    }
}

/// Hands out a scratch's buffers, and takes them back for reuse.
#[derive(Debug)]
pub(super) struct Pool<'a, T> {
    scratch: &'a Scratch<T>,
    idle: Mutex<Vec<&'a mut [T]>>,
}

impl<'a, T: Pod> Pool<'a, T> {
    pub(super) fn new(scratch: &'a Scratch<T>) -> Self {
        Self { scratch, idle: Mutex::default() }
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
        unpoisoned(self.scratch.0.lock()).push(buffer);
        // SAFETY: this is the only reference ever made from the pointer, and the scratch frees the
        // buffer only after `'a`.
        Ok(unsafe { buffer.as_mut() })
    }

    pub(super) fn give_back(&self, buffer: &'a mut [T]) {
        unpoisoned(self.idle.lock()).push(buffer);
    }
}
