//! A time limit on a thread's waits. Only slow paths look at it, so it costs nothing when unused.

use std::time::{Duration, Instant};

use crate::Error;

/// When a thread's [`within`] ends.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    /// The moment.
    pub at: Instant,
    limit: Duration,
}

/// Runs `body`, in which any call of this thread that still waits for another rank after `limit`
/// gives [`Error::TimedOut`]. Of nested limits, the earlier counts.
///
/// A wait for a signal, a message, a lock, a guard or any of some requests can be tried again. A
/// collective call, a fence, a post or a start that times out is aborted for the other ranks, as
/// they could no longer agree on what it did.
/// A get that times out no longer touches its buffer. A put or an atomic that times out may still
/// take effect. A wait ends at most 50 ms late.
pub fn within<R>(limit: Duration, body: impl FnOnce() -> R) -> R {
    farside_dsm::Deadline::within(limit, body)
}

/// Runs `body` without the thread's limit, for a step that other ranks count on.
pub fn unlimited<R>(body: impl FnOnce() -> R) -> R {
    farside_dsm::Deadline::unlimited(body)
}

impl Deadline {
    /// The calling thread's.
    #[inline]
    pub fn current() -> Option<Self> {
        farside_dsm::Deadline::current().map(|it| Self { at: it.at, limit: it.limit })
    }

    /// The calling thread's, if it has passed.
    pub fn passed() -> Option<Self> {
        Self::current().filter(|deadline| deadline.at <= Instant::now())
    }

    /// The end of one slice of a wait: after `period`, or at the thread's deadline.
    #[inline]
    pub fn slice(period: Duration) -> Instant {
        let end = Instant::now() + period;
        Self::current().map_or(end, |deadline| deadline.at.min(end))
    }

    /// The error for a wait that it has ended.
    pub fn error(self) -> Error {
        Error::TimedOut { limit: self.limit }
    }
}
