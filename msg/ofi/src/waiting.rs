//! How the program's threads wait.

use std::{
    cell::Cell,
    sync::atomic::{
        AtomicBool, AtomicU32, AtomicUsize,
        Ordering::{Relaxed, SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use farside_os::thread::preemptions;
use parking_lot::{Condvar, Mutex};

/// So many polls in vain cover a round trip.
const SPINS: u32 = 256;
/// A thread that has its core to itself then yields once in so many, to see whether it still has.
const YIELD_PERIOD: u32 = 128;
/// A call that finds all done may still poll this often.
const CROWDED_SPINS: u32 = 3;
/// A core is crowded until less than a quarter of so many yields have let another thread run.
const SAMPLE: u32 = 16;

/// Covers a round trip on a fast network.
const LINGER: Duration = Duration::from_micros(30);
const POLLS_PER_CLOCK: u32 = 4;
const MOST_SKIPS: u32 = 255;

thread_local! {
    /// The thread's preemptions when its sample began, and its yields since.
    static YIELDS: Cell<(u64, u32)> = const { Cell::new((0, 0)) };
}

/// Makes a program that spins on its queue give up the core, if another thread wants that.
///
/// An MPI spins until its time slice ends, so with more ranks than cores each message would take
/// milliseconds. But a yield costs more than a round trip. The fields only steer that choice, and
/// need no ordering.
#[derive(Default)]
pub(crate) struct Backoff {
    vain_polls: AtomicU32,
    is_crowded: AtomicBool,
    /// Counts down the reads in vain since the last post.
    reads_to_linger: AtomicU32,
    /// How many chances to linger are passed over now, and after the next that is in vain.
    skips: AtomicU32,
    penalty: AtomicU32,
}

impl Backoff {
    #[inline]
    pub(crate) fn note_post(&self) {
        self.reads_to_linger.store(2, Relaxed);
    }

    /// For a read that has found nothing. If it is the second such since a post, the program
    /// seems to wait, and this calls `poll` for a moment, or until that finds something.
    ///
    /// MPICH makes a system call between two reads, by which it would notice an answer late. A
    /// program that computes between its reads makes this fail, and then it is seldom tried.
    #[inline]
    pub(crate) fn linger(&self, mut poll: impl FnMut() -> bool) {
        let reads = self.reads_to_linger.load(Relaxed);
        self.reads_to_linger.store(reads.saturating_sub(1), Relaxed);
        if reads != 1 || self.is_crowded.load(Relaxed) {
            return;
        }
        if let Some(left) = self.skips.load(Relaxed).checked_sub(1) {
            return self.skips.store(left, Relaxed);
        }
        let until = Instant::now() + LINGER;
        while !(0..POLLS_PER_CLOCK).any(|_| poll()) {
            if Instant::now() >= until {
                let penalty = self.penalty.load(Relaxed);
                self.skips.store(penalty, Relaxed);
                return self.penalty.store((2 * penalty + 1).min(MOST_SKIPS), Relaxed);
            }
        }
        self.penalty.store(0, Relaxed);
    }

    #[inline]
    pub(crate) fn note_poll(&self, has_found: bool) {
        let polls = if has_found { 0 } else { self.vain_polls.load(Relaxed).wrapping_add(1) };
        self.vain_polls.store(polls, Relaxed);
        if polls >= CROWDED_SPINS && self.is_crowded.load(Relaxed) {
            self.yield_in_crowd();
        } else if polls >= SPINS && polls.is_multiple_of(YIELD_PERIOD) {
            self.look_for_crowd();
        }
    }

    #[cold]
    fn look_for_crowd(&self) {
        let before = preemptions();
        thread::yield_now();
        let after = preemptions();
        YIELDS.set((after, 0));
        self.is_crowded.store(after != before, Relaxed);
    }

    #[cold]
    fn yield_in_crowd(&self) {
        thread::yield_now();
        let (before, yields) = YIELDS.get();
        if yields + 1 < SAMPLE {
            return YIELDS.set((before, yields + 1));
        }
        let after = preemptions();
        YIELDS.set((after, 0));
        self.is_crowded.store(after.wrapping_sub(before) >= u64::from(SAMPLE / 4), Relaxed);
    }
}

/// The threads that sleep until a queue or a counter of the domain changes.
///
/// A sleeper counts itself before it looks, and a waker makes its change before it reads the count.
/// Both are `SeqCst` or under one lock, so one of them sees the other.
#[derive(Default)]
pub(crate) struct Sleepers {
    count: AtomicUsize,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Sleepers {
    #[inline]
    pub(crate) fn wake(&self) {
        if self.count.load(SeqCst) > 0 {
            let _held = self.lock.lock();
            self.changed.notify_all();
        }
    }

    /// Sleeps until `ready` answers, or gives `None` at the deadline.
    pub(crate) fn sleep<R>(
        &self,
        deadline: Option<Instant>,
        mut ready: impl FnMut() -> Option<R>,
    ) -> Option<R> {
        let mut held = self.lock.lock();
        self.count.fetch_add(1, SeqCst);
        let answer = loop {
            match (ready(), deadline) {
                (None, None) => self.changed.wait(&mut held),
                (None, Some(at)) if Instant::now() < at => {
                    _ = self.changed.wait_until(&mut held, at)
                }
                (answer, _) => break answer,
            }
        };
        self.count.fetch_sub(1, SeqCst);
        answer
    }
}
