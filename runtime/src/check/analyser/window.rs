//! A window: its parts, and the epoch that each member has open.

use std::{
    collections::{BTreeMap, HashMap},
    fmt, mem,
    ops::Range,
    slice,
};

use super::{
    clock::Clock,
    flight::Traffic,
    part::{Holder, Part, Race},
    record::{Deed, End, Record},
};
use crate::check::{Right, Site, SiteId, Step, Verb};

/// Parts and epochs are keyed by ranks in the job, and made on first use.
#[derive(Debug)]
pub(super) struct Window {
    pub(super) identity: Identity,
    pub(super) parts: HashMap<usize, Part>,
    epochs: HashMap<usize, BTreeMap<usize, Visit>>,
    /// For each rank that has a cache of it, what that knew at its last acquire.
    acquired: HashMap<usize, Clock>,
    /// While any has one, only what this knows may be forgotten.
    pub(super) horizon: Option<Clock>,
}

/// How a report names a window.
#[derive(Clone, Debug)]
pub(super) struct Identity {
    pub(super) made_at: Site,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Window,
    Array,
    /// With the index of the byte at offset 0.
    Heap(usize),
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::Window => "window",
            Kind::Array => "array",
            Kind::Heap(_) => "heap",
        };
        write!(f, "the {kind} made at {}", self.made_at)
    }
}

/// An open epoch's dealings with one part.
#[derive(Debug, Default)]
struct Visit {
    right: Option<Right>,
    /// They take effect on admission, so that is when they are held against other accesses.
    staged: Vec<Staged>,
    traffic: Traffic,
}

#[derive(Debug)]
struct Staged {
    site: SiteId,
    run: Range<usize>,
    may_strand: bool,
}

/// The rank that takes a step.
pub(super) struct Actor<'a> {
    pub(super) rank: usize,
    pub(super) clock: &'a mut Clock,
    pub(super) known_to_all: &'a Clock,
}

impl Window {
    pub(super) fn new(made_at: Site) -> Self {
        let identity = Identity { made_at, kind: Kind::Window };
        let (parts, epochs, acquired) = Default::default();
        Self { identity, parts, epochs, acquired, horizon: None }
    }

    /// `rank` has acquired, or with `None` has done with any cache.
    fn note_cache(&mut self, rank: usize, acquired: Option<&Clock>, known_to_all: &Clock) {
        match acquired {
            Some(clock) => self.acquired.insert(rank, clock.clone()),
            None => self.acquired.remove(&rank),
        };
        let common = || Clock::common(self.acquired.values().chain([known_to_all]));
        self.horizon = (!self.acquired.is_empty()).then(common);
    }

