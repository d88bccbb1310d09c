//! Receives datagrams, has their frames applied, and runs the timers. One thread at a time runs it.

use std::{
    fmt, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    link::Reply,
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

    /// Receives once and does what is due. Returns whether anything happened.
    pub(super) fn turn(&mut self) -> bool {
        let (mut happened, mut now) = (false, None);
        let count = self.links.interfaces.len();
        let in_use = count.min(self.links.last_in_use + 1);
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
        happened | (self.links.alarm.is_some_and(|alarm| alarm <= now) && self.run_timers(now))
    }

    /// Reads everything that has arrived, but does not chase a peer that keeps sending.
    pub(super) fn drain(&mut self) {
        for interface in 0..self.links.interfaces.len() {
            let rounds = match self.links.interfaces[interface].1.is_edge_triggered {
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
            let (interface, attributes) = &mut self.links.interfaces[nth];
            limit = interface.arm(idle).into_iter().chain(limit).min();
            if attributes.is_edge_triggered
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
        earliest(self.links.alarm, self.retry_at)
    }

    /// Makes one round of an interface. The clock is read into `now` once something has arrived.
    fn receive(&mut self, interface: usize, now: &mut Option<Instant>) -> bool {
        let mut happened = self.links.interfaces[interface].0.progress();
        let (mut inbox, mut unanswered, mut recent) = (mem::take(&mut self.inbox), None, None);
        while let Some(arrival) = self.links.interfaces[interface].0.receive(&mut inbox) {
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
                            self.links.answer(other, interface, now);
                        }
                    }
                    Err(rejected) => {
                        self.links.statistics.count(rejected);
                        // A stranger's length does not say where the next datagram begins.
                        if !matches!(rejected, Rejected::Replayed | Rejected::Unproven) {
                            break;
                        }
                    }
                }
                if rest.is_empty() {
                    break;
                }
            }
            if let Some(link) = unanswered.take_if(|_| !has_more) {
                if self.links.interfaces[interface].1.is_window_shared {
                    self.shares.allot(now, &mut self.links[link].stream);
                }
                self.links.answer(link, interface, now);
                recent = None;
            }
        }
        self.inbox = inbox;
        if let Some((link, now)) = unanswered.zip(*now) {
            self.links.answer(link, interface, now);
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
        let id = match last.or_else(|| self.links.find(node)) {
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
    #[inline(always)]
    fn serve<R>(
        &mut self,
        now: Instant,
        id: LinkId,
        recent: &mut Option<(Serial, Arc<Memory>)>,
        feed: impl FnOnce(&mut Server<'_>, &mut Stream, &mut [u8]) -> R,
    ) -> R {
        let contender = Contender::brief(self.links.settings.local.tag(), now);
        let link = &mut self.links[id];
        let mut server = Server {
            now,
            contender,
            link: id,
            table: &self.table,
            calls: &mut link.calls,
            replies: &mut link.replies,
            loans: &mut link.loans,
            revocations: &mut self.revocations,
            parked: &mut self.parked,
            recent,
            deferred: &mut link.deferred,
            is_present: !link.peer.is_gone(),
            malformed: 0,
            goodbye: None,
        };
        let fed = feed(&mut server, &mut link.stream, &mut self.scratch);
        let Server { malformed, goodbye, .. } = server;
        self.links.statistics.malformed += malformed;
        if let Some(note) = goodbye {
            self.lose_link(id, Departure::Left { note });
        }
        if self.links[id].peer.is_gone() {
            self.links[id].stream.acknowledge_now();
        }
        if self.links[id].stream.is_paused() {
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
                self.links[link].replies.push_back(Reply::Done(call, outcome));
                self.links.transmit(link, now);
                // Its unlock may have let an earlier one in.
                at = 0;
            } else {
                self.links.alarm = earliest(self.links.alarm, Some(parked.expires));
                at += 1;
            }
        }
        self.parked.len() < before
    }

    /// Returns whether a peer was lost.
    fn run_timers(&mut self, now: Instant) -> bool {
        self.links.alarm = self.parked.iter().map(|parked| parked.expires).min();
        let (mut lost, settings) = (false, self.links.settings.clone());
        for id in self.links.ids() {
            let link = &mut self.links[id];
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
            if is_stalled || link.is_timed_out(now, &settings) {
                self.lose_link(id, Departure::Vanished);
                lost = true;
            }
            self.links.transmit(id, now);
        }
        lost
    }

    /// The holder of a stripe may be stopped, so the worker never waits for one. It leaves the
    /// request in that link's stream, whose window then stops the sender, and tries again here.
    #[cold]
    fn retry_deferred(&mut self, now: Instant) {
        for id in self.links.ids() {
            if !self.links[id].stream.is_paused() {
                continue;
            }
            self.serve(now, id, &mut None, |server, stream, scratch| {
                stream.resume(scratch, |chunk| server.apply(chunk));
            });
            let link = &mut self.links[id];
            if !link.stream.is_paused() && !link.peer.is_gone() {
                // The sender has nothing in flight, so it would not miss a bare acknowledgement.
                link.nudge();
            }
            self.links.transmit(id, now);
        }
        // Counted from the end, so that many paused links leave time for the others.
        let is_any_paused = self.links.iter().any(|link| link.stream.is_paused());
        self.retry_at = is_any_paused.then(|| Instant::now() + RETRY);
    }

    /// Orders the link's later requests behind `ticket`, for a thread that cannot wait for that.
    pub(super) fn cork(&mut self, link: LinkId, queue: Arc<dyn Queue>, ticket: Ticket) {
        self.links[link].stream.set_corked(true);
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
                    self.links[cork.link].stream.set_corked(false);
                    self.links.transmit(cork.link, Instant::now());
                }
                Some(Err(LinkDown)) => self.lose_link(cork.link, Departure::Vanished),
            }
        }
    }

    pub(super) fn lose(&mut self, peer: &Peer, departure: Departure) {
        match self.links.find(peer.node()) {
            Some(id) => self.lose_link(id, departure),
            None => peer.depart(departure),
        }
    }

    fn lose_link(&mut self, id: LinkId, departure: Departure) {
        self.links[id].peer.depart(departure);
        self.links.close(id);
        self.parked.retain(|parked| parked.link != id);
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("links", &self.links.ids().len()).finish_non_exhaustive()
    }
}
