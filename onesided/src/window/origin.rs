//! This rank as the origin of accesses: their general path, on bytes, from arguments to a [`Remote`].

use std::{
    panic::Location,
    sync::{Arc, Mutex},
};

use bytemuck::Pod;
use farside_dsm::{Batch, Layout, LockMode, Op, Pending, Placement, Remote};
use farside_runtime::{Error, Result};

use super::{
    access::{Access, check_word_outside},
    deferred::{Deferred, progress_until},
    delayed::{self, DelayedWrites, Which, Write},
    observer::{Caller, Step, Verb, call_of},
    own_part::OwnPart,
    regions::RegionIndex,
    target::Target,
    targets::Targets,
    update_queue::UpdateQueue,
};
use crate::{team::noted, unpoisoned};

pub(super) struct Origin {
    pub(super) own: OwnPart,
    pub(super) targets: Targets,
    pub(super) deferred: Deferred,
    pub(super) updates: UpdateQueue,
    /// Present if the observer asks for it. It stays locked while the writes are made, so that no
    /// thread's flush overtakes them.
    delayed: Option<Box<Mutex<DelayedWrites>>>,
}

/// An access that is within bounds, and that its target has granted.
pub(super) struct Resolved<'a> {
    part: &'a Remote,
    region: Option<Arc<Remote>>,
    pub(super) place: Placement<'a>,
}

impl Resolved<'_> {
    #[inline]
    pub(super) fn remote(&self) -> &Remote {
        self.region.as_deref().unwrap_or(self.part)
    }
}

/// Accesses.
impl Origin {
    pub(super) fn new(own: OwnPart, imports: Vec<(usize, Remote)>) -> Self {
        let delayed = own.observer.shuffle_seed().map(|it| Box::new(DelayedWrites::new(it).into()));
        let targets = Targets::new(&own, imports);
        Self { own, targets, deferred: Deferred::default(), updates: UpdateQueue::new(), delayed }
    }

    #[inline]
    pub(super) fn target(&self, rank: usize) -> Result<&Target> {
        self.targets.get_or_import(&self.own, rank)
    }

    #[inline(always)]
    pub(super) fn covered(&self, rank: usize) -> Result<&Target> {
        self.targets.covered(&self.own, rank)
    }

    /// Waits until `target` grants the open epoch access.
    #[inline]
    #[track_caller]
    pub(super) fn acquire(&self, target: &Target) -> Result<()> {
        self.targets.acquire(&self.own, target, Location::caller())
    }

    /// The segment and offset of elements that may be accessed with no further check.
    #[inline(always)]
    pub(super) fn resolve_open(
        &self,
        rank: usize,
        index: usize,
        count: usize,
        element_size: usize,
    ) -> Option<(&Remote, usize)> {
        let target = self.targets.get(rank).filter(|it| it.is_open() && it.holds(index, count))?;
        Some((&target.remote, self.own.offsets.data + index * element_size))
    }

