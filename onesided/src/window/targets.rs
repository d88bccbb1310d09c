//! A window's targets, each imported on first use, and the epoch that is open on them.

use std::sync::{Mutex, OnceLock};

use bytemuck::Pod;
use farside_dsm::{Batch, Gate, LockMode, Remote, Shortcut};
use farside_runtime::{Error, Result};

use super::{
    access::EpochKind,
    failure::{Completion, Failure},
    observer::{Caller, Grantee},
    offsets::{PRIVATE, Phase, lock_of},
    own_part::OwnPart,
    queued::first_put::{FirstPut, SmallPut},
    target::{Conditions, Target},
};
use crate::unpoisoned;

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
    used: Mutex<Vec<usize>>,
    first_put: FirstPut,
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
            used: Mutex::default(),
            first_put: FirstPut::new(),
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

    #[inline(always)]
    fn covers(&self, kind: EpochKind, rank: usize) -> bool {
        match kind {
            EpochKind::Lock(locked, _) => locked == rank,
            EpochKind::Start => self.get(rank).is_some_and(|target| target.in_group),
            EpochKind::Fence | EpochKind::LockAll | EpochKind::ReadOnly => true,
        }
    }

    /// The target, if the open epoch covers it.
    pub(super) fn covered(&self, own: &OwnPart, rank: usize) -> Result<&Target> {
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
            _ => unpoisoned(self.used.lock()).iter().filter_map(|&rank| self.get(rank)).collect(),
        }
    }

    /// The same in a fence or a start, with no lock and no allocation.
    #[inline(always)]
    pub(super) fn iter_used(&mut self) -> impl Iterator<Item = &Target> {
        let ranks = unpoisoned(self.used.get_mut()).iter();
        ranks.filter_map(|&rank| self.by_rank[rank].get().map(|target| &**target))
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
            unpoisoned(self.used.get_mut()).push(rank);
            if let Some(target) = self.get_mut(rank) {
                (target.in_group, target.starts) = (true, target.starts + 1);
            }
        }
    }

    #[inline(always)]
    pub(super) fn open(&mut self, own: &OwnPart, kind: EpochKind) -> Result<()> {
        match kind {
            EpochKind::Fence => self.fences += 1,
            EpochKind::Lock(rank, _) if self.get(rank).is_none() => _ = self.import(own, rank)?,
            _ => {}
        }
        self.kind = kind;
        self.first_put.open();
        Ok(())
    }

    /// Keeps a put of one element, if it is the first access of the open epoch, which is of `kind`.
    #[inline(always)]
    pub(super) fn keep_first_put<T: Pod>(
        &self,
        own: &OwnPart,
        kind: EpochKind,
        rank: usize,
        index: usize,
        data: &[T],
    ) -> bool {
        let Some(target) = self.get(rank) else { return false };
        !target.is_granted()
            && self.covers(kind, rank)
            && target.holds(index, data.len())
            && self.first_put.keep(rank, own.offsets.data + index * size_of::<T>(), data)
    }

    /// The put that is kept, if it is the epoch's only access.
    #[inline(always)]
    pub(super) fn first_put(&self) -> Option<SmallPut> {
        self.first_put.peek()
    }

    /// Empties the slot of the first put, and keeps none until the next epoch.
    #[inline(always)]
    pub(super) fn close_first_put(&mut self) {
        self.first_put.close();
    }

    /// Moves the first put, if one is kept, to its target's staged puts.
    #[inline(always)]
    pub(super) fn stage_first_put(&self, own: &OwnPart) {
        self.first_put.pass_on(|put| {
            let target = self.get(put.rank).expect("a put is kept only for an imported target");
            target.stage_first(put.offset, put.bytes(own.element_size));
            self.mark_used(target);
        });
    }

    /// Unless the epoch has access already, lets `add` stage a put. Returns whether it did.
    #[inline(always)]
    pub(super) fn stage(
        &self,
        own: &OwnPart,
        target: &Target,
        add: impl FnOnce(&mut Batch) -> bool,
    ) -> Result<bool> {
        self.stage_first_put(own);
        let mut staged = target.lock_staged()?;
        let is_staged = !target.is_granted() && add(&mut staged);
        if is_staged {
            self.mark_used(target);
        }
        Ok(is_staged)
    }

    /// Waits until `target` grants the open epoch access, and makes the staged puts.
    pub(super) fn acquire(&self, own: &OwnPart, target: &Target, caller: Caller) -> Result<()> {
        self.stage_first_put(own);
        if target.is_granted() {
            return Ok(());
        }
        let mut staged = target.lock_staged()?;
        if target.is_granted() {
            return Ok(());
        }
        let private =
            own.observer.granting(target.rank, Grantee::Epoch(self.kind), caller, || {
                if self.kind == EpochKind::Start && target.is_mapped() {
                    target.await_post(own)?;
                }
                target.request_access(own, self.conditions(own, target), &staged)
            })?;
        self.mark_used(target);
        staged.clear();
        let is_open = private.is_empty() && !own.observer.is_on();
        target.set_granted(private, is_open);
        if is_open {
            self.shortcuts[target.rank].open(&target.remote, own.offsets.data);
        }
        Ok(())
    }

    #[inline(always)]
    fn mark_used(&self, target: &Target) {
        if target.mark_used() && !matches!(self.kind, EpochKind::Lock(..) | EpochKind::Start) {
            unpoisoned(self.used.lock()).push(target.rank);
        }
    }

    #[inline(always)]
    fn conditions(&self, own: &OwnPart, target: &Target) -> Conditions {
        let fence = self.fences;
        let behind = |gate| Conditions { gate: Some(gate), ..Conditions::default() };
        // A rank applies the puts in a fence's last message itself, and others may have left that
        // fence by then. So a lock also waits for its target to have closed it.
        let locked = |mode| Conditions {
            lock: Some((lock_of(own.rank), mode)),
            ..behind(Phase::Closed { fence }.gate())
        };
        match self.kind {
            EpochKind::Fence => {
                Conditions { private: Some(PRIVATE), ..behind(Phase::Entered { fence }.gate()) }
            }
            EpochKind::Lock(_, mode) => locked(mode),
            EpochKind::LockAll => locked(LockMode::SharedFirst),
            EpochKind::ReadOnly => locked(LockMode::ReadOnlyFirst),
            EpochKind::Start if target.is_mapped() => Conditions::default(),
            EpochKind::Start => {
                let (counters, start) = (own.offsets.counters(own.rank), target.starts);
                let completion = Completion::new(start, self.start_failure);
                let signal = Some(Gate { offset: counters.completed, at_least: completion.0 });
                Conditions { signal, ..behind(Gate { offset: counters.posted, at_least: start }) }
            }
        }
    }
}

