//! Updates of mapped memory, kept back while their cache lines are fetched.
//!
//! An atomic instruction waits for earlier misses, so making each update at once, or taking a lock
//! to queue it, would let few of them overlap. Hence only one thread queues: the first that asks in
//! an epoch. Any thread may empty the queue, under a lock.

use std::sync::PoisonError;

use crate::shim::{AtomicU64, AtomicUsize, Mutex, Ordering, this_thread};

const NOBODY: usize = 0;

/// What an update's words mean is up to those that queue and make it.
pub(crate) type Update = [u64; 3];

/// A ring of `N` updates.
#[derive(Debug)]
pub(crate) struct Updates<const N: usize> {
    producer: AtomicUsize,
    /// Stored with `Release` after the entry that it counts.
    queued: AtomicUsize,
    /// Stored with `Release` once the entries that it counts are made, and so are free again.
    made: AtomicUsize,
    entries: Box<[[AtomicU64; 3]; N]>,
    making: Mutex<()>,
}

impl<const N: usize> Updates<N> {
    pub(crate) fn new() -> Self {
        let (producer, queued, made, making) = Default::default();
        let entries = Box::new(std::array::from_fn(|_| Default::default()));
        Self { producer, queued, made, entries, making }
    }

    /// Whether the calling thread is the one that may queue. It runs `prepare` on becoming that.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn claim(&self, prepare: impl FnOnce()) -> bool {
        let (relaxed, me) = (Ordering::Relaxed, this_thread());
        match self.producer.load(relaxed) {
            NOBODY => self
                .producer
                .compare_exchange(NOBODY, me, relaxed, relaxed)
                .map(|_| prepare())
                .is_ok(),
            producer => producer == me,
        }
    }

    /// For the thread that has the claim. If the ring is full, `make` first gets its older half,
    /// whose lines have had time to come.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn push(&self, update: Update, make: impl FnMut(Update)) {
        let queued = self.queued.load(Ordering::Relaxed);
        if queued - self.made.load(Ordering::Acquire) == N {
            self.make_before(queued - N / 2, make);
        }
        for (word, value) in self.entries[queued % N].iter().zip(update) {
            word.store(value, Ordering::Relaxed);
        }
        self.queued.store(queued + 1, Ordering::Release);
    }

    /// Whether all updates that the calling thread knows of are made.
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.queued.load(Ordering::Relaxed) <= self.made.load(Ordering::Acquire)
    }

    /// Returns once they are.
    #[inline]
    pub(crate) fn drain(&self, make: impl FnMut(Update)) {
        if !self.is_empty() {
            self.make_before(self.queued.load(Ordering::Acquire), make);
        }
    }

    /// Forgets the updates and their thread.
    #[inline]
    pub(crate) fn reset(&mut self) {
        self.made.store(self.queued.load(Ordering::Relaxed), Ordering::Relaxed);
        self.producer.store(NOBODY, Ordering::Relaxed);
    }

    #[inline(never)]
    fn make_before(&self, end: usize, mut make: impl FnMut(Update)) {
        let _one_at_a_time = self.making.lock().unwrap_or_else(PoisonError::into_inner);
        let start = self.made.load(Ordering::Relaxed);
        for nth in start..end {
            make(self.entries[nth % N].each_ref().map(|word| word.load(Ordering::Relaxed)));
        }
        self.made.store(start.max(end), Ordering::Release);
    }
}
