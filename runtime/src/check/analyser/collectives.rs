//! Non-blocking collective calls. The nth that one member starts on a team matches the others' nth.

use std::collections::{BTreeMap, HashMap};

use super::{Analyser, Arrival, clock::Clock, messages::Request};
use crate::check::{Ending, Purpose, SiteId};

/// Those of one team. Ranks are the job's.
#[derive(Debug, Default)]
pub(super) struct Collectives {
    /// How many each rank has started.
    counts: HashMap<usize, u64>,
    calls: BTreeMap<u64, Call>,
    /// One has failed, so the rest need not match or end.
    is_broken: bool,
}

#[derive(Debug)]
struct Call {
    first: (usize, Arrival),
    /// What each rank knew at its start.
    clocks: HashMap<usize, Clock>,
    ends: usize,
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
        let Purpose::Collective { call, terms, .. } = purpose else { return None };
        let arrival =
            Arrival { call: call.clone(), terms: terms.clone(), site, has_deadline: false };
        let clock = self.release(rank);
        let collectives = &mut self.groups.get_mut(&team)?.collectives;
        let count = collectives.counts.entry(rank).or_default();
        let nth = std::mem::replace(count, *count + 1);
        let first = || Call { first: (rank, arrival.clone()), clocks: HashMap::new(), ends: 0 };
        let call = collectives.calls.entry(nth).or_insert_with(first);
        call.clocks.insert(rank, clock);
        if call.first.1.terms != arrival.terms && !collectives.is_broken {
            collectives.is_broken = true;
            let (other, earlier) = call.first.clone();
            self.report(self.mismatch([(other, &earlier), (rank, &arrival)]));
        }
        Some(nth)
    }

    /// Does nothing unless the request is a collective call.
    pub(super) fn end_collective(&mut self, rank: usize, request: &Request, ending: Ending) {
        let Purpose::Collective { sources, .. } = &request.purpose else { return };
        let Some(group) = self.groups.get_mut(&request.group) else { return };
        group.collectives.is_broken |= ending == Ending::Failed;
        let Some(call) = group.collectives.calls.get_mut(&request.nth) else { return };
        if ending == Ending::Completed {
            let sources = group.members.get(sources.clone()).unwrap_or_default();
            let clocks = sources.iter().filter_map(|source| call.clocks.get(source));
            clocks.for_each(|clock| self.ranks[rank].clock.learn(clock));
        }
        call.ends += 1;
        if call.ends == group.members.len() {
            group.collectives.calls.remove(&request.nth);
        }
    }

    /// The ranks that a collective call needs, and that have not started it. `None` if it may end
    /// without them, if only with an error.
    pub(super) fn latecomers(&self, request: &Request) -> Option<Vec<usize>> {
        let Purpose::Collective { sources, .. } = &request.purpose else { return None };
        let group = self.groups.get(&request.group)?;
        let is_whole = !group.is_broken && !group.collectives.is_broken && group.departures == 0;
        let call = group.collectives.calls.get(&request.nth).filter(|_| is_whole)?;
        let sources = group.members.get(sources.clone())?.iter().copied();
        Some(sources.filter(|source| !call.clocks.contains_key(source)).collect())
    }
}
