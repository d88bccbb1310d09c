//! What is on its way to one peer.
//!
//! Reads and writes are numbered, and start in that order as far as the window allows. They may
//! complete in any order, so a waiter asks whether all up to its own have. They may land in any
//! order too, so a write waits while an earlier one to the same bytes is under way.

use std::{collections::VecDeque, time::Instant};

use super::{
    endpoint::{PeerHandle, RmaAddress, Verb},
    pool::{Buffer, Pool},
};
use crate::{
    Peer,
    transport::rma::{Sink, Ticket},
};

/// The most reads and writes that a peer has under way, and the most that their buffers hold. As
/// much again may wait to be written.
const WINDOW: Load = Load { count: 64, bytes: 1 << 20 };
/// Twice a stream's window. Later ones are dropped.
pub(super) const MOST_MESSAGES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LaneId(pub(super) usize);

/// A read or a write that has not started.
#[derive(Debug)]
pub(super) enum Transfer {
    Write(RmaAddress, Buffer),
    /// Providers may reorder, so it starts only once the writes up to `after` have landed.
    Read {
        from: RmaAddress,
        len: usize,
        after: Ticket,
    },
}

#[derive(Clone, Copy, Debug, Default)]
struct Load {
    count: usize,
    bytes: usize,
}

impl Load {
    fn has_room(self) -> bool {
        self.count < WINDOW.count && self.bytes < WINDOW.bytes
    }

    fn add(&mut self, buffer: &Buffer) {
        (self.count, self.bytes) = (self.count + 1, self.bytes + buffer.capacity());
    }

    fn remove(&mut self, buffer: &Buffer) {
        (self.count, self.bytes) = (self.count - 1, self.bytes - buffer.capacity());
    }
}

#[derive(Debug)]
enum TransferState {
    Open(Option<Sink>),
    Landed,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) destination: PeerHandle,
    pub(super) peer: Peer,
    /// Those that the provider has yet to accept.
    pub(super) messages: VecDeque<Buffer>,
    /// The count of those that the provider has accepted and not completed.
    pub(super) sending: usize,
    /// Since when the next read has lacked a buffer.
    pub(super) starved_since: Option<Instant>,
    pub(super) last_message: Option<Instant>,
    /// It is in the list of lanes with something to start.
    pub(super) is_listed: bool,
    /// An access has failed, so none counts as landed any more.
    is_broken: bool,
    landed: Ticket,
    /// One for each access after `landed`.
    states: VecDeque<TransferState>,
    /// The last of those accesses.
    waiting: VecDeque<Transfer>,
    staged: Load,
    started: Load,
    /// The writes that are under way, with their lengths.
    writing: Vec<(Ticket, RmaAddress, usize)>,
}

impl Lane {
    pub(super) fn new(destination: PeerHandle, peer: Peer) -> Self {
        Self {
            destination,
            peer,
            messages: VecDeque::new(),
            sending: 0,
            starved_since: None,
            last_message: None,
            is_listed: false,
            is_broken: false,
            landed: Ticket(0),
            states: VecDeque::new(),
            waiting: VecDeque::new(),
            staged: Load::default(),
            started: Load::default(),
            writing: Vec::new(),
        }
    }

    pub(super) fn ticket(&self) -> Ticket {
        Ticket(self.landed.0 + self.states.len() as u64)
    }

    pub(super) fn has_landed(&self, ticket: Ticket) -> bool {
        ticket <= self.landed
    }

    /// Whether nothing more will land.
    pub(super) fn is_over(&self) -> bool {
        self.is_broken || self.peer.is_gone()
    }

    pub(super) fn has_room_to_write(&self) -> bool {
        self.staged.has_room()
    }

    pub(super) fn has_room_to_send(&self) -> bool {
        self.messages.len() + self.sending < MOST_MESSAGES
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.messages.is_empty() || !self.waiting.is_empty()
    }

    /// Adds to the last write, if that has not started, ends at `to` and has room.
    pub(super) fn extend_write(&mut self, to: RmaAddress, data: &[u8], limit: usize) -> Option<()> {
        match self.waiting.back_mut()? {
            Transfer::Write(start, buffer)
                if start.plus(buffer.len()) == to && buffer.len() + data.len() <= limit =>
            {
                buffer.append(data)
            }
            _ => None,
        }
    }

    pub(super) fn write(&mut self, to: RmaAddress, buffer: Buffer) {
        self.staged.add(&buffer);
        self.waiting.push_back(Transfer::Write(to, buffer));
        self.states.push_back(TransferState::Open(None));
    }

    pub(super) fn read(&mut self, from: RmaAddress, sink: Sink, after: Ticket) {
        self.waiting.push_back(Transfer::Read { from, len: sink.len(), after });
        self.states.push_back(TransferState::Open(Some(sink)));
    }

    /// Takes the next access, if it may start. Follow with [`Lane::start`] or [`Lane::put_back`].
    pub(super) fn next(&mut self) -> Option<Transfer> {
        if !self.started.has_room() || self.is_early(self.waiting.front()?) {
            return None;
        }
        let access = self.waiting.pop_front()?;
        if let Transfer::Write(_, buffer) = &access {
            self.staged.remove(buffer);
        }
        Some(access)
    }

    fn is_early(&self, access: &Transfer) -> bool {
        match access {
            Transfer::Read { after, .. } => *after > self.landed,
            Transfer::Write(to, buffer) => self
                .writing
                .iter()
                .any(|&(_, other, len)| to.lies_in(other, len) || other.lies_in(*to, buffer.len())),
        }
    }

    pub(super) fn put_back(&mut self, access: Transfer) {
        if let Transfer::Write(_, buffer) = &access {
            self.staged.add(buffer);
        }
        self.waiting.push_front(access);
    }

    /// Returns the ticket whose last access this is.
    pub(super) fn start(&mut self, verb: Verb, buffer: &Buffer) -> Ticket {
        self.started.add(buffer);
        let ticket = Ticket(self.ticket().0 - self.waiting.len() as u64);
        if let Verb::Write(_, to) = verb {
            self.writing.push((ticket, to, buffer.len()));
        }
        ticket
    }

    pub(super) fn complete(&mut self, ticket: Ticket, buffer: &Buffer) {
        self.started.remove(buffer);
        self.writing.retain(|&(other, ..)| other != ticket);
        if self.is_broken {
            return;
        }
        let state = &mut self.states[(ticket.0 - self.landed.0 - 1) as usize];
        if let TransferState::Open(Some(mut sink)) = std::mem::replace(state, TransferState::Landed)
        {
            sink.take(sink.len()).and_then(|out| buffer.read(out));
        }
        while matches!(self.states.front(), Some(TransferState::Landed)) {
            self.states.pop_front();
            self.landed.0 += 1;
        }
    }

    /// After this, the reads that were made between the two tickets touch nothing of the caller's.
    pub(super) fn abandon(&mut self, before: Ticket, last: Ticket) {
        let [from, to] = [before, last].map(|it| it.0.saturating_sub(self.landed.0) as usize);
        for state in self.states.range_mut(from..to) {
            if let TransferState::Open(sink) = state {
                *sink = None;
            }
        }
    }

    /// Gives up every access for good. Returns whether that is news.
    pub(super) fn break_off(&mut self, pool: &mut Pool) -> bool {
        self.staged = Load::default();
        for access in std::mem::take(&mut self.waiting) {
            if let Transfer::Write(_, buffer) = access {
                pool.give_back(buffer);
            }
        }
        !std::mem::replace(&mut self.is_broken, true)
    }
}
