//! The sending side: it gathers small calls into a batch for each rank, and keeps their order.
//!
//! A rank's lane is *open* from when a call waits there until a flush has emptied it. A message goes
//! straight to the channel only once nothing waits before it.
//!
//! A receiver may be full of messages that it takes only after a wait for active ones. So what such
//! a wait needs is sent *urgently*, past its limit.

use std::{mem, sync::Arc};

use farside_runtime::{Error, Result, error::argument};
use parking_lot::Mutex;

use super::{
    batch::{self, Writer},
    flusher,
    queue::Queue,
    wire::{Label, MAX_BATCHED, MAX_HANDLERS, Phase, UNUSED_TAG},
};
use crate::{
    Endpoint, Target,
    messages::channel::{Channel, Filter, Kind},
};

/// 8 KiB, which is within a fragment of every ring.
const BATCH_WORDS: usize = 2048;

/// Who sends, which decides what a failure does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// It gets the error, and can try again.
    Program,
    /// A handler or the library, which cannot: its message waits until it can be sent.
    Handler,
}

#[derive(Debug)]
pub(super) struct Aggregator {
    channel: Arc<Channel>,
    peers: Box<[Peer]>,
    /// The ranks whose lanes are open.
    open: Vec<usize>,
    /// The encoded descriptions of this rank's handlers, and how many they are.
    table: Vec<u8>,
    handlers: u32,
    phase: Phase,
    /// Whether the next call is likely to have no company, so that waiting would only delay it.
    pub(super) is_alone: bool,
    /// How many calls and answers have been accepted.
    pub(super) sent: u64,
}

#[derive(Debug, Default)]
struct Peer {
    /// How many of this rank's handlers it has been told of.
    described: u32,
    lane: Option<Box<Lane>>,
}

#[derive(Debug)]
struct Lane {
    writer: Writer,
    queue: Arc<Mutex<Queue>>,
    /// Whether it holds an answer, or a call whose answer is awaited.
    is_urgent: bool,
}

impl Aggregator {
    pub(super) fn new(channel: Arc<Channel>) -> Self {
        Self {
            peers: (0..channel.group.size()).map(|_| Peer::default()).collect(),
            channel,
            open: Vec::new(),
            table: Vec::new(),
            handlers: 0,
            phase: Phase::default(),
            is_alone: true,
            sent: 0,
        }
    }

    /// Notes the encoded description of the next handler.
    pub(super) fn add_handler(&mut self, description: &[u8]) {
        self.table.extend(description);
        self.handlers += 1;
    }

