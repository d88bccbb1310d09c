//! An imported part. It retries a compound that is blocked, and finds out if it always will be.

use std::{
    ops::Range,
    sync::OnceLock,
    time::{Duration, Instant},
};

use farside_dsm::{Barrier, Compound, CompoundStatus, Deadline, LockMode, Op, Pending, Remote};
use farside_runtime::{
    Error, Result,
    waits::{self, Need},
};

use super::{
    backoff::ReaderBackoff,
    failure::Failure,
    offsets::{BROKEN, PRIVATE, Phase, lock_of},
    own_part::OwnPart,
};

/// How long a blocked compound waits before it first looks for a dead holder. It then grows, as
/// each look costs round trips.
const FIRST_TIMEOUT: Duration = Duration::from_millis(16);
const LONGEST_TIMEOUT: Duration = Duration::from_millis(400);

pub(super) struct RemotePart {
    pub(super) rank: usize,
    pub(super) remote: Remote,
    /// In elements.
    pub(super) len: usize,
    backoff: ReaderBackoff,
    /// When this rank first found that the owner has dropped the window.
    left_since: OnceLock<Instant>,
}

/// The same mode, but behind any writer that waits.
#[cfg_attr(not(debug_assertions), inline(always))]
fn queued(mode: LockMode) -> LockMode {
    match mode {
        LockMode::SharedFirst => LockMode::Shared,
        LockMode::ReadOnlyFirst => LockMode::ReadOnly,
        other => other,
    }
}

/// For a compound of `lock_all` or `read_only`, the same compound [queued].
fn behind_writers<'a>(compound: &Compound<'a>) -> Option<Compound<'a>> {
    let (site, mode) = compound.lock.filter(|&(_, mode)| queued(mode) != mode)?;
    Some(Compound { lock: Some((site, queued(mode))), ..*compound })
}

impl RemotePart {
    pub(super) fn new(own: &OwnPart, rank: usize, remote: Remote) -> Self {
        let len = remote.len().saturating_sub(own.offsets.data) / own.element_size;
        Self { rank, remote, len, backoff: ReaderBackoff::default(), left_since: OnceLock::new() }
    }

    #[inline(always)]
    pub(super) fn holds(&self, index: usize, count: usize) -> bool {
        index <= self.len && count <= self.len - index
    }

    /// Whether the two ranks map each other's parts.
    #[inline(always)]
    pub(super) fn is_mapped(&self) -> bool {
        self.remote.mapping().is_some()
    }