    /// The same along a layout, for a put or a get, or for any access while no update is queued.
    #[inline(always)]
    fn place_open<'a>(&self, access: Access<'a>, verb: Verb) -> Option<(&Remote, Placement<'a>)> {
        let (Access { rank, index, layout }, unit) = (access, self.own.element_size);
        let (remote, base) = self.resolve_open(rank, index, layout.span().end, unit)?;
        (matches!(verb, Verb::Put | Verb::Get) || self.updates.ring.is_empty())
            .then_some((remote, Placement { layout, base, unit }))
    }

    /// Checks an access, and waits until the open epoch may make it. A bad one takes no lock.
    #[track_caller]
    pub(super) fn resolve<'a>(&'a self, access: Access<'a>) -> Result<Resolved<'a>> {
        let (own, rank, target) = (&self.own, access.rank, self.covered(access.rank)?);
        let part = &target.remote;
        let place = |base| Placement { layout: access.layout, base, unit: own.element_size };
        if let Some(RegionIndex { serial, index }) = RegionIndex::of(access.index) {
            let remote = own.regions.import(own.members(), rank, serial);
            let remote = remote.map_err(own.failed_at(rank))?;
            access.check_bounds(index, remote.len() / own.element_size)?;
            self.acquire(target)?;
            if remote.is_withdrawn() {
                return Err(Error::NoSuchRegion { rank });
            }
            let region = Some(self.deferred.add_region(own, rank, serial, remote)?);
            return Ok(Resolved { part, region, place: place(index * own.element_size) });
        }
        access.check_bounds(access.index, target.len)?;
        self.acquire(target)?;
        access.check_outside(target.private())?;
        Ok(Resolved { part, region: None, place: place(own.offset(access.index)) })
    }

    /// The same, behind the queued updates that `verb` must follow.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn resolve_in_order<'a>(&'a self, access: Access<'a>, verb: Verb) -> Result<Resolved<'a>> {
        if matches!(verb, Verb::GetAccumulate | Verb::AccumulateRead) {
            // The holder of the lock that this may wait for could be waiting for one of them.
            self.apply_updates();
        }
        let (resolved, Access { rank, index, .. }) = (self.resolve(access)?, access);
        let is_atomic = matches!(verb, Verb::Atomic | Verb::AtomicRead | Verb::Update);
        if is_atomic {
            check_word_outside(self.target(rank)?.private(), rank, index, self.own.element_size)?;
        }
        // Only mapped parts have a queue, and atomics on others should not empty it.
        if !matches!(verb, Verb::Put | Verb::Get)
            && (!is_atomic || resolved.remote().mapping().is_some())
        {
            self.apply_updates();
        }
        Ok(resolved)
    }

    /// Puts `count` adjacent elements. A small put is staged until the epoch has access.
    #[inline(never)]
    #[track_caller]
    pub(super) fn put(&self, rank: usize, index: usize, count: usize, data: &[u8]) -> Result<()> {
        let _call = self.own.observer.enter("put", Location::caller(), Some(rank));
        let (own, target) = (&self.own, self.covered(rank)?);
        if !target.is_granted() && target.holds(index, count) && !own.observer.is_on() {
            let is_small = data.len() < Batch::CAPACITY;
            if is_small && self.stage(rank, index, count, data, Location::caller())? {
                return Ok(());
            }
            self.acquire(target)?;
        }
        match self.resolve_open(rank, index, count, own.element_size) {
            Some((remote, offset)) => remote.put(offset, data).map_err(own.failed_at(rank)),
            None => self.put_with_checks(rank, index, count, data),
        }
    }

    #[inline(never)]
    #[track_caller]
    fn put_with_checks(&self, rank: usize, index: usize, count: usize, data: &[u8]) -> Result<()> {
        let (own, caller) = (&self.own, Location::caller());
        let access = Access { rank, index, layout: &Layout::contiguous(0, count) };
        let _span = own.observer.time(access, Verb::Put, false);
        let put = |remote: &Remote, place: Placement<'_>, data: &[u8]| remote.put(place.base, data);
        if !self.stage(rank, index, count, data, caller)? {
            return self.issue(access, Verb::Put, data, put);
        }
        if self.delays_writes() { self.delay(access, Verb::Put, data, put) } else { Ok(()) }
    }

    /// Adds a put to the request for access, if that is yet to be sent and has room.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn stage(
        &self,
        rank: usize,
        index: usize,
        count: usize,
        data: &[u8],
        caller: Caller,
    ) -> Result<bool> {
        let (own, target, kind) = (&self.own, self.covered(rank)?, self.targets.kind());
        if !target.holds(index, count) {
            return Ok(false);
        }
        let offset = own.offset(index);
        self.targets.stage(target, |staged: &mut Batch| {
            let Some(delayed) = &self.delayed else { return staged.put(offset, data) };
            let fits = unpoisoned(delayed.lock()).stage(rank, offset, data);
            fits.then(|| own.observer.staged(rank, index..index + count, kind, caller)).is_some()
        })
    }

    #[inline(never)]
    #[track_caller]
    pub(super) fn get(
        &self,
        rank: usize,
        index: usize,
        count: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let access = Access { rank, index, layout: &Layout::contiguous(0, count) };
        self.fetch(access, Verb::Get, |from, place| {
            from.get(place.base, out).map_err(self.own.failed_at(rank))
        })
    }

    /// Makes an access that is complete when `operation` returns.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub(super) fn fetch<R>(
        &self,
        access: Access<'_>,
        verb: Verb,
        operation: impl FnOnce(&Remote, Placement<'_>) -> Result<R>,
    ) -> Result<R> {
        let _call = self.own.observer.enter(call_of(verb), Location::caller(), Some(access.rank));
        if let Some((remote, place)) = self.place_open(access, verb) {
            return operation(remote, place);
        }
        let _span = self.own.observer.time(access, verb, false);
        let resolved = self.resolve_in_order(access, verb)?;
        self.own.observer.access(access, verb, None, Location::caller());
        let is_ordered = self.delays_writes() && verb != Verb::Get;
        if is_ordered {
            self.apply_delayed(None, Which::Ordered)?;
            if verb.writes() {
                self.own.observer.writing();
            }
        }
        let fetched = operation(resolved.remote(), resolved.place);
        if is_ordered {
            self.own.observer.fetched(access, verb);
        }
        fetched
    }

    /// Starts an atomic or a get-accumulate as a request, and returns its id.
    #[track_caller]
    pub(super) fn start_fetch<R: Send + 'static>(
        &self,
        access: Access<'_>,
        verb: Verb,
        start: impl FnOnce(&Remote, Placement<'_>) -> Pending<R>,
        deliver: impl FnOnce(R) + Send + 'static,
    ) -> Result<u64> {
        let pending = self.fetch(access, verb, |remote, place| {
            let pending = start(remote, place);
            if self.delays_writes() {
                // The observer is about to be told that the elements have been read.
                progress_until(&self.own, || pending.is_done().then_some(()))?;
            }
            Ok(pending)
        })?;
        let id = self.deferred.add(access.rank, pending, deliver);
        self.own.observer.access(access, verb, Some(id), Location::caller());
        Ok(id)
    }

    /// Starts a get as a request, and returns its id. `start` also gives what takes the data.
    #[track_caller]
    pub(super) fn start_get<F: FnOnce(()) + Send + 'static>(
        &self,
        access: Access<'_>,
        start: impl FnOnce(&Remote, Placement<'_>) -> Result<(Pending<()>, F)>,
    ) -> Result<u64> {
        let _call = self.own.observer.enter("start_get", Location::caller(), Some(access.rank));
        let _span = self.own.observer.time(access, Verb::Get, true);
        let resolved = self.resolve(access)?;
        let (pending, deliver) = start(resolved.remote(), resolved.place)?;
        let id = self.deferred.add(access.rank, pending, deliver);
        self.own.observer.access(access, Verb::Get, Some(id), Location::caller());
        Ok(id)
    }

    /// Makes an access that needs a flush.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub(super) fn write<E: Pod + Send>(
        &self,
        access: Access<'_>,
        verb: Verb,
        data: &[E],
        operation: impl FnOnce(&Remote, Placement<'_>, &[E]) -> farside_dsm::Result<()> + Send + 'static,
    ) -> Result<()> {
        if let Some((remote, place)) = self.place_open(access, verb) {
            let (own, rank) = (&self.own, access.rank);
            return noted!(own.team, call_of(verb), rank, remote, operation(remote, place, data))
                .map_err(own.failed_at(rank));
        }
        let _call = self.own.observer.enter(call_of(verb), Location::caller(), Some(access.rank));
        let _span = self.own.observer.time(access, verb, false);
        self.issue(access, verb, data, operation)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn issue<E: Pod + Send>(
        &self,
        access: Access<'_>,
        verb: Verb,
        data: &[E],
        operation: impl FnOnce(&Remote, Placement<'_>, &[E]) -> farside_dsm::Result<()> + Send + 'static,
    ) -> Result<()> {
        let resolved = self.resolve_in_order(access, verb)?;
        self.own.observer.access(access, verb, None, Location::caller());
        if self.delays_writes() {
            if size_of_val(data) <= delayed::LIMIT {
                return self.delay(access, verb, data, operation);
            }
            self.apply_delayed(Some(access.rank), Which::Ordered)?;
            self.own.observer.writing();
        }
        operation(resolved.remote(), resolved.place, data).map_err(self.own.failed_at(access.rank))
    }

    #[inline]
    fn apply_updates(&self) {
        self.updates.apply(self.targets.shortcuts());
    }

    /// Applies the updates and accumulates that are queued or delayed. A peer may wait for them.
    #[inline]
    pub(super) fn apply_ordered(&self) -> Result<()> {
        self.apply_updates();
        self.apply_delayed(None, Which::Ordered)
    }

    #[track_caller]
    pub(super) fn signal(&self, rank: usize, signal: usize, op: Op, value: u64) -> Result<()> {
        let (own, offset, target) =
            (&self.own, self.own.signal_offset(signal)?, self.covered(rank)?);
        let _span = own.observer.time_signal(rank);
        self.issue_writes(target)?;
        own.observer.step(|| Step::Signal { target: rank, signal });
        noted!(own.team, "signal", rank, target.remote, target.remote.signal(offset, op, value))
            .map_err(own.failed_at(rank))?;
        if self.delays_writes() {
            // A deadlocked rank must have no signal on its way. The target may leave on seeing it.
            let _ = target.remote.flush();
        }
        Ok(())
    }
}

/// Completion. A `rank` of `None` stands for all ranks.
impl Origin {
    /// Whether any request, update or put to a region is incomplete.
    #[inline(always)]
    pub(super) fn has_deferred(&self) -> bool {
        !self.deferred.is_empty() || !self.updates.ring.is_empty()
    }

    /// Sends every earlier write to `target` on its way, ahead of what this thread sends next.
    #[inline]
    #[track_caller]
    fn issue_writes(&self, target: &Target) -> Result<()> {
        self.acquire(target)?;
        target.check_no_violation()?;
        self.apply_delayed(Some(target.rank), Which::All)?;
        if self.has_deferred() {
            self.apply_updates();
            self.deferred.flush_regions(&self.own, Some(target.rank))?;
        }
        Ok(())
    }

    /// Returns the request's id.
    #[track_caller]
    pub(super) fn start_flush(&self, rank: usize) -> Result<u64> {
        let _call = self.own.observer.enter("start_flush", Location::caller(), Some(rank));
        let target = self.covered(rank)?;
        self.issue_writes(target)?;
        let id = self.deferred.add(rank, target.remote.start_flush(), drop);
        self.own.observer.step(|| Step::StartFlush { target: rank, request: id });
        Ok(id)
    }

    #[inline(never)]
    #[track_caller]
    pub(super) fn flush(&self, rank: usize) -> Result<()> {
        let _call = self.own.observer.enter("flush", Location::caller(), Some(rank));
        let (own, target) = (&self.own, self.covered(rank)?);
        let _span = own.observer.time_wait("flush", Some(Location::caller()));
        self.acquire(target)?;
        self.flush_deferred(Some(rank))?;
        target.remote.flush().map_err(own.failed_at(rank))?;
        own.observer.step(|| Step::Flush { target: Some(rank) });
        target.check_no_violation()
    }

    #[track_caller]
    pub(super) fn flush_all(&self) -> Result<()> {
        let _call = self.own.observer.enter("flush_all", Location::caller(), None);
        let _span = self.own.observer.time_wait("flush_all", Some(Location::caller()));
        self.import_locked()?;
        let targets = self.targets.used();
        for target in &targets {
            self.acquire(target)?;
        }
        self.flush_deferred(None)?;
        let flushes: Vec<_> = targets.iter().map(|it| (it.rank, it.remote.start_flush())).collect();
        for (rank, flush) in flushes {
            let _turn = self.own.observer.turn_to(rank);
            flush.wait().map_err(self.own.failed_at(rank))?;
        }
        self.own.observer.step(|| Step::Flush { target: self.targets.kind().only_rank() });
        targets.iter().try_for_each(|target| target.check_no_violation())
    }

    fn flush_deferred(&self, rank: Option<usize>) -> Result<()> {
        self.apply_delayed(rank, Which::All)?;
        self.apply_updates();
        self.deferred.flush(&self.own, rank)
    }

    #[track_caller]
    pub(super) fn flush_local(&self, rank: Option<usize>) -> Result<()> {
        let _call = self.own.observer.enter("flush_local", Location::caller(), rank);
        self.deferred.finish_requests(&self.own, rank)?;
        self.own
            .observer
            .step(|| Step::FlushLocal { target: rank.or(self.targets.kind().only_rank()) });
        Ok(())
    }

    /// The first step of closing an epoch. Afterwards only staged puts are left to make.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn close_deferred(&mut self) -> Result<()> {
        self.apply_updates();
        self.updates.ring.reset();
        if self.deferred.is_empty() {
            return Ok(());
        }
        let (own, targets) = (&self.own, &self.targets);
        self.deferred
            .close(own, |rank| _ = targets.get(rank).map(|it| own.abandon_lock(&it.remote)))
    }

    /// Closes a lock epoch on one rank, if that takes no waiting and no network.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn unlock_at_once(&mut self, rank: usize, mode: LockMode) -> bool {
        let Self { own, targets, deferred, updates, .. } = self;
        targets.unlock_at_once(own, rank, mode, || {
            let is_idle = deferred.is_empty() && updates.ring.is_empty();
            if is_idle {
                updates.ring.reset();
            }
            is_idle
        })
    }

    /// An epoch on one rank has used that rank, even if it has made no access.
    fn import_locked(&self) -> Result<()> {
        self.targets.kind().only_rank().map_or(Ok(()), |rank| self.target(rank).map(drop))
    }

    /// Closes any lock epoch.
    pub(super) fn unlock(&mut self) -> Result<()> {
        let deferred = self.close_deferred();
        let closed =
            self.import_locked().and_then(|()| self.targets.close(&self.own, self.targets.used()));
        self.targets.reset();
        deferred.and(closed)
    }

    /// Ends an epoch that cannot close. That breaks the window if its targets wait for it, and
    /// otherwise poisons the locks that it holds.
    #[cold]
    pub(super) fn abort(&mut self, error: Option<&Error>) {
        self.updates.ring.reset();
        self.deferred.cancel();
        if self.targets.kind().is_active() {
            self.own.break_window(error);
        } else {
            self.own.observer.step(|| Step::Break);
            let locked = self.targets.used().into_iter().filter(|target| target.is_granted());
            locked.for_each(|target| self.own.abandon_lock(&target.remote));
        }
        self.targets.reset();
    }
}

