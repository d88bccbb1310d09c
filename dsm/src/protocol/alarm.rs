//! The earliest of many links' timers, and the thread that sleeps until then.
//!
//! Each link's timers are under its own lock, and whoever sets one lowers the alarm before
//! unlocking. Whoever runs them resets the alarm and then visits every link, lowering it again. A
//! link's lock orders the two: either the visit sees the timer, or its setter sees the reset.
//!
//! The sleeper says that it listens and then reads the alarm; a setter lowers the alarm and then
//! reads whether it listens. Each has a `SeqCst` fence between its two steps, so at least one sees
//! the other. A setter that finds the alarm early enough leaves the waking to whoever made it so.

use crate::shim::{AtomicBool, AtomicU64, Ordering, fence};

const NEVER: u64 = u64::MAX;

#[derive(Debug)]
pub(crate) struct Alarm {
    due: AtomicU64,
    is_listening: AtomicBool,
}

impl Alarm {
    pub(crate) fn new() -> Self {
        Self { due: AtomicU64::new(NEVER), is_listening: AtomicBool::new(false) }
    }

    /// Call it under the lock that guards the timer, and [`Alarm::must_wake`] afterwards.
    #[inline]
    pub(crate) fn lower(&self, to: u64) {
        if to < self.due.load(Ordering::Relaxed) {
            self.due.fetch_min(to, Ordering::Relaxed);
        }
    }

    /// Returns whether it was due. If so, the caller must visit every timer, and must exclude
    /// [`Alarm::sleep_until`] meanwhile.
    #[inline]
    pub(crate) fn reset_if_due(&self, now: u64) -> bool {
        let is_due = self.due.load(Ordering::Relaxed) <= now;
        if is_due {
            self.due.swap(NEVER, Ordering::Relaxed);
        }
        is_due
    }

    /// Whether the caller has to wake the sleeper, which may not know of its timers.
    #[inline]
    pub(crate) fn must_wake(&self) -> bool {
        fence(Ordering::SeqCst);
        self.is_listening() && self.is_listening.swap(false, Ordering::Relaxed)
    }

    /// Only a hint, without the fence of [`Alarm::must_wake`].
    #[inline]
    pub(crate) fn is_listening(&self) -> bool {
        self.is_listening.load(Ordering::Relaxed)
    }

    /// For the sleeper. While it does not listen, it must look again soon by itself.
    pub(crate) fn set_listening(&self, is_listening: bool) {
        self.is_listening.store(is_listening, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// For a sleeper that listens.
    pub(crate) fn sleep_until(&self) -> Option<u64> {
        Some(self.due.load(Ordering::Relaxed)).filter(|&due| due != NEVER)
    }
}
