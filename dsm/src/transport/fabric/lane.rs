//! What is on its way to one peer.
//!
//! Reads and writes are numbered, and start in that order as far as the window allows. They may
//! complete in any order, so a waiter asks whether all up to its own have. They may land in any
//! order too, so a write waits while an earlier one to the same bytes is under way.

use std::{collections::VecDeque, ptr::NonNull, time::Instant};

use super::{
    endpoint::{Destination, Spot, Verb},
    pool::{Buffer, Pool},
};
use crate::{Peer, transport::rma::Ticket};

/// The most reads and writes that a peer has under way, and the most that their buffers hold. As
/// much again may wait to be written.
const WINDOW: Load = Load { count: 64, bytes: 1 << 20 };
/// Twice a stream's window. Later ones are dropped.
pub(super) const MOST_MESSAGES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LaneId(pub(super) usize);

/// Where a read's bytes go.
#[derive(Debug)]
pub(super) struct Sink(NonNull<[u8]>);

// SAFETY: it stands for a `&mut [u8]`.
unsafe impl Send for Sink {}

impl Sink {
    /// # Safety
    /// Nothing else may use or free `out` until its read has landed or is abandoned.
    pub(super) unsafe fn new(out: NonNull<[u8]>) -> Self {
        Self(out)
    }

    fn fill(mut self, buffer: &Buffer) {
        // SAFETY: by the promise made to `new`, the bytes are alive and ours alone.
        buffer.read(unsafe { self.0.as_mut() });
    }
}

/// A read or a write that has not started.
#[derive(Debug)]
pub(super) enum Access {
    Write(Spot, Buffer),
    /// Providers may reorder, so it starts only once the writes up to `after` have landed.
    Read {
        from: Spot,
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
enum Fate {
    Open(Option<Sink>),
    Landed,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) destination: Destination,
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
    fates: VecDeque<Fate>,
    /// The last of those accesses.
    waiting: VecDeque<Access>,
    staged: Load,
    started: Load,
    /// The writes that are under way, with their lengths.
    writing: Vec<(Ticket, Spot, usize)>,
}

impl Lane {
    pub(super) fn new(destination: Destination, peer: Peer) -> Self {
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
            fates: VecDeque::new(),
            waiting: VecDeque::new(),
            staged: Load::default(),
            started: Load::default(),
            writing: Vec::new(),
        }
    }

    pub(super) fn ticket(&self) -> Ticket {
        Ticket(self.landed.0 + self.fates.len() as u64)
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
    pub(super) fn extend_write(&mut self, to: Spot, data: &[u8], limit: usize) -> Option<()> {
        match self.waiting.back_mut()? {
            Access::Write(start, buffer)
                if start.plus(buffer.len()) == to && buffer.len() + data.len() <= limit =>
            {
                buffer.append(data)
            }
            _ => None,
        }
    }

    pub(super) fn write(&mut self, to: Spot, buffer: Buffer) {
        self.staged.add(&buffer);
        self.waiting.push_back(Access::Write(to, buffer));
        self.fates.push_back(Fate::Open(None));
    }

    pub(super) fn read(&mut self, from: Spot, sink: Sink, after: Ticket) {
        self.waiting.push_back(Access::Read { from, len: sink.0.len(), after });
        self.fates.push_back(Fate::Open(Some(sink)));
    }

    /// Takes the next access, if it may start. Follow with [`Lane::start`] or [`Lane::put_back`].
    pub(super) fn next(&mut self) -> Option<Access> {
        if !self.started.has_room() || self.is_early(self.waiting.front()?) {
            return None;
        }
        let access = self.waiting.pop_front()?;
        if let Access::Write(_, buffer) = &access {
            self.staged.remove(buffer);
        }
        Some(access)
    }

    fn is_early(&self, access: &Access) -> bool {
        match access {
            Access::Read { after, .. } => *after > self.landed,
            Access::Write(to, buffer) => self
                .writing
                .iter()
                .any(|&(_, other, len)| to.lies_in(other, len) || other.lies_in(*to, buffer.len())),
        }
    }

    pub(super) fn put_back(&mut self, access: Access) {
        if let Access::Write(_, buffer) = &access {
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
        let fate = &mut self.fates[(ticket.0 - self.landed.0 - 1) as usize];
        if let Fate::Open(Some(sink)) = std::mem::replace(fate, Fate::Landed) {
            sink.fill(buffer);
        }
        while matches!(self.fates.front(), Some(Fate::Landed)) {
            self.fates.pop_front();
            self.landed.0 += 1;
        }
    }

    /// After this, the reads that were made between the two tickets touch nothing of the caller's.
    pub(super) fn abandon(&mut self, before: Ticket, last: Ticket) {
        let [from, to] = [before, last].map(|it| it.0.saturating_sub(self.landed.0) as usize);
        for fate in self.fates.range_mut(from..to) {
            if let Fate::Open(sink) = fate {
                *sink = None;
            }
        }
    }

    /// Gives up every access for good. Returns whether that is news.
    pub(super) fn break_off(&mut self, pool: &mut Pool) -> bool {
        self.staged = Load::default();
        for access in std::mem::take(&mut self.waiting) {
            if let Access::Write(_, buffer) = access {
                pool.give_back(buffer);
            }
        }
        !std::mem::replace(&mut self.is_broken, true)
    }
}