    /// Makes a compound that excludes no range, if that takes no waiting and no network. After false,
    /// [`RemotePart::execute`] must follow.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn execute_at_once(&self, own: &OwnPart, compound: &Compound<'_>) -> bool {
        let lock = compound.lock.map(|(site, mode)| (site, queued(mode)));
        // A dead reader keeps a writer out, but another reader must look for it.
        let is_reader = lock.is_some_and(|(_, mode)| mode != LockMode::Exclusive);
        let is_done = !(is_reader && own.team.processes().has_losses())
            && self.remote.compound_at_once(&Compound { lock, ..*compound });
        if is_done && lock != compound.lock {
            self.backoff.reset();
        }
        is_done
    }

    /// Whether the owner is seen to enter a fence within moments, and keeps no elements private in it.
    pub(super) fn enters_with_nothing_private(&self, fence: u64) -> bool {
        let mut private = [0_u64; 2];
        // The range is published before the phase, and stays until this rank has closed the fence.
        self.remote.opens_soon(Phase::Entered { fence }.gate())
            && self.remote.get(PRIVATE, bytemuck::bytes_of_mut(&mut private)).is_ok()
            && private[0] >= private[1]
    }

    /// Repeats a compound until it is done or never can be. Returns the part's private elements.
    pub(super) fn execute(&self, own: &OwnPart, compound: &Compound<'_>) -> Result<Range<usize>> {
        let (first, timeout) = self.first_try(own, compound);
        self.retry(own, compound, self.remote.compound(&first, timeout))
    }

    /// Starts [`RemotePart::execute`], for [`RemotePart::retry`] to finish.
    pub(super) fn start(&self, own: &OwnPart, compound: &Compound<'_>) -> Pending<CompoundStatus> {
        let (first, timeout) = self.first_try(own, compound);
        self.remote.start_compound(&first, timeout)
    }

    #[inline]
    fn first_try<'a>(&self, own: &OwnPart, compound: &Compound<'a>) -> (Compound<'a>, Duration) {
        // Readers do not block each other, so they would otherwise never notice a dead one.
        if own.team.processes().has_losses() {
            own.members().lost().for_each(|party| self.evict(own, party));
        }
        // `lock_all` does not wait at first: its back-off decides whether it stays behind a writer.
        behind_writers(compound).map_or((*compound, FIRST_TIMEOUT), |it| (it, Duration::ZERO))
    }

    /// Carries on with a compound whose first answer was `answer`.
    pub(super) fn retry(
        &self,
        own: &OwnPart,
        compound: &Compound<'_>,
        mut answer: farside_dsm::Result<CompoundStatus>,
    ) -> Result<Range<usize>> {
        let (queued, mut was_queued) = (behind_writers(compound), true);
        // A first try may not have waited at all, so it is no reason to look for a failure.
        let mut waited: Option<Duration> = None;
        loop {
            match answer.map_err(own.failed_at(self.rank))? {
                CompoundStatus::Done => {
                    if queued.is_some() && was_queued {
                        self.backoff.reset();
                    }
                    return Ok(0..0);
                }
                CompoundStatus::DoneAround { start, end } => return Ok(own.elements_in(start..end)),
                CompoundStatus::Overlaps { start, end } => {
                    let range = own.elements_in(start..end);
                    return Err(Error::Private { rank: self.rank, range });
                }
                CompoundStatus::Poisoned { culprit } => return Err(own.poisoned(culprit)),
                CompoundStatus::Waiting if waited.is_none() => {}
                CompoundStatus::Waiting => {
                    // A rank that only backs off is not deadlocked.
                    if !was_queued {
                        own.observer.polled();
                    }
                    self.check_can_finish(own, compound)?;
                }
            }
            let timeout = waited.map_or(FIRST_TIMEOUT, |it| LONGEST_TIMEOUT.min(4 * it));
            waited = Some(timeout);
            let backing_off = queued.as_ref().and_then(|it| Some((it, self.backoff.time_left()?)));
            was_queued = backing_off.is_some();
            let (next, backoff) = backing_off.unwrap_or((compound, timeout));
            let left = Deadline::current().map_or(timeout, |it| it.at - Instant::now());
            answer = self.remote.compound(next, timeout.min(backoff).min(left));
        }
    }

    fn check_can_finish(&self, own: &OwnPart, compound: &Compound<'_>) -> Result<()> {
        let members = own.members();
        if let Some(error) = members.interruption() {
            compound.lock.inspect(|_| own.abandon_lock(&self.remote));
            return Err(error);
        }
        let Some((site, _)) = compound.lock else {
            waits::needs(|| Need::Rank(Some(members.in_job(self.rank))));
            let is_in_fence = compound.exclude.is_some();
            let barrier = own.barrier.as_ref().filter(|_| is_in_fence);
            let broken = barrier.and_then(|barrier| barrier.interruption(members));
            return broken.map_or_else(|| self.check_unbroken(own), |it| Err(members.failure(it)));
        };
        let evict_lost_users = || {
            let users = self.remote.lock_users(site.offset, members.size())?;
            waits::needs(|| {
                let others = users.iter().filter(|&&party| party != own.rank);
                let others = others.map(|&party| members.in_job(party)).collect();
                Need::Lock(members.in_job(self.rank), waits::ranges(others))
            });
            for party in users {
                if members.processes.node.peer(members.address(party))?.is_gone() {
                    self.evict(own, party);
                }
            }
            Ok(())
        };
        evict_lost_users()
            .map_err(own.failed_at(self.rank))
            .inspect_err(|_| own.abandon_lock(&self.remote))
    }

    /// Takes a member that is gone out of the part's lock.
    fn evict(&self, own: &OwnPart, party: usize) {
        let failure = Failure::Lost(own.members().culprit(party));
        // The lock's place is valid, and the compound that follows reports a lost owner.
        let _ = self.remote.evict(lock_of(party), failure.as_poison());
    }

    /// Why the owner has broken the window or dropped it, if it has. One that has dropped it gets
    /// time to exit first, which makes that a loss.
    pub(super) fn failure(&self) -> farside_dsm::Result<Option<Failure>> {
        let has_stayed =
            || self.left_since.get_or_init(Instant::now).elapsed() > Barrier::EXIT_GRACE;
        let failure = Failure::decode(self.remote.fetch_op(BROKEN, Op::Keep, 0)?);
        Ok(failure.filter(|failure| !matches!(failure, Failure::Left(_)) || has_stayed()))
    }

    /// A rank whose window is broken or dropped will open no gate again. One whose lock is only
    /// poisoned will.
    pub(super) fn check_unbroken(&self, own: &OwnPart) -> Result<()> {
        let failure = self.failure().map_err(own.failed_at(self.rank))?;
        failure.map_or(Ok(()), |failure| Err(failure.error(own.members())))
    }

    /// Why a post or a start should stop waiting for the owner. `also` adds the caller's own reason.
    #[inline(never)]
    pub(super) fn reason_to_stop(
        &self,
        own: &OwnPart,
        also: impl FnOnce() -> Option<Error>,
    ) -> Option<Error> {
        own.observer.polled();
        waits::needs(|| Need::Rank(Some(own.members().in_job(self.rank))));
        own.members().interruption().or_else(also).or_else(|| self.check_unbroken(own).err())
    }
}
