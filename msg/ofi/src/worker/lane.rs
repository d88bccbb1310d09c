//! The transmit operations to one peer, from their start until the peer has acknowledged them.
//!
//! The core fails a send whose receiver is full, and goes on with the next. libfabric promises to
//! keep the order. So the core gets only the oldest, and the rest stay in a backlog. A message that
//! is refused is [deferred](super::deferral), or else tried again while requests pass it.

use std::{
    borrow::Cow,
    collections::VecDeque,
    mem,
    time::{Duration, Instant},
};

use farside_dsm::Departure;
use farside_msg::{Contact, Envelope, Error, Start};
use rustc_hash::FxHashMap;

use super::{
    Worker,
    answer::Answers,
    requests::{Purpose, Token},
};
use crate::{
    abi::*,
    buffer::Source,
    completions::Operation,
    error::{Errno, Result, require},
    protocol::{CONFIRMED, Header},
    server::Tally,
};

/// How long a receiver that is full gets to make room.
const RETRY: Duration = Duration::from_millis(1);
/// A refusal that lasts this long gives a warning.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Lane {
    pub(super) peer: Contact,
    pub(super) backlog: VecDeque<Transmit>,
    /// The messages that wait to be fetched, by their numbers.
    pub(super) deferred: FxHashMap<u64, Transmit>,
    /// The lengths and the remote data of those that the peer has deferred.
    pub(super) described: FxHashMap<u64, Envelope>,
    pub(super) answers: Answers,
    /// Since when the oldest message has been refused.
    refused_since: Option<Instant>,
    has_warned: bool,
    /// How many [`CONFIRMED`] messages have come from the peer.
    pub(super) taken: u64,
    /// How many to the peer have completed.
    confirmed: u64,
    /// How many it had got when it closed.
    pub(super) delivered: Option<u64>,
    oldest: Oldest,
    /// Those that have been sent, and wait for an acknowledgement.
    unacknowledged: VecDeque<Operation>,
    /// The acknowledgement of the oldest in the backlog, if it came before the core's report.
    early: Option<Result>,
    /// How many reads and fetches wait for a reply.
    pub(super) fetches: usize,
    /// The peer has owed an answer since the attendant last looked, and has given none.
    pub(super) is_silent: bool,
    /// It is final, as acknowledgements would no longer line up.
    failure: Option<Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Oldest {
    Unstarted,
    Started(Token),
    Refused,
}

#[derive(Clone, Copy)]
struct Failure {
    errno: Errno,
    /// The peer exited, so it had all the messages that it wanted.
    is_orderly: bool,
}

pub(super) struct Transmit {
    pub(super) header: Header,
    pub(super) bytes: Cow<'static, [u8]>,
    pub(super) then: Then,
}

/// What follows once a message has been sent.
#[derive(Clone, Copy)]
pub(super) enum Then {
    /// Another request, or the receive of a reply, stands for the operation.
    Nothing,
    Complete(Operation),
    /// A flush is sent, whose acknowledgement completes the operation.
    Flush(Operation),
    Acknowledgement(Operation),
}

impl Then {
    pub(super) fn operation(self) -> Option<Operation> {
        match self {
            Self::Nothing => None,
            Self::Complete(it) | Self::Flush(it) | Self::Acknowledgement(it) => Some(it),
        }
    }
}

impl Lane {
    pub(super) fn new(peer: Contact) -> Self {
        let (backlog, unacknowledged, early, fetches, is_silent, failure) = Default::default();
        let oldest = Oldest::Unstarted;
        let (deferred, described, answers, refused_since, has_warned) = Default::default();
        Self {
            peer,
            deferred,
            described,
            answers,
            refused_since,
            has_warned,
            taken: 0,
            confirmed: 0,
            delivered: None,
            backlog,
            oldest,
            unacknowledged,
            early,
            fetches,
            is_silent,
            failure,
        }
    }
}

impl Worker {
    /// Sends one of the program's messages. `flags` give the level of its completion.
    #[inline]
    pub(crate) fn send(
        &mut self,
        to: u64,
        (mut header, source): (Header, Source<'_>),
        (operation, flags): (Operation, u64),
    ) -> Result {
        let peer = self.peer_with_room(to)?;
        self.traffic.iter_mut().for_each(|it| it.sent.add(source.bytes().len()));
        self.has_just_sent = true;
        let then = match flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE) {
            0 => Then::Complete(operation),
            _ => {
                header.kind = CONFIRMED;
                Then::Flush(operation)
            }
        };
        self.transmit(peer, header, source, then);
        Ok(())
    }

