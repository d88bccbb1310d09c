//! The program's own buffers, which need not be symmetric.

use std::{ptr::NonNull, slice};

use bytemuck::Pod;

use crate::call::{Result, argument};

/// # Safety
/// Unless it is null, `first` must be readable for `len` elements during `'a`.
#[inline(always)]
pub(crate) unsafe fn source<'a, T>(first: *const T, len: usize) -> Result<&'a [T]> {
    // SAFETY: the caller's promise.
    checked(first.cast_mut(), len)
        .map(|first| unsafe { slice::from_raw_parts(first.as_ptr(), len) })
}

/// # Safety
/// Unless it is null, `first` must be writable for `len` elements during `'a`.
#[inline(always)]
pub(crate) unsafe fn target<'a, T>(first: *mut T, len: usize) -> Result<&'a mut [T]> {
    // SAFETY: the caller's promise.
    checked(first, len).map(|first| unsafe { slice::from_raw_parts_mut(first.as_ptr(), len) })
}

/// Gives a result to the program.
///
/// # Safety
/// Unless it is null, `place` must be writable.
pub(crate) unsafe fn store<T>(place: *mut T, value: T) -> Result<()> {
    // SAFETY: the caller's promise.
    checked(place, 1).map(|place| unsafe { place.write(value) })
}

#[inline(always)]
fn checked<T>(first: *mut T, len: usize) -> Result<NonNull<T>> {
    match NonNull::new(first) {
        _ if len == 0 => Ok(NonNull::dangling()),
        _ if len > isize::MAX as usize / size_of::<T>() => Err(argument("the count is too large")),
        Some(first) if first.is_aligned() => Ok(first),
        _ => Err(argument("a pointer is null or misaligned")),
    }
}

/// Working space.
pub(crate) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| argument(format!("no memory for {len} elements")))
}

/// `count` elements of `size` bytes, each `stride` elements after the one before.
#[derive(Clone, Copy)]
pub(crate) struct Strided {
    pub(crate) first: *mut u8,
    pub(crate) stride: isize,
    pub(crate) count: usize,
    pub(crate) size: usize,
}

impl Strided {
    pub(crate) fn contiguous(first: *const u8, len: usize) -> Self {
        Self { first: first.cast_mut(), stride: 1, count: len, size: 1 }
    }

    /// Of the elements together.
    pub(crate) fn bytes(self) -> usize {
        self.count.saturating_mul(self.size)
    }

    pub(crate) fn nth(self, nth: usize) -> *mut u8 {
        let step = self.stride.wrapping_mul(self.size as isize);
        self.first.wrapping_offset(step.wrapping_mul(nth as isize))
    }

    /// Runs `read` on the elements, side by side.
    ///
    /// # Safety
    /// Unless the first is null, they must be readable.
    pub(crate) unsafe fn read<R>(self, read: impl FnOnce(&[u8]) -> Result<R>) -> Result<R> {
        if self.stride == 1 {
            // SAFETY: the caller's promise.
            return read(unsafe { source(self.first, self.bytes()) }?);
        }
        let mut packed = zeroed(self.bytes())?;
        for (nth, element) in packed.chunks_exact_mut(self.size).enumerate() {
            // SAFETY: the caller's promise.
            farside_os::cpu::copy::slice(element, unsafe { source(self.nth(nth), self.size) }?);
        }
        read(&packed)
    }

    /// Has `fill` give the elements, side by side.
    ///
    /// # Safety
    /// Unless the first is null, they must be writable.
    pub(crate) unsafe fn fill(self, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        if self.stride == 1 {
            // SAFETY: the caller's promise.
            return fill(unsafe { target(self.first, self.bytes()) }?);
        }
        let mut packed = zeroed(self.bytes())?;
        fill(&mut packed)?;
        for (nth, element) in packed.chunks_exact(self.size).enumerate() {
            // SAFETY: the caller's promise.
            farside_os::cpu::copy::slice(unsafe { target(self.nth(nth), self.size) }?, element);
        }
        Ok(())
    }
}
