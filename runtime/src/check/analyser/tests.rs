//! The analyser by itself: what whole programs cannot show for certain.

use std::ops::Range;

use super::*;
use crate::check::{
    Awaited, ElementType, Ending, Fate, Filter, Header, MessageKind, MessageStep, Purpose, Right,
    Verb,
};

const TEAM: u64 = 0;
const WINDOW: u64 = 1;
const CHANNEL: u64 = 2;
const SITE: SiteId = SiteId(0);

/// A job in which every rank has the team, the window and the channel.
fn job(size: usize) -> Analyser {
    let mut analyser = Analyser::new(size);
    for rank in 0..size {
        for (group, made_at) in [(TEAM, None), (WINDOW, Some(SITE))] {
            let step = Step::Join { members: (0..size).collect(), made_at };
            analyser.send(rank, Event::In { group, step });
        }
        analyser.message(rank, MessageStep::Open { members: (0..size).collect(), site: SITE });
    }
    analyser
}

fn encode(event: &Event) -> Vec<u8> {
    codec::to_bytes(event)
}

fn access(verb: Verb, run: Range<usize>) -> Step {
    Step::Access { target: 0, verb, site: SITE, request: None, runs: vec![run] }
}

fn admit(right: Right) -> Step {
    Step::Grant { target: 0, right, site: SITE }
}

fn send(number: u64, to: usize, bytes: usize) -> MessageStep {
    let (kind, element) = (MessageKind::Tagged, Some(ElementType::of::<[i8; 1]>()));
    let header = Header { kind, tag: 0, bytes, element, site: SITE, is_optional: false };
    MessageStep::Send { number, to, header }
}

fn take(sender: usize, number: u64) -> MessageStep {
    let element = Some(ElementType::of::<i8>());
    MessageStep::Match { sender, number, fate: Fate::Taken, element, site: SITE }
}

fn from(sender: usize) -> Filter {
    Filter { kind: MessageKind::Tagged, sender: Some(sender), tag: None }
}

fn message_from(sender: usize, number: u64) -> Awaited {
    Awaited::Message { filter: from(sender), number, needs_all: false }
}

/// For one byte.
fn start_receive(number: u64, sender: usize) -> MessageStep {
    let purpose = Purpose::Receive { filter: from(sender), size: 1, most: 1 };
    MessageStep::Start { number, purpose, site: SITE }
}

impl Analyser {
    fn message(&mut self, rank: usize, step: MessageStep) {
        self.send(rank, Event::Message { group: CHANNEL, step });
    }

    fn send(&mut self, rank: usize, event: Event) -> u64 {
        self.take(rank, &encode(&event)).unwrap()
    }

    fn steps(&mut self, rank: usize, steps: impl IntoIterator<Item = Step>) {
        steps.into_iter().for_each(|step| _ = self.send(rank, Event::In { group: WINDOW, step }));
    }

    fn barrier(&mut self, ranks: Range<usize>) {
        let (call, terms) = Default::default();
        let step = Step::Arrive { call, terms, site: SITE, has_deadline: false };
        ranks.for_each(|rank| _ = self.send(rank, Event::In { group: TEAM, step: step.clone() }));
    }

    fn stuck(&mut self, rank: usize, awaited: Awaited, generation: Option<u64>) -> u64 {
        let group = match awaited {
            Awaited::Meeting => TEAM,
            Awaited::Message { .. } | Awaited::Request { .. } => CHANNEL,
            _ => WINDOW,
        };
        let waits = vec![Wait { group, awaited, site: SITE }];
        self.send(rank, Event::Stuck { waits, generation })
    }

    fn entries(&self) -> usize {
        self.groups[&WINDOW].window.as_ref().unwrap().parts[&0].entries()
    }
}

#[test]
fn a_long_run_leaves_little_behind() {
    let mut job = job(3);
    for step in 0..20_000 {
        let (put, atomic) = (4 * step..4 * step + 1, 4 * step + 2..4 * step + 3);
        let accesses = [access(Verb::Put, put), access(Verb::Atomic, atomic)];
        job.steps(step % 3, [admit(Right::Exclusive)].into_iter().chain(accesses));
        job.steps(step % 3, [Step::Close]);
        assert!(job.entries() < 2000, "step {step}");
    }
    (0..3).for_each(|rank| job.steps(rank, [Step::Leave]));
    assert!(job.reports().is_empty() && !job.groups.contains_key(&WINDOW));
}

#[test]
fn sweeps_keep_an_access_that_some_rank_does_not_know_of() {
    let mut job = job(3);
    job.steps(0, [admit(Right::Shared), access(Verb::Put, 0..1)]);
    for step in 1..5000 {
        job.steps(1, [access(Verb::Get, 2 * step..2 * step + 1)]);
        job.barrier(0..3);
    }
    assert!(job.entries() < 2000 && job.reports().is_empty());
    job.steps(2, [access(Verb::Get, 0..1)]);
    assert_eq!(job.reports()[0].fault, Fault::Race);
}

#[test]
fn a_staged_put_across_a_barrier_is_found_whoever_gets_the_lock_first() {
    for (writer_is_first, is_staged) in [(false, true), (true, true), (true, false)] {
        let mut job = job(2);
        job.steps(1, [Step::Stage { target: 0, site: SITE, run: 0..1, needs_lock: true }]);
        job.steps(1, (!is_staged).then(|| admit(Right::Exclusive)));
        job.barrier(0..2);
        if writer_is_first {
            job.steps(1, is_staged.then(|| admit(Right::Exclusive)));
            job.steps(1, [Step::Close]);
        }
        job.steps(0, [admit(Right::Guard), access(Verb::Guard, 0..1), Step::Unguard]);
        assert_eq!(job.reports().len(), usize::from(is_staged));
    }
}

