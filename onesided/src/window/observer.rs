//! The one hook through which the checker and the meter learn of a window's accesses and epochs.
//!
//! While either is on, no target is opened to the fast paths, so those never call the observer.
//! The checker is told of a step that lets another rank go on before the step is taken.

use std::{ops::Range, panic::Location, sync::Arc};

use farside_dsm::{LockMode, Op};
pub(super) use farside_runtime::check::{Awaited, Caller, Step, Verb};
use farside_runtime::{
    Name, Result,
    check::{self, Probe, Right, Waiting},
    meter::{Activity, Span},
    waits::{self, Entered},
};

use super::access::{Access, EpochKind};
use crate::team::Team;

#[derive(Clone)]
pub(super) struct Observer {
    is_on: bool,
    /// Present if this window is checked.
    probe: Option<Arc<Probe>>,
    team: Team,
    window: Name,
    element_size: usize,
    /// The call that opened the latest epoch.
    opened_at: Caller,
}

/// What asks for access to a part.
#[derive(Clone, Copy)]
pub(super) enum Grantee {
    Epoch(EpochKind),
    Guard(LockMode),
}

impl Grantee {
    /// The name of the program's call.
    fn call(self) -> &'static str {
        match self {
            Self::Epoch(EpochKind::Fence) => "fence",
            Self::Epoch(EpochKind::Start) => "start",
            Self::Epoch(_) => "lock",
            Self::Guard(_) => "local",
        }
    }

    fn right(self) -> Right {
        match self {
            Self::Epoch(EpochKind::Fence) => Right::Fence,
            Self::Epoch(EpochKind::Start) => Right::Start,
            Self::Epoch(EpochKind::Lock(_, LockMode::Exclusive)) => Right::Exclusive,
            Self::Epoch(EpochKind::Lock(..) | EpochKind::Unlocked) => Right::Shared,
            Self::Epoch(EpochKind::LockAll) => Right::LockAll,
            Self::Epoch(EpochKind::ReadOnly) => Right::ReadOnly,
            Self::Guard(LockMode::Exclusive) => Right::Guard,
            Self::Guard(_) => Right::ReadGuard,
        }
    }
}

#[inline(always)]
pub(super) fn atomic_verb(op: Op) -> Verb {
    if op == Op::Keep { Verb::AtomicRead } else { Verb::Atomic }
}

#[inline(always)]
pub(super) fn get_accumulate_verb(op: Op) -> Verb {
    if op == Op::Keep { Verb::AccumulateRead } else { Verb::GetAccumulate }
}

/// What the report of waits calls an access.
#[inline(always)]
pub(super) fn call_of(verb: Verb) -> &'static str {
    match verb {
        Verb::Put => "put",
        Verb::Get => "get",
        Verb::Accumulate => "accumulate",
        Verb::GetAccumulate | Verb::AccumulateRead => "get_accumulate",
        _ => "an atomic",
    }
}

/// The window and its epochs.
impl Observer {
    #[track_caller]
    pub(super) fn new(team: &Team, window: Name, element_size: usize, is_checked: bool) -> Self {
        let (processes, opened_at) = (team.processes(), Location::caller());
        team.members().report_made(window, Some(opened_at));
        let is_on = processes.probe.is_some() || processes.meter.is_some();
        let probe = processes.probe.clone().filter(|_| is_checked);
        Self { is_on, probe, team: team.clone(), window, element_size, opened_at }
    }

    #[inline(always)]
    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// If writes are to be delayed and shuffled, the seed of their order.
    pub(super) fn shuffle_seed(&self) -> Option<u64> {
        Some(self.window.child(self.probe.as_ref()?.seed).child(self.team.rank() as u64).0)
    }

    pub(super) fn dropped(&self) {
        self.team.members().report_dropped(self.window);
    }

    pub(super) fn opening(&mut self, kind: EpochKind, caller: Caller) {
        self.opened_at = caller;
        if kind == EpochKind::Fence {
            self.step(|| Step::Enter);
        }
    }

    /// Runs `wait`, which returns once `target` has granted access.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn granting<R>(
        &self,
        target: usize,
        to: Grantee,
        caller: Caller,
        wait: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let (name, holder) = match to {
            Grantee::Epoch(_) => ("admission", self.opened_at),
            Grantee::Guard(_) => ("guard", caller),
        };
        let _call = self.enter(to.call(), caller, Some(target));
        let _span = self.time_wait(name, Some(caller));
        let Some(probe) = &self.probe else { return wait() };
        let right = to.right();
        let waiting = probe.waiting(self.window, Awaited::Grant { target, right }, caller);
        let granted = wait()?;
        drop(waiting);
        let site = probe.site(holder);
        probe.note(self.window, Step::Grant { target, right, site });
        Ok(granted)
    }

    /// In a fence, the thread counts as waiting for the other ranks until the result is dropped.
    pub(super) fn arriving(&self, kind: EpochKind, caller: Caller) -> Option<Waiting<'_>> {
        let probe = self.probe.as_ref().filter(|_| kind == EpochKind::Fence)?;
        probe.arrive(self.window, Default::default(), caller)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn step(&self, step: impl FnOnce() -> Step) {
        use Step::{Break, Close, Enter, Post, Signal, Unguard, Unlock};
        let Some(probe) = &self.probe else { return };
        match step() {
            step @ (Enter
            | Close
            | Break
            | Unguard
            | Unlock { .. }
            | Post { .. }
            | Signal { .. }) => probe.tell(self.window, step),
            step => probe.note(self.window, step),
        }
    }
}

