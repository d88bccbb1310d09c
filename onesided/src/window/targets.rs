//! A window's targets, each imported on first use, and the epoch that is open on them.

use std::{ops::Range, sync::OnceLock};

use bytemuck::Pod;
use farside_dsm::{Batch, Compound, Gate, LockMode, Remote, Shortcut};
use farside_runtime::{Error, Result};

use super::{
    access::EpochKind,
    failure::{Completion, Failure},
    observer::{Caller, Grantee},
    offsets::{PRIVATE, Phase, lock_of},
    own_part::OwnPart,
    target::{Conditions, Target},
};
use crate::timed_lock::PolledMutex;

pub(super) struct Targets {
    by_rank: Box<[OnceLock<Box<Target>>]>,
    /// By rank: open while the epoch has access to a part that is mapped here.
    shortcuts: Box<[Shortcut]>,
    /// That of the epoch that is open, or was last.
    kind: EpochKind,
    /// Fences entered so far.
    fences: u64,
    /// What the start that is closing tells its targets.
    start_failure: Option<Failure>,
    /// The ranks that the epoch has used. An epoch on one rank does not list it, and a start lists
    /// its whole group.
    used: PolledMutex<Vec<usize>>,
}

/// Finding a target.
impl Targets {
    pub(super) fn new(own: &OwnPart, imports: Vec<(usize, Remote)>) -> Self {
        let mut by_rank: Box<[_]> = (0..own.team.size()).map(|_| OnceLock::new()).collect();
        for (rank, remote) in imports {
            by_rank[rank] = Target::new(own, rank, remote).into();
        }
        Self {
            shortcuts: by_rank.iter().map(|_| Shortcut::default()).collect(),
            by_rank,
            kind: EpochKind::LockAll,
            fences: 0,
            start_failure: None,
            used: PolledMutex::default(),
        }
    }

    #[inline(always)]
    pub(super) fn shortcuts(&self) -> &[Shortcut] {
        &self.shortcuts
    }

    /// The target, if it has been imported.
    #[inline(always)]
    pub(super) fn get(&self, rank: usize) -> Option<&Target> {
        self.by_rank.get(rank)?.get().map(|target| &**target)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, rank: usize) -> Option<&mut Target> {
        self.by_rank[rank].get_mut().map(|target| &mut **target)
    }

    #[inline]
    pub(super) fn get_or_import(&self, own: &OwnPart, rank: usize) -> Result<&Target> {
        self.get(rank).map_or_else(|| self.import(own, rank), Ok)
    }

    #[cold]
    fn import(&self, own: &OwnPart, rank: usize) -> Result<&Target> {
        own.members().check(rank)?;
        let remote = own.members().import(rank, own.name).map_err(own.failed_at(rank))?;
        Ok(self.by_rank[rank].get_or_init(|| Target::new(own, rank, remote)))
    }

    /// Shares another context's import, so that a lock here follows an unlock there.
    pub(super) fn adopt(&self, own: &OwnPart, other: &Target) {
        self.by_rank[other.rank].get_or_init(|| Target::new(own, other.rank, other.remote.clone()));
    }

    /// Imports the group of a post or a start, and checks that it names no rank twice.
    #[inline]
    pub(super) fn import_group(&self, own: &OwnPart, ranks: &[usize]) -> Result<()> {
        if ranks.is_sorted_by(|a, b| a < b) && ranks.iter().all(|&rank| self.get(rank).is_some()) {
            return Ok(());
        }
        self.import_any_group(own, ranks)
    }

