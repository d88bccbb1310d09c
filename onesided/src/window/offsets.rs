//! Where things lie in a window's segment. It depends only on the size of the team.

use farside_dsm::{Barrier, Gate, LockSite, Segment};

/// A word that only the owner writes: its [`Phase`].
pub(super) const PHASE: usize = 0;
/// Two words that only the owner writes: its private bytes in this fence.
pub(super) const PRIVATE: usize = 8;
/// A word that only the owner writes: 0 until its window is broken or dropped, and then why.
pub(super) const BROKEN: usize = 24;
/// A word that only the owner writes: its [`Nesting`](super::post::Nesting).
pub(super) const NESTING: usize = 32;
/// Close to the phase, so that one event count wakes a rank that waits for either.
const LOCK: usize = 40;

/// Signal words, besides one for each rank.
const SPARE_SIGNALS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Offsets {
    pairs: usize,
    signals: usize,
    pub(super) barrier: usize,
    /// The elements run from here to the end of the segment.
    pub(super) data: usize,
}

/// The offsets of the words that count a target's posts to an origin, and the epochs that the
/// origin has completed there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Counters {
    pub(super) posted: usize,
    /// Holds a [`Completion`](super::failure::Completion).
    pub(super) completed: usize,
}

impl Offsets {
    pub(super) fn new(ranks: usize) -> Self {
        let after = |end: usize| end.next_multiple_of(Barrier::ALIGNMENT);
        let pairs = after(LOCK + LockSite::footprint(ranks));
        let signals = after(pairs + 16 * ranks);
        let barrier = after(signals + 8 * signal_count(ranks));
        let data = (barrier + Barrier::footprint(ranks)).next_multiple_of(Segment::ALIGNMENT);
        Self { pairs, signals, barrier, data }
    }

    /// The counters of `origin` at the owner.
    #[inline]
    pub(super) fn counters(self, origin: usize) -> Counters {
        let posted = self.pairs + 16 * origin;
        Counters { posted, completed: posted + 8 }
    }

    #[inline]
    pub(super) fn signal(self, signal: usize) -> usize {
        self.signals + 8 * signal
    }
}

#[inline]
pub(super) fn signal_count(ranks: usize) -> usize {
    SPARE_SIGNALS + ranks
}

#[inline]
pub(super) fn lock_of(party: usize) -> LockSite {
    LockSite { offset: LOCK, party }
}

/// The values of the word at [`PHASE`], for a rank's `fence`-th fence.
#[derive(Clone, Copy, Debug)]
pub(super) enum Phase {
    Entered { fence: u64 },
    Closed { fence: u64 },
}

impl Phase {
    #[inline]
    pub(super) fn value(self) -> u64 {
        match self {
            Self::Entered { fence } => 2 * fence - 1,
            Self::Closed { fence } => 2 * fence,
        }
    }

    #[inline]
    pub(super) fn gate(self) -> Gate {
        Gate { offset: PHASE, at_least: self.value() }
    }
}
