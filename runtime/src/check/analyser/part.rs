//! One rank's part of a window: what was done to it, and what its locks and words pass on.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use super::{
    clock::{Clock, Stamp},
    flight::Flights,
    record::{Deed, Family, Hazard, Record},
    shadow::Shadow,
};
use crate::check::{Indices, Right, SiteId, Verb};

/// Fewer entries than this are not worth a sweep.
const FEW: usize = 1024;

/// Ranks here are the job's.
#[derive(Debug, Default)]
pub(super) struct Part {
    /// Those of each axis, if the window holds an array.
    pub(super) indices: Vec<Indices>,
    shadow: Shadow<Record>,
    /// The number of entries that the last sweep left.
    swept_to: usize,
    stranded: Vec<Stranded>,
    pub(super) holders: Vec<Holder>,
    pub(super) fences: u64,
    /// The origins that the owner has posted to, and that have not completed.
    pub(super) origins: Vec<usize>,
    /// By origin.
    pub(super) unnoticed: HashMap<usize, Flights>,

    // Each of these holds what a rank learns by taking the lock, reading the word, and so on.
    pub(super) opened: Clock,
    pub(super) completed: Clock,
    unlocked: HashMap<Right, Clock>,
    pub(super) signals: HashMap<usize, Clock>,
    atomics: BTreeMap<usize, Clock>,
    /// One for the whole part, as an accumulate may cover any number of elements.
    accumulates: Clock,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Holder {
    pub(super) rank: usize,
    pub(super) right: Right,
    pub(super) site: SiteId,
}

/// A put that still waited for its lazy lock when its rank went into a collective call, or sent.
///
/// The lock keeps it from overlapping other accesses in time, so the clocks show no race. Yet
/// whoever reads after that call gets the old value or the new one by chance.
#[derive(Debug)]
struct Stranded {
    deed: Deed,
    run: Range<usize>,
    call: Stamp,
    admitted: Option<Stamp>,
    /// The ranks that are after the put only because they lost the race for the lock.
    lucky: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Race {
    pub(super) earlier: Deed,
    pub(super) hazard: Hazard,
    pub(super) later: Deed,
    /// From the first element that they share to the last.
    pub(super) elements: Range<usize>,
}

impl Part {
    /// Remembers an access by a rank with `clock`, and adds the races that it makes to `races`.
    pub(super) fn access(
        &mut self,
        new: &Record,
        runs: &[Range<usize>],
        (clock, known_to_all, acquired): (&mut Clock, &Clock, Option<&Clock>),
        races: &mut Vec<Race>,
    ) {
        let later = new.deed;
        let mut report = |earlier: Deed, hazard: Hazard, elements: Range<usize>| match races
            .iter_mut()
            .find(|race| (race.earlier, race.later, race.hazard) == (earlier, later, hazard))
        {
            Some(Race { elements: all, .. }) => {
                *all = all.start.min(elements.start)..all.end.max(elements.end);
            }
            None => races.push(Race { earlier, hazard, later, elements }),
        };
        for run in runs {
            for put in self.stranded.iter().filter(|put| put.is_missed_by(later, clock)) {
                let shared = put.run.start.max(run.start)..put.run.end.min(run.end);
                if !shared.is_empty() {
                    report(put.deed, Hazard::Unordered { was_incomplete: true }, shared);
                }
            }
            self.shadow.update(run.clone(), |piece, records| {
                for old in records.iter() {
                    if let Some(hazard) = old.hazard(new, clock, acquired) {
                        report(old.deed, hazard, piece.clone());
                    }
                }
                records.retain(|old| !old.yields_to(new) && !old.is_over_for(known_to_all));
                records.push(new.clone());
            });
        }
        match (later.verb.family(), runs) {
            _ if !later.verb.writes() => {}
            (Family::Atomic, [word]) => {
                clock.release(later.rank, self.atomics.entry(word.start).or_default());
            }
            (Family::Accumulate, _) => clock.release(later.rank, &mut self.accumulates),
            _ => {}
        }
    }

