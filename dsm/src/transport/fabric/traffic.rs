//! Starts what the lanes have waiting, and hands completions back to them. Nothing here blocks.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    domain::Domain,
    endpoint::{BATCH, Completion, Endpoint, PostError, Verb},
    lane::{Lane, LaneId, Transfer},
    pool::{self, Buffer, Pool},
};
use crate::{
    Peer, Result,
    transport::{driver::nap, rma::Ticket},
};

/// The most receives that are kept posted. All peers share them.
const RECEIVES: usize = 128;
/// A sleep on the provider's descriptor. This bounds the harm of a signal that it fails to give.
const NAP_WHEN_ARMED: Duration = Duration::from_millis(100);
/// A provider that refuses this often in a row to be slept on is polled between naps instead.
const MOST_REFUSALS: u32 = 64;
/// See [`Traffic::keep_awake`].
const KEEP_AWAKE_PERIOD: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, Debug)]
enum Purpose {
    Receive,
    Send(LaneId),
    Transfer(LaneId, Ticket),
}

#[derive(Debug)]
pub(super) struct Traffic {
    pub(super) pool: Pool,
    lanes: Vec<Lane>,
    /// The lanes that have something to start.
    listed: VecDeque<LaneId>,
    /// The buffers that the provider has, by their ids.
    posted: HashMap<usize, (Buffer, Purpose)>,
    arrived: VecDeque<Buffer>,
    /// Buffers for messages that are yet to be posted.
    unposted: Vec<Buffer>,
    completions: Vec<Completion>,
    /// The provider has a descriptor to sleep on.
    signals: bool,
    refusals: u32,
    /// When something last arrived, landed or was asked for.
    active: Instant,
    /// A lane has broken since waiters were last told to look.
    has_news: bool,
    timeout: Duration,
    /// Last, as buffers may be bound to it.
    endpoint: Arc<Endpoint>,
}

impl Traffic {
    /// A lane that gets no buffer for as long as `timeout` breaks.
    pub(super) fn new(
        domain: &Arc<Domain>,
        endpoint: Arc<Endpoint>,
        signals: bool,
        timeout: Duration,
    ) -> Result<Self> {
        let mut pool = Pool::new(domain.clone(), &endpoint)?;
        let receives = domain.terms.receive_queue.clamp(1, RECEIVES);
        let unposted = (0..receives).map_while(|_| pool.take(pool::SMALLEST)).collect();
        let (lanes, listed, posted, arrived, completions) = Default::default();
        let mut traffic = Self {
            pool,
            lanes,
            listed,
            posted,
            arrived,
            unposted,
            completions,
            signals,
            refusals: 0,
            active: Instant::now(),
            has_news: false,
            timeout,
            endpoint,
        };
        traffic.post_receives();
        Ok(traffic)
    }

    /// `None` if the provider does not take the name.
    pub(super) fn add_lane(&mut self, name: &[u8], peer: Peer) -> Option<LaneId> {
        self.lanes.push(Lane::new(self.endpoint.resolve(name)?, peer));
        Some(LaneId(self.lanes.len() - 1))
    }

