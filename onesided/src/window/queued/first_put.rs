//! An epoch's first put of one element, kept back without a lock.
//!
//! Many epochs do nothing else, and staging would take longer than all the rest of them. Only the
//! thread that opened the epoch may fill the slot. Any other access closes the slot before it
//! begins, and passes on what is in it, so no later put can overtake this one.
//!
//! Filling the slot races with another thread's closing it. Each writes its own word and then reads
//! the other's, so one sees the other. As with a biased lock, the fence between the two steps is
//! asymmetric, and only the other thread pays for it.

use std::sync::PoisonError;

use bytemuck::Pod;

use crate::shim::{
    AtomicBool, AtomicU64, AtomicUsize, Mutex, Ordering, has_heavy_fence, heavy_fence, light_fence,
    this_thread,
};

/// Neither is the address of a thread's variable.
const CLOSED: usize = 0;
const FULL: usize = 1;

/// A put of one element of up to 16 bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SmallPut {
    pub(crate) rank: usize,
    pub(crate) offset: usize,
    bits: [u64; 2],
}

impl SmallPut {
    #[inline(always)]
    pub(crate) fn bytes(&self, element_size: usize) -> &[u8] {
        &bytemuck::bytes_of(&self.bits)[..element_size.min(16)]
    }
}

#[derive(Debug, Default)]
pub(crate) struct FirstPut {
    /// `CLOSED`, `FULL`, or the thread that may fill it. `FULL` is stored with `Release` after the
    /// fields, and `CLOSED` with `Release` after the put was passed on.
    status: AtomicUsize,
    /// Another thread is closing the slot, or has. The fences order it.
    is_contested: AtomicBool,
    /// Without an asymmetric fence, the slot is never opened.
    is_usable: bool,
    rank: AtomicUsize,
    offset: AtomicUsize,
    bits: [AtomicU64; 2],
    /// Held to close the slot. Whether a put was passed on since it was contested.
    was_passed_on: Mutex<bool>,
}

impl FirstPut {
    pub(crate) fn new() -> Self {
        Self { is_usable: has_heavy_fence(), ..Self::default() }
    }

    /// Empties the slot for the calling thread.
    #[inline(always)]
    pub(crate) fn open(&mut self) {
        self.is_contested.store(false, Ordering::Relaxed);
        self.status.store(if self.is_usable { this_thread() } else { CLOSED }, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(crate) fn keep<T: Pod>(&self, rank: usize, offset: usize, data: &[T]) -> bool {
        let (fits, me) = (data.len() == 1 && size_of::<T>() <= 16, this_thread());
        if !fits || self.status.load(Ordering::Relaxed) != me {
            return false;
        }
        let mut bits = [0_u64; 2];
        bytemuck::bytes_of_mut(&mut bits)[..size_of::<T>()]
            .copy_from_slice(bytemuck::cast_slice(data));
        for (word, bits) in self.bits.iter().zip(bits).take(size_of::<T>().div_ceil(8)) {
            word.store(bits, Ordering::Relaxed);
        }
        self.rank.store(rank, Ordering::Relaxed);
        self.offset.store(offset, Ordering::Relaxed);
        self.status.store(FULL, Ordering::Release);
        light_fence();
        !self.is_contested.load(Ordering::Relaxed) || self.withdraw()
    }

    /// Takes the put back, unless another thread has passed it on. Returns whether one has.
    #[cold]
    fn withdraw(&self) -> bool {
        let was_passed_on = self.was_passed_on.lock().unwrap_or_else(PoisonError::into_inner);
        self.status.store(CLOSED, Ordering::Release);
        *was_passed_on
    }

    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<SmallPut> {
        (self.status.load(Ordering::Acquire) == FULL).then(|| SmallPut {
            rank: self.rank.load(Ordering::Relaxed),
            offset: self.offset.load(Ordering::Relaxed),
            bits: [self.bits[0].load(Ordering::Relaxed), self.bits[1].load(Ordering::Relaxed)],
        })
    }

    #[inline(always)]
    pub(crate) fn close(&mut self) {
        self.status.store(CLOSED, Ordering::Relaxed);
    }

    /// Closes the slot, and gives any put in it to `make`, once. Other threads that ask meanwhile
    /// wait for that.
    #[inline(always)]
    pub(crate) fn pass_on(&self, make: impl FnOnce(SmallPut)) {
        match self.status.load(Ordering::Acquire) {
            CLOSED => {}
            status => self.pass_on_slowly(status, make),
        }
    }

    #[inline(never)]
    fn pass_on_slowly(&self, status: usize, make: impl FnOnce(SmallPut)) {
        if status == this_thread() {
            return self.status.store(CLOSED, Ordering::Release);
        }
        let mut was_passed_on = self.was_passed_on.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_contested.load(Ordering::Relaxed) {
            // The first to contest it has decided. A put that came later is about to be withdrawn.
            return;
        } else if self.status.load(Ordering::Acquire) > FULL {
            *was_passed_on = false;
            self.is_contested.store(true, Ordering::Relaxed);
            heavy_fence();
        }
        if let Some(put) = self.peek() {
            make(put);
            *was_passed_on = true;
        }
        self.status.store(CLOSED, Ordering::Release);
    }
}
