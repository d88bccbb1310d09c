//! How long a call waits.

use std::{fmt, time::Instant};

/// How long a call waits. When that is over, it takes one last look.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Wait<'a> {
    /// It only looks at what has arrived.
    Never,
    /// Until the call can end.
    Forever,
    /// Until this time.
    Until(Instant),
    /// Until this says to give up. It is asked at least every 50 ms, and must not send or receive.
    Unless(&'a dyn Fn() -> bool),
    /// Until the first of the two.
    UntilUnless(Instant, &'a dyn Fn() -> bool),
}

impl<'a> Wait<'a> {
    /// Until `deadline`, if there is one, or until `give_up` says so.
    #[inline(always)]
    pub fn unless(deadline: Option<Instant>, give_up: &'a dyn Fn() -> bool) -> Self {
        deadline.map_or(Self::Unless(give_up), |deadline| Self::UntilUnless(deadline, give_up))
    }

    /// Whether it is time to give up.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Never)
            || self.gives_up()
            || self.deadline().is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// The time at which it ends, if it has one.
    pub fn deadline(self) -> Option<Instant> {
        if let Self::Until(at) | Self::UntilUnless(at, _) = self { Some(at) } else { None }
    }

    pub(crate) fn gives_up(self) -> bool {
        matches!(self, Self::Unless(give_up) | Self::UntilUnless(_, give_up) if give_up())
    }
}

impl fmt::Debug for Wait<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("Never"),
            Self::Forever => f.write_str("Forever"),
            Self::Until(deadline) => write!(f, "Until({deadline:?})"),
            Self::Unless(_) => f.write_str("Unless(..)"),
            Self::UntilUnless(deadline, _) => write!(f, "UntilUnless({deadline:?}, ..)"),
        }
    }
}