    #[inline]
    pub(super) fn peer_with_room(&mut self, address: u64) -> Result<Contact> {
        let peer = self.peers.contact(&self.core, address)?;
        require(self.peers.lane(peer).backlog.len() < self.attributes.backlog, FI_EAGAIN)?;
        Ok(peer)
    }

    #[inline]
    pub(super) fn transmit(
        &mut self,
        peer: Contact,
        header: Header,
        source: Source<'_>,
        then: Then,
    ) {
        let lane = self.peers.lane(peer);
        if lane.backlog.is_empty()
            && lane.failure.is_none()
            && self.core.send_fast(&header.outgoing(peer, source.bytes()))
        {
            self.follow_up(peer, then);
        } else {
            lane.backlog.push_back(Transmit { header, bytes: source.keep(), then });
        }
        if !self.peers.lane(peer).backlog.is_empty() {
            self.advance(peer);
        }
    }

    /// Starts the sends in a peer's backlog, until one has to wait.
    pub(super) fn advance(&mut self, peer: Contact) {
        loop {
            let lane = self.peers.lane(peer);
            if lane.failure.is_some() {
                return self.failed.push(peer);
            }
            let next = lane.backlog.front().filter(|_| lane.oldest == Oldest::Unstarted);
            let Some(Transmit { header, bytes, .. }) = next else { return };
            let token = self.requests.next_token();
            let mut message = header.outgoing(peer, bytes);
            // Its receive may be posted. The pause before each retry keeps the receiver from a flood.
            message.is_urgent |= lane.refused_since.is_some() && !header.can_be_deferred();
            // SAFETY: the bytes do not move with the backlog, and leave it only once the request
            // has ended or has been cancelled.
            let started = unsafe { self.core.start_send(&message, Start::Awaited) };
            match started.map(|request| self.requests.add(request, Purpose::Transmit(peer))) {
                Ok(None) => return lane.oldest = Oldest::Started(token),
                ended => self.finish_oldest(peer, ended.map(drop)),
            }
        }
    }

    pub(super) fn finish_oldest(&mut self, peer: Contact, result: farside_msg::Result<()>) {
        let lane = self.peers.lane(peer);
        lane.oldest = Oldest::Unstarted;
        match result {
            Ok(()) => {
                let Some(sent) = lane.backlog.pop_front() else { return };
                lane.refused_since.take_if(|_| !sent.header.is_request());
                self.follow_up(peer, sent.then);
            }
            Err(Error::Full { .. }) => self.note_refusal(peer),
            Err(error) => self.fail_lane(peer, error.into()),
        }
    }

    #[cold]
    fn note_refusal(&mut self, peer: Contact) {
        if self.defer_oldest(peer) {
            return self.peers.lane(peer).refused_since = None;
        }
        let lane = self.peers.lane(peer);
        lane.oldest = Oldest::Refused;
        let has_lasted = lane.refused_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE;
        if has_lasted && !mem::replace(&mut lane.has_warned, true) {
            farside_dsm::warn(format_args!(
                "sends to node {} have waited for {PATIENCE:?}, as it has no room for more \
                 unreceived messages; receive them sooner, or raise FARSIDE_MESSAGE_LIMIT there",
                self.core.address(peer).node()
            ));
        }
        self.retry_after(peer, RETRY);
    }

    pub(super) fn retry_after(&mut self, peer: Contact, pause: Duration) {
        self.refused.push((peer, Instant::now() + pause));
    }

    #[inline]
    fn follow_up(&mut self, peer: Contact, then: Then) {
        match then {
            Then::Nothing => {}
            Then::Complete(operation) => self.completions.finish(operation, Ok(())),
            Then::Flush(operation) => {
                let (header, then) = (Header::FLUSH, Then::Acknowledgement(operation));
                let flush = Transmit { header, bytes: Cow::Borrowed(&[]), then };
                self.peers.lane(peer).backlog.push_front(flush);
            }
            Then::Acknowledgement(operation) => {
                let lane = self.peers.lane(peer);
                self.unpolled += 1;
                match lane.early.take() {
                    Some(result) => {
                        lane.confirmed += u64::from(operation.kind & FI_SEND != 0);
                        self.completions.finish(operation, result);
                    }
                    None => lane.unacknowledged.push_back(operation),
                }
            }
        }
    }

