//! Finding ranks that can never go on. No step of the argument depends on timing.
//!
//! A rank tells the analyser before it unlocks, enters, posts, completes, arrives or sends. So a wait
//! for one of those that the analyser sees as unmet is unmet, however old the news of the wait is.
//!
//! It does not know what value a rank waits for, or who is next in line for a lock. Such a wait
//! counts only if it has looked in vain since the last event of any rank.

use std::collections::{BTreeMap, BTreeSet};

use super::{Analyser, Group, part::Holder};
use crate::check::{Awaited, Filter, Purpose, Right, event::Wait};

/// What keeps a wait from ending. Ranks are the job's.
#[derive(Debug)]
pub(super) enum Obstacle {
    /// It needs each of these to act.
    Absent(Vec<usize>),
    /// It needs each of these to unlock, perhaps for the sake of a rank that is ahead in line.
    Held { holders: Vec<Holder>, behind: Option<usize> },
    /// Any one of these could end it.
    Silent(Vec<usize>),
}

impl Obstacle {
    fn ranks(&self) -> Vec<usize> {
        match self {
            Self::Absent(ranks) | Self::Silent(ranks) => ranks.clone(),
            Self::Held { holders, behind } => {
                holders.iter().map(|holder| holder.rank).chain(*behind).collect()
            }
        }
    }

    fn lasts(&self, is_stuck: impl Fn(usize) -> bool) -> bool {
        match self {
            Self::Absent(ranks) => ranks.iter().any(|&rank| is_stuck(rank)),
            Self::Held { holders, behind } => {
                holders.iter().any(|holder| is_stuck(holder.rank)) && behind.is_none_or(is_stuck)
            }
            Self::Silent(ranks) => ranks.iter().all(|&rank| is_stuck(rank)),
        }
    }
}

/// By rank, the wait of each of its threads.
pub(super) type Knot = BTreeMap<usize, Vec<(Wait, Obstacle)>>;

impl Analyser {
    /// Among `first` and the ranks that it waits for. A stuck rank says so again and again.
    pub(super) fn look_for_deadlock(&mut self, first: usize) {
        if self.has_failure || self.is_deadlocked {
            return;
        }
        let (mut knot, mut seen, mut next) = (Knot::new(), BTreeSet::from([first]), vec![first]);
        while let Some(rank) = next.pop() {
            let waits = self.ranks[rank].waits.iter();
            let waits: Option<Vec<_>> =
                waits.map(|&wait| Some((wait, self.obstacle(rank, wait)?))).collect();
            if let Some(waits) = waits.filter(|waits| !waits.is_empty()) {
                let awaited = waits.iter().flat_map(|(_, obstacle)| obstacle.ranks());
                next.extend(awaited.filter(|&other| seen.insert(other)));
                knot.insert(rank, waits);
            }
        }
        // A rank that waits for one that can go on may yet go on itself.
        shrink(&mut knot, |knot| {
            let lasts = |(_, it): &(_, Obstacle)| it.lasts(|rank| knot.contains_key(&rank));
            knot.iter().filter(|(_, waits)| waits.iter().all(lasts)).map(|(&it, _)| it).collect()
        });
        // A rank that none of the others waits for is only a victim.
        shrink(&mut knot, |knot| knot.values().flatten().flat_map(|(_, it)| it.ranks()).collect());
        if !knot.is_empty() {
            self.is_deadlocked = true;
            self.reports.push(self.deadlock(&knot));
        }
    }

    /// `None` if the wait may end as things are, if only with an error.
    fn obstacle(&self, rank: usize, wait: Wait) -> Option<Obstacle> {
        let obstacle = match wait.awaited {
            Awaited::Message { filter, number, needs_all } => {
                let members = &self.channels.get(&wait.group)?.members;
                let may_fail = needs_all && self.living(members).len() < members.len();
                self.no_message(rank, wait, filter, number).filter(|_| !may_fail)
            }
            Awaited::Request { number } => {
                let request = self.ranks[rank].requests.get(&number)?;
                match request.purpose {
                    // It does not need its receiver's program.
                    Purpose::Send => None,
                    Purpose::Receive { filter, .. } => self.no_message(rank, wait, filter, number),
                    Purpose::Collective { .. } => self.latecomers(request).map(Obstacle::Absent),
                }
            }
            _ => self.obstacle_in_group(rank, wait),
        }?;
        let is_alive = |&rank: &usize| self.ranks.get(rank).is_some_and(|it| !it.has_ended);
        obstacle.ranks().iter().all(is_alive).then_some(obstacle)
    }

