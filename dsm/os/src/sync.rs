//! What the lock-free protocols are built on. Each crate names this module `shim`, and the loom
//! models compile the same protocols against a `shim` of their own.

pub use std::sync::{
    Mutex,
    atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering, fence},
};
use std::{
    ops::Deref,
    sync::{MutexGuard, TryLockError, atomic::compiler_fence},
    time::Duration,
};

use rustix::thread::futex::{self, Flags, Timespec};

/// A `SeqCst` fence that directly follows a read-modify-write.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn fence_after_update() {
    if cfg!(target_arch = "x86_64") {
        // A locked instruction is already a full fence.
        compiler_fence(Ordering::SeqCst);
    } else {
        fence(Ordering::SeqCst);
    }
}

/// A word on which threads of any process that maps it can sleep.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Futex(AtomicU32);

impl Futex {
    /// Sleeps while the word is `expected`. Returns false if `limit` ran out.
    pub fn wait(&self, expected: u32, limit: Duration) -> bool {
        let limit = Timespec::try_from(limit).ok();
        futex::wait(&self.0, Flags::empty(), expected, limit.as_ref())
            != Err(rustix::io::Errno::TIMEDOUT)
    }

    /// Wakes all that sleep on the word.
    pub fn wake_all(&self) {
        // Fails only for a bad address, which a reference is not.
        let _ = futex::wake(&self.0, Flags::empty(), i32::MAX as u32);
    }
}

impl Deref for Futex {
    type Target = AtomicU32;

    #[inline(always)]
    fn deref(&self) -> &AtomicU32 {
        &self.0
    }
}

/// Differs among the threads that are alive, and is not 0. It makes no system call.
#[inline(always)]
pub fn this_thread() -> usize {
    thread_local!(static MARK: u16 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

/// Takes a lock that a panic has poisoned. farside's locks guard nothing that a panic leaves half
/// done, and peers are told of the panic in another way.
#[inline(always)]
pub fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Takes a lock if it is free, [poisoned](unpoisoned) or not.
#[inline]
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
