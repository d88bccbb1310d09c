//! A compound request: conditions, puts and notifications that cost one round trip together.

use std::time::Duration;

use crate::{
    Batch, LockMode, Op,
    batch::{for_each_put, touches},
    memory::Memory,
    protocol::{
        event_count::{WakeResult, observe},
        lock::{Attempt, Lock, MAX_PARTIES},
    },
    scalar::Update,
    shim::AtomicU64,
};

/// A reader-writer lock inside a segment, and the party that uses it.
///
/// A lock is [`LockSite::footprint`] zeroed bytes at an offset that is a multiple of 8. The nodes
/// that use it agree on a different party number for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockSite {
    /// Where the lock starts.
    pub offset: usize,
    /// Who acts on it.
    pub party: usize,
}

impl LockSite {
    /// The most parties that can share a lock.
    pub const MAX_PARTIES: usize = MAX_PARTIES;

    /// The bytes that a lock for this many parties takes.
    pub const fn footprint(parties: usize) -> usize {
        8 + 8 * parties.div_ceil(64)
    }

    /// The bytes from `offset` that this party touches, if its number is allowed.
    #[inline]
    pub(crate) fn reach(self) -> Option<usize> {
        Some(8 * self.words()?)
    }

    /// The same in words. The last has this party's mark.
    #[inline]
    fn words(self) -> Option<usize> {
        (self.party < MAX_PARTIES).then_some(2 + self.party / 64)
    }
}

/// A condition on a word of the segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gate {
    /// The word's offset, a multiple of 8.
    pub offset: usize,
    /// The gate is open once the word has reached this.
    pub at_least: u64,
}

/// Steps that the segment's owner takes together, in this order, or not at all. Over a network
/// they cost one round trip. They follow all earlier puts through the same import.
#[derive(Clone, Copy, Debug)]
pub struct Compound<'a> {
    /// Wait until this is open.
    pub gate: Option<Gate>,
    /// Do nothing if a put overlaps the range of bytes whose start and end are the two words at this
    /// offset. They are read once the gate is open.
    pub exclude: Option<usize>,
    /// Take this lock.
    pub lock: Option<(LockSite, LockMode)>,
    /// Make these puts. One that is out of bounds ends the compound with an error, after those
    /// before it were made.
    pub puts: &'a Batch,
    /// Release the lock again.
    pub unlock: bool,
    /// Open this gate: store its value as a put does, and wake those that wait for it.
    pub signal: Option<Gate>,
}

/// How a [`Compound`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum CompoundStatus {
    /// Every step was taken.
    Done,
    /// Every step was taken, and the range of [`Compound::exclude`] is not empty.
    DoneAround {
        /// Its first byte.
        start: usize,
        /// The byte after its last.
        end: usize,
    },
    /// A put overlaps the range of [`Compound::exclude`], and nothing was done.
    Overlaps {
        /// The range's first byte.
        start: usize,
        /// The byte after its last.
        end: usize,
    },
    /// The time ran out and nothing was done, but the party may have reserved the lock's next
    /// turn: it must try again, or be evicted.
    Waiting,
    /// The lock is poisoned and nothing was done.
    Poisoned {
        /// The party that it was poisoned in the name of.
        culprit: usize,
    },
}

impl CompoundStatus {
    #[inline]
    pub(crate) fn around(Excluded { start, end }: Excluded) -> Self {
        if start < end { Self::DoneAround { start, end } } else { Self::Done }
    }
}

/// The bytes that a compound's puts must avoid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Excluded {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

/// A [`Compound`] without its puts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Steps {
    pub(crate) gate: Option<Gate>,
    pub(crate) lock: Option<(LockSite, LockMode)>,
    pub(crate) unlock: bool,
    pub(crate) exclude: Option<usize>,
    pub(crate) signal: Option<Gate>,
}

impl<'a> Compound<'a> {
    /// The longest that one compound waits.
    pub(crate) const MAX_TIMEOUT: Duration = Duration::from_secs(1);

