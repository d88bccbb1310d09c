//! Non-blocking collective calls. The nth that one member starts on a team matches the others' nth,
//! and all members start it between the same two blocking calls.

use std::collections::HashMap;

use super::{Analyser, Arrival, Group, clock::Clock, messages::Request};
use crate::check::{Ending, Purpose, SiteId};

/// Those of one team. Ranks are the job's.
#[derive(Debug, Default)]
pub(super) struct Collectives {
    /// How many each rank has started.
    counts: HashMap<usize, u64>,
    calls: HashMap<u64, Call>,
    /// One has failed, so the team's other calls need not match, and may end with errors.
    pub(super) is_broken: bool,
}

#[derive(Debug)]
struct Call {
    first: (usize, Arrival),
    /// What the ranks knew at their starts.
    pooled: Clock,
    ends: usize,
}

impl Collectives {
    fn count(&self, rank: usize) -> u64 {
        self.counts.get(&rank).copied().unwrap_or(0)
    }

    /// A call that another rank has started, and that must be the next of `rank` too.
    pub(super) fn skipped_by(&self, rank: usize) -> Option<(usize, &Arrival)> {
        let (other, start) = &self.calls.get(&self.count(rank)).filter(|_| !self.is_broken)?.first;
        Some((*other, start))
    }
}

impl Group {
    /// Another rank's call that is not the one which `rank` is about to start, but in its place.
    fn rival(&self, rank: usize, start: &Arrival) -> Option<(usize, &Arrival)> {
        let (collectives, nth) = (&self.collectives, self.collectives.count(rank));
        let mut blocking = self.arrivals.iter().map(|(&other, arrival)| (other, arrival));
        let rival = match collectives.skipped_by(rank) {
            Some(first) => Some(first).filter(|(_, first)| first.terms != start.terms),
            None => blocking.find(|&(other, _)| collectives.count(other) <= nth),
        };
        // A rank that goes on from a meeting which others have yet to come to has failed in it.
        let has_failed =
            self.is_broken || collectives.is_broken || self.arrivals.contains_key(&rank);
        rival.filter(|_| !has_failed)
    }
}

impl Analyser {
    /// Gives the call's place among the team's. `None` if the request is no collective call.
    pub(super) fn start_collective(
        &mut self,
        rank: usize,
        team: u64,
        purpose: &Purpose,
        site: SiteId,
    ) -> Option<u64> {
        let Purpose::Collective { call, terms } = purpose else { return None };
        let start = Arrival { call: call.clone(), terms: terms.clone(), site, has_deadline: false };
        let rival = self.groups.get(&team)?.rival(rank, &start);
        let mismatch = rival.map(|rival| self.mismatch([rival, (rank, &start)]));
        let clock = self.release(rank);
        let collectives = &mut self.groups.get_mut(&team)?.collectives;
        collectives.is_broken |= mismatch.is_some();
        let nth = collectives.count(rank);
        collectives.counts.insert(rank, nth + 1);
        let first = || Call { first: (rank, start), pooled: Clock::default(), ends: 0 };
        collectives.calls.entry(nth).or_insert_with(first).pooled.learn(&clock);
        mismatch.into_iter().for_each(|report| self.report(report));
        Some(nth)
    }

    /// Does nothing unless the request is a collective call.
    pub(super) fn end_collective(&mut self, rank: usize, request: &Request, ending: Ending) {
        let Purpose::Collective { .. } = request.purpose else { return };
        let Some(Group { members, collectives, .. }) = self.groups.get_mut(&request.group) else {
            return;
        };
        collectives.is_broken |= ending == Ending::Failed;
        let Some(call) = collectives.calls.get_mut(&request.nth) else { return };
        if ending == Ending::Completed {
            self.ranks[rank].clock.learn(&call.pooled);
        }
        call.ends += 1;
        if call.ends == members.len() {
            collectives.calls.remove(&request.nth);
        }
    }

    /// The members that have not started a collective call. `None` if it may end without them, if
    /// only with an error.
    pub(super) fn latecomers(&self, request: &Request) -> Option<Vec<usize>> {
        let group = self.groups.get(&request.group).filter(|group| group.can_meet())?;
        let is_late = |&member: &usize| group.collectives.count(member) <= request.nth;
        Some(group.members.iter().copied().filter(is_late).collect())
    }
}
