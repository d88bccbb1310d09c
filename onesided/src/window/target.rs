//! The state of the open epoch at one target.
//!
//! A target *grants* an epoch access once it has entered the fence, posted, or given its lock. The
//! origin asks for that only when an access needs it. Until then small puts are *staged*, and go
//! with the compound that asks, or with the one that closes the epoch.

use std::{
    ops::{Deref, Range},
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use farside_dsm::{Batch, Compound, CompoundStatus, Gate, LockMode, LockSite, Pending, Remote};
use farside_runtime::{Error, Result};

use super::{own_part::OwnPart, remote_part::RemotePart};
use crate::timed_lock::{PolledGuard, PolledMutex, poll};

pub(super) struct Target {
    part: RemotePart,
    /// Set with `Release` once the staged puts are made, so that other threads' accesses follow
    /// those and the taking of the lock.
    granted: AtomicBool,
    /// Access is granted, and needs no check but that of its bounds.
    open: AtomicBool,
    /// The start and end of the target's private elements. Published by `granted`.
    private: [AtomicUsize; 2],
    /// An epoch on several ranks has staged puts here or has access. It changes only under the lock
    /// of `staged`.
    used: AtomicBool,
    /// It stays locked while a thread waits for access, so that only one thread asks.
    staged: PolledMutex<Batch>,
    /// The private elements, if a staged put was dropped for touching them.
    violation: OnceLock<Range<usize>>,
    /// The open start epoch covers this target.
    pub(super) in_group: bool,
    /// Start epochs that have covered it.
    pub(super) starts: u64,
    /// Posts that this rank has made to it.
    pub(super) posts: u64,
}

impl Deref for Target {
    type Target = RemotePart;

    #[inline(always)]
    fn deref(&self) -> &RemotePart {
        &self.part
    }
}

/// What the open epoch asks of a target before its accesses take effect.
#[derive(Clone, Copy, Default)]
pub(super) struct Conditions {
    pub(super) gate: Option<Gate>,
    pub(super) private: Option<usize>,
    pub(super) lock: Option<(LockSite, LockMode)>,
    /// What tells the target that the epoch is complete.
    pub(super) signal: Option<Gate>,
}

impl Conditions {
    /// A compound that leaves the lock held.
    #[inline(always)]
    pub(super) fn opening(self, puts: &Batch) -> Compound<'_> {
        Compound { gate: self.gate, exclude: self.private, lock: self.lock, ..Compound::new(puts) }
    }

    /// A compound that also ends the epoch there.
    #[inline(always)]
    fn closing(self, puts: &Batch) -> Compound<'_> {
        Compound { unlock: true, signal: self.signal, ..self.opening(puts) }
    }
}

/// An epoch's last step at one target, under way.
pub(super) enum Closing {
    Flush(Pending<()>),
    Compound(Pending<CompoundStatus>),
}

impl Target {
    pub(super) fn new(own: &OwnPart, rank: usize, remote: Remote) -> Box<Self> {
        let (granted, open, private, used, staged, violation) = Default::default();
        let (part, in_group, starts, posts) = (RemotePart::new(own, rank, remote), false, 0, 0);
        Self { part, granted, open, private, used, staged, violation, in_group, starts, posts }
            .into()
    }

    #[inline(always)]
    pub(super) fn is_granted(&self) -> bool {
        self.granted.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.open.load(Ordering::Acquire)
    }

    /// Meaningful once access is granted.
    pub(super) fn private(&self) -> Range<usize> {
        self.private[0].load(Ordering::Relaxed)..self.private[1].load(Ordering::Relaxed)
    }

    /// Fails if a staged put was dropped. Every call that vouches for earlier puts asks this.
    #[inline]
    pub(super) fn check_no_violation(&self) -> Result<()> {
        let refusal = |range: &Range<_>| Error::Private { rank: self.rank, range: range.clone() };
        self.violation.get().map(refusal).map_or(Ok(()), Err)
    }

    /// Returns whether this is the open epoch's first use of the target.
    #[inline(always)]
    pub(super) fn mark_used(&self) -> bool {
        let was_used = self.used.load(Ordering::Relaxed);
        self.used.store(true, Ordering::Relaxed);
        !was_used
    }