    pub(super) fn note_acknowledgement(&mut self, peer: Contact, tally: Tally) {
        let lane = self.peers.lane(peer);
        lane.is_silent = false;
        for result in (0..tally.successes).map(|_| Ok(())).chain(tally.failure.map(Err)) {
            let Some(operation) = lane.unacknowledged.pop_front() else {
                return lane.early = (lane.oldest != Oldest::Unstarted).then_some(result);
            };
            lane.confirmed += u64::from(operation.kind & FI_SEND != 0);
            self.completions.finish(operation, result);
        }
    }

    #[cold]
    pub(super) fn retry_refused(&mut self) {
        let now = Instant::now();
        let due: Vec<_> = self.refused.extract_if(.., |&mut (_, at)| at <= now).collect();
        for (peer, _) in due {
            self.retry_answers(peer);
            let lane = self.peers.lane(peer);
            if lane.oldest == Oldest::Refused {
                lane.oldest = Oldest::Unstarted;
                // No order is promised between messages and requests.
                lane.backlog.make_contiguous().sort_by_key(|it| !it.header.is_request());
                self.advance(peer);
            }
        }
    }

    #[cold]
    pub(super) fn note_departures(&mut self) {
        let peers = self.peers.lanes().filter(|lane| lane.failure.is_none()).map(|lane| lane.peer);
        let gone: Vec<_> = peers.filter(|&peer| self.core.is_gone(peer)).collect();
        gone.into_iter().for_each(|peer| self.fail_lane(peer, Errno(FI_ECONNRESET)));
    }

    /// The peers that have owed an answer since the last call, and have given none.
    pub(crate) fn silent_peers(&mut self) -> Vec<Contact> {
        let is_silent = |lane: &mut Lane| {
            let owes = lane.fetches > 0
                || !lane.unacknowledged.is_empty()
                || lane.refused_since.is_some() && !lane.backlog.is_empty()
                || !lane.deferred.is_empty()
                || lane.answers.are_held_up();
            (mem::replace(&mut lane.is_silent, owes) && owes).then_some(lane.peer)
        };
        self.peers.lanes_mut().filter_map(is_silent).collect()
    }

    pub(crate) fn note_closed(&mut self, peer: Contact) {
        self.peers.lane(peer).answers.is_closed = true;
        self.fail_lane(peer, Errno(FI_ESHUTDOWN));
    }

    /// Its operations fail in the next poll.
    #[cold]
    fn fail_lane(&mut self, peer: Contact, errno: Errno) {
        let node = || self.core.node().peer(self.core.address(peer));
        let has_left =
            || node().is_ok_and(|it| matches!(it.departure(), Some(Departure::Left { .. })));
        let is_orderly = self.core.is_gone(peer) && has_left();
        self.peers.lane(peer).failure.get_or_insert(Failure { errno, is_orderly });
        self.failed.push(peer);
    }

    #[cold]
    pub(super) fn fail_operations(&mut self, peer: Contact) {
        let lane = self.peers.lane(peer);
        let Some(Failure { errno, is_orderly }) = lane.failure else { return };
        if let Oldest::Started(token) = lane.oldest {
            let recalled = self.requests.recall(&self.core, token).map(|request| request.finish());
            // If it has just ended, its report brings the lane here again.
            let Some(result) = recalled else { return };
            self.requests.remove(token);
            if matches!(result, Ok(farside_msg::Completion::Done)) {
                self.finish_oldest(peer, Ok(()));
            }
        }
        let lane = self.peers.lane(peer);
        lane.oldest = Oldest::Unstarted;
        let sent = lane.unacknowledged.drain(..).map(Then::Acknowledgement);
        let unsent = lane.deferred.drain().map(|(_, it)| it).chain(lane.backlog.drain(..));
        for then in sent.chain(unsent.map(|transmit| transmit.then)) {
            let Some(operation) = then.operation() else { continue };
            // A receiver may close between a message and its flush.
            let is_flush =
                matches!(then, Then::Acknowledgement(_)) && operation.kind & FI_SEND != 0;
            lane.confirmed += u64::from(is_flush);
            let is_done = is_flush && lane.delivered.map_or(is_orderly, |it| lane.confirmed <= it);
            self.completions.finish(operation, require(is_done, errno.0));
        }
        self.fail_fetches(peer, errno);
    }
}
