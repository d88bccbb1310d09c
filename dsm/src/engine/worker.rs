//! Receives datagrams, has their frames applied, and runs the timers. One thread at a time runs it.

use std::{
    fmt, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Statistics,
    link::{Link, Reply},
    links::Links,
    revoke::Revocations,
    serve::{Parked, Server},
    stream::{self, MAX_BATCH_BYTES, Rejected, Shares, Stream, earliest},
};
use crate::{
    Departure, NodeId, Peer,
    memory::{Contender, Memory},
    table::{Serial, Table},
    transport::{
        driver::{Arrival, LinkId},
        rma::{LinkDown, Queue, Ticket},
    },
    warning::warn,
};

/// The most that one arrival holds.
const INBOX_BYTES: usize = 1 << 16;
/// How often a busy worker listens for events, and polls the interfaces that no link uses.
const SURVEY_PERIOD: Duration = Duration::from_micros(50);
/// For links that wait for a stripe.
const RETRY: Duration = Duration::from_millis(2);
/// A thread that waits has gone to sleep by then.
const DORMANT_AFTER: Duration = Duration::from_millis(2);
/// An interface may need several rounds to bring out one datagram.
const IDLE_ROUNDS: usize = 4;

pub(super) struct Worker {
    pub(super) links: Links,
    pub(super) revocations: Revocations,
    /// When a thread of the program last sent.
    pub(super) sent_at: Instant,
    /// Of the datagrams that no stream has counted.
    refused: Statistics,
    shares: Shares,
    table: Arc<Table>,
    /// The link of the last datagram, which is often that of the next.
    last_heard: Option<LinkId>,
    parked: Vec<Parked>,
    corks: Vec<Cork>,
    /// When to retry the links that wait for a stripe.
    retry_at: Option<Instant>,
    surveyed_at: Instant,
    received_at: Instant,
    inbox: Vec<u8>,
    /// Where records are opened.
    scratch: Vec<u8>,
}

/// Keeps a link's requests back until the native accesses that they must follow have landed.
struct Cork {
    link: LinkId,
    queue: Arc<dyn Queue>,
    ticket: Ticket,
}

impl Worker {
    pub(super) fn new(links: Links, table: Arc<Table>) -> Self {
        let now = Instant::now();
        Self {
            shares: Shares::new(links.settings.receive_window, now),
            links,
            revocations: Revocations::default(),
            sent_at: now,
            refused: Statistics::default(),
            table,
            last_heard: None,
            parked: Vec::new(),
            corks: Vec::new(),
            retry_at: None,
            surveyed_at: now,
            received_at: now,
            inbox: vec![0; INBOX_BYTES],
            scratch: vec![0; MAX_BATCH_BYTES],
        }
    }

    pub(super) fn statistics(&self) -> Statistics {
        let mut statistics = self.refused;
        self.links.iter().for_each(|link| link.stream.count_into(&mut statistics));
        statistics
    }

    /// Receives once and does what is due. Returns whether anything happened.
    pub(super) fn turn(&mut self) -> bool {
        let (mut happened, mut now) = (false, None);
        let count = self.links.interfaces.len();
        let in_use = self.links.interfaces.in_use();
        for interface in 0..in_use {
            happened |= self.receive(interface, &mut now);
        }
        let now = now.unwrap_or_else(Instant::now);
        if now >= self.surveyed_at + SURVEY_PERIOD {
            self.surveyed_at = now;
            for interface in 0..count {
                happened |= self.links.listen(interface, now);
                happened |= interface >= in_use && self.receive(interface, &mut Some(now));
            }
        }
        if happened {
            self.received_at = now;
        }
        if self.retry_at.is_some_and(|at| at <= now) {
            self.retry_deferred(now);
            happened = true;
        }
        happened |= !self.parked.is_empty() && self.retry_parked(now);
        happened | (self.links.interfaces.take_alarm(now) && self.run_timers(now))
    }

    /// Reads everything that has arrived, but does not chase a peer that keeps sending.
    pub(super) fn drain(&mut self) {
        for interface in 0..self.links.interfaces.len() {
            let rounds = match self.links.interfaces.attributes(interface).is_edge_triggered {
                // Each round reads every peer's ring, and three empty a full one.
                true => 3,
                // A buffer holds about four times as many small datagrams as full ones.
                false => 4 * self.links.settings.receive_window.max(1024),
            };
            let mut idle = 0;
            for _ in 0..rounds {
                idle = if self.receive(interface, &mut None) { 0 } else { idle + 1 };
                if idle == IDLE_ROUNDS {
                    break;
                }
            }
        }
    }

    /// For the service thread: arranges to be woken, and says how long the interfaces let it sleep.
    /// That is zero if something may have happened.
    pub(super) fn arm(&mut self) -> Option<Duration> {
        let (idle, mut limit) = (self.received_at.elapsed(), None);
        for nth in 0..self.links.interfaces.len() {
            limit = self.links.interfaces.lock(nth).arm(idle).into_iter().chain(limit).min();
            if self.links.interfaces.attributes(nth).is_edge_triggered
                && self.links.listen(nth, Instant::now()) | self.receive(nth, &mut None)
            {
                (self.received_at, limit) = (Instant::now(), Some(Duration::ZERO));
            }
        }
        limit
    }

