//! How a rank tells the others that it failed them, and the errors that they get.

use farside_dsm::Broken;
use farside_runtime::{Error, Name, Result};

use crate::team::Members;

/// Why a rank did not do its share. Ranks are the job's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Lost(usize),
    Aborted(usize),
    /// It has dropped the window, perhaps on its way to exiting.
    Left(usize),
}

impl Failure {
    /// Enough for a kind and a rank, and few enough for the culprit of a poisoned lock.
    pub(super) const BITS: u32 = 19;
    const RANKS: u64 = (1 << (Self::BITS - 2)) - 1;

    /// The greatest code is the failure to report: a loss before an abort, and then the lowest rank.
    #[inline]
    pub(super) fn encode(failure: Option<Self>) -> u64 {
        let (kind, rank) = match failure {
            None => return 0,
            Some(Self::Left(rank)) => (1, rank),
            Some(Self::Aborted(rank)) => (2, rank),
            Some(Self::Lost(rank)) => (3, rank),
        };
        kind << (Self::BITS - 2) | !(rank as u64) & Self::RANKS
    }

    #[inline]
    pub(super) fn decode(code: u64) -> Option<Self> {
        let rank = (!code & Self::RANKS) as usize;
        match code >> (Self::BITS - 2) {
            1 => Some(Self::Left(rank)),
            2 => Some(Self::Aborted(rank)),
            3 => Some(Self::Lost(rank)),
            _ => None,
        }
    }

    /// What a poisoned lock stores as its culprit.
    pub(super) fn as_poison(self) -> usize {
        Self::encode(Some(self)) as usize
    }

    /// What the ranks that wait for this one are told when it meets `error`, or panics.
    #[cold]
    pub(super) fn of(members: &Members, error: Option<&Error>) -> Self {
        Self::of_barrier(members, members.reason_to_abort(error))
    }

    pub(super) fn of_barrier(members: &Members, broken: Broken) -> Self {
        let culprit = members.culprit_of(broken);
        match broken {
            Broken::Lost(_) => Self::Lost(culprit),
            Broken::Aborted(_) | Broken::Mismatched(_) => Self::Aborted(culprit),
        }
    }

    /// The error for a call that this has just ended.
    #[cold]
    pub(super) fn error(self, members: &Members) -> Error {
        members.failure(match self {
            Self::Lost(rank) => Broken::Lost(rank),
            Self::Aborted(rank) | Self::Left(rank) => Broken::Aborted(rank),
        })
    }

    /// The error for a later call, by when the rank that aborted may have exited.
    #[cold]
    pub(super) fn later_error(self, members: &Members) -> Error {
        match self {
            Self::Aborted(rank) if members.processes.is_gone(rank) => {
                Self::Lost(members.processes.culprit(rank)).error(members)
            }
            _ => self.error(members),
        }
    }
}

/// The segment in which a rank leaves its [`Failure`], if it takes exposed memory back while others
/// may be using it. No region has that name.
pub(super) fn note_of(window: Name) -> Name {
    window.child(u64::MAX)
}

/// An origin's latest start: its number in the high bits, and below it why it failed, if it did.
///
/// An origin cannot be ahead of its target's posts, so the number may wrap.
#[derive(Clone, Copy, Debug)]
pub(super) struct Completion(pub(super) u64);

impl Completion {
    #[inline]
    pub(super) fn new(start: u64, failure: Option<Failure>) -> Self {
        Self(start << Failure::BITS | Failure::encode(failure))
    }

    #[inline]
    pub(super) fn answers(self, post: u64) -> bool {
        (self.0 ^ post << Failure::BITS) >> Failure::BITS == 0
    }

    #[inline]
    pub(super) fn failure(self) -> Option<Failure> {
        Failure::decode(self.0 % (1 << Failure::BITS))
    }
}

/// Whether the target refused the access, so that nothing of it can still arrive there.
pub(super) fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Private { .. } | Error::NoSuchRegion { .. })
}

/// The first error, unless it is a refusal and would hide an access whose fate is unknown.
pub(super) fn worse(first: Result<()>, second: Result<()>) -> Result<()> {
    match (&first, &second) {
        (Err(earlier), Err(later)) if is_refusal(earlier) && !is_refusal(later) => second,
        _ => first.and(second),
    }
}

const _: () = assert!(farside_runtime::control::MAX_RANKS as u64 <= Failure::RANKS);
