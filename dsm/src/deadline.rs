//! A time limit on a thread's waits. Only slow paths look at it.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use crate::{Error, Result};

/// How long a peer's process may take to answer once the deadline has passed. Without it a short
/// limit would fail every round trip, where the same call on shared memory succeeds.
const GRACE: Duration = Duration::from_millis(40);

/// When a thread's waits for other nodes end with [`Error::TimedOut`]. Calls that take a deadline
/// as an argument obey only that one.
///
/// A call that has timed out no longer touches its buffers, and holds no lock. Its put or atomic
/// may still take effect, wholly or in part. A flush can be made again.
///
/// ```
/// # use farside_dsm::Deadline;
/// # use std::time::Duration;
/// let limit = Duration::from_secs(1);
/// let inside = Deadline::within(limit, Deadline::current);
/// assert_eq!(inside.map(|deadline| deadline.limit), Some(limit));
/// assert!(Deadline::within(limit, || Deadline::unlimited(Deadline::current)).is_none());
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    /// When it passes.
    pub at: Instant,
    /// The time that was allowed.
    pub limit: Duration,
    /// A wait has used up the grace, so that waits for many stopped peers do not add up.
    is_grace_spent: bool,
}

thread_local! {
    static CURRENT: Cell<Option<Deadline>> = const { Cell::new(None) };
}

impl Deadline {
    /// Runs `body` with a deadline `limit` from now, unless the thread has an earlier one.
    pub fn within<R>(limit: Duration, body: impl FnOnce() -> R) -> R {
        let outer = Restore(CURRENT.get());
        let at = Instant::now().checked_add(limit);
        let inner = at.map(|at| Self { at, limit, is_grace_spent: false });
        CURRENT.set(outer.0.into_iter().chain(inner).min_by_key(|deadline| deadline.at));
        body()
    }

    /// Runs `body` without the thread's deadline.
    pub fn unlimited<R>(body: impl FnOnce() -> R) -> R {
        let _outer = Restore(CURRENT.take());
        body()
    }

    /// The calling thread's.
    #[inline]
    pub fn current() -> Option<Self> {
        CURRENT.get()
    }

    /// The calling thread's, if it has passed.
    pub fn passed() -> Option<Self> {
        Self::current().filter(|deadline| deadline.at <= Instant::now())
    }

    /// Fails with the calling thread's, if it has passed.
    pub fn check() -> Result<(), Self> {
        Self::passed().map_or(Ok(()), Err)
    }

    /// The end of one slice of a wait: after `period`, or at the thread's deadline.
    #[inline]
    pub fn slice(period: Duration) -> Instant {
        let end = Instant::now() + period;
        Self::current().map_or(end, |deadline| deadline.at.min(end))
    }
}

struct Restore(Option<Deadline>);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// Limits one wait for a peer's process by the thread's deadline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitLimit(Option<Instant>);

impl WaitLimit {
    #[inline]
    pub(crate) fn start() -> Self {
        Self(CURRENT.get().and_then(|deadline| match deadline.is_grace_spent {
            true => Some(deadline.at),
            false => deadline.at.max(Instant::now()).checked_add(GRACE),
        }))
    }

    #[inline]
    pub(crate) fn end(self) -> Option<Instant> {
        self.0
    }

    pub(crate) fn check(self) -> Result<()> {
        if self.0.is_some_and(|end| end <= Instant::now()) { Err(self.expire()) } else { Ok(()) }
    }

    #[cold]
    pub(crate) fn expire(self) -> Error {
        CURRENT.set(CURRENT.get().map(|deadline| Deadline { is_grace_spent: true, ..deadline }));
        Error::TimedOut
    }
}