    /// The values are not known here, so a fetch is taken to have seen every earlier write.
    pub(super) fn observe(
        &mut self,
        rank: usize,
        verb: Verb,
        runs: &[Range<usize>],
        clock: &mut Clock,
    ) {
        let now = clock.stamp(rank);
        let mut sees_accumulates = verb.family() == Family::Accumulate;
        for run in runs {
            self.shadow.update(run.clone(), |piece, records| {
                records.iter_mut().for_each(|record| record.witness(now, verb));
                let is_written_by = |family| {
                    records
                        .iter()
                        .any(|it| it.deed.verb.writes() && it.deed.verb.family() == family)
                };
                sees_accumulates |= is_written_by(Family::Accumulate);
                if verb.family() == Family::Atomic || is_written_by(Family::Atomic) {
                    self.atomics.range(piece).for_each(|(_, word)| clock.learn(word));
                }
            });
        }
        if sees_accumulates {
            clock.learn(&self.accumulates);
        }
    }

    pub(super) fn notice(&mut self, rank: usize, signal: usize, clock: &mut Clock) {
        let Some(word) = self.signals.get(&signal) else { return };
        clock.learn(word);
        for (&origin, flights) in &mut self.unnoticed {
            flights.notice(word.stamp(origin).time, clock.stamp(rank));
        }
    }

    pub(super) fn admit(&mut self, holder: Holder, clock: &mut Clock) {
        let Holder { rank, right, .. } = holder;
        if matches!(right, Right::Fence | Right::Start) {
            return clock.learn(&self.opened);
        }
        let before = (!self.stranded.is_empty()).then(|| clock.clone());
        for (&held, unlocked) in self.unlocked.iter().filter(|&(&held, _)| held.excludes(right)) {
            match (held, right) {
                (Right::LockAll, Right::Guard | Right::ReadGuard)
                | (Right::Guard | Right::ReadGuard, Right::LockAll) => {
                    clock.learn_by_chance(unlocked)
                }
                _ => clock.learn(unlocked),
            }
        }
        self.holders.push(holder);
        let Some(before) = before else { return };
        for put in &mut self.stranded {
            match put.admitted {
                None if put.deed.rank == rank => put.admitted = Some(clock.stamp(rank)),
                Some(at) if before.knows(put.call) && !before.knows(at) && clock.knows(at) => {
                    put.lucky.push(rank);
                }
                _ => {}
            }
        }
    }

    /// Ends a rank's epoch here, or its guards. `right` is `None` if it was never admitted.
    pub(super) fn dismiss(&mut self, rank: usize, right: Option<Right>, clock: &mut Clock) {
        let released = match right {
            None => return self.stranded.retain(|put| put.deed.rank != rank),
            Some(Right::Fence) => return,
            Some(Right::Start) => {
                self.origins.retain(|&origin| origin != rank);
                &mut self.completed
            }
            Some(lock) => self.unlocked.entry(lock).or_default(),
        };
        clock.release(rank, released);
        self.holders.retain(|holder| holder.rank != rank);
        self.stranded.iter_mut().for_each(|put| put.lucky.retain(|&lucky| lucky != rank));
    }

    /// Only the puts of a rank's latest such epoch are kept.
    pub(super) fn strand(&mut self, deed: Deed, run: Range<usize>, call: Stamp) {
        self.stranded.retain(|put| put.deed.rank != deed.rank || put.admitted.is_none());
        self.stranded.push(Stranded { deed, run, call, admitted: None, lucky: Vec::new() });
    }

    pub(super) fn entries(&self) -> usize {
        self.shadow.cells() + self.atomics.len()
    }

    pub(super) fn is_due_for_sweep(&self) -> bool {
        self.entries() > 2 * self.swept_to + FEW
    }

    /// Forgets what can no longer race with anything, or tell anybody anything.
    pub(super) fn sweep(&mut self, known_to_all: &Clock) {
        self.shadow.retain(|record| !record.is_over_for(known_to_all));
        self.atomics.retain(|_, word| !known_to_all.knows_all(word));
        self.swept_to = self.entries();
    }
}

impl Stranded {
    /// Two puts are left to the clocks: under an exclusive lock either order may be meant.
    fn is_missed_by(&self, later: Deed, clock: &Clock) -> bool {
        let is_overtaken = self.admitted.is_none() && clock.knows(self.call);
        later.verb != Verb::Put
            && later.rank != self.deed.rank
            && (is_overtaken || self.lucky.contains(&later.rank))
    }
}