    /// Takes a step that concerns the part of `owner`. `None` if it makes no sense.
    pub(super) fn step(
        &mut self,
        Actor { rank, clock, known_to_all }: Actor<'_>,
        owner: usize,
        step: Step,
    ) -> Option<Vec<Race>> {
        match step {
            Step::Acquire => self.note_cache(rank, Some(clock), known_to_all),
            Step::Close => self.note_cache(rank, None, known_to_all),
            _ => {}
        }
        let (horizon, acquired) =
            (self.horizon.as_ref().unwrap_or(known_to_all), self.acquired.get(&rank));
        let (epoch, now) = (self.epochs.entry(rank).or_default(), clock.stamp(rank));
        let part = self.parts.entry(owner).or_default();
        let record = |verb, site, end, right| Record {
            deed: Deed { rank, verb, site },
            end,
            is_in_lock_all: right == Some(Right::LockAll),
            witnesses: Vec::new(),
        };
        let mut races = Vec::new();
        match step {
            Step::Heap { base } => self.identity.kind = Kind::Heap(base),
            Step::Array { indices } => (self.identity.kind, part.indices) = (Kind::Array, indices),
            Step::Acquire => {}
            Step::Enter => {
                part.fences += 1;
                clock.release(rank, &mut part.opened);
            }
            Step::Post { origins } => {
                part.origins = origins;
                clock.release(rank, &mut part.opened);
            }
            Step::Collect => clock.learn(&part.completed),
            Step::Unguard => {
                let guard = part.holders.iter().find(|holder| holder.rank == rank);
                part.dismiss(rank, Some(guard.map_or(Right::Guard, |it| it.right)), clock);
            }
            Step::Grant { right, site, .. } => {
                part.admit(Holder { rank, right, site }, clock);
                if !matches!(right, Right::Guard | Right::ReadGuard) {
                    epoch.entry(owner).or_default().right = Some(right);
                }
            }
            Step::Close => {
                let mut visits = mem::take(epoch);
                visits.values_mut().for_each(|visit| visit.traffic.flush(now));
                for (owner, visit) in visits {
                    self.parts.entry(owner).or_default().dismiss(rank, visit.right, clock);
                }
                return Some(races);
            }
            Step::Unlock { .. } => {
                if let Some(mut visit) = epoch.remove(&owner) {
                    visit.traffic.flush(now);
                    part.dismiss(rank, visit.right, clock);
                }
            }
            Step::Access { verb, site, request, runs, .. } => {
                let end = match request {
                    Some(request) => End::With(traffic(epoch, owner).fetch(request)?),
                    None if verb.needs_flush() => End::With(traffic(epoch, owner).write()),
                    None => End::At(now.time),
                };
                let new = record(verb, site, end, epoch.get(&owner).and_then(|visit| visit.right));
                part.access(&new, &runs, (clock, horizon, acquired), &mut races);
            }
            Step::Stage { site, run, needs_lock, .. } => {
                epoch.entry(owner).or_default().staged.push(Staged {
                    site,
                    run,
                    may_strand: needs_lock,
                });
            }
            Step::Observe { verb, runs, .. } => part.observe(rank, verb, &runs, clock),
            Step::Signal { signal, .. } => {
                traffic(epoch, owner).signal(now, part.unnoticed.entry(rank).or_default());
                clock.release(rank, part.signals.entry(signal).or_default());
            }
            Step::Notice { signal } => part.notice(rank, signal, clock),
            Step::Flush { target } => {
                flushed(epoch, target.map(|_| owner)).for_each(|it| it.flush(now));
            }
            Step::FlushLocal { target } => {
                flushed(epoch, target.map(|_| owner)).for_each(|it| it.flush_local(now));
            }
            Step::StartFlush { request, .. } => traffic(epoch, owner).start_flush(request),
            Step::Finish { request, .. } => traffic(epoch, owner).finish(request, now),
            Step::Join { .. } | Step::Leave | Step::Arrive { .. } | Step::Break => return None,
        }
        if let Some(visit) = epoch.get_mut(&owner).filter(|visit| visit.right.is_some()) {
            for Staged { site, run, .. } in visit.staged.drain(..) {
                let put = record(Verb::Put, site, End::With(visit.traffic.write()), visit.right);
                part.access(&put, slice::from_ref(&run), (clock, horizon, acquired), &mut races);
            }
        }
        Some(races)
    }

    /// `rank` goes into a collective call or sends, perhaps with puts that still wait for a lock.
    pub(super) fn strand(&mut self, rank: usize, clock: &Clock) {
        for (&owner, visit) in self.epochs.get_mut(&rank).into_iter().flatten() {
            for put in &mut visit.staged {
                if mem::take(&mut put.may_strand) {
                    let deed = Deed { rank, verb: Verb::Put, site: put.site };
                    let part = self.parts.entry(owner).or_default();
                    part.strand(deed, put.run.clone(), clock.stamp(rank));
                }
            }
        }
    }
}

fn traffic(epoch: &mut BTreeMap<usize, Visit>, owner: usize) -> &mut Traffic {
    &mut epoch.entry(owner).or_default().traffic
}

/// The traffic to one part, or to all.
fn flushed(
    epoch: &mut BTreeMap<usize, Visit>,
    owner: Option<usize>,
) -> impl Iterator<Item = &mut Traffic> {
    let owners = owner.map_or(0..=usize::MAX, |owner| owner..=owner);
    epoch.range_mut(owners).map(|(_, visit)| &mut visit.traffic)
}
