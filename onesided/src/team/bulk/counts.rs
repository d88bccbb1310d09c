//! Counts the messages of blocking calls among many ranks, by running each rank's schedule on a link
//! that moves nothing. `--nocapture` shows the manual's table.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    pin::pin,
    task::{Context, Poll, Waker},
};

use farside_dsm::{Op, Topology};
use farside_runtime::Result;

use super::{
    exchange::{Arrival, Buffers, Leg},
    schedule::{Exchange, Schedule},
};
use crate::team::{blocks::Blocks, fold::Fold, method::Method};

const SIZES: [usize; 8] = [2, 4, 8, 16, 64, 100, 256, 1024];

#[derive(Default)]
struct Counter {
    messages: Cell<usize>,
    partners: RefCell<BTreeSet<usize>>,
}

impl Exchange for Counter {
    async fn exchange(
        &self,
        _: Buffers<'_>,
        outgoing: Leg,
        incoming: Leg,
        arrival: Arrival<'_>,
    ) -> Result<()> {
        let count = |leg: &Leg| leg.messages(arrival.longest_message(1)).count();
        let readies = if incoming.is_short() { 0 } else { count(&incoming) };
        self.messages.set(self.messages.get() + count(&outgoing) + readies);
        let used = [outgoing, incoming].into_iter().filter(|leg| count(leg) > 0);
        self.partners.borrow_mut().extend(used.map(|leg| leg.rank));
        Ok(())
    }
}

/// Each has the bytes of one rank's values, or of one block.
#[derive(Clone, Copy, Debug)]
enum Call {
    Broadcast(usize),
    Allreduce(usize),
    Allgather(usize),
    AllToAll(usize),
}

impl Call {
    fn load(self, topology: &Topology, size: usize) -> usize {
        match self {
            Self::Allgather(len) if !topology.is_flat() => len * size,
            Self::AllToAll(len) if !topology.is_flat() => len * size * size,
            Self::Broadcast(len)
            | Self::Allreduce(len)
            | Self::Allgather(len)
            | Self::AllToAll(len) => len,
        }
    }

    async fn run(self, schedule: &Schedule<'_, Counter>) -> Result<()> {
        let (one, all) = (|len| vec![0; len], |len| vec![0; len * schedule.size]);
        match self {
            Self::Broadcast(len) => schedule.broadcast(0, &mut one(len)).await,
            Self::Allreduce(len) => {
                schedule.allreduce(&mut one(len), &Fold::builtin::<u8>(Op::Sum)).await
            }
            Self::Allgather(len) => {
                schedule.allgather(Blocks::Even(len), &one(len), &mut all(len)).await
            }
            Self::AllToAll(len) => schedule.all_to_all(&all(len), &mut all(len)).await,
        }
    }

    /// The most messages that a rank sends, and the most ranks that it needs rings with. Every rank has a
    /// host of its own. Of many ranks it takes a sample that has the roots of the barrier's tree.
    fn count(self, size: usize) -> [usize; 2] {
        let topology = &Topology::new(0..size);
        let is_scheduled = Method::in_opening(topology, size, self.load(topology, size)).is_none();
        let of_rank = |rank| {
            let (link, round) = (&Counter::default(), topology.neighbours(rank).count());
            if !is_scheduled {
                return [round, 0];
            }
            let schedule = Schedule { rank, size, topology, link };
            let ran = pin!(self.run(&schedule)).poll(&mut Context::from_waker(Waker::noop()));
            assert!(matches!(ran, Poll::Ready(Ok(()))));
            [2 * round + link.messages.get(), link.partners.borrow().len()]
        };
        let sample = (0..size).step_by(if size > 100 { size / 16 } else { 1 });
        sample.map(of_rank).fold([0; 2], |most, it| [most[0].max(it[0]), most[1].max(it[1])])
    }
}

/// Prints a row of the table, and checks the counts against `limits`, which gets log p and p.
fn check(call: Call, limits: fn(usize, usize) -> [usize; 2]) {
    let counts = SIZES.map(|size| call.count(size));
    println!("{call:?} among {SIZES:?}, messages and partners: {counts:?}");
    for (size, [messages, partners]) in SIZES.into_iter().zip(counts) {
        let [most_messages, most_partners] =
            limits(size.next_power_of_two().ilog2() as usize, size);
        assert!((1..=most_messages).contains(&messages), "{call:?} among {size}: {messages}");
        assert!(partners <= most_partners, "{call:?} among {size}: {partners} partners");
    }
}

/// The most that a rank sends in a round, with a host for each.
const ROUND: usize = 11;

#[test]
fn small_calls_take_one_round() {
    for call in [Call::Broadcast(8 << 10), Call::Allreduce(8 << 10), Call::Allgather(8)] {
        check(call, |_, size| [ROUND.min(size - 1), 0]);
    }
}

#[test]
fn messages_and_partners_grow_with_the_logarithm_of_the_ranks() {
    check(Call::Broadcast(128 << 10), |log, _| [2 * ROUND + 3 * log, 2 * log]);
    check(Call::Allreduce(128 << 10), |log, _| [2 * ROUND + 5 * log, 2 * log]);
    check(Call::Allgather(512), |log, _| [2 * ROUND + 3 * log, 2 * log]);
    check(Call::AllToAll(8), |log, _| [2 * ROUND + log, 2 * log]);
    check(Call::AllToAll(512), |log, _| [2 * ROUND + 8 * log, 2 * log]);
}

#[test]
fn an_all_to_all_of_long_blocks_sends_each_once() {
    check(Call::AllToAll(5 << 10), |_, size| [2 * ROUND + size - 1, size - 1]);
}
