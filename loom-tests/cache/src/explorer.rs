//! Visits every state that a scenario can reach, and holds each against release consistency.
//!
//! An element's stores write 1, 2 and so on. A rank is *owed* a store if it made it, or began an
//! acquire after the writer's release had returned. Any means of synchronising ranks owes them no
//! more than that, so none is modelled.

use std::{
    collections::{HashSet, VecDeque},
    hash::BuildHasher,
};

use rustc_hash::FxBuildHasher;

use super::{
    BLOCK_LEN, May, Mutation, Scenario,
    fabric::{Fabric, MOST_RANKS, ROOM},
    rank::{Call, Input, Rank, StateId},
};
use crate::cache::{BlockMap, Lines, Protocol};

/// The words before a rank's lists: the summary, and an inbox for up to 64 blocks.
const LISTS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A load that races with no store did not give the last value.
    StaleRead,
    /// An element's last store is released, and its home has another value.
    LostWrite,
    /// A rank is on more lists than it has lines.
    NeedlessSharer,
}

#[derive(Debug)]
pub struct Counterexample {
    pub fault: Fault,
    /// As few as there can be.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The rank begins a call, and makes its first operation.
    Begin(usize, Call),
    /// The rank makes its next operation.
    Continue(usize),
    /// The post at this position lands.
    Land(usize),
}

#[derive(Clone, Copy, Default, Hash)]
struct History {
    last: u8,
    /// The rank that made the last store, until it has released it.
    writer: Option<u8>,
    /// A bit for each rank that is not owed the last store.
    behind: u8,
}

impl History {
    fn owes(self, rank: usize) -> bool {
        self.behind >> rank & 1 == 0
    }
}

#[derive(Clone, Hash)]
struct World {
    fabric: Fabric,
    states: [StateId; MOST_RANKS],
    /// By home and index.
    histories: [[History; ROOM]; MOST_RANKS],
    stores_left: u8,
}

/// Returns the number of states.
pub fn explore(scenario: &Scenario, mutation: Option<Mutation>) -> Result<usize, Counterexample> {
    let map = BlockMap::new(scenario.blocks.iter().map(|it| it * BLOCK_LEN), BLOCK_LEN);
    let protocol = |rank| Protocol::new(rank, map.clone(), Lines::new(1, BLOCK_LEN).unwrap());
    let mut ranks: Vec<_> =
        (0..scenario.ranks.len()).map(|rank| Rank::new(protocol(rank), mutation)).collect();
    let start = World {
        fabric: Fabric::default(),
        states: [Rank::START; MOST_RANKS],
        histories: Default::default(),
        stores_left: scenario.stores,
    };

    let mut seen = HashSet::<_, FxBuildHasher>::from_iter([FxBuildHasher.hash_one(&start)]);
    // Each state but the first, by the state before it and the step between.
    let mut trail: Vec<(Option<usize>, Step)> = Vec::new();
    let mut frontier = VecDeque::from([(start, None)]);
    while let Some((world, before)) = frontier.pop_front() {
        for step in world.steps(scenario, &ranks) {
            let mut next = world.clone();
            match next.take(step, &mut ranks).and_then(|()| next.check()) {
                Ok(()) if seen.insert(FxBuildHasher.hash_one(&next)) => {
                    frontier.push_back((next, Some(trail.len())));
                    trail.push((before, step));
                }
                Ok(()) => {}
                Err(fault) => {
                    let back = std::iter::successors(Some((before, step)), |(before, _)| {
                        before.map(|nth| trail[nth])
                    });
                    let mut steps: Vec<_> = back.map(|(_, step)| step).collect();
                    steps.reverse();
                    return Err(Counterexample { fault, steps });
                }
            }
        }
    }
    Ok(seen.len())
}