    #[inline(always)]
    pub(super) fn lock_staged(&self) -> Result<PolledGuard<'_, Batch>> {
        self.staged.try_lock().map_or_else(|| poll(|| self.staged.try_lock()), Ok)
    }

    #[inline(always)]
    pub(super) fn try_lock_staged(&self) -> Option<PolledGuard<'_, Batch>> {
        self.staged.try_lock()
    }

    #[inline]
    pub(super) fn staged_mut(&mut self) -> &mut Batch {
        self.staged.get_mut()
    }

    /// Waits until a mapped target has posted for the open start.
    #[inline]
    pub(super) fn await_post(&self, own: &OwnPart) -> Result<()> {
        let (word, stop) =
            (own.offsets.counters(own.rank).posted, || self.reason_to_stop(own, || None));
        self.remote.watch(word, |posts| posts >= self.starts, stop)
    }

    /// Makes the staged puts at a mapped target that has posted.
    #[inline]
    pub(super) fn put_staged(&mut self, own: &OwnPart) -> Result<()> {
        if *self.used.get_mut() {
            let staged = self.staged.get_mut();
            if !self.part.execute_at_once(own, &Compound::new(staged)) {
                self.part.execute(own, &Compound::new(staged))?;
            }
        }
        Ok(())
    }

    /// Waits for access, and makes the `staged` puts. Returns the private elements.
    pub(super) fn request_access(
        &self,
        own: &OwnPart,
        conditions: Conditions,
        staged: &Batch,
    ) -> Result<Range<usize>> {
        let execute = |puts: &Batch| self.execute(own, &conditions.opening(puts));
        execute(staged).or_else(|error| execute(&self.drop_private_puts(own, staged, error)?))
    }

    /// The caller holds the lock on the staged puts, and has made them.
    pub(super) fn set_granted(&self, private: Range<usize>, is_open: bool) {
        self.private[0].store(private.start, Ordering::Relaxed);
        self.private[1].store(private.end, Ordering::Relaxed);
        self.granted.store(true, Ordering::Release);
        self.open.store(is_open, Ordering::Release);
    }

    /// If `error` says that some of `puts` touch private elements, gives the others.
    #[cold]
    fn drop_private_puts(&self, own: &OwnPart, puts: &Batch, error: Error) -> Result<Batch> {
        let Error::Private { range, .. } = error else { return Err(error) };
        let valid = Batch::avoiding(puts.as_bytes(), own.bytes_of(&range));
        self.violation.get_or_init(|| range);
        Ok(valid)
    }

    /// Ends a lock epoch that has only staged puts, if that takes no waiting and no network.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn close_staged(&mut self, own: &OwnPart, conditions: Conditions) -> bool {
        let staged = self.staged.get_mut();
        let is_closed = self.part.execute_at_once(own, &conditions.closing(staged));
        if is_closed {
            staged.clear();
        }
        is_closed
    }

    /// The same for one that has access.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn close_granted(&mut self, conditions: Conditions) -> bool {
        let is_complete = self.is_mapped() && self.remote.flush().is_ok();
        if is_complete {
            self.release(conditions);
            self.reset();
        }
        is_complete
    }

    #[inline(always)]
    fn release(&self, conditions: Conditions) {
        if let Some((site, mode)) = conditions.lock {
            // The lock's place is valid, or access would not have been granted.
            let _ = self.remote.unlock(site, mode);
        }
    }

    pub(super) fn start_close(&self, own: &OwnPart, conditions: Conditions) -> Closing {
        if !self.is_granted() || conditions.signal.is_some() {
            let staged = self.staged.lock();
            return Closing::Compound(self.start(own, &conditions.closing(&staged)));
        }
        self.release(conditions);
        Closing::Flush(self.remote.start_flush())
    }

    pub(super) fn finish_close(
        &self,
        own: &OwnPart,
        conditions: Conditions,
        it: Closing,
    ) -> Result<()> {
        let _turn = own.observer.turn_to(self.rank);
        match it {
            Closing::Flush(flush) => flush.wait().map_err(own.failed_at(self.rank)),
            Closing::Compound(compound) => {
                let staged = self.staged.lock();
                if let Err(error) = self.retry(own, &conditions.closing(&staged), compound.wait()) {
                    let valid = self.drop_private_puts(own, &staged, error)?;
                    self.execute(own, &conditions.closing(&valid))?;
                }
                Ok(())
            }
        }
    }

    /// Forgets the epoch that has closed.
    #[inline(always)]
    pub(super) fn reset(&mut self) {
        self.staged_mut().clear();
        self.violation.take();
        (*self.used.get_mut(), self.in_group) = (false, false);
        (*self.granted.get_mut(), *self.open.get_mut()) = (false, false);
    }
}