    fn no_message(&self, rank: usize, wait: Wait, filter: Filter, number: u64) -> Option<Obstacle> {
        let members = &self.channels.get(&wait.group)?.members;
        if self.may_match(rank, wait.group, filter, number) {
            return None;
        }
        match filter.sender {
            Some(sender) => Some(Obstacle::Absent(vec![sender])),
            None => self.possible_senders(members).map(Obstacle::Silent),
        }
    }

    /// The members that are alive. `None` if all others are gone, which ends a wait for any of them.
    fn possible_senders(&self, members: &[usize]) -> Option<Vec<usize>> {
        let living = self.living(members);
        (living.len() > 1 || members.len() == 1).then_some(living)
    }

    fn living(&self, members: &[usize]) -> Vec<usize> {
        members.iter().copied().filter(|&rank| !self.ranks[rank].has_ended).collect()
    }

    fn obstacle_in_group(&self, rank: usize, wait: Wait) -> Option<Obstacle> {
        let group = self.groups.get(&wait.group).filter(|group| !group.is_broken)?;
        let member = |member: usize| group.members.get(member).copied();
        let part = |owner: usize| group.window.as_ref()?.parts.get(&owner);
        let is_origin = |origin, owner| part(owner).is_some_and(|it| it.origins.contains(&origin));
        let absent = |rank: usize, is_absent: bool| is_absent.then(|| Obstacle::Absent(vec![rank]));
        match wait.awaited {
            Awaited::Meeting => {
                let has_deadline = group.arrivals.values().any(|arrival| arrival.has_deadline);
                let late = group.members.iter().filter(|it| !group.arrivals.contains_key(it));
                (group.arrivals.contains_key(&rank) && !has_deadline && group.can_meet())
                    .then(|| Obstacle::Absent(late.copied().collect()))
            }
            Awaited::Grant { target, right } => {
                let owner = member(target).filter(|&owner| !self.ranks[owner].has_ended)?;
                let fences = |rank| part(rank).map_or(0, |part| part.fences);
                match right {
                    Right::Fence => absent(owner, fences(owner) < fences(rank)),
                    Right::Start => absent(owner, !is_origin(rank, owner)),
                    _ => self.lock_obstacle(rank, wait, target, right, &part(owner)?.holders),
                }
            }
            Awaited::Completion { origin } => {
                member(origin).and_then(|origin| absent(origin, is_origin(origin, rank)))
            }
            Awaited::Signal { sender, .. } | Awaited::Element { sender, .. } => {
                self.silence(rank, group, sender)
            }
            Awaited::Message { .. } | Awaited::Request { .. } => None,
        }
    }

    fn lock_obstacle(
        &self,
        rank: usize,
        wait: Wait,
        target: usize,
        right: Right,
        holders: &[Holder],
    ) -> Option<Obstacle> {
        let in_the_way =
            |of| Vec::from_iter(holders.iter().copied().filter(|it| it.right.excludes(of)));
        let holders = in_the_way(right);
        if !holders.is_empty() {
            return Some(Obstacle::Held { holders, behind: None });
        }
        let rival = |other: &Wait| match other.awaited {
            Awaited::Grant { right: Right::Fence | Right::Start, .. } => None,
            Awaited::Grant { target: part, right: wanted } => {
                let is_here = (other.group, part) == (wait.group, target);
                (is_here && wanted.excludes(right)).then_some(wanted)
            }
            _ => None,
        };
        let (ahead, wanted) = (self.ranks.iter().enumerate())
            .find_map(|(ahead, other)| Some((ahead, other.waits.iter().find_map(rival)?)))?;
        let obstacle = Obstacle::Held { holders: in_the_way(wanted), behind: Some(ahead) };
        self.has_looked(rank).then_some(obstacle)
    }

    /// Any member can change a word, whichever one the wait names as its sender.
    fn silence(&self, rank: usize, group: &Group, sender: Option<usize>) -> Option<Obstacle> {
        let living = match sender {
            Some(sender) => {
                let sender = group.members.get(sender)?;
                Some(self.living(&group.members)).filter(|living| living.contains(sender))
            }
            None => self.possible_senders(&group.members),
        };
        living.filter(|_| self.has_looked(rank)).map(Obstacle::Silent)
    }

    fn has_looked(&self, rank: usize) -> bool {
        self.ranks[rank].looked_since == Some(self.generation)
    }
}

/// Keeps only the ranks that `keep` names, until that removes no more.
fn shrink(knot: &mut Knot, keep: impl Fn(&Knot) -> BTreeSet<usize>) {
    loop {
        let (before, kept) = (knot.len(), keep(knot));
        knot.retain(|rank, _| kept.contains(rank));
        if knot.len() == before {
            return;
        }
    }
}
