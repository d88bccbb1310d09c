//! A reader-writer lock whose holders are known, so that a dead one can be found.
//!
//! A *reader* holds the lock in any mode but the exclusive one, and the *writer* in that. One word
//! decides everything: the count of readers; the writer, or else how many of the readers may
//! write; whether one has frozen the data; and one waiter that has reserved the next turn, which
//! keeps a party that locks in a loop from starving the others.
//! Taking the lock is an `Acquire` update of that word and releasing it a `Release` one.
//!
//! A reader also sets its bit in `marks` before it is counted and clears it afterwards. The marks
//! are read only for parties that are gone, so they need no ordering of their own.

use super::event_count::{EventCount, WakeResult};
use crate::shim::{AtomicU64, Ordering};

/// Parties are numbered below this.
pub(crate) const MAX_PARTIES: usize = (1 << 20) - 1;

const FIELD: u64 = (1 << 20) - 1;
const WRITER_SHIFT: u32 = 20;
const NEXT_SHIFT: u32 = 40;
const FROZEN: u64 = 1 << 60;
const NEXT_IS_EXCLUSIVE: u64 = 1 << 61;
const POISONED: u64 = 1 << 63;

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// Alone.
    Exclusive,
    /// With others of its kind and read-only ones, after any party that has reserved the next turn.
    /// The holder may write.
    Shared,
    /// The same, ahead of all waiters. A party that holds several locks at once needs this, or two
    /// such parties and two waiting writers could form a cycle.
    SharedFirst,
    /// With any holder but an exclusive one, and after such a waiter. The holder must not write.
    ReadOnly,
    /// The same, ahead of all waiters.
    ReadOnlyFirst,
    /// Only with read-only holders, so that nothing is written. One party at a time holds it so.
    Frozen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    Taken(WakeResult),
    Busy,
    Poisoned { culprit: usize },
}

/// The lock's word. Parties are stored plus one; once poisoned, `next` names the culprit.
#[derive(Clone, Copy)]
pub(crate) struct State(pub(crate) u64);

impl State {
    #[inline]
    fn readers(self) -> u64 {
        self.0 & FIELD
    }

    #[inline]
    pub(crate) fn writer(self) -> Option<usize> {
        self.party_at(WRITER_SHIFT).filter(|_| self.readers() == 0)
    }

    #[inline]
    pub(crate) fn next(self) -> Option<usize> {
        self.party_at(NEXT_SHIFT)
    }

    #[inline]
    fn culprit(self) -> Option<usize> {
        (self.0 & POISONED != 0).then(|| self.next().unwrap_or(0))
    }

    #[inline]
    fn party_at(self, shift: u32) -> Option<usize> {
        ((self.0 >> shift & FIELD) as usize).checked_sub(1)
    }

    #[inline]
    fn with_next(self, party: Option<usize>) -> u64 {
        let field = party.map_or(0, |party| party as u64 + 1);
        self.0 & !(FIELD << NEXT_SHIFT | NEXT_IS_EXCLUSIVE) | field << NEXT_SHIFT
    }

    #[inline]
    fn reserved_by(self, party: usize, mode: LockMode) -> u64 {
        let kind = if mode == LockMode::Exclusive { NEXT_IS_EXCLUSIVE } else { 0 };
        self.with_next(Some(party)) | kind
    }

    #[inline]
    fn admits(self, party: usize, mode: LockMode) -> bool {
        use LockMode::*;
        let goes_ahead = match mode {
            SharedFirst | ReadOnlyFirst => true,
            // It delays no other kind of waiter.
            ReadOnly => self.0 & NEXT_IS_EXCLUSIVE == 0,
            Exclusive | Shared | Frozen => false,
        };
        let fits = match mode {
            Exclusive => self.readers() == 0,
            Shared | SharedFirst => self.0 & FROZEN == 0,
            ReadOnly | ReadOnlyFirst => true,
            Frozen => self.0 & (FROZEN | FIELD << WRITER_SHIFT) == 0,
        };
        let my_turn = goes_ahead || self.next().is_none_or(|next| next == party);
        my_turn && fits && self.writer().is_none()
    }
}