    /// Accepts a call or an answer, unless it gives an error.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub(super) fn submit(
        &mut self,
        rank: usize,
        label: Label,
        bytes: &[u8],
        origin: Origin,
    ) -> Result<()> {
        if !self.push(rank, label, bytes) {
            self.submit_slowly(rank, label, bytes, origin)?;
        }
        if label.is_answer() {
            self.urge(rank);
        }
        self.sent += 1;
        Ok(())
    }

    /// Has the next flush send what waits for `rank`, even if that is full.
    #[inline(always)]
    pub(super) fn urge(&mut self, rank: usize) {
        if let Some(lane) = &mut self.peers[rank].lane {
            lane.is_urgent = lane.writer.is_open();
        }
    }

    /// Sends each rank the oldest message that it has refused.
    #[track_caller]
    pub(super) fn send_oldest_urgently(&self) -> Result<()> {
        for lane in self.open.iter().filter_map(|&rank| self.peers[rank].lane.as_ref()) {
            lane.queue.lock().send_urgently(1)?;
        }
        Ok(())
    }

    /// Like [`Aggregator::submit`], for a call that must have been sent when this returns.
    #[inline]
    #[track_caller]
    pub(super) fn submit_now(&mut self, rank: usize, label: Label, bytes: &[u8]) -> Result<()> {
        self.describe(rank, label, Origin::Program)?;
        self.send(rank, label, bytes, Origin::Program)?;
        self.sent += 1;
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn push(&mut self, rank: usize, label: Label, bytes: &[u8]) -> bool {
        let Some(Peer { described, lane: Some(lane) }) = self.peers.get_mut(rank) else {
            return false;
        };
        label.handler().is_none_or(|number| number < *described)
            && bytes.len() <= MAX_BATCHED
            && lane.writer.push(label.header(bytes.len()), bytes)
    }

    #[inline(never)]
    #[track_caller]
    fn submit_slowly(
        &mut self,
        rank: usize,
        label: Label,
        bytes: &[u8],
        origin: Origin,
    ) -> Result<()> {
        self.describe(rank, label, origin)?;
        // Nobody is left to want it, and a send would blame a loss that the program does not see.
        if label.is_answer() && self.channel.is_gone(rank) {
            return Ok(());
        }
        // The checker must see each call where it is made.
        let is_checked = self.channel.observer.is_some();
        if mem::take(&mut self.is_alone) || bytes.len() > MAX_BATCHED || is_checked {
            return self.send(rank, label, bytes, origin);
        }
        match self.send_waiting(rank) {
            Err(error) if !is_passing(&error, origin, bytes) => return Err(error),
            Ok(true) if origin == Origin::Program => self.empty_rings(),
            _ => {}
        }
        let is_added = self.reopen(rank)?.writer.push(label.header(bytes.len()), bytes);
        debug_assert!(is_added, "an empty batch has room for any record");
        Ok(())
    }

    /// Sends this rank's table ahead of the first call that needs it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn describe(&mut self, rank: usize, label: Label, origin: Origin) -> Result<()> {
        self.channel.group.check(rank)?;
        match label.handler() {
            Some(number) if number >= self.peers[rank].described => {
                self.send_table(rank, number, origin)
            }
            _ => Ok(()),
        }
    }

    #[cold]
    #[track_caller]
    fn send_table(&mut self, rank: usize, number: u32, origin: Origin) -> Result<()> {
        if number >= MAX_HANDLERS {
            return Err(argument(format!("a channel can have at most {MAX_HANDLERS} handlers")));
        } else if self.peers[rank].described < self.handlers {
            self.send(rank, Label::Table, &self.table.clone(), origin)?;
            self.peers[rank].described = self.handlers.min(MAX_HANDLERS);
        }
        Ok(())
    }

    /// Sends a message of its own, behind all that waits for `rank`.
    #[inline]
    #[track_caller]
    fn send(&mut self, rank: usize, label: Label, bytes: &[u8], origin: Origin) -> Result<()> {
        let tag = label.tag(self.phase);
        let sent = match self.send_waiting(rank) {
            Ok(_) => self.channel.send(Kind::Active, rank, tag, bytes.into()),
            Err(error) => Err(error),
        };
        match sent {
            Err(error) if is_passing(&error, origin, bytes) => {
                self.reopen(rank)?.queue.lock().push(tag, bytes.to_vec());
                Ok(())
            }
            sent => sent,
        }
    }

    /// Returns whether the lane is open.
    #[inline]
    #[track_caller]
    fn send_waiting(&self, rank: usize) -> Result<bool> {
        match &self.peers[rank].lane {
            Some(lane) if lane.writer.is_open() => lane.queue.lock().send().map(|()| true),
            _ => Ok(false),
        }
    }

    /// Starts a new batch, behind all that waits.
    fn reopen(&mut self, rank: usize) -> Result<&mut Lane> {
        let lane = self.peers[rank].lane.get_or_insert_with(|| {
            let (writer, reader) = batch::pair(BATCH_WORDS);
            let queue = Arc::new(Queue::new(self.channel.clone(), rank, reader).into());
            Box::new(Lane { writer, queue, is_urgent: false })
        });
        let mut queue = lane.queue.lock();
        flusher::watch(&lane.queue, &mut queue)?;
        if !mem::replace(&mut queue.is_open, true) {
            self.open.push(rank);
        }
        queue.seal();
        queue.phase = self.phase;
        lane.writer.open(&mut queue.batch);
        drop(queue);
        Ok(lane)
    }

    /// Moves what has arrived to the unexpected queue, by looking for a message that is not there.
    /// Ranks that all send at once then need not wait for each other's progress threads.
    #[track_caller]
    fn empty_rings(&self) {
        let absent = Filter { kind: Kind::Active, rank: None, tag: Some(UNUSED_TAG) };
        // The next receive meets any error again.
        let _ = self.channel.try_receive(absent, Target::peek());
    }

    #[inline(always)]
    pub(super) fn has_open_lanes(&self) -> bool {
        !self.open.is_empty()
    }

    /// Sends all that waits, and gives the first error that `matters` for its rank. Calls that could
    /// not be sent stay, unless that error says that their receiver is lost.
    #[inline(always)]
    #[track_caller]
    pub(super) fn flush(&mut self, matters: impl Fn(usize, &Error) -> bool) -> Result<()> {
        self.is_alone = true;
        if self.open.is_empty() { Ok(()) } else { self.flush_lanes(&matters) }
    }

    #[track_caller]
    fn flush_lanes(&mut self, matters: &dyn Fn(usize, &Error) -> bool) -> Result<()> {
        let (mut result, mut kept) = (Ok(()), 0);
        for at in 0..self.open.len() {
            let rank = self.open[at];
            let Some(lane) = &mut self.peers[rank].lane else { continue };
            let mut queue = lane.queue.lock();
            let is_wanted = |error: &_| result.is_ok() && matters(rank, error);
            let skips = queue.is_receiver_gone() && !is_wanted(&Error::PeerLost { rank });
            let mut sent = if skips { Ok(()) } else { queue.send() };
            if lane.is_urgent && matches!(sent, Err(Error::Full { .. })) {
                sent = queue.send_urgently(usize::MAX);
            }
            if let Err(error) = sent
                && is_wanted(&error)
            {
                if matches!(error, Error::PeerLost { .. }) {
                    queue.discard();
                }
                result = Err(error);
            }
            if queue.is_empty() {
                (queue.is_open, lane.is_urgent) = (false, false);
                lane.writer.close();
            } else {
                self.open[kept] = rank;
                kept += 1;
            }
        }
        self.open.truncate(kept);
        result
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    pub(super) fn begin_next_phase(&mut self) {
        self.phase = self.phase.next();
        for lane in self.open.iter().filter_map(|&rank| self.peers[rank].lane.as_ref()) {
            let mut queue = lane.queue.lock();
            queue.seal();
            queue.phase = self.phase;
        }
    }
}

/// Whether a message that met this error is kept, to be sent later.
#[cold]
fn is_passing(error: &Error, origin: Origin, bytes: &[u8]) -> bool {
    origin == Origin::Handler
        && match error {
            // No receiver ever has room for a message above the limit.
            Error::Full { .. } => Endpoint::limit_from_env().is_ok_and(|it| bytes.len() < it),
            error => !matches!(error, Error::PeerLost { .. }),
        }
}

impl Drop for Aggregator {
    fn drop(&mut self) {
        if flusher::is_forked() {
            return;
        }
        for lane in self.peers.iter().filter_map(|peer| peer.lane.as_ref()) {
            let mut queue = lane.queue.lock();
            queue.send_last();
            flusher::forget(&mut queue);
        }
    }
}
