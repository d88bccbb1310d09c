//! Taking a mutex that another thread may hold while it waits for a peer.

use std::{
    sync::{Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use farside_dsm::Deadline;
use farside_os::sync::try_lock;
use farside_runtime::Result;

use crate::unpoisoned;

/// A holder that waits for no peer is done within this time.
const YIELDING: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// For a fast path: unlocking is a plain store, as waiters poll and need no waking.
pub(crate) type PolledMutex<T> = spin::mutex::SpinMutex<T, spin::Yield>;
pub(crate) type PolledGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, spin::Yield>;

/// Locks `mutex`, or gives up at the thread's [`within`](crate::within).
#[inline(always)]
pub(crate) fn lock_in_time<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    if let Ok(guard) = mutex.try_lock() {
        return Ok(guard);
    }
    wait(mutex)
}

/// The standard mutex has no timed wait.
#[cold]
fn wait<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    if Deadline::current().is_none() {
        return Ok(unpoisoned(mutex.lock()));
    }
    poll(|| try_lock(mutex))
}

/// Repeats `try_lock` until it succeeds, or until the thread's [`within`](crate::within).
#[cold]
pub(crate) fn poll<G>(try_lock: impl Fn() -> Option<G>) -> Result<G> {
    let began = Instant::now();
    loop {
        if let Some(guard) = try_lock() {
            return Ok(guard);
        } else if let Some(deadline) = Deadline::passed() {
            return Err(deadline.into());
        }
        match began.elapsed() {
            waited if waited < YIELDING => thread::yield_now(),
            waited => thread::sleep(LONGEST_NAP.min(waited / 4)),
        }
    }
}
