//! Exposure epochs: the target's side of post and start.
//!
//! A target's segment has two counters for each origin. The target counts its posts in one, which
//! is the gate of that origin's accesses. The origin counts its completed epochs in the other, after
//! their puts, and says there whether its closure failed. So an origin reaches a part only while its
//! rank is inside a post, which borrows the window mutably. If that post cannot wait for its
//! origins, the window is broken and gives no more guards.
//!
//! A post's closure may fail before the start that it was to make. That start's targets are unknown,
//! so they would wait, and then take this rank's next start for it. Only breaking the window reaches
//! them. But a closure that was never going to start must leave the window usable. So each rank
//! publishes whether it nests its starts in posts. One that fails takes a start to be skipped if it
//! nested its latest, or if one of its origins did.

use std::{
    panic::Location,
    time::{Duration, Instant},
};

use farside_dsm::Op;
use farside_runtime::{Error, Result, waits};

use super::{
    failure::{Completion, Failure},
    observer::{Awaited, Step},
    offsets::NESTING,
    origin::Origin,
    own_part::OwnPart,
    target::Target,
    waiting::{self, Stop},
};

/// After this, an origin whose own post has failed is taken to wait for a skipped start too.
const STUCK_AFTER: Duration = Duration::from_secs(1);

/// The values of the word at [`NESTING`], besides 0.
const NESTED: u64 = 1;
const FAILED: u64 = 2;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Nesting {
    #[default]
    Apart,
    /// The latest start was inside a post.
    Nested,
    /// The open post's closure failed at this time, without a start.
    Failed(Instant),
}

#[derive(Default)]
pub(super) struct Post {
    /// Those of the latest post.
    origins: Vec<usize>,
    nesting: Nesting,
    has_started: bool,
}

impl Post {
    /// Grants each of `origins` access for one start.
    #[inline]
    pub(super) fn open(&mut self, origin: &mut Origin, origins: &[usize]) -> Result<()> {
        let Origin { own, targets, .. } = origin;
        targets.import_group(own, origins)?;
        own.observer.step(|| Step::Post { origins: origins.to_vec() });
        self.has_started = false;
        self.origins.clear();
        for &rank in origins {
            self.origins.push(rank);
            if let Some(peer) = targets.get_mut(rank) {
                peer.posts += 1;
                own.publish(own.offsets.counters(rank).posted, peer.posts);
            }
        }
        Ok(())
    }

    /// For each start, inside a post or not.
    #[inline]
    pub(super) fn note_start(&mut self, own: &OwnPart, nesting: Nesting) {
        self.has_started = true;
        self.set_nesting(own, nesting);
    }

    #[inline]
    fn set_nesting(&mut self, own: &OwnPart, nesting: Nesting) {
        if self.nesting != nesting {
            self.nesting = nesting;
            let word = match nesting {
                Nesting::Apart => 0,
                Nesting::Nested => NESTED,
                Nesting::Failed(_) => FAILED,
            };
            own.publish(NESTING, word);
        }
    }

    /// Waits for the origins. `error` is that of this rank's closure, and hides the result.
    #[inline]
    #[track_caller]
    pub(super) fn close(&mut self, origin: &mut Origin, error: Option<&Error>) -> Result<()> {
        if !self.has_started {
            let has_skipped_start = error.is_some() && self.nesting == Nesting::Nested;
            let nesting = error.map_or(Nesting::Apart, |_| Nesting::Failed(Instant::now()));
            self.set_nesting(&origin.own, nesting);
            if has_skipped_start {
                origin.own.break_window(error);
                return Ok(());
            }
        }
        let _call = waits::enter("post", Location::caller(), None);
        let _span = origin.own.observer.time_wait("post", Some(Location::caller()));
        let mut waited = self.wait(origin);
        if !self.has_started {
            waited = self.skipped_start(origin).map_or(waited, Err);
            self.set_nesting(&origin.own, Nesting::Apart);
        }
        match waited {
            Ok(Some(failure)) if error.is_none() => Err(failure.error(origin.own.members())),
            Ok(_) => Ok(()),
            Err(unfinished) => {
                // Peers are told of a loss, whether the closure or the wait met it.
                let lost = error.filter(|it| matches!(it, Error::PeerLost { .. }));
                origin.own.break_window(lost.or(Some(&unfinished)));
                Err(unfinished)
            }
        }
    }

    #[inline]
    fn peers<'a>(&'a self, origin: &'a Origin) -> impl Iterator<Item = &'a Target> {
        self.origins.iter().filter_map(|&rank| origin.targets.get(rank))
    }

    /// Waits until all origins have completed, and returns the worst of their failures.
    #[inline]
    #[track_caller]
    fn wait(&self, origin: &Origin) -> Result<Option<Failure>> {
        let (own, mut worst) = (&origin.own, 0);
        own.check_usable()?;
        for peer in self.peers(origin) {
            let _waiting = own.observer.awaiting(Awaited::Completion { origin: peer.rank });
            let word = own.offsets.counters(peer.rank).completed;
            let until = |completion| {
                let is_complete = Completion(completion).answers(peer.posts);
                if is_complete {
                    worst = worst.max(Failure::encode(Completion(completion).failure()));
                }
                is_complete
            };
            let stop = || peer.reason_to_stop(own, || self.skipped_start(origin));
            if peer.is_mapped() {
                own.segment.watch(word, until, stop)?;
            } else {
                let stop = || stop().map(Stop::Error);
                waiting::wait_unless(own, (&own.segment, word), None, until, stop)?;
            }
        }
        own.observer.step(|| Step::Collect);
        Ok(Failure::decode(worst))
    }

    /// Whether all origins have completed. It gives the error of one that has failed.
    pub(super) fn test(&self, origin: &Origin) -> Result<bool> {
        let own = &origin.own;
        for peer in self.peers(origin) {
            let has_completed = || match completion(own, peer)?.map(Completion::failure) {
                Some(Some(failure)) => Err(failure.error(own.members())),
                completion => Ok(completion.is_some()),
            };
            if !has_completed()? {
                // An origin completes before it goes, so look again after asking for a failure.
                let unbroken = peer.check_unbroken(own);
                if !has_completed()? {
                    return unbroken.map(|()| false);
                }
            }
        }
        own.observer.step(|| Step::Collect);
        Ok(true)
    }

    /// The error that breaks the window, if the open post has failed and its origins show that it
    /// has skipped a start.
    fn skipped_start(&self, origin: &Origin) -> Option<Error> {
        let (own, Nesting::Failed(since)) = (&origin.own, self.nesting) else { return None };
        let is_overdue = since.elapsed() > STUCK_AFTER;
        let shows_it = |peer: &Target| match peer.remote.fetch_op(NESTING, Op::Keep, 0) {
            Ok(FAILED) => is_overdue && !matches!(completion(own, peer), Ok(Some(_))),
            word => matches!(word, Ok(NESTED)),
        };
        let rank = own.members().in_job(own.rank);
        self.peers(origin).any(shows_it).then_some(Error::Aborted { rank })
    }
}

/// How `peer` has completed its start for the latest post, if it has.
fn completion(own: &OwnPart, peer: &Target) -> Result<Option<Completion>> {
    let word = own.segment.fetch_op(own.offsets.counters(peer.rank).completed, Op::Keep, 0)?;
    Ok(Some(Completion(word)).filter(|it| it.answers(peer.posts)))
}