    fn import_any_group(&self, own: &OwnPart, ranks: &[usize]) -> Result<()> {
        ranks.iter().try_for_each(|&rank| self.get_or_import(own, rank).map(drop))?;
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        sorted.windows(2).find(|pair| pair[0] == pair[1]).map_or(Ok(()), |pair| {
            let problem = format!("rank {} is twice in a group; name each rank once", pair[0]);
            Err(Error::Argument { problem })
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn covers(&self, kind: EpochKind, rank: usize) -> bool {
        match kind {
            EpochKind::Lock(locked, _) => locked == rank,
            EpochKind::Start => self.get(rank).is_some_and(|target| target.in_group),
            EpochKind::Fence | EpochKind::LockAll | EpochKind::ReadOnly | EpochKind::Unlocked => {
                true
            }
        }
    }

    /// The target, if the open epoch covers it.
    #[inline(always)]
    pub(super) fn covered(&self, own: &OwnPart, rank: usize) -> Result<&Target> {
        match self.get(rank) {
            Some(target) if self.covers(self.kind, rank) => Ok(target),
            _ => self.import_covered(own, rank),
        }
    }

    #[cold]
    fn import_covered(&self, own: &OwnPart, rank: usize) -> Result<&Target> {
        own.members().check(rank)?;
        match self.covers(self.kind, rank) {
            true => self.get_or_import(own, rank),
            false => Err(Error::NotInEpoch { rank }),
        }
    }

    /// The targets that the open epoch has used.
    pub(super) fn used(&self) -> Vec<&Target> {
        match self.kind {
            EpochKind::Lock(rank, _) => self.get(rank).into_iter().collect(),
            _ => self.used.lock().iter().filter_map(|&rank| self.get(rank)).collect(),
        }
    }

    /// The same in a fence or a start, with no lock and no allocation.
    #[inline(always)]
    pub(super) fn iter_used(&mut self) -> impl Iterator<Item = &Target> {
        let ranks = self.used.get_mut().iter();
        ranks.filter_map(|&rank| self.by_rank[rank].get().map(|target| &**target))
    }

    /// Likewise, to change them.
    #[inline(always)]
    pub(super) fn try_for_each_used(
        &mut self,
        mut each: impl FnMut(&mut Target) -> Result<()>,
    ) -> Result<()> {
        let mut ranks = self.used.get_mut().iter();
        ranks.try_for_each(|&rank| self.by_rank[rank].get_mut().map_or(Ok(()), |it| each(it)))
    }
}

/// Opening an epoch, staging its puts, and getting access.
impl Targets {
    #[inline(always)]
    pub(super) fn kind(&self) -> EpochKind {
        self.kind
    }

    #[inline(always)]
    pub(super) fn fences(&self) -> u64 {
        self.fences
    }

    pub(super) fn set_fences(&mut self, fences: u64) {
        self.fences = fences;
    }

    /// Names the targets of the coming start, which are imported.
    #[inline]
    pub(super) fn set_group(&mut self, ranks: &[usize]) {
        for &rank in ranks {
            self.used.get_mut().push(rank);
            if let Some(target) = self.get_mut(rank) {
                (target.in_group, target.starts) = (true, target.starts + 1);
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn open(&mut self, own: &OwnPart, kind: EpochKind) -> Result<()> {
        match kind {
            EpochKind::Fence => self.fences += 1,
            EpochKind::Lock(rank, _) if rank >= self.by_rank.len() => own.members().check(rank)?,
            _ => {}
        }
        self.kind = kind;
        Ok(())
    }

    /// Stages a put in the open epoch, which is of `kind`, if nothing stands in the way.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn stage_at_once<T: Pod>(
        &self,
        own: &OwnPart,
        kind: EpochKind,
        rank: usize,
        index: usize,
        data: &[T],
    ) -> bool {
        let Some(target) = self.get(rank) else { return false };
        // An open target that is not mapped comes here with every put.
        let is_plain = size_of_val(data) < Batch::CAPACITY
            && !target.is_granted()
            && self.covers(kind, rank)
            && target.holds(index, data.len())
            && !own.observer.is_on();
        if is_plain
            && let Some(mut staged) = target.try_lock_staged()
            && !target.is_granted()
            && staged.put(own.offsets.data + index * size_of::<T>(), bytemuck::cast_slice(data))
        {
            self.mark_used(kind, target);
            return true;
        }
        false
    }

    /// Unless the epoch has access already, lets `add` stage a put. Returns whether it did.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn stage(
        &self,
        target: &Target,
        add: impl FnOnce(&mut Batch) -> bool,
    ) -> Result<bool> {
        if target.is_granted() {
            return Ok(false);
        }
        let mut staged = target.lock_staged()?;
        let is_staged = !target.is_granted() && add(&mut staged);
        if is_staged {
            self.mark_used(self.kind, target);
        }
        Ok(is_staged)
    }

    /// Waits until `target` grants the open epoch access, and makes the staged puts.
    #[inline(always)]
    pub(super) fn acquire(&self, own: &OwnPart, target: &Target, caller: Caller) -> Result<()> {
        if target.is_granted() { Ok(()) } else { self.ask(own, target, caller) }
    }

    #[inline(never)]
    fn ask(&self, own: &OwnPart, target: &Target, caller: Caller) -> Result<()> {
        let mut staged = target.lock_staged()?;
        if target.is_granted() {
            return Ok(());
        }
        let private = if self.ask_at_once(own, target, &staged) {
            0..0
        } else {
            self.await_access(own, target, &staged, caller)?
        };
        self.mark_used(self.kind, target);
        staged.clear();
        let is_open = private.is_empty() && !own.observer.is_on();
        target.set_granted(private, is_open);
        if is_open {
            self.shortcuts[target.rank].open(&target.remote, own.offsets.data);
        }
        Ok(())
    }

    /// Gets access to all of a mapped part and makes the staged puts, if nothing blocks that.
    #[inline(always)]
    fn ask_at_once(&self, own: &OwnPart, target: &Target, staged: &Batch) -> bool {
        if own.observer.is_on() {
            return false;
        }
        match self.kind.lock_mode() {
            Some(mode) => target.execute_at_once(own, &self.locked(own, mode).opening(staged)),
            None => {
                self.kind == EpochKind::Fence
                    && target.enters_with_nothing_private(self.fences)
                    && target.execute_at_once(own, &Compound::new(staged))
            }
        }
    }

    /// Makes the staged puts, and returns the target's private elements.
    #[inline(never)]
    fn await_access(
        &self,
        own: &OwnPart,
        target: &Target,
        staged: &Batch,
        caller: Caller,
    ) -> Result<Range<usize>> {
        own.observer.granting(target.rank, Grantee::Epoch(self.kind), caller, || {
            if self.kind == EpochKind::Start && target.is_mapped() {
                target.await_post(own)?;
            }
            target.request_access(own, self.conditions(own, target), staged)
        })
    }

    #[inline(always)]
    fn mark_used(&self, kind: EpochKind, target: &Target) {
        if kind.only_rank().is_none() && target.mark_used() && kind != EpochKind::Start {
            self.list(target.rank);
        }
    }

    #[inline(never)]
    fn list(&self, rank: usize) {
        self.used.lock().push(rank);
    }

    /// A rank applies the puts in a fence's last message itself, and others may have left that fence
    /// by then. So a lock also waits for its target to have closed it.
    #[inline(always)]
    fn locked(&self, own: &OwnPart, mode: LockMode) -> Conditions {
        let gate = Some(Phase::Closed { fence: self.fences }.gate());
        Conditions { gate, lock: Some((lock_of(own.rank), mode)), ..Conditions::default() }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn conditions(&self, own: &OwnPart, target: &Target) -> Conditions {
        if let Some(mode) = self.kind.lock_mode() {
            return self.locked(own, mode);
        }
        let fence = self.fences;
        let behind = |gate| Conditions { gate: Some(gate), ..Conditions::default() };
        match self.kind {
            EpochKind::Fence => {
                Conditions { private: Some(PRIVATE), ..behind(Phase::Entered { fence }.gate()) }
            }
            EpochKind::Start if !target.is_mapped() => {
                let (counters, start) = (own.offsets.counters(own.rank), target.starts);
                let completion = Completion::new(start, self.start_failure);
                let signal = Some(Gate { offset: counters.completed, at_least: completion.0 });
                Conditions { signal, ..behind(Gate { offset: counters.posted, at_least: start }) }
            }
            _ => Conditions::default(),
        }
    }
}

/// Closing an epoch.
impl Targets {
    /// Completes a lock epoch on one rank, unlocks it and forgets the epoch, unless that takes waiting.
    /// An epoch that has access may have more than puts under way, which `is_idle` denies.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn unlock_at_once(
        &mut self,
        own: &OwnPart,
        rank: usize,
        mode: LockMode,
        is_idle: impl FnOnce() -> bool,
    ) -> bool {
        let conditions = self.locked(own, mode);
        let Some(target) = self.by_rank[rank].get_mut() else { return false };
        if !target.is_granted() {
            return target.close_staged(own, conditions);
        }
        let is_closed = is_idle() && target.close_granted(conditions);
        if is_closed {
            self.shortcuts[rank].close();
        }
        is_closed
    }

    #[inline(always)]
    pub(super) fn set_start_failure(&mut self, failure: Option<Failure>) {
        self.start_failure = failure;
    }

    /// Completes the epoch at `targets`, and unlocks them.
    ///
    /// The round trips overlap, and a failure at one target does not keep the others locked.
    pub(super) fn close(&self, own: &OwnPart, targets: Vec<&Target>) -> Result<()> {
        let started: Vec<_> =
            targets.iter().map(|it| it.start_close(own, self.conditions(own, it))).collect();
        (targets.iter().zip(started))
            .map(|(it, closing)| it.finish_close(own, self.conditions(own, it), closing))
            .fold(Ok(()), Result::and)
    }

    /// Forgets the epoch that has closed.
    #[inline]
    pub(super) fn reset(&mut self) {
        if let EpochKind::Lock(rank, _) = self.kind {
            self.reset_one(rank);
        }
        while let Some(rank) = self.used.get_mut().pop() {
            self.reset_one(rank);
        }
    }

    #[inline(always)]
    fn reset_one(&mut self, rank: usize) {
        self.shortcuts[rank].close();
        self.get_mut(rank).map(Target::reset);
    }
}
