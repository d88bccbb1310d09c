//! How a member tells its neighbours in the barrier's tree that they wait in vain, without the
//! channel's lock. A neighbour whose wait ends over that tells its own in turn.
//!
//! Members count the barrier's *rounds*, and number the *calls* that go by messages. An alarm names
//! the first of each that cannot complete, so that it spares those which others are still finishing.
//!
//! A rank in a round and one in a call hear nothing of each other. So the latter posts its counts,
//! and the former finds the mismatch. A rank that has only started its call goes on to a round, so
//! the first round after a start [compares the counts](super::channel::Channel::compare_counts).

use std::{
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use farside_dsm::{Barrier, Broken, Notices};

use super::members::Members;
use crate::unpoisoned;

// A member's notices.
const FAILURE: usize = 0;
/// How many calls it has begun, and below that the parity of its rounds before the last.
const BEGUN: usize = 1;

/// Its words guard no data, and only the holder of the channel changes the counts.
#[derive(Debug)]
pub(super) struct Alarm {
    notices: Notices,
    rounds: AtomicU64,
    calls: AtomicU64,
    /// What this member has posted.
    failure: AtomicU64,
    /// Keeps posts in order. Readers do not take it, as they run inside a transport's waits.
    posting: Mutex<()>,
    /// When a call first found that a neighbour has left.
    left_since: OnceLock<Instant>,
}

/// A call that goes by messages, among all of its team's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sequence {
    pub(super) call: u64,
    /// How many rounds came before it.
    pub(super) rounds: u64,
}

/// From the low bits: 1, the kind (2), the round (2), the culprit (22), the call (37). Kind 0 is a
/// member that has dropped the team.
#[derive(Clone, Copy)]
struct Failure(u64);

impl Failure {
    const CALL: u32 = 27;

    fn new(reason: Option<Broken>, round: u64, call: u64) -> Self {
        let (kind, culprit) = match reason {
            None => (0, 0),
            Some(Broken::Lost(rank)) => (1, rank),
            Some(Broken::Aborted(rank)) => (2, rank),
            Some(Broken::Mismatched(member)) => (3, member),
        };
        let culprit = culprit as u64 & 0x3f_ffff;
        Self(1 | kind << 1 | (round & 3) << 3 | culprit << 5 | call << Self::CALL)
    }

    fn reason(self) -> Option<Broken> {
        let culprit = self.0 as usize >> 5 & 0x3f_ffff;
        match self.0 >> 1 & 3 {
            0 => None,
            1 => Some(Broken::Lost(culprit)),
            2 => Some(Broken::Aborted(culprit)),
            _ => Some(Broken::Mismatched(culprit)),
        }
    }

    /// Its last two bits.
    fn round(self) -> u64 {
        self.0 >> 3 & 3
    }

    /// The numbers may have wrapped around.
    fn ends_call(self, call: u64) -> bool {
        self.0 != 0 && (call.wrapping_sub(self.0 >> Self::CALL) << Self::CALL) as i64 >= 0
    }
}

impl Alarm {
    pub(super) fn new(notices: Notices) -> Self {
        let (rounds, calls, failure, posting, left_since) = Default::default();
        Self { notices, rounds, calls, failure, posting, left_since }
    }

    #[inline(always)]
    pub(super) fn count_round(&self) {
        self.rounds.store(self.rounds.load(Relaxed) + 1, Relaxed);
    }

    pub(super) fn count_call(&self) -> Sequence {
        Sequence { call: self.calls.fetch_add(1, Relaxed), rounds: self.rounds.load(Relaxed) }
    }

    pub(super) fn next_call(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    /// Shows the latest call to neighbours that wait in a round instead.
    pub(super) fn announce(&self, Sequence { call, rounds }: Sequence) {
        self.notices.post::<BEGUN>((call + 1) << 1 | rounds & 1);
    }

    /// Whether this member has broken the team, or found it broken.
    #[inline(always)]
    pub(super) fn is_raised(&self) -> bool {
        self.failure.load(Relaxed) != 0
    }

    /// The first reason for that.
    pub(super) fn raised(&self) -> Option<Broken> {
        self.own().reason()
    }

    /// Fails the rounds that are not complete, and the calls from `call` on. Returns the first reason.
    #[cold]
    pub(super) fn raise(&self, reason: Broken, call: u64) -> Broken {
        let _in_order = unpoisoned(self.posting.lock());
        let earlier = self.own();
        let reason = earlier.reason().unwrap_or(reason);
        if !earlier.ends_call(call) {
            let round = if self.is_raised() { earlier.round() } else { self.rounds.load(Relaxed) };
            self.post(Failure::new(Some(reason), round, call));
        }
        reason
    }

    /// Says that this member begins no more calls, and has finished all the others.
    pub(super) fn leave(&self) {
        if !self.is_raised() {
            self.post(Failure::new(None, 0, self.next_call()));
        }
    }

    /// Why the round in progress cannot complete, as far as the barrier itself may not know.
    pub(super) fn for_round(&self) -> Option<Broken> {
        let round = self.rounds.load(Relaxed);
        // The counts were equal in the last round. So a neighbour with more calls began its latest
        // just before this round or just after it, and the parity tells which.
        let is_in_a_call = |word: u64| word >> 1 > self.next_call() && word & 1 == round & 1;
        let mismatch = || self.notices.read::<BEGUN>().find(|&(_, word)| is_in_a_call(word));
        self.failures()
            .filter(|failure| failure.round() != (round + 1) & 3)
            .find_map(Failure::reason)
            .or_else(|| mismatch().map(|(neighbour, _)| Broken::Mismatched(neighbour)))
    }

    /// Why a call cannot complete.
    pub(super) fn for_call(&self, call: u64, members: &Members) -> Option<Broken> {
        let reported = self.failures().filter(|it| it.ends_call(call)).find_map(Failure::reason);
        reported.or_else(|| {
            let mut notices = self.notices.read::<FAILURE>();
            let (left, _) = notices.find(|&(_, word)| Failure(word).ends_call(call))?;
            // A program often drops a team on its way to exiting, and then counts as lost.
            let (rank, since) = (members.in_job(left), self.left_since.get_or_init(Instant::now));
            (since.elapsed() > Barrier::EXIT_GRACE).then(|| match members.processes.is_gone(rank) {
                true => Broken::Lost(members.culprit(left)),
                false => Broken::Aborted(rank),
            })
        })
    }

    fn own(&self) -> Failure {
        Failure(self.failure.load(Relaxed))
    }

    fn failures(&self) -> impl Iterator<Item = Failure> {
        let neighbours = self.notices.read::<FAILURE>().map(|(_, word)| Failure(word));
        [self.own()].into_iter().chain(neighbours)
    }

    fn post(&self, failure: Failure) {
        self.failure.store(failure.0, Relaxed);
        self.notices.post::<FAILURE>(failure.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_spares_earlier_calls_where_their_numbers_wrap_around() {
        for first in [1, (1 << 37) - 1, 1 << 37, 5 << 37] {
            let failure = Failure::new(Some(Broken::Lost(4095)), 7, first);
            assert_eq!((failure.reason(), failure.round()), (Some(Broken::Lost(4095)), 3));
            assert_eq!(
                [first - 1, first, first + 1].map(|it| failure.ends_call(it)),
                [false, true, true]
            );
        }
    }
}