/// Delayed writes.
impl Origin {
    #[inline(always)]
    pub(super) fn delays_writes(&self) -> bool {
        self.delayed.is_some()
    }

    /// Makes a write later. Only for an origin that delays writes.
    #[cold]
    pub(super) fn delay<E: Pod + Send>(
        &self,
        access: Access<'_>,
        verb: Verb,
        data: &[E],
        operation: impl FnOnce(&Remote, Placement<'_>, &[E]) -> farside_dsm::Result<()> + Send + 'static,
    ) -> Result<()> {
        let delayed = self.delayed.as_ref().expect("this origin delays writes");
        let (index, layout, bytes) = (access.index, access.layout.clone(), size_of_val(data));
        let data = data.to_vec();
        let apply = Box::new(move |to: &Remote, place: Placement<'_>| operation(to, place, &data));
        let write = Write { index, layout, bytes, apply };
        let is_full = unpoisoned(delayed.lock()).push(access.rank, write, verb != Verb::Put);
        if is_full { self.apply_delayed(None, Which::All) } else { Ok(()) }
    }

    /// Completes the delayed writes to one rank or to all, where the epoch has access.
    #[inline(always)]
    pub(super) fn apply_delayed(&self, rank: Option<usize>, which: Which) -> Result<()> {
        self.delayed.as_ref().map_or(Ok(()), |delayed| self.apply_from(delayed, rank, which))
    }

    #[cold]
    fn apply_from(
        &self,
        all: &Mutex<DelayedWrites>,
        rank: Option<usize>,
        which: Which,
    ) -> Result<()> {
        let mut delayed = unpoisoned(all.lock());
        let mut ranks = rank.map_or_else(|| delayed.ranks(), |rank| vec![rank]);
        ranks.retain(|&rank| self.targets.get(rank).is_some_and(Target::is_granted));
        if ranks.iter().any(|&rank| delayed.has_ordered(rank)) {
            self.own.observer.writing();
        }
        let applied = ranks.iter().map(|&rank| self.apply_at(rank, delayed.take(rank, which)));
        applied.fold(Ok(()), Result::and)
    }

    /// It flushes, so that a deadlocked rank has nothing on its way that could end a wait.
    fn apply_at(&self, rank: usize, writes: Vec<Write>) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        // A write that fails does not keep the others from being made.
        let applied = writes.into_iter().map(|Write { index, layout, apply, .. }| {
            let resolved = self.resolve(Access { rank, index, layout: &layout })?;
            apply(resolved.remote(), resolved.place).map_err(self.own.failed_at(rank))
        });
        (applied.fold(Ok(()), Result::and))
            .and(self.deferred.flush_regions(&self.own, Some(rank)))
            .and(self.target(rank)?.remote.flush().map_err(self.own.failed_at(rank)))
    }

    /// Gets access to every target that the closing epoch has used, and makes the delayed writes.
    pub(super) fn close_delayed(&self, caller: Caller) -> Result<()> {
        self.import_locked()?;
        let used = self.targets.used();
        let granted = used.iter().map(|target| self.targets.acquire(&self.own, target, caller));
        granted.fold(Ok(()), Result::and).and(self.apply_delayed(None, Which::All))
    }

    /// Drops the delayed writes that a panic or an error has left.
    pub(super) fn clear_delayed(&mut self) {
        self.delayed.iter_mut().for_each(|delayed| unpoisoned(delayed.get_mut()).clear());
    }
}
