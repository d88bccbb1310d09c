//! Taking a mutex that another thread may hold while it waits for a peer.

use std::{
    sync::{Mutex, MutexGuard, TryLockError},
    thread,
    time::Duration,
};

use farside_dsm::Deadline;
use farside_runtime::Result;

use crate::unpoisoned;

/// The standard mutex has no timed wait.
const POLL: Duration = Duration::from_micros(200);

/// Locks `mutex`, or gives up at the thread's [`within`](crate::within).
#[inline(always)]
pub(crate) fn lock_in_time<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    if let Ok(guard) = mutex.try_lock() {
        return Ok(guard);
    }
    wait(mutex)
}

#[cold]
fn wait<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    if Deadline::current().is_none() {
        return Ok(unpoisoned(mutex.lock()));
    }
    loop {
        match mutex.try_lock() {
            Ok(guard) => return Ok(guard),
            Err(TryLockError::Poisoned(poisoned)) => return Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => {}
        }
        if let Some(deadline) = Deadline::passed() {
            return Err(deadline.into());
        }
        thread::sleep(POLL);
    }
}
