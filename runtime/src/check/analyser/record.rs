//! An access as it is remembered, and the rules for when two of them race.

use std::sync::Arc;

use super::{
    clock::{Clock, Stamp},
    flight::Flight,
};
use crate::check::{SiteId, Verb};

/// Atomics and accumulates are atomic against each other, but order ranks by different clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Plain,
    Atomic,
    Accumulate,
}

impl Verb {
    pub(super) fn family(self) -> Family {
        use Verb::*;
        match self {
            Put | Get | ReadLocal | WriteLocal | Guard | GuardMut | Private => Family::Plain,
            Allocate | Free => Family::Plain,
            Update | Atomic | AtomicRead | WaitUntil | Poll | Watch => Family::Atomic,
            Accumulate | GetAccumulate | AccumulateRead => Family::Accumulate,
        }
    }

    /// Whether it changes the elements.
    pub fn writes(self) -> bool {
        use Verb::*;
        !matches!(
            self,
            Get | AccumulateRead | AtomicRead | WaitUntil | Poll | Watch | ReadLocal | Guard
        )
    }

    pub(super) fn needs_flush(self) -> bool {
        matches!(self, Self::Put | Self::Accumulate | Self::Update)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Get => "get",
            Self::Accumulate => "accumulate",
            Self::GetAccumulate | Self::AccumulateRead => "get-accumulate",
            Self::Update => "atomic update",
            Self::Atomic => "atomic",
            Self::AtomicRead => "atomic read",
            Self::WaitUntil | Self::Watch => "wait_until",
            Self::Poll | Self::ReadLocal => "read_local",
            Self::WriteLocal => "write_local",
            Self::Guard => "guard",
            Self::GuardMut => "writing guard",
            Self::Private => "private range",
            Self::Allocate => "allocation",
            Self::Free => "free",
        }
    }

    fn conflicts_with(self, other: Self) -> bool {
        let families = [self.family(), other.family()];
        // A `read_local` does not switch accumulates to atomic instructions.
        let is_torn = [self, other].contains(&Self::Poll) && families.contains(&Family::Accumulate);
        let is_atomic = !families.contains(&Family::Plain) && !is_torn;
        (self.writes() || other.writes()) && !is_atomic
    }
}

/// Who made an access, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Deed {
    /// In the job.
    pub(super) rank: usize,
    pub(super) verb: Verb,
    pub(super) site: SiteId,
}

/// What is wrong with two accesses to one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hazard {
    Unordered {
        was_incomplete: bool,
    },
    /// A load from a cache follows a write, but no acquire does.
    NotAcquired,
    /// Only a guard's own lock orders it against a write in `lock_all`. It is just a warning.
    OnlyGuard,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum End {
    At(u64),
    With(Arc<Flight>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Record {
    pub(super) deed: Deed,
    pub(super) end: End,
    pub(super) is_in_lock_all: bool,
    /// A rank that fetches what an update or an accumulate wrote needs no flush to know of it.
    pub(super) witnesses: Vec<Stamp>,
}

impl Record {
    pub(super) fn is_over_for(&self, clock: &Clock) -> bool {
        self.is_over(|stamp| clock.knows(stamp))
    }

    fn is_over(&self, is_past: impl Fn(Stamp) -> bool) -> bool {
        let has_ended = match &self.end {
            &End::At(time) => is_past(Stamp { rank: self.deed.rank, time }),
            End::With(flight) => flight.is_over(&is_past),
        };
        has_ended || self.witnesses.iter().any(|&stamp| is_past(stamp))
    }

    /// What is wrong between it and `later`, whose rank has `clock`. If that rank has a cache of the
    /// window, `acquired` is what it knew at its last acquire.
    pub(super) fn hazard(
        &self,
        later: &Self,
        clock: &Clock,
        acquired: Option<&Clock>,
    ) -> Option<Hazard> {
        let is_guard = |it: &Self| matches!(it.deed.verb, Verb::Guard | Verb::GuardMut);
        let writes_unlocked = |it: &Self| it.is_in_lock_all && it.deed.verb.writes();
        let is_stale = |acquired| self.deed.verb.writes() && !self.is_over_for(acquired);
        if self.races_with(later.deed, clock) {
            Some(Hazard::Unordered { was_incomplete: self.is_in_flight() })
        } else if self.deed.rank == later.deed.rank {
            None
        } else if later.deed.verb == Verb::Get && acquired.is_some_and(is_stale) {
            Some(Hazard::NotAcquired)
        } else {
            let is_pair = is_guard(self) && writes_unlocked(later)
                || writes_unlocked(self) && is_guard(later);
            (is_pair && !self.is_over(|it| clock.knows_for_certain(it)))
                .then_some(Hazard::OnlyGuard)
        }
    }

    /// Whether its own rank has yet to complete it.
    pub(super) fn is_in_flight(&self) -> bool {
        matches!(&self.end, End::With(flight) if !flight.is_completed())
    }

    /// Whether it races with `later`, whose rank has `clock`.
    fn races_with(&self, later: Deed, clock: &Clock) -> bool {
        let is_signalled = || matches!(&self.end, End::With(flight) if flight.is_signalled());
        self.deed.verb.conflicts_with(later.verb)
            && !self.is_over_for(clock)
            && !(self.deed.rank == later.rank && is_signalled())
    }

    /// Whether it can be forgotten for `later`. That leaves a rank few records on an element.
    pub(super) fn yields_to(&self, later: &Self) -> bool {
        let (old, new) = (self.deed.verb, later.deed.verb);
        let is_alike = self.deed.rank == later.deed.rank
            && (old.family(), old.writes()) == (new.family(), new.writes());
        // Atomics and accumulates keep their order, but a get may overtake a request.
        let is_overtaken = old == Verb::Get && self.is_in_flight() && !later.is_in_flight();
        new.family() == Family::Plain && new.writes() || is_alike && !is_overtaken
    }

    /// An atomic or a get-accumulate has read this element at `now`. Only a watch witnesses a put.
    pub(super) fn witness(&mut self, now: Stamp, by: Verb) {
        let verb = self.deed.verb;
        let is_news = self.witnesses.iter().all(|stamp| stamp.rank != now.rank);
        if verb.needs_flush() && (verb.family() != Family::Plain || by == Verb::Watch) && is_news {
            self.witnesses.push(now);
        }
    }
}