/// Closing an epoch.
impl Targets {
    /// Locks, makes the first put and unlocks, if that is the whole epoch and nothing blocks it.
    #[inline(always)]
    pub(super) fn try_put_locked(
        &self,
        own: &OwnPart,
        rank: usize,
        mode: LockMode,
        element_size: usize,
    ) -> bool {
        let (Some(put), Some(target)) = (self.first_put(), self.get(rank)) else { return false };
        // A dead reader keeps a writer out, but another reader must look for it.
        let no_dead_reader = mode == LockMode::Exclusive || !own.team.processes().has_losses();
        let (gate, lock) = (Phase::Closed { fence: self.fences }.gate(), (lock_of(own.rank), mode));
        no_dead_reader
            && target.remote.try_put_locked(gate, lock, put.offset, put.bytes(element_size))
    }

    #[inline(always)]
    pub(super) fn set_start_failure(&mut self, failure: Option<Failure>) {
        self.start_failure = failure;
    }

    /// Completes the epoch at all the targets that it has used, and unlocks them.
    pub(super) fn close_used(&self, own: &OwnPart) -> Result<()> {
        let EpochKind::Lock(rank, _) = self.kind else { return self.close(own, self.used()) };
        let target = self.get_or_import(own, rank)?;
        let conditions = self.conditions(own, target);
        target.finish_close(own, conditions, target.start_close(own, conditions))
    }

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
        while let Some(rank) = unpoisoned(self.used.get_mut()).pop() {
            self.reset_one(rank);
        }
    }

    #[inline(always)]
    fn reset_one(&mut self, rank: usize) {
        self.shortcuts[rank].close();
        self.get_mut(rank).map(Target::reset);
    }
}