impl World {
    fn steps(&self, scenario: &Scenario, ranks: &[Rank]) -> Vec<Step> {
        let mut steps: Vec<_> = self.fabric.due_posts().map(Step::Land).collect();
        for (rank, repertoire) in scenario.ranks.iter().enumerate() {
            match ranks[rank].next(self.states[rank]) {
                Some((_, operation)) if self.fabric.holds_up(rank, operation) => {}
                Some(_) => steps.push(Step::Continue(rank)),
                None => {
                    let calls = repertoire.iter().filter_map(|&may| self.call(rank, may));
                    steps.extend(calls.map(|call| Step::Begin(rank, call)));
                }
            }
        }
        steps
    }

    /// Two stores that race may leave any value, so none is made.
    fn call(&self, rank: usize, may: May) -> Option<Call> {
        match may {
            May::Load(home, index) => Some(Call::Load((home, index))),
            May::Store(home, index) => {
                let history = self.histories[home][index];
                (self.stores_left > 0 && history.owes(rank))
                    .then_some(Call::Store((home, index), history.last + 1))
            }
            May::Release => Some(Call::Release),
            May::Acquire => Some(Call::Acquire),
        }
    }

    fn take(&mut self, step: Step, ranks: &mut [Rank]) -> Result<(), Fault> {
        let (rank, mut is_its_turn) = match step {
            Step::Land(nth) => (self.fabric.land(nth), false),
            Step::Continue(rank) => (rank, true),
            Step::Begin(rank, call) => {
                self.begin(rank, call);
                self.advance(rank, &mut ranks[rank], call, Input::Call(call))?;
                (rank, true)
            }
        };
        while let Some(&(call, ref operation)) = ranks[rank].next(self.states[rank])
            && !self.fabric.holds_up(rank, operation)
            && (operation.is_worst_at_once() || is_its_turn)
        {
            let answer = Input::Answer(self.fabric.execute(rank, operation));
            self.advance(rank, &mut ranks[rank], call, answer)?;
            is_its_turn = false;
        }
        Ok(())
    }

    fn advance(&mut self, rank: usize, of: &mut Rank, call: Call, by: Input) -> Result<(), Fault> {
        let (state, loaded) = of.advance(self.states[rank], by);
        self.states[rank] = state;
        if of.next(state).is_none() { self.finish(rank, call, loaded) } else { Ok(()) }
    }

    fn begin(&mut self, rank: usize, call: Call) {
        match call {
            Call::Store((home, index), last) => {
                let (writer, behind) = (Some(rank as u8), !(1 << rank));
                self.histories[home][index] = History { last, writer, behind };
                self.stores_left -= 1;
            }
            Call::Acquire => {
                let histories = self.histories.as_flattened_mut().iter_mut();
                histories.filter(|it| it.writer.is_none()).for_each(|it| it.behind &= !(1 << rank));
            }
            Call::Load(_) | Call::Release => {}
        }
    }

    fn finish(&mut self, rank: usize, call: Call, loaded: Option<u8>) -> Result<(), Fault> {
        match call {
            Call::Load((home, index)) => {
                let history = self.histories[home][index];
                if history.owes(rank) && loaded != Some(history.last) {
                    return Err(Fault::StaleRead);
                }
            }
            Call::Release => {
                for history in self.histories.as_flattened_mut() {
                    history.writer.take_if(|writer| usize::from(*writer) == rank);
                }
            }
            Call::Store(..) | Call::Acquire => {}
        }
        let lists = self.fabric.words.iter().flat_map(|words| &words[LISTS..]);
        if !self.fabric.has_posts_from(rank) && lists.filter(|&it| it >> rank & 1 != 0).count() > 1
        {
            return Err(Fault::NeedlessSharer);
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Fault> {
        let mut elements =
            self.histories.as_flattened().iter().zip(self.fabric.elements.as_flattened());
        let is_lost = |(it, &value): (&History, _)| it.writer.is_none() && value != it.last;
        if elements.any(is_lost) { Err(Fault::LostWrite) } else { Ok(()) }
    }
}
