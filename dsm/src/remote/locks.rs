//! Compounds, and what else can be done to a lock in a segment.

use std::time::{Duration, Instant};

use super::{Path, Pending, Remote};
use crate::{
    Compound, CompoundStatus, Gate, LockMode, LockSite, Result,
    compound::{Excluded, LockChange, TryStatus},
    engine::Outcome,
    memory::Memory,
    protocol::{event_count::observe, lock::State},
};

impl Remote {
    /// Makes a compound, waiting for its gate and its lock for up to `timeout`, which is capped at
    /// one second.
    ///
    /// The wait does not know who holds the lock. After [`CompoundStatus::Waiting`], look at
    /// [`Remote::lock_users`], [evict](Remote::evict) those that are gone, and try again.
    pub fn compound(&self, compound: &Compound<'_>, timeout: Duration) -> Result<CompoundStatus> {
        match &self.path {
            Path::Mapped(memory) | Path::Cached(memory) => {
                match self.try_compound(memory, compound) {
                    Ok(status) => status,
                    Err(blocker) => self.keep_trying(memory, compound, blocker, timeout),
                }
            }
            Path::Engine(_) => self.start_compound(compound, timeout).wait(),
        }
    }

    /// Makes a compound, if that takes no waiting and no network. After false, follow with
    /// [`Remote::compound`], which also says what is wrong: the party may have reserved a turn.
    ///
    /// It inlines, so steps that are absent cost nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[must_use]
    pub fn compound_at_once(&self, compound: &Compound<'_>) -> bool {
        let Path::Mapped(memory) = &self.path else { return false };
        if self.owner.is_gone() || memory.is_withdrawn() {
            return false;
        }
        let tried = memory.try_compound_inline(compound.steps(), compound.puts.as_bytes());
        let Some(TryStatus::Done(wake, _)) = tried else { return false };
        self.settle(wake);
        true
    }

    /// Whether a gate is seen to open within a few microseconds. Only one in this host's
    /// [coherent memory](Remote::mapping) can be.
    #[inline]
    pub fn opens_soon(&self, gate: Gate) -> bool {
        let word = self.memory().and_then(|memory| memory.word(gate.offset));
        let is_open = |word| (observe(word) >= gate.at_least).then_some(());
        word.and_then(|word| self.engine.spin(&mut |_| is_open(word))).is_some()
    }

    /// Starts a [`Remote::compound`], so that compounds to several segments overlap. Where the
    /// segment is mapped it tries once, and does not wait.
    pub fn start_compound(
        &self,
        compound: &Compound<'_>,
        timeout: Duration,
    ) -> Pending<CompoundStatus> {
        match &self.path {
            Path::Mapped(memory) | Path::Cached(memory) => Pending::ready(
                self.try_compound(memory, compound).unwrap_or(Ok(CompoundStatus::Waiting)),
            ),
            Path::Engine(import) => {
                Pending::started(import.start_compound(compound, timeout), Outcome::compound_status)
            }
        }
    }

    /// Releases a lock after all earlier puts through this import. It is sent by the next
    /// [`Remote::flush`], which waits for it only if it has puts to confirm.
    #[inline(always)]
    pub fn unlock(&self, site: LockSite, mode: LockMode) -> Result<()> {
        self.change_lock(site, LockChange::Release(mode))
    }

    /// Clears a party that will not come back out of a lock. If it holds the lock, the lock is
    /// poisoned in the name of `culprit`. It takes effect by the next flush or compound.
    pub fn evict(&self, site: LockSite, culprit: usize) -> Result<()> {
        self.change_lock(site, LockChange::Evict { culprit })
    }

    /// Makes every later attempt on a lock fail, in the name of `culprit` unless it is poisoned
    /// already. It takes effect by the next flush or compound.
    pub fn poison(&self, site: LockSite, culprit: usize) -> Result<()> {
        self.change_lock(site, LockChange::Poison { culprit })
    }

    /// The parties, out of `parties`, that hold the lock at `offset` or have reserved its next turn.
    pub fn lock_users(&self, offset: usize, parties: usize) -> Result<Vec<usize>> {
        let parties = parties.min(LockSite::MAX_PARTIES);
        let mut words = vec![0_u64; LockSite::footprint(parties) / 8];
        self.get(offset, bytemuck::cast_slice_mut(&mut words))?;
        let state = State(words[0]);
        let uses = |&party: &usize| {
            let reads = words[1 + party / 64] >> (party % 64) & 1 != 0;
            reads || [state.writer(), state.next()].contains(&Some(party))
        };
        Ok((0..parties).filter(uses).collect())
    }

    /// The compound's result, or the offset of the word that blocks it.
    fn try_compound(
        &self,
        memory: &Memory,
        compound: &Compound<'_>,
    ) -> Result<Result<CompoundStatus>, usize> {
        if let Err(error) = self.check_offered(memory) {
            return Ok(Err(error));
        }
        Ok(match memory.try_compound(compound.steps(), compound.puts.as_bytes()) {
            TryStatus::Done(wake, exclude) => {
                self.settle(wake);
                Ok(CompoundStatus::around(exclude))
            }
            TryStatus::Overlaps(Excluded { start, end }) => {
                Ok(CompoundStatus::Overlaps { start, end })
            }
            TryStatus::Blocked(offset) => return Err(offset),
            TryStatus::Poisoned(culprit) => Ok(CompoundStatus::Poisoned { culprit }),
            TryStatus::Invalid => Err(self.invalid_request()),
        })
    }

    #[inline(never)]
    fn keep_trying(
        &self,
        memory: &Memory,
        compound: &Compound<'_>,
        mut blocker: usize,
        timeout: Duration,
    ) -> Result<CompoundStatus> {
        let deadline = Some(Instant::now() + timeout.min(Compound::MAX_TIMEOUT));
        // Past the gate, the lock may block: that is another word, with its own event count.
        loop {
            let moved = |_| match self.try_compound(memory, compound) {
                Err(offset) if offset == blocker => None,
                tried => Some(tried),
            };
            match self.engine.wait(memory.event_count(blocker), deadline, moved) {
                Some(Ok(result)) => return result,
                Some(Err(offset)) => blocker = offset,
                None => return Ok(CompoundStatus::Waiting),
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn change_lock(&self, site: LockSite, change: LockChange) -> Result<()> {
        match &self.path {
            Path::Mapped(memory) => {
                let wake =
                    memory.change_lock(site, change).ok_or_else(|| self.invalid_request())?;
                self.settle(wake);
            }
            Path::Engine(import) => {
                let fits = |reach| self.check_range(site.offset, reach).is_ok();
                if !site.offset.is_multiple_of(8) || !site.reach().is_some_and(fits) {
                    return Err(self.invalid_request());
                }
                import.change_lock(site, change);
            }
            Path::Cached(memory) => self.change_lock_cached(memory, site, change)?,
        }
        Ok(())
    }
}