    /// A compound that only makes `puts`. Set the other steps with `..Compound::new(puts)`.
    #[inline(always)]
    pub const fn new(puts: &'a Batch) -> Self {
        Self { gate: None, exclude: None, lock: None, puts, unlock: false, signal: None }
    }

    #[inline(always)]
    pub(crate) fn steps(&self) -> Steps {
        let Self { gate, exclude, lock, unlock, signal, .. } = *self;
        Steps { gate, exclude, lock, unlock, signal }
    }
}

/// The result of trying a compound once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TryStatus {
    Done(WakeResult, Excluded),
    Overlaps(Excluded),
    /// Worth trying again when the word at this offset changes.
    Blocked(usize),
    Poisoned(usize),
    /// It reaches outside the segment.
    Invalid,
}

/// What can be done to a lock without waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockChange {
    Release(LockMode),
    Evict { culprit: usize },
    Poison { culprit: usize },
}

/// One way to reach a segment's bytes.
pub(crate) trait Bytes {
    fn words(&self, offset: usize, count: usize) -> Option<&[AtomicU64]>;
    fn write(&self, offset: usize, data: &[u8]) -> Option<()>;
    fn update(&self, offset: usize, update: Update) -> Option<(u64, WakeResult)>;

    #[inline(always)]
    fn word(&self, offset: usize) -> Option<&AtomicU64> {
        self.words(offset, 1)?.first()
    }
}

/// The way to memory that is not the user's.
struct Span<'a, const COHERENT: bool>(&'a Memory);