/// Accesses.
impl Observer {
    /// An access that lasts until it is flushed or, if it has one, until its `request` is over.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn access(&self, access: Access<'_>, verb: Verb, request: Option<u64>, at: Caller) {
        if let Some(probe) = &self.probe {
            let (target, site) = (access.rank, probe.site(at));
            self.note_runs(probe, access, &|runs| Step::Access {
                target,
                verb,
                site,
                request,
                runs,
            });
        }
    }

    #[cold]
    fn note_runs(&self, probe: &Probe, at: Access<'_>, step: &dyn Fn(Vec<Range<usize>>) -> Step) {
        probe.note_runs(self.window, (at.index, at.layout), step);
    }

    /// An access to this rank's own elements, outside any epoch.
    #[inline(always)]
    #[track_caller]
    pub(super) fn local_access(&self, range: Range<usize>, verb: Verb) {
        if self.probe.is_some() {
            let access = Access { rank: self.team.rank(), index: 0, layout: &range.into() };
            self.access(access, verb, None, Location::caller());
        }
    }

    /// An atomic read of one of this rank's elements, which orders it behind the element's writers.
    #[inline(always)]
    #[track_caller]
    pub(super) fn local_load(&self, index: usize, verb: Verb) {
        if self.probe.is_some() {
            self.local_access(index..index + 1, verb);
            self.fetched(Access { rank: self.team.rank(), index, layout: &(0..1).into() }, verb);
        }
    }

    /// A put that does not wait for its target to grant access.
    pub(super) fn staged(&self, target: usize, run: Range<usize>, kind: EpochKind, at: Caller) {
        if let Some(probe) = &self.probe {
            let (site, needs_lock) = (probe.site(at), !kind.is_active());
            probe.note(self.window, Step::Stage { target, site, run, needs_lock });
        }
    }

    /// Before a write that another rank may wait for.
    pub(super) fn writing(&self) {
        self.probe.iter().for_each(|probe| probe.confirm());
    }

    /// After an atomic fetch, which orders this rank behind those that wrote what it read.
    pub(super) fn fetched(&self, access: Access<'_>, verb: Verb) {
        if let Some(probe) = &self.probe {
            self.note_runs(probe, access, &|runs| Step::Observe {
                target: access.rank,
                verb,
                runs,
            });
            probe.send();
        }
    }
}

/// Waits, for the search for deadlocks. A thread counts as waiting until it drops its [`Waiting`].
impl Observer {
    /// Notes a call that may wait for a member, for a launcher that asks.
    #[inline(always)]
    pub(super) fn enter(&self, call: &'static str, caller: Caller, rank: Option<usize>) -> Entered {
        self.team.enter(call, caller, rank)
    }

    /// Notes the member that the thread's call now waits for.
    pub(super) fn turn_to(&self, rank: usize) -> Entered {
        waits::turn_to(self.team.members().try_in_job(rank))
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn awaiting(&self, awaited: Awaited) -> Option<Waiting<'_>> {
        if let Awaited::Element { index, .. } = awaited {
            self.local_access(index..index + 1, Verb::WaitUntil);
        }
        self.probe.as_ref()?.waiting(self.window, awaited, Location::caller())
    }

    /// The waiting thread has once more found its condition unmet, or is about to look.
    #[inline(always)]
    pub(super) fn polled(&self) {
        self.probe.iter().for_each(|_| check::looked());
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub(super) fn awaited(&self, awaited: Awaited) {
        match (&self.probe, awaited) {
            (_, Awaited::Element { index, .. }) => self.local_load(index, Verb::WaitUntil),
            (Some(probe), Awaited::Signal { signal, .. }) => {
                probe.note(self.window, Step::Notice { signal });
                probe.send();
            }
            _ => {}
        }
    }
}

/// Counts and times. A call lasts until its [`Span`] is dropped.
impl Observer {
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub(super) fn time(&self, access: Access<'_>, verb: Verb, is_request: bool) -> Option<Span> {
        let activity = match verb {
            Verb::Put => Activity::Put,
            Verb::Get if is_request => Activity::StartGet,
            Verb::Get => Activity::Get,
            Verb::Accumulate => Activity::Accumulate,
            Verb::GetAccumulate | Verb::AccumulateRead => Activity::GetAccumulate,
            Verb::Update => Activity::Update,
            _ => Activity::Atomic,
        };
        let bytes = self.is_on.then(|| access.layout.len().saturating_mul(self.element_size))?;
        self.span(activity, Some((access.rank, bytes)), Some(Location::caller()))
    }

    #[track_caller]
    pub(super) fn time_signal(&self, rank: usize) -> Option<Span> {
        self.span(Activity::Signal, Some((rank, 0)), Some(Location::caller()))
    }

    pub(super) fn time_close(&self, kind: EpochKind, caller: Caller) -> Option<Span> {
        let activity = match kind {
            EpochKind::Fence => Activity::Fence,
            EpochKind::Start => Activity::Wait("complete"),
            EpochKind::Lock(..)
            | EpochKind::LockAll
            | EpochKind::ReadOnly
            | EpochKind::Unlocked => Activity::Wait("unlock"),
        };
        self.span(activity, None, Some(caller))
    }

    #[inline(always)]
    pub(super) fn time_wait(&self, name: &'static str, caller: Option<Caller>) -> Option<Span> {
        self.span(Activity::Wait(name), None, caller)
    }

    #[inline(always)]
    fn span(
        &self,
        it: Activity,
        bytes: Option<(usize, usize)>,
        at: Option<Caller>,
    ) -> Option<Span> {
        if self.is_on { self.team.members().meter_at(it, bytes, at) } else { None }
    }
}

#[cfg(feature = "arrays")]
impl<T> super::Window<T> {
    /// Tells the checker, if there is one, more about the window.
    pub(crate) fn describe(&self, step: impl FnOnce() -> Step) {
        self.raw.own().observer.step(step);
    }
}
