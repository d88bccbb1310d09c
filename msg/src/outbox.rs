//! The sends to one contact, which go out in the order in which they were started.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use farside_dsm::Segment;

use crate::{
    Completion, Error, Outgoing, Result,
    contacts::ContactState,
    rings::send::{ASK_AGAIN, SendRing, Step, Transfer},
    table::RequestId,
};

/// The most by which a long message lengthens the grace of a receiver that is late with its receive.
const MOST_PATIENCE: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// Made on first use.
    pub(crate) ring: Option<SendRing>,
    /// A thread is asking for the ring.
    pub(crate) is_connecting: bool,
    queue: VecDeque<Queued>,
    /// How many have been queued.
    queued: u64,
    /// How much a thread waits for the queue. While none does, the receiver is left to come by
    /// itself, and the message then goes straight to its receive.
    pub(crate) demand: Demand,
    stall: Option<Stall>,
}

#[derive(Debug)]
struct Queued {
    id: RequestId,
    number: u64,
    transfer: Transfer<'static>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Demand {
    #[default]
    None,
    /// For a request, whose receive is likely to be posted soon.
    Patient,
    /// For a blocking send.
    Pressing,
}

/// The oldest send has waited for the receiver.
#[derive(Debug)]
struct Stall {
    /// When the ring last moved, and where to.
    since: Instant,
    cells: u64,
    /// When the receiver's progress thread was last summoned for this message.
    summoned: Option<Instant>,
}

/// When an outbox must be advanced again, if the doorbell does not ring first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Due {
    Never,
    At(Instant),
    Now,
}

pub(crate) type Ended = Vec<(RequestId, Result<Completion>)>;

impl Outbox {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The ring, if a new message is next to use it.
    #[inline(always)]
    pub(crate) fn free_ring(&mut self) -> Option<&mut SendRing> {
        self.ring.as_mut().filter(|_| self.queue.is_empty())
    }

    /// That of the next send to be pushed.
    pub(crate) fn next_number(&self) -> u64 {
        self.queued + 1
    }

    /// # Safety
    /// The transfer must have left the queue before its borrows end.
    pub(crate) unsafe fn push(&mut self, id: RequestId, transfer: Transfer<'_>) {
        // SAFETY: only the lifetime changes, and the caller answers for that.
        let transfer = unsafe { std::mem::transmute::<Transfer<'_>, Transfer<'static>>(transfer) };
        self.queued += 1;
        self.queue.push_back(Queued { id, number: self.queued, transfer });
    }

    /// Says that a thread waits for all sends so far, and returns the number of the last.
    pub(crate) fn demand_all(&mut self) -> u64 {
        if !self.is_empty() {
            self.demand = self.demand.max(Demand::Patient);
        }
        self.queued
    }

    /// Whether the sends up to this number have ended.
    pub(crate) fn has_passed(&self, number: u64) -> bool {
        self.queue.front().is_none_or(|oldest| oldest.number > number)
    }

    /// Sends what the ring has room for, and adds the requests that end to `ended`.
    pub(crate) fn advance(
        &mut self,
        own: &Segment,
        entry: &ContactState,
        ended: &mut Ended,
    ) -> Due {
        while let Some(Queued { id, transfer, .. }) = self.queue.front_mut() {
            let Outgoing { to: contact, .. } = transfer.message;
            let step = match (&mut self.ring, entry.peer.is_gone()) {
                // It may have taken the message before it went.
                (ring, true) => match ring.as_mut().is_none_or(|ring| ring.retract(transfer)) {
                    true => Err(Error::PeerLost { contact }),
                    false => Ok(Step::Done),
                },
                (Some(ring), false) => ring.advance(own, transfer),
                (None, false) => return Due::At(Instant::now() + ASK_AGAIN),
            };
            let (id, result) = match step {
                Ok(Step::Done) => (*id, Ok(())),
                Ok(Step::Paused) => return Due::Now,
                Ok(Step::Stalled) => match (*id, self.press(own)) {
                    (_, Ok(at)) => return Due::At(at),
                    (id, Err(error)) => {
                        (id, if self.retract_oldest() { Err(error) } else { Ok(()) })
                    }
                },
                Err(error) => (*id, Err(error)),
            };
            ended.push((id, result.map(|()| Completion::Done).map_err(|error| error.at(contact))));
            self.remove(0);
        }
        Due::Never
    }

    /// Gives the receiver's program a moment to make room, and then summons its progress thread.
    /// For the rest of that message it does so at once. Returns when to look again.
    fn press(&mut self, own: &Segment) -> Result<Instant> {
        let now = Instant::now();
        let (Some(ring), Some(Queued { transfer, .. })) = (&mut self.ring, self.queue.front())
        else {
            return Ok(now);
        };
        let cells = ring.cells_written();
        let stall = self.stall.get_or_insert(Stall { since: now, cells, summoned: None });
        let has_moved = std::mem::replace(&mut stall.cells, cells) != cells;
        if has_moved {
            stall.since = now;
        }
        let patience = match self.demand {
            Demand::None => return Ok(now + ASK_AGAIN),
            // Buffering would cost the receiver about as long.
            Demand::Patient => Duration::from_nanos(transfer.len as u64 / 2).min(MOST_PATIENCE),
            Demand::Pressing => Duration::ZERO,
        };
        let due = stall.summoned.map_or(stall.since + ring.grace() + patience, |at| at + ASK_AGAIN);
        if stall.summoned.is_none() || !has_moved {
            if now < due {
                return Ok(due);
            } else if stall.summoned.is_some() {
                ring.check_receiver(own, transfer)?;
            }
        }
        stall.summoned = Some(now);
        ring.summon_receiver().map(|()| now + ASK_AGAIN)
    }

    fn retract_oldest(&mut self) -> bool {
        self.ring
            .as_mut()
            .zip(self.queue.front())
            .is_none_or(|(ring, it)| ring.retract(&it.transfer))
    }

    fn remove(&mut self, at: usize) {
        self.queue.remove(at);
        if at == 0 {
            self.stall = None;
        }
        if self.queue.is_empty() {
            self.demand = Demand::None;
        }
    }

    /// Ends a send now, unless it has ended already.
    pub(crate) fn cancel(&mut self, number: u64, ended: &mut Ended) {
        let Ok(at) = self.queue.binary_search_by_key(&number, |it| it.number) else { return };
        let id = self.queue[at].id;
        let is_in_time = at > 0 || self.retract_oldest();
        ended.push((id, Ok(if is_in_time { Completion::Cancelled } else { Completion::Done })));
        self.remove(at);
    }

    /// Fails all sends, for which there is no ring.
    pub(crate) fn fail(&mut self, cause: Error, ended: &mut Ended) {
        let mut cause = Some(cause);
        while let Some(Queued { id, transfer, .. }) = self.queue.front() {
            let contact = transfer.message.to;
            ended.push((
                *id,
                Err(cause.take().map_or(Error::NoEndpoint { contact }, |it| it.at(contact))),
            ));
            self.remove(0);
        }
    }
}
