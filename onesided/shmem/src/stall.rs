//! Finding that this PE waits in vain for one that has exited without `shmem_finalize`.
//!
//! Nothing says whom a wait depends on, and the PEs that remain may have work for each other. So it
//! goes by time. The calls note what they do, and the [watcher](crate::ending::watch) samples the
//! notes. They guard no data, and one that is seen late counts in the next sample.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::call::{Call, LatestCall};

#[derive(Default)]
pub(crate) struct Stall {
    /// Of those that may wait.
    pub(crate) call: LatestCall,
    /// The threads that are asleep in a wait, or in a collective call.
    blocked: AtomicUsize,
    /// Since the last sample, a test has failed.
    has_polled: AtomicBool,
    /// Since the last sample, something that was waited or tested for has come.
    has_progressed: AtomicBool,
    last_signal: AtomicU64,
}

/// It writes only news, so that threads can share the cache line.
#[inline]
fn raise(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}

impl Stall {
    #[inline]
    pub(crate) fn note_poll(&self) {
        raise(&self.has_polled);
    }

    #[inline]
    pub(crate) fn note_progress(&self) {
        raise(&self.has_progressed);
    }

    /// Only the program knows which value it wants, so any new one counts.
    pub(crate) fn note_signal(&self, value: u64) {
        if self.last_signal.load(Relaxed) != value {
            self.last_signal.store(value, Relaxed);
            self.note_progress();
        }
    }

    #[inline]
    pub(crate) fn blocking<R>(&self, body: impl FnOnce() -> R) -> R {
        self.blocked.fetch_add(1, Relaxed);
        let result = body();
        self.blocked.fetch_sub(1, Relaxed);
        self.note_progress();
        result
    }

    /// The call, if this PE has waited in vain since the last sample.
    pub(crate) fn sample(&self) -> Option<Call> {
        let waits = self.has_polled.swap(false, Relaxed) || self.blocked.load(Relaxed) > 0;
        let is_stalled = !self.has_progressed.swap(false, Relaxed) && waits;
        self.call.get().filter(|_| is_stalled)
    }
}