impl<const COHERENT: bool> Bytes for Span<'_, COHERENT> {
    #[inline(always)]
    fn words(&self, offset: usize, count: usize) -> Option<&[AtomicU64]> {
        self.0.words(offset, count)
    }

    #[inline(always)]
    fn write(&self, offset: usize, data: &[u8]) -> Option<()> {
        if COHERENT { self.0.write(offset, data) } else { self.0.write_through(offset, data) }
    }

    #[inline(always)]
    fn update(&self, offset: usize, update: Update) -> Option<(u64, WakeResult)> {
        if COHERENT { self.0.update(offset, update) } else { self.0.update_through(offset, update) }
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn apply(bytes: &impl Bytes, puts: &[u8]) -> Option<()> {
    for_each_put(
        puts,
        #[inline(always)]
        |offset, data| bytes.write(offset, data),
    )
}

impl Memory {
    /// Tries a compound once.
    #[inline]
    pub(crate) fn try_compound(&self, steps: Steps, puts: &[u8]) -> TryStatus {
        if self.is_plain() {
            self.run_compound(&Span::<true>(self), steps, puts).unwrap_or(TryStatus::Invalid)
        } else {
            self.try_compound_cached(steps, puts)
        }
    }

    /// The same where the memory is known to be coherent, for a caller whose steps are constants.
    #[inline(always)]
    pub(crate) fn try_compound_inline(&self, steps: Steps, puts: &[u8]) -> Option<TryStatus> {
        self.run_compound(&Span::<true>(self), steps, puts)
    }

    #[inline(never)]
    fn try_compound_cached(&self, steps: Steps, puts: &[u8]) -> TryStatus {
        if let Some(held) = self.hold() {
            return self.run_compound(&held, steps, puts).unwrap_or(TryStatus::Invalid);
        }
        steps.gate.inspect(|gate| self.refresh(gate.offset, 8));
        steps.exclude.inspect(|&offset| self.refresh(offset, 16));
        let try_compound =
            || self.run_compound(&Span::<false>(self), steps, puts).unwrap_or(TryStatus::Invalid);
        match steps.lock {
            Some((site, _)) => self.around_lock(site, try_compound),
            None => try_compound(),
        }
    }

    /// Peers read a lock's words to learn who uses it.
    fn around_lock<R>(&self, site: LockSite, access: impl FnOnce() -> R) -> R {
        let len = site.reach().unwrap_or(0);
        self.refresh(site.offset, len);
        let result = access();
        self.write_back(site.offset, len);
        result
    }

    /// The puts are written back before the lock is released or the signal is given.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn run_compound(&self, bytes: &impl Bytes, steps: Steps, puts: &[u8]) -> Option<TryStatus> {
        let lock = match steps.lock {
            Some((site, mode)) => Some((self.lock(bytes, site)?, site.offset, mode)),
            None => None,
        };
        if let Some(gate) = steps.gate
            && observe(bytes.word(gate.offset)?) < gate.at_least
        {
            let culprit = lock.and_then(|(lock, ..)| lock.culprit());
            return Some(culprit.map_or(TryStatus::Blocked(gate.offset), TryStatus::Poisoned));
        }
        let mut exclude = Excluded::default();
        if let Some(offset) = steps.exclude {
            let [start, end] = [bytes.word(offset)?, bytes.word(offset + 8)?].map(observe);
            exclude = Excluded { start: start as usize, end: end as usize };
            if start < end && touches(puts, exclude.start..exclude.end) {
                return Some(TryStatus::Overlaps(exclude));
            }
        }
        if let Some(signal) = steps.signal {
            bytes.word(signal.offset)?;
        }
        let mut wake = WakeResult::Done;
        if let Some((lock, offset, mode)) = lock {
            wake = match lock.attempt(mode) {
                // Nobody can join a writer, so nobody was woken.
                Attempt::Taken(_) if mode == LockMode::Exclusive => WakeResult::Done,
                Attempt::Taken(wake) => wake,
                Attempt::Busy => return Some(TryStatus::Blocked(offset)),
                Attempt::Poisoned { culprit } => return Some(TryStatus::Poisoned(culprit)),
            };
            if apply(bytes, puts).is_none() {
                let _ = lock.release(mode);
                return None;
            }
            if steps.unlock && lock.release(mode) == WakeResult::OwnerMustRetry {
                wake = WakeResult::OwnerMustRetry;
            }
        } else {
            apply(bytes, puts)?;
        }
        if let Some(Gate { offset, at_least }) = steps.signal {
            let update = Update::new(Op::Replace, at_least);
            if bytes.update(offset, update)?.1 == WakeResult::OwnerMustRetry {
                wake = WakeResult::OwnerMustRetry;
            }
        }
        Some(TryStatus::Done(wake, exclude))
    }

    /// Makes the puts in a batch's bytes.
    #[inline(always)]
    pub(crate) fn apply<const COHERENT: bool>(&self, puts: &[u8]) -> Option<()> {
        apply(&Span::<COHERENT>(self), puts)
    }

    #[inline(always)]
    pub(crate) fn change_lock(&self, site: LockSite, change: LockChange) -> Option<WakeResult> {
        self.change_lock_in(&Span::<true>(self), site, change)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn change_lock_in(
        &self,
        bytes: &impl Bytes,
        site: LockSite,
        change: LockChange,
    ) -> Option<WakeResult> {
        let lock = self.lock(bytes, site)?;
        Some(match change {
            LockChange::Release(mode) => lock.release(mode),
            LockChange::Evict { culprit } => lock.evict(culprit.min(MAX_PARTIES - 1)),
            LockChange::Poison { culprit } => lock.poison(culprit.min(MAX_PARTIES - 1)),
        })
    }

    pub(crate) fn change_lock_through(
        &self,
        site: LockSite,
        change: LockChange,
    ) -> Option<WakeResult> {
        let Some(held) = self.hold() else {
            return self.around_lock(site, || self.change_lock(site, change));
        };
        // Its sender cannot know that a lock is misaligned in the user's bytes. Nobody has taken it.
        Some(self.change_lock_in(&held, site, change).unwrap_or(WakeResult::Done))
    }

    /// Reads a lock's word or a gate's.
    pub(crate) fn observe(&self, offset: usize) -> Option<u64> {
        self.hold()
            .map_or_else(|| self.word(offset).map(observe), |it| it.word(offset).map(observe))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn lock<'a>(&'a self, bytes: &'a impl Bytes, site: LockSite) -> Option<Lock<'a>> {
        let words = bytes.words(site.offset, site.words()?)?;
        Some(Lock {
            state: words.first()?,
            marks: words.last()?,
            event_count: self.event_count(site.offset),
            party: site.party,
        })
    }
}
