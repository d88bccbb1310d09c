//! Working buffers.

use std::sync::Mutex;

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

/// The buffers that an epoch's gets have finished with.
#[derive(Debug)]
pub(super) struct Pool<T>(Mutex<Vec<Vec<T>>>);

impl<T: Pod> Pool<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// `len` elements, with any values.
    pub(super) fn take(&self, len: usize) -> Result<Vec<T>> {
        let mut idle = unpoisoned(self.0.lock());
        let Some(nth) = idle.iter().rposition(|buffer| buffer.capacity() >= len) else {
            // So that growing requests do not each leave a buffer behind.
            idle.pop();
            drop(idle);
            return buffer(len);
        };
        let mut buffer = idle.swap_remove(nth);
        drop(idle);
        buffer.resize(len, T::zeroed());
        Ok(buffer)
    }

    pub(super) fn give_back(&self, buffer: Vec<T>) {
        unpoisoned(self.0.lock()).push(buffer);
    }

    pub(super) fn clear(&self) {
        unpoisoned(self.0.lock()).clear();
    }
}
