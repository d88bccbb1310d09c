//! Detecting that no call is left anywhere, by Mattern's four counters on a tree.
//!
//! In each *wave* every rank, while it waits, adds to the sums how many calls it has ever sent and
//! handled. If as many had been handled by one wave as have been sent by the next, none was under way
//! between the two, and none has been sent since. It owns no channel: waves go in and come out.

use std::{mem, ops::Range};

use serde::{Deserialize, Serialize};

const FAN_OUT: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Counts {
    pub(super) sent: u64,
    pub(super) handled: u64,
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.sent = self.sent.wrapping_add(other.sent);
        self.handled = self.handled.wrapping_add(other.handled);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Wave {
    /// To the parent: the sums of a subtree.
    Report(Counts),
    /// To the children: whether no call is left. If any may be, they report again.
    Verdict(bool),
    /// To all neighbours: this rank of the job is lost, so there will be no verdict.
    Lost(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Nothing can be done until a wave comes.
    Blocked,
    Moved,
    Terminated,
    Lost(usize),
}

#[derive(Debug, Default)]
pub(super) struct Detector {
    parent: Option<usize>,
    children: Range<usize>,
    /// How many children have reported in this wave, and what.
    reports: usize,
    sum: Counts,
    has_reported: bool,
    verdict: Option<bool>,
    /// At the root: the last wave's sum.
    handled_before: u64,
    lost: Option<usize>,
    has_told_loss: bool,
}

impl Detector {
    pub(super) fn new(rank: usize, size: usize) -> Self {
        let first = rank * FAN_OUT + 1;
        let children = first.min(size)..(first + FAN_OUT).min(size);
        Self { parent: rank.checked_sub(1).map(|it| it / FAN_OUT), children, ..Self::default() }
    }

    pub(super) fn neighbours(&self) -> impl Iterator<Item = usize> + use<> {
        self.parent.into_iter().chain(self.children.clone())
    }

    pub(super) fn receive(&mut self, wave: Wave) {
        match wave {
            Wave::Report(counts) => {
                self.sum.add(counts);
                self.reports += 1;
            }
            Wave::Verdict(verdict) => self.verdict = Some(verdict),
            Wave::Lost(rank) => self.lost = self.lost.or(Some(rank)),
        }
    }

    /// Whether the next step ends the wait, whatever else arrives.
    pub(super) fn is_decided(&self) -> bool {
        self.verdict == Some(true) || self.lost.is_some()
    }

    /// For a rank that runs no handler, and sends nothing until it does. Adds the waves that it must
    /// send to `out`, each with its receiver.
    pub(super) fn step(&mut self, own: Counts, out: &mut Vec<(usize, Wave)>) -> Step {
        if let Some(verdict) = self.verdict.take() {
            self.has_reported = false;
            out.extend(self.children.clone().map(|child| (child, Wave::Verdict(verdict))));
            return if verdict { Step::Terminated } else { Step::Moved };
        } else if let Some(lost) = self.lost {
            if !mem::replace(&mut self.has_told_loss, true) {
                out.extend(self.neighbours().map(|rank| (rank, Wave::Lost(lost))));
            }
            return Step::Lost(lost);
        } else if self.has_reported || self.reports < self.children.len() {
            return Step::Blocked;
        }
        let mut sum = mem::take(&mut self.sum);
        sum.add(own);
        (self.reports, self.has_reported) = (0, true);
        match self.parent {
            Some(parent) => out.push((parent, Wave::Report(sum))),
            None => {
                let handled_before = mem::replace(&mut self.handled_before, sum.handled);
                self.verdict = Some(sum.sent == handled_before);
            }
        }
        Step::Moved
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    enum Packet {
        Wave(Wave),
        /// A call that causes a tree of others of this depth.
        Call(u8),
    }

    /// Ranks start calls, and then wait, in each of three phases. Packets arrive in any order.
    fn simulate(size: usize, random: &mut impl FnMut(usize) -> usize) {
        const PHASES: usize = 3;
        let mut detectors = Vec::from_iter((0..size).map(|rank| Detector::new(rank, size)));
        let (mut counts, mut phases) = (vec![Counts::default(); size], vec![0; size]);
        let (mut starting, mut packets) = (Vec::from_iter(0..size), Vec::new());
        let (mut is_waiting, mut calls_left) = (vec![false; size], [0; PHASES]);
        let (mut held, mut waves) = (vec![Vec::new(); size], Vec::new());
        while !(starting.is_empty() && packets.is_empty()) {
            let choice = random(starting.len() + packets.len());
            let (rank, depth) = if choice < starting.len() {
                let rank = starting.swap_remove(choice);
                is_waiting[rank] = true;
                let phase = phases[rank];
                packets.extend(held[rank].drain(..).map(|it| (rank, phase, Packet::Call(it))));
                (rank, if random(size) < 3 { 8 } else { 0 })
            } else {
                match packets.swap_remove(choice - starting.len()) {
                    (rank, _, Packet::Wave(wave)) => (rank, (detectors[rank].receive(wave), 0).1),
                    (rank, phase, Packet::Call(depth)) => {
                        if phase != phases[rank] || !is_waiting[rank] {
                            held[rank].push(depth);
                            continue;
                        }
                        counts[rank].handled += 1;
                        calls_left[phase] -= 1;
                        (rank, depth)
                    }
                }
            };
            for _ in 0..if depth > 0 { 1 + random(4) / 3 } else { 0 } {
                counts[rank].sent += 1;
                calls_left[phases[rank]] += 1;
                packets.push((random(size), phases[rank], Packet::Call(depth - 1)));
            }
            while is_waiting[rank] {
                match detectors[rank].step(counts[rank], &mut waves) {
                    Step::Blocked => break,
                    Step::Moved => {}
                    step => {
                        assert_eq!((step, calls_left[phases[rank]]), (Step::Terminated, 0));
                        (is_waiting[rank], phases[rank]) = (false, phases[rank] + 1);
                        starting.extend((phases[rank] < PHASES).then_some(rank));
                    }
                }
            }
            packets.extend(waves.drain(..).map(|(to, wave)| (to, 0, Packet::Wave(wave))));
        }
        assert_eq!(phases, vec![PHASES; size], "a rank never saw termination");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(13),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn termination_is_seen_by_all_and_never_early(
            size in prop_oneof![15 => 2..24_usize, 1 => Just(1024)],
            mut state: u64,
        ) {
            simulate(size, &mut |bound| {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (state >> 33) as usize % bound
            });
        }
    }
}