#[test]
fn a_cycle_is_found_while_other_ranks_run() {
    let mut job = job(3);
    job.steps(0, [admit(Right::Guard)]);
    job.barrier(0..1);
    job.stuck(0, Awaited::Meeting, None);
    assert!(!job.is_deadlocked());
    job.stuck(1, Awaited::Grant { target: 0, right: Right::Shared }, None);
    assert!(job.is_deadlocked());
}

#[test]
fn old_news_of_a_wait_makes_no_deadlock() {
    let mut job = job(2);
    job.steps(0, [admit(Right::Guard)]);
    job.stuck(1, Awaited::Grant { target: 0, right: Right::Exclusive }, None);
    job.steps(0, [Step::Unguard]);
    job.barrier(0..1);
    job.stuck(0, Awaited::Meeting, None);
    assert!(!job.is_deadlocked());
}

#[test]
fn a_wait_for_a_signal_counts_only_if_it_has_looked_since_the_last_event() {
    let (mut job, awaited) = (job(2), Awaited::Signal { signal: 0, sender: None });
    let before = job.stuck(0, awaited, None);
    job.steps(1, [Step::Signal { target: 0, signal: 0 }]);
    job.barrier(1..2);
    job.stuck(1, Awaited::Meeting, None);
    let after = job.stuck(0, awaited, Some(before));
    assert!(!job.is_deadlocked());
    job.stuck(0, awaited, Some(after));
    assert!(job.is_deadlocked());
}

#[test]
fn a_message_on_its_way_makes_no_deadlock_however_slow_it_is() {
    let (mut job, awaited) = (job(2), message_from(1, 0));
    job.stuck(0, awaited, None);
    job.message(1, send(0, 0, 1));
    job.barrier(1..2);
    job.stuck(1, Awaited::Meeting, None);
    job.stuck(0, awaited, None);
    assert!(!job.is_deadlocked());
    job.message(0, take(1, 0));
    job.stuck(0, message_from(1, 1), None);
    assert!(job.is_deadlocked());
}

#[test]
fn a_wait_that_needs_all_members_ends_with_any_of_them() {
    for needs_all in [false, true] {
        let (mut job, filter) = (job(3), Filter { sender: None, ..from(0) });
        job.stuck(0, Awaited::Message { filter, number: 0, needs_all }, None);
        job.end(2);
        job.stuck(1, message_from(0, 0), None);
        assert_eq!(job.is_deadlocked(), !needs_all);
    }
}

#[test]
fn only_an_older_request_with_room_keeps_a_message_from_a_receive() {
    for (request, bytes, is_kept) in [(0, 1, true), (2, 1, false), (0, 2, false)] {
        let mut job = job(2);
        job.message(0, start_receive(request, 1));
        job.message(1, send(0, 0, bytes));
        job.barrier(1..2);
        job.stuck(1, Awaited::Meeting, None);
        job.stuck(0, message_from(1, 1), None);
        assert_eq!(job.is_deadlocked(), is_kept, "request {request}, {bytes} bytes");
    }
}

#[test]
fn messages_and_requests_that_are_over_leave_nothing_behind() {
    let mut job = job(2);
    job.message(0, start_receive(0, 1));
    (0..2).for_each(|number| job.message(1, send(number, 0, 1)));
    job.message(1, MessageStep::Withdraw { number: 1, to: 0 });
    job.message(0, take(1, 0));
    job.message(0, MessageStep::End { number: 0, ending: Ending::Completed });
    (0..2).for_each(|rank| job.message(rank, MessageStep::Close));
    assert!(job.ranks[0].inbox.is_empty() && job.ranks[0].requests.is_empty());
    assert!(job.channels.is_empty() && job.reports().is_empty());
}

#[test]
fn damaged_events_cause_no_panic() {
    let steps = [
        Step::Join { members: vec![1, 0], made_at: Some(SITE) },
        Step::Post { origins: vec![1] },
        admit(Right::Exclusive),
        access(Verb::Atomic, 1..2),
        Step::Observe { target: 0, verb: Verb::Poll, runs: vec![0..2, 1..3] },
        Step::Signal { target: 1, signal: 1 },
        Step::Close,
    ];
    let awaited = Awaited::Element { index: 0, sender: Some(1) };
    let waits = vec![Wait { group: WINDOW, awaited, site: SITE }];
    let events = steps.map(|step| Event::In { group: WINDOW, step });
    let events = events.into_iter().chain([Event::Stuck { waits, generation: Some(0) }]);
    let steps = [send(0, 0, 1), send(1, 1, 1), take(0, 0), start_receive(2, 0)];
    let events = events.chain(steps.map(|step| Event::Message { group: CHANNEL, step }));
    let waits = vec![Wait { group: CHANNEL, awaited: Awaited::Request { number: 2 }, site: SITE }];
    let events = events.chain([Event::Exit, Event::Stuck { waits, generation: None }]);
    let batch: Vec<_> = events.flat_map(|event| encode(&event)).collect();
    assert!(job(2).take(0, &batch).is_some());
    assert!(job(2).take(0, &batch[..batch.len() - 1]).is_none());
    for at in 0..batch.len() {
        for byte in [0, 1, 2, 7, 255] {
            let mut damaged = batch.clone();
            damaged[at] = byte;
            job(2).take(0, &damaged);
        }
    }
}