    /// Whether all links are to peers that share memory, and are quiet. The service thread alone
    /// then listens, as polling would slow every wait on mapped memory.
    pub(super) fn is_dormant(&self) -> bool {
        self.surveyed_at > self.received_at.max(self.sent_at) + DORMANT_AFTER
            && self.links.iter().all(|link| link.transport == Some(crate::Transport::Shm))
    }

    /// When the next timer is due.
    pub(super) fn alarm(&self) -> Option<Instant> {
        earliest(self.links.interfaces.next_timer(), self.retry_at)
    }

    /// Makes one round of an interface. The clock is read into `now` once something has arrived.
    fn receive(&mut self, interface: usize, now: &mut Option<Instant>) -> bool {
        let mut happened = self.links.interfaces.lock(interface).progress();
        let (mut inbox, mut unanswered, mut recent) = (mem::take(&mut self.inbox), None, None);
        loop {
            let Some(arrival) = self.links.interfaces.lock(interface).receive(&mut inbox) else {
                break;
            };
            let (Arrival { bytes, from, has_more }, now) =
                (arrival, *now.get_or_insert_with(Instant::now));
            happened = true;
            if let Some(from) = from {
                self.links.welcome(&from);
            }
            let mut rest = &mut inbox[bytes];
            loop {
                let accepted = stream::first_unit(rest).and_then(|(node, len)| {
                    let unit = rest.split_off_mut(..len).unwrap_or_default();
                    self.accept(now, (interface, node), unit, &mut recent)
                });
                match accepted {
                    Ok(link) => {
                        if let Some(other) = unanswered.replace(link).filter(|&it| it != link) {
                            self.links.answer(other, interface, now, &mut self.shares);
                        }
                    }
                    Err(rejected @ (Rejected::Replayed | Rejected::Unproven)) => {
                        self.refused.count(rejected);
                    }
                    Err(rejected) => {
                        let keyring = self.links.keyring.as_mut();
                        let Some(len) = keyring.and_then(|it| it.read_introduction(rest)) else {
                            self.refused.count(rejected);
                            // A stranger's length does not say where the next datagram begins.
                            break;
                        };
                        rest = &mut rest[len..];
                    }
                }
                if rest.is_empty() {
                    break;
                }
            }
            if let Some(link) = unanswered.take_if(|_| !has_more) {
                self.links.answer(link, interface, now, &mut self.shares);
                recent = None;
            }
        }
        self.inbox = inbox;
        if let Some((link, now)) = unanswered.zip(*now) {
            self.links.answer(link, interface, now, &mut self.shares);
        }
        if happened && !self.corks.is_empty() {
            self.uncork();
        }
        happened
    }

    #[inline]
    fn accept(
        &mut self,
        now: Instant,
        (interface, node): (usize, NodeId),
        datagram: &mut [u8],
        recent: &mut Option<(Serial, Arc<Memory>)>,
    ) -> Result<LinkId, Rejected> {
        let last = self.last_heard.filter(|&id| self.links[id].peer.node() == node);
        let other = || {
            // The last link's segment may be reserved for it.
            *recent = None;
            self.links.find(node)
        };
        let id = match last.or_else(other) {
            Some(id) => id,
            None => self.links.admit(now, interface, node, datagram)?,
        };
        self.last_heard = Some(id);
        self.deliver(now, id, datagram, recent).map(|()| id)
    }