/// What holding the lock adds to its word.
#[inline]
fn share(party: usize, mode: LockMode) -> u64 {
    match mode {
        LockMode::Exclusive => (party as u64 + 1) << WRITER_SHIFT,
        LockMode::Shared | LockMode::SharedFirst => 1 | 1 << WRITER_SHIFT,
        LockMode::ReadOnly | LockMode::ReadOnlyFirst => 1,
        LockMode::Frozen => 1 | FROZEN,
    }
}

/// One party's view of a lock.
#[derive(Clone, Copy)]
pub(crate) struct Lock<'a> {
    pub(crate) state: &'a AtomicU64,
    /// The word of marks that holds this party's bit.
    pub(crate) marks: &'a AtomicU64,
    pub(crate) event_count: &'a EventCount,
    pub(crate) party: usize,
}

impl Lock<'_> {
    /// Takes the lock if it can, and otherwise reserves the next turn if that is free.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn attempt(&self, mode: LockMode) -> Attempt {
        let idle = State(0);
        if self.state.load(Ordering::Relaxed) == idle.0
            && let Some(wake) = self.take(idle, mode)
        {
            return Attempt::Taken(wake);
        }
        self.contend(mode)
    }

    #[inline(never)]
    fn contend(self, mode: LockMode) -> Attempt {
        loop {
            let state = State(self.state.load(Ordering::Relaxed));
            if let Some(culprit) = state.culprit() {
                return Attempt::Poisoned { culprit };
            }
            if state.admits(self.party, mode) {
                if let Some(wake) = self.take(state, mode) {
                    return Attempt::Taken(wake);
                }
            } else if state.next().is_some()
                || self.replace(state, state.reserved_by(self.party, mode))
            {
                return Attempt::Busy;
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take(&self, state: State, mode: LockMode) -> Option<WakeResult> {
        let reserved = state.next() == Some(self.party);
        let unreserved = if reserved { state.with_next(None) } else { state.0 };
        self.mark(mode, true);
        if !self.replace(state, unreserved.wrapping_add(share(self.party, mode))) {
            self.mark(mode, false);
            return None;
        }
        // Readers that queued behind the reservation can now join this one.
        Some(if reserved && mode != LockMode::Exclusive {
            self.event_count.notify()
        } else {
            WakeResult::Done
        })
    }

    #[inline(always)]
    pub(crate) fn release(&self, mode: LockMode) -> WakeResult {
        self.state.fetch_sub(share(self.party, mode), Ordering::Release);
        self.mark(mode, false);
        self.event_count.notify()
    }

    /// For a party that will not come back: poisons the lock if the party holds it, and
    /// otherwise frees the turn that it may have reserved.
    pub(crate) fn evict(&self, culprit: usize) -> WakeResult {
        let writes = State(self.state.load(Ordering::Relaxed)).writer() == Some(self.party);
        if writes || self.marks.load(Ordering::Relaxed) & self.bit() != 0 {
            return self.poison(culprit);
        }
        self.change(|state| (state.next() == Some(self.party)).then(|| state.with_next(None)))
    }

    /// Makes every later attempt fail. The first culprit is kept.
    pub(crate) fn poison(&self, culprit: usize) -> WakeResult {
        self.change(|state| Some(state.with_next(Some(culprit)) | POISONED))
    }

    /// The party that poisoned the lock, if one did.
    pub(crate) fn culprit(&self) -> Option<usize> {
        State(self.state.load(Ordering::Relaxed)).culprit()
    }

    fn change(&self, new: impl Fn(State) -> Option<u64>) -> WakeResult {
        let unless_poisoned = |word| new(State(word)).filter(|_| word & POISONED == 0);
        match self.state.fetch_update(Ordering::Relaxed, Ordering::Relaxed, unless_poisoned) {
            Ok(_) => self.event_count.notify(),
            Err(_) => WakeResult::Done,
        }
    }

    #[inline(always)]
    fn replace(&self, state: State, new: u64) -> bool {
        self.state.compare_exchange(state.0, new, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn mark(&self, mode: LockMode, reading: bool) {
        if mode == LockMode::Exclusive {
        } else if reading {
            self.marks.fetch_or(self.bit(), Ordering::Relaxed);
        } else {
            self.marks.fetch_and(!self.bit(), Ordering::Relaxed);
        }
    }

    #[inline]
    fn bit(&self) -> u64 {
        1 << (self.party % 64)
    }
}
