//! Waiting for a word of this rank's own part.

use std::{
    panic::Location,
    slice,
    time::{Duration, Instant},
};

use farside_dsm::{Deadline, Peer, Segment};
use farside_runtime::{
    Error, Result,
    waits::{self, Need},
    within,
};

use super::{failure::Failure, observer::Awaited, origin::Origin, own_part::OwnPart};

/// How often a long wait asks whether anyone is left to end it.
const POLL_PERIOD: Duration = Duration::from_millis(200);

/// Why a wait should end unmet.
pub(super) enum Stop {
    Error(Error),
    /// Not yet an error, as making one blames a rank, and the wait may still succeed.
    Failure(Failure),
}

/// Waits until `word`, which lies at `place`, satisfies `until`. `from` is the rank that writes it.
#[cfg_attr(not(debug_assertions), inline(always))]
#[track_caller]
pub(super) fn wait(
    origin: &Origin,
    word: Awaited,
    place: (&Segment, usize),
    from: Option<usize>,
    mut until: impl FnMut(u64) -> bool,
) -> Result<u64> {
    let observer = &origin.own.observer;
    let name = if matches!(word, Awaited::Signal { .. }) { "wait_signal" } else { "wait_until" };
    let _call = waits::enter(name, Location::caller(), None);
    let _span = observer.time_wait("wait", Some(Location::caller()));
    origin.apply_ordered()?;
    let waiting = observer.awaiting(word);
    let value = wait_for_sender(origin, place, from, |value| {
        observer.polled();
        until(value)
    });
    drop(waiting);
    observer.awaited(word);
    value
}

fn wait_for_sender(
    origin: &Origin,
    place: (&Segment, usize),
    from: Option<usize>,
    until: impl FnMut(u64) -> bool,
) -> Result<u64> {
    let own = &origin.own;
    // The sender may have signalled and left, and then its part cannot be imported.
    let unimported;
    let sender = match from.map(|rank| (rank, origin.targets.get(rank))) {
        None => None,
        Some((rank, Some(target))) => Some((rank, target.remote.owner())),
        Some((rank, None)) => {
            unimported = peer(own, rank)?;
            Some((rank, &unimported))
        }
    };
    wait_unless(own, place, sender, until, || {
        waits::needs(|| Need::Rank(from.and_then(|rank| own.members().try_in_job(rank))));
        own.members().interruption().map(Stop::Error).or_else(|| match from {
            Some(rank) => failure_of(origin, rank).map(Stop::Failure),
            None => nobody_left(origin).map(Stop::Error),
        })
    })
}

/// Why `rank` has dropped the window or broken it, if it has. One that does not answer at once is
/// only slow.
fn failure_of(origin: &Origin, rank: usize) -> Option<Failure> {
    let ask = || origin.target(rank)?.failure().map_err(origin.own.failed_at(rank));
    let is_there = || peer(&origin.own, rank).is_ok_and(|peer| !peer.is_gone());
    match within(POLL_PERIOD, ask) {
        // It has taken back the memory that it exposed.
        Err(Error::Aborted { rank }) => Some(Failure::Aborted(rank)),
        Err(Error::PeerLost { rank: lost }) if is_there() => Some(Failure::Lost(lost)),
        answer => answer.ok()?,
    }
}

/// An error if a rank is lost, or all the others have exited or dropped the window.
fn nobody_left(origin: &Origin) -> Option<Error> {
    let (own, members) = (&origin.own, origin.own.members());
    if let Some(rank) = members.lost().next() {
        return Some(members.loss_of(rank));
    }
    let others = (1..members.size()).map(|nth| (own.rank + nth) % members.size());
    let absence = |rank| match peer(own, rank).is_ok_and(|peer| peer.is_gone()) {
        true => Some(None),
        false => failure_of(origin, rank).map(Some),
    };
    let absences: Vec<_> = others.clone().map(absence).collect::<Option<_>>()?;
    let all_gone = || others.clone().next().map(|rank| members.loss_of(rank));
    absences.into_iter().flatten().next().map(|it| it.error(members)).or_else(all_gone)
}

fn peer(own: &OwnPart, rank: usize) -> Result<Peer> {
    own.members().check(rank)?;
    Ok(own.team.processes().node.peer(own.members().address(rank))?)
}

/// Waits for a word, watches its `sender`, and asks `stop` now and then for a reason to give up.
#[inline]
pub(super) fn wait_unless(
    own: &OwnPart,
    (segment, offset): (&Segment, usize),
    sender: Option<(usize, &Peer)>,
    mut until: impl FnMut(u64) -> bool,
    mut stop: impl FnMut() -> Option<Stop>,
) -> Result<u64> {
    let (watched, mut reason) = (sender.map_or(&[][..], |(_, peer)| slice::from_ref(peer)), None);
    loop {
        // A sender writes before it goes, so the word gets a last look once there is a reason.
        let end = if reason.is_some() { Instant::now() } else { Deadline::slice(POLL_PERIOD) };
        match (segment.wait(offset, &mut until, watched, Some(end)), sender) {
            (Err(farside_dsm::Error::TimedOut), _) => {}
            (answer, Some((rank, _))) => return answer.map_err(own.failed_at(rank)),
            (answer, None) => return Ok(answer?),
        }
        match reason {
            None => reason = stop(),
            Some(Stop::Error(error)) => return Err(error),
            Some(Stop::Failure(failure)) => return Err(failure.error(own.members())),
        }
    }
}