    pub(super) fn lane(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id.0]
    }

    /// Queues a message of up to [`pool::SMALLEST`] bytes for [`Traffic::push`], or drops it.
    pub(super) fn queue(&mut self, id: LaneId, parts: &[&[u8]]) {
        let lane = &mut self.lanes[id.0];
        let buffer = lane.has_room_to_send().then(|| self.pool.take(pool::SMALLEST));
        let Some(mut buffer) = buffer.flatten() else { return };
        match parts.iter().try_for_each(|part| buffer.append(part)) {
            Some(()) => lane.messages.push_back(buffer),
            None => self.pool.give_back(buffer),
        }
    }

    pub(super) fn drop_messages(&mut self, id: LaneId) {
        self.lanes[id.0].messages.drain(..).for_each(|buffer| self.pool.give_back(buffer));
    }

    /// Starts as much of a lane's work as the provider takes now. The rest follows by itself.
    pub(super) fn push(&mut self, id: LaneId) {
        self.active = Instant::now();
        self.keep_awake(id);
        self.serve(id);
    }

    /// A target with no descriptor to sleep on polls less and less often while it sees nothing
    /// happen, and it does not see reads and writes. So a message that says nothing goes with them.
    fn keep_awake(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id.0];
        if !self.signals && lane.last_message.is_none_or(|at| self.active > at + KEEP_AWAKE_PERIOD)
        {
            lane.last_message = Some(self.active);
            if lane.messages.is_empty() {
                self.queue(id, &[&[0]]);
            }
        }
    }

    fn serve(&mut self, id: LaneId) {
        self.start_messages(id);
        self.start_accesses(id);
        let lane = &mut self.lanes[id.0];
        if lane.is_waiting() && !std::mem::replace(&mut lane.is_listed, true) {
            self.listed.push_back(id);
        }
    }

    fn start_messages(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id.0];
        while let Some(buffer) = lane.messages.pop_front() {
            // SAFETY: the buffer is from the pool, and stays in `posted` until it completes.
            match unsafe { self.endpoint.post(Verb::Send(lane.destination), buffer.local()) } {
                Ok(()) => {
                    lane.sending += 1;
                    self.posted.insert(buffer.id(), (buffer, Purpose::Send(id)));
                }
                Err(PostError::Busy) if !lane.peer.is_gone() => {
                    return lane.messages.push_front(buffer);
                }
                // The stream above repairs a loss, or times out.
                Err(_) => self.pool.give_back(buffer),
            }
        }
    }

    fn start_accesses(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id.0];
        while !lane.is_over() {
            let Some(access) = lane.next() else { return };
            let (verb, buffer, after) = match access {
                Transfer::Write(to, buffer) => (Verb::Write(lane.destination, to), buffer, None),
                Transfer::Read { from, len, after } => {
                    let Some(mut buffer) = self.pool.take(len) else {
                        lane.put_back(access);
                        if lane.starved_since.get_or_insert_with(Instant::now).elapsed()
                            < self.timeout
                        {
                            return;
                        }
                        break;
                    };
                    lane.starved_since = None;
                    buffer.resize(len);
                    (Verb::Read(lane.destination, from), buffer, Some(after))
                }
            };
            // SAFETY: the buffer is from the pool, and stays in `posted` until it completes.
            match (unsafe { self.endpoint.post(verb, buffer.local()) }, verb, after) {
                (Ok(()), ..) => {
                    let ticket = lane.start(verb, &buffer);
                    self.posted.insert(buffer.id(), (buffer, Purpose::Transfer(id, ticket)));
                }
                (Err(PostError::Busy), Verb::Write(_, to), _) => {
                    return lane.put_back(Transfer::Write(to, buffer));
                }
                (Err(PostError::Busy), Verb::Read(_, from), Some(after)) => {
                    lane.put_back(Transfer::Read { from, len: buffer.len(), after });
                    return self.pool.give_back(buffer);
                }
                _ => {
                    self.pool.give_back(buffer);
                    break;
                }
            }
        }
        self.has_news |= lane.break_off(&mut self.pool);
    }

    fn post_receives(&mut self) {
        while let Some(mut buffer) = self.unposted.pop() {
            buffer.resize(pool::SMALLEST);
            // SAFETY: the buffer is from the pool, and stays in `posted` until it completes.
            if unsafe { self.endpoint.post(Verb::Receive, buffer.local()) }.is_err() {
                return self.unposted.push(buffer);
            }
            self.posted.insert(buffer.id(), (buffer, Purpose::Receive));
        }
    }

    /// Lets the provider work. Returns whether a message came, or an access landed or failed.
    pub(super) fn progress(&mut self) -> bool {
        self.post_receives();
        let mut completions = std::mem::take(&mut self.completions);
        loop {
            let before = completions.len();
            self.endpoint.poll(&mut completions);
            if completions.len() < before + BATCH {
                break;
            }
        }
        let happened = completions.drain(..).fold(false, |any, it| self.complete(it) | any);
        self.completions = completions;
        if happened {
            (self.active, self.refusals) = (Instant::now(), 0);
        }
        for _ in 0..self.listed.len() {
            let Some(id) = self.listed.pop_front() else { break };
            self.lanes[id.0].is_listed = false;
            if happened {
                self.keep_awake(id);
            }
            self.serve(id);
        }
        happened | std::mem::take(&mut self.has_news)
    }

    fn complete(&mut self, Completion { buffer, len }: Completion) -> bool {
        // Providers also report errors that belong to no operation.
        let Some((mut buffer, purpose)) = self.posted.remove(&buffer) else { return false };
        match (purpose, len) {
            (Purpose::Receive, Some(len)) => {
                buffer.resize(len);
                self.arrived.push_back(buffer);
            }
            (Purpose::Receive, None) => self.unposted.push(buffer),
            (Purpose::Send(id), _) => {
                self.lanes[id.0].sending -= 1;
                self.pool.give_back(buffer);
                return false;
            }
            (Purpose::Transfer(id, ticket), _) => {
                let lane = &mut self.lanes[id.0];
                if len.is_none() {
                    lane.break_off(&mut self.pool);
                }
                lane.complete(ticket, &buffer);
                self.pool.give_back(buffer);
            }
        }
        true
    }

    /// Copies the next message into `out`, which holds [`pool::SMALLEST`], and gives its length.
    pub(super) fn receive(&mut self, out: &mut [u8]) -> Option<usize> {
        let buffer = self.arrived.pop_front()?;
        let len = buffer.len();
        buffer.read(&mut out[..len]);
        self.unposted.push(buffer);
        Some(len)
    }

    /// How long the service thread may sleep, on the provider's descriptor if there is one.
    pub(super) fn nap(&mut self) -> Duration {
        self.post_receives();
        if self.signals {
            if self.endpoint.arm() {
                self.refusals = 0;
                // Nothing signals that a connection is made, or that a queue has room again.
                if self.listed.is_empty() && self.unposted.is_empty() {
                    return NAP_WHEN_ARMED;
                }
            } else if self.refusals < MOST_REFUSALS {
                self.refusals += 1;
                return Duration::ZERO;
            }
        }
        nap(self.active.elapsed())
    }
}

impl Drop for Traffic {
    /// Buffers that are bound to the endpoint lose their registration before it closes, so the
    /// provider must be done with them. If it is not, all of it stays until the process ends.
    fn drop(&mut self) {
        if !self.endpoint.binds_memory() {
            return;
        }
        self.posted.values().for_each(|(buffer, _)| self.endpoint.cancel(buffer.local()));
        // Each read gives at most one cancelled operation.
        for _ in 0..2 * self.posted.len() {
            self.endpoint.poll(&mut self.completions);
        }
        self.completions.iter().for_each(|it| drop(self.posted.remove(&it.buffer)));
        if !self.posted.is_empty() {
            std::mem::forget(std::mem::take(&mut self.posted));
        }
    }
}
