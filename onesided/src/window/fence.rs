//! Closing a fence.
//!
//! Staged puts to the barrier's neighbours are piggybacked on its messages, and direct ones precede
//! those messages. Only other targets need completing first. A flag on the barrier says that some
//! rank has failed, and only then does a second round say which.

use std::ops::Range;

use farside_dsm::{Barrier, Hop, Payload, RoundHeader};
use farside_runtime::{Error, Result};

use super::{
    failure::{Failure, is_refusal, worse},
    offsets::{PHASE, PRIVATE, Phase},
    origin::Origin,
    own_part::OwnPart,
    piggyback::{Piggyback, Violation},
    targets::Targets,
};
use crate::team::{Members, Tag};

#[derive(Default)]
pub(super) struct Fence {
    /// The elements that only this rank may touch in the open fence.
    private: Range<usize>,
}

impl Fence {
    #[inline]
    pub(super) fn private(&self) -> Range<usize> {
        self.private.clone()
    }

    /// Keeps the accesses of the coming fence out of `elements`, until it closes.
    pub(super) fn set_private(&mut self, own: &OwnPart, elements: Range<usize>) {
        let bytes = own.bytes_of(&elements);
        own.publish(PRIVATE, bytes.start as u64);
        own.publish(PRIVATE + 8, bytes.end as u64);
        self.private = elements;
    }

    /// Grants the other ranks access for the fence that `origin` has opened.
    #[inline(always)]
    pub(super) fn enter(&self, origin: &Origin) {
        origin.own.publish(PHASE, Phase::Entered { fence: origin.targets.fences() }.value());
    }

    /// `error` is that of this rank's closure.
    pub(super) fn close(&mut self, origin: &mut Origin, error: Option<&Error>) -> Result<()> {
        let closed = self.complete(origin, error);
        origin.targets.reset();
        let missing = closed.inspect_err(|error| origin.own.break_window(Some(error)))?;
        origin.own.publish(PHASE, Phase::Closed { fence: origin.targets.fences() }.value());
        missing.map_or(Ok(()), Err)
    }

    /// `Err` if the fence did not close, and `Some` if it closed with data missing.
    fn complete(&mut self, origin: &mut Origin, error: Option<&Error>) -> Result<Option<Error>> {
        let refusal = match worse(origin.close_deferred(), close_non_neighbours(origin)) {
            Err(error) if !is_refusal(&error) => return Err(error),
            completed => completed.err(),
        };
        let Origin { own, targets, .. } = origin;
        let failure = error.or(refusal.as_ref()).map(|it| Failure::of(own.members(), Some(it)));
        let missing = exchange(own, targets, own.bytes_of(&self.private), failure)?;
        if !self.private.is_empty() {
            self.set_private(own, 0..0);
        }
        Ok(refusal.or(missing))
    }
}

/// Completes the puts that cannot be piggybacked, and reports any that a target has refused.
fn close_non_neighbours(Origin { own, targets, .. }: &mut Origin) -> Result<()> {
    let is_neighbour = |rank| own.is_neighbour(rank);
    if targets.iter_used().all(|it| is_neighbour(it.rank) && it.check_no_violation().is_ok()) {
        return Ok(());
    }
    let used = targets.used();
    targets.close(own, used.iter().copied().filter(|it| !is_neighbour(it.rank)).collect())?;
    used.iter().try_for_each(|target| target.check_no_violation())
}

/// Runs the barrier with the staged puts on it. Returns the error that this rank has not met by itself.
#[cfg_attr(not(debug_assertions), inline(always))]
fn exchange(
    own: &mut OwnPart,
    targets: &mut Targets,
    private: Range<usize>,
    failure: Option<Failure>,
) -> Result<Option<Error>> {
    let mut piggyback = Piggyback::new(targets, &own.segment, private);
    let any_failed =
        round(&mut own.barrier, own.team.members(), failure.is_some(), &mut piggyback)?;
    match piggyback.into_violation() {
        None if !any_failed => Ok(None),
        violation => find_culprit(own, any_failed, failure, violation),
    }
}

#[cold]
fn find_culprit(
    own: &mut OwnPart,
    any_failed: bool,
    own_failure: Option<Failure>,
    violation: Option<Violation>,
) -> Result<Option<Error>> {
    let mut worst = Greatest(Failure::encode(own_failure).to_le_bytes());
    if any_failed {
        round(&mut own.barrier, own.team.members(), false, &mut worst)?;
    }
    let failure = match (Failure::decode(u64::from_le_bytes(worst.0)), violation) {
        _ if own_failure.is_some() => None,
        (Some(lost @ Failure::Lost(_)), _) => Some(lost),
        (_, Some(Violation::Ours { target, bytes })) => {
            return Ok(Some(Error::Private { rank: target, range: own.elements_in(bytes) }));
        }
        (None, Some(Violation::Theirs { origin })) => {
            Some(Failure::Aborted(own.members().in_job(origin)))
        }
        (failure, _) => failure,
    };
    Ok(failure.map(|failure| failure.error(own.members())))
}

/// One round of the window's barrier. Returns whether any rank has failed.
#[cfg_attr(not(debug_assertions), inline(always))]
fn round(
    barrier: &mut Option<Barrier>,
    members: &Members,
    has_failed: bool,
    payload: &mut impl Payload,
) -> Result<bool> {
    let barrier = barrier.as_mut().expect("a view has no fences");
    let round_header = RoundHeader { flags: [has_failed, false], ..Tag::Fence.round_header() };
    match barrier.exchange(round_header, payload, members) {
        Ok([has_failed, _]) => Ok(has_failed),
        Err(broken) => Err(members.failure(broken)),
    }
}

/// Gives every rank the greatest of their words.
struct Greatest([u8; 8]);

impl Payload for Greatest {
    fn load(&mut self, _: Hop, _: usize) -> &[u8] {
        &self.0
    }

    fn unload(&mut self, _: Hop, _: usize, bytes: &[u8]) -> bool {
        let greater = |theirs| std::cmp::max_by_key(self.0, theirs, |it| u64::from_le_bytes(*it));
        bytes.try_into().map(greater).map(|word| self.0 = word).is_ok()
    }
}