    /// Applies a datagram that claims to be from a link's peer.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        now: Instant,
        id: LinkId,
        datagram: &mut [u8],
        recent: &mut Option<(Serial, Arc<Memory>)>,
    ) -> Result<(), Rejected> {
        // If a peer that was given up on still lives, silence makes it give up too.
        if self.links[id].peer.has_failed() {
            return Err(Rejected::Replayed);
        }
        self.serve(now, id, recent, |server, stream, scratch| {
            stream.receive(now, datagram, scratch, |chunk| server.apply(chunk))
        })
    }

    /// Lets `feed` pass a link's chunks to a server, and acts on what they said.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serve<R>(
        &mut self,
        now: Instant,
        id: LinkId,
        recent: &mut Option<(Serial, Arc<Memory>)>,
        feed: impl FnOnce(&mut Server<'_>, &mut Stream, &mut [u8]) -> R,
    ) -> R {
        let contender = Contender::brief(self.links.settings.local.tag(), now);
        let mut guard = self.links[id].lock();
        let link = &mut *guard;
        let mut server = Server {
            now,
            contender,
            link: id,
            peer: &link.peer,
            table: &self.table,
            calls: &mut link.calls,
            replies: &mut link.replies,
            loans: &mut link.loans,
            revocations: &mut self.revocations,
            parked: &mut self.parked,
            recent,
            deferred: &mut link.deferred,
            is_present: !link.peer.is_gone(),
            has_applied: false,
            malformed: 0,
            goodbye: None,
        };
        let fed = feed(&mut server, &mut link.stream, &mut self.scratch);
        let Server { has_applied, malformed, goodbye, .. } = server;
        self.refused.malformed += malformed;
        if has_applied {
            link.streak.interrupt();
        }
        if let Some(note) = goodbye {
            lose_link(&self.links, &mut self.parked, link, Departure::Left { note });
        }
        if link.peer.is_gone() {
            link.stream.acknowledge_now();
        }
        if link.stream.is_paused() {
            self.retry_at.get_or_insert_with(|| Instant::now() + RETRY);
        }
        fed
    }

    /// Returns whether any was answered.
    pub(super) fn retry_parked(&mut self, now: Instant) -> bool {
        let before = self.parked.len();
        let mut at = 0;
        while let Some(parked) = self.parked.get(at) {
            if let Some(outcome) = parked.retry(now) {
                let Parked { link, call, .. } = self.parked.remove(at);
                let link = &mut *self.links[link].lock();
                link.replies.push_back(Reply::Done(call, outcome));
                self.links.interfaces.transmit(link, now);
                // Its unlock may have let an earlier one in.
                at = 0;
            } else {
                self.links.interfaces.set_timer(parked.expires);
                at += 1;
            }
        }
        self.parked.len() < before
    }

    /// Returns whether a peer was lost.
    fn run_timers(&mut self, now: Instant) -> bool {
        self.parked.iter().for_each(|parked| self.links.interfaces.set_timer(parked.expires));
        let mut lost = false;
        for mut link in self.links.iter() {
            // The answer that lent one has set a timer for its acknowledgement.
            link.give_back_unwanted_loans();
            let is_stalled = link.stream.is_stalled();
            if is_stalled {
                let node = link.peer.node();
                warn(format_args!(
                    "node {node} answers heartbeats, but no data reaches it; check the path's MTU \
                     and its firewalls"
                ));
            }
            if is_stalled || link.is_timed_out(now, &self.links.settings) {
                lose_link(&self.links, &mut self.parked, &mut link, Departure::Vanished);
                lost = true;
            }
            self.links.interfaces.transmit(&mut link, now);
        }
        lost
    }

    /// The holder of a stripe may be stopped, so the worker never waits for one. It leaves the
    /// request in that link's stream, whose window then stops the sender, and tries again here.
    #[cold]
    fn retry_deferred(&mut self, now: Instant) {
        for id in self.links.ids() {
            if !self.links[id].lock().stream.is_paused() {
                continue;
            }
            self.serve(now, id, &mut None, |server, stream, scratch| {
                stream.resume(scratch, |chunk| server.apply(chunk));
            });
            let link = &mut *self.links[id].lock();
            if !link.stream.is_paused() && !link.peer.is_gone() {
                // The sender has nothing in flight, so it would not miss a bare acknowledgement.
                link.nudge();
            }
            self.links.interfaces.transmit(link, now);
        }
        // Counted from the end, so that many paused links leave time for the others.
        let is_any_paused = self.links.iter().any(|link| link.stream.is_paused());
        self.retry_at = is_any_paused.then(|| Instant::now() + RETRY);
    }

    /// Orders the link's later requests behind `ticket`, for a thread that cannot wait for that.
    pub(super) fn cork(&mut self, link: LinkId, queue: Arc<dyn Queue>, ticket: Ticket) {
        self.links[link].lock().stream.set_corked(true);
        match self.corks.iter_mut().find(|cork| cork.link == link) {
            Some(cork) => cork.ticket = cork.ticket.max(ticket),
            None => self.corks.push(Cork { link, queue, ticket }),
        }
        // The last completion may have been read since the thread looked.
        self.uncork();
    }

    #[cold]
    fn uncork(&mut self) {
        for cork in mem::take(&mut self.corks) {
            match cork.queue.outcome(cork.ticket) {
                None => self.corks.push(cork),
                Some(Ok(())) => {
                    let link = &mut *self.links[cork.link].lock();
                    link.stream.set_corked(false);
                    self.links.interfaces.transmit(link, Instant::now());
                }
                Some(Err(LinkDown)) => self.lose_by_id(cork.link, Departure::Vanished),
            }
        }
    }

    pub(super) fn lose(&mut self, peer: &Peer, departure: Departure) {
        match self.links.find(peer.node()) {
            Some(id) => self.lose_by_id(id, departure),
            None => peer.depart(departure),
        }
    }

    fn lose_by_id(&mut self, id: LinkId, departure: Departure) {
        lose_link(&self.links, &mut self.parked, &mut self.links[id].lock(), departure);
    }
}

/// Stops sending to a peer that is gone.
fn lose_link(links: &Links, parked: &mut Vec<Parked>, link: &mut Link, departure: Departure) {
    link.peer.depart(departure);
    link.close();
    links.interfaces.for_each(|interface| interface.release(link.id));
    parked.retain(|parked| parked.link != link.id);
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("links", &self.links.ids().len()).finish_non_exhaustive()
    }
}
