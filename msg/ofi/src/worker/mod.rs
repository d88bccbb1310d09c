//! An endpoint's operations, from their start until they complete. One thread at a time runs it.
//!
//! Each is a request of the core endpoint, or a few. The core reports what happens to them, and
//! [`Worker::poll`] turns that into completions.

mod answer;
mod deferral;
mod lane;
mod peers;
mod receive;
mod requests;
mod rma;
mod traffic;

use std::{
    mem,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use farside_dsm::{Deadline, Departures};
use farside_msg::{Contact, Envelope, Pattern, Report, Start, Target};

use self::{
    peers::Peers,
    requests::{Purpose, Requests, Token},
    traffic::Traffic,
};
pub(crate) use self::{receive::Wanted, rma::AtomicCall};
use crate::{
    abi::*,
    completions::Completions,
    endpoint::Attributes,
    error::{Errno, Result, require},
    name::Name,
    protocol::{Header, REQUESTS},
    region::Regions,
    server::{Job, Jobs, Server},
    vector::AddressVector,
};

/// A program that only writes reads the acknowledgements after so many, so they fill no ring.
const POSTS_BETWEEN_POLLS: u32 = 128;
/// A server is taken while a long request arrives. So there is one for each peer, and so many for
/// those that are not known yet.
const SPARE_SERVERS: usize = 16;
/// How often a closing endpoint asks whether the peers that it waits for have closed.
const LOOK: Duration = Duration::from_millis(100);
/// The default of `FI_OPT_MIN_MULTI_RECV`.
const LEAST_ROOM: usize = 16 << 10;

pub(crate) struct Worker {
    core: Arc<farside_msg::Endpoint>,
    regions: Arc<Regions>,
    attributes: Attributes,
    /// A buffer for many messages is released once it has less.
    pub(crate) least_room: usize,
    completions: Completions,
    is_enabled: bool,
    peers: Peers,
    requests: Requests,
    /// The messages that a peek has claimed, by its context.
    claimed: rustc_hash::FxHashMap<usize, Vec<farside_msg::Message>>,
    jobs: Jobs,
    servers: usize,
    /// How many messages have been deferred.
    deferrals: u64,
    /// The deferred messages that are being fetched, by their tickets.
    fetched: rustc_hash::FxHashMap<u64, Envelope>,
    /// The peers whose lanes have failed, and may still hold operations.
    failed: Vec<Contact>,
    /// Those that had no room for a message or a ring, each with the time to try again.
    refused: Vec<(Contact, Instant)>,
    departures: (Departures, u64),
    /// Requests that were sent since the last poll, and will be acknowledged.
    unpolled: u32,
    /// See [`Worker::defers_peek`].
    has_just_sent: bool,
    deferred_peeks: Vec<Pattern>,
    traffic: Option<Traffic>,
    spare: Spare,
}

/// Vectors that are kept for their memory.
#[derive(Default)]
struct Spare {
    reports: Vec<(u64, Report)>,
    jobs: Vec<(Contact, Job)>,
    body: Vec<u8>,
}

impl Worker {
    pub(crate) fn new(
        core: Arc<farside_msg::Endpoint>,
        regions: Arc<Regions>,
        attributes: Attributes,
        prints_traffic: bool,
    ) -> Self {
        Self {
            departures: (core.node().departures(), 0),
            core,
            regions,
            attributes,
            least_room: LEAST_ROOM,
            completions: Completions::default(),
            is_enabled: false,
            peers: Peers::default(),
            requests: Requests::default(),
            claimed: Default::default(),
            jobs: Jobs::default(),
            failed: Vec::new(),
            refused: Vec::new(),
            unpolled: 0,
            has_just_sent: false,
            deferred_peeks: Vec::new(),
            servers: 0,
            deferrals: 0,
            fetched: Default::default(),
            traffic: prints_traffic.then(Traffic::default),
            spare: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    /// For binding queues and counters.
    pub(crate) fn completions(&mut self) -> Result<&mut Completions> {
        require(!self.is_enabled, FI_EOPBADSTATE).map(|()| &mut self.completions)
    }

    pub(crate) fn bind_vector(&mut self, vector: Arc<AddressVector>) -> Result {
        require(!self.is_enabled, FI_EOPBADSTATE)?;
        require(self.peers.vector.is_none(), FI_EINVAL).map(|()| self.peers.vector = Some(vector))
    }

    pub(crate) fn unbind(&mut self) {
        (self.is_enabled, self.completions, self.peers.vector) = Default::default();
    }

    /// Returns false if it was enabled already.
    pub(crate) fn enable(&mut self) -> Result<bool> {
        if self.is_enabled {
            return Ok(false);
        }
        require(self.peers.vector.is_some(), FI_ENOAV)?;
        let is_only_a_target = self.attributes.caps & (FI_SEND | FI_RECV | FI_READ | FI_WRITE) == 0;
        require(self.completions.is_bound() || is_only_a_target, FI_ENOCQ)?;
        self.post_servers().inspect_err(|_| self.stop_servers())?;
        self.is_enabled = true;
        Ok(true)
    }

    #[inline]
    fn post_servers(&mut self) -> Result {
        while self.servers < self.peers.count() + SPARE_SERVERS {
            self.post_server()?;
            self.servers += 1;
        }
        Ok(())
    }

    /// Once it returns, no request touches a region.
    fn stop_servers(&mut self) {
        for token in self.requests.find(|it| matches!(it, Purpose::Server)) {
            drop(self.requests.recall(&self.core, token));
            self.requests.remove(token);
        }
        self.servers = 0;
    }

    fn post_server(&mut self) -> Result {
        let server = Server::new(self.regions.clone(), self.completions.clone(), self.jobs.clone());
        let (all, server) = (Pattern { context: REQUESTS, ..None.into() }, Box::new(server));
        // SAFETY: the target borrows nothing.
        let request =
            unsafe { self.core.start_receive(all, Target::handler(server), Start::Awaited) }?;
        self.requests.add(request, Purpose::Server);
        Ok(())
    }

    #[inline]
    pub(crate) fn is_poll_due(&self) -> bool {
        self.unpolled >= POSTS_BETWEEN_POLLS || !self.failed.is_empty()
    }

    #[inline]
    pub(crate) fn has_retries(&self) -> bool {
        !self.refused.is_empty()
    }

    /// When it must be polled, if nothing is reported first.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        let retries = self.refused.iter().map(|&(_, at)| at);
        retries.chain((!self.failed.is_empty()).then(Instant::now)).min()
    }

    #[inline]
    pub(crate) fn poll_for_program(&mut self) -> bool {
        self.has_just_sent = false;
        self.poll()
    }

    /// Does what can be done now. Returns whether anything happened.
    pub(crate) fn poll(&mut self) -> bool {
        if !self.is_enabled {
            return false;
        }
        let departures = self.departures.0.count();
        if mem::replace(&mut self.departures.1, departures) != departures {
            self.note_departures();
        }
        // All that these peers have sent is read first, as it may acknowledge something.
        let failed = self.failed.len();
        self.unpolled = 0;
        self.core.take_reports(&mut self.spare.reports);
        let happened = !self.spare.reports.is_empty();
        if happened {
            let mut reports = mem::take(&mut self.spare.reports);
            reports.drain(..).for_each(|(token, report)| self.dispatch(Token(token), report));
            self.spare.reports = reports;
        }
        if failed > 0 {
            let failed: Vec<_> = self.failed.drain(..failed).collect();
            failed.into_iter().for_each(|peer| self.fail_operations(peer));
        }
        if !self.refused.is_empty() {
            self.retry_refused();
        }
        happened || failed > 0
    }

    #[inline]
    fn dispatch(&mut self, token: Token, report: Report) {
        match report {
            Report::Handled => self.run_jobs(),
            Report::Arrived(offset, envelope) => self.note_arrival(token, offset, &envelope),
            Report::Ended(result) => self.conclude(token, result.map_err(|error| *error)),
            _ => {}
        }
    }

    #[inline]
    fn conclude(&mut self, token: Token, result: farside_msg::Result<farside_msg::Completion>) {
        match self.requests.remove(token) {
            Some(Purpose::Receive(operation, sink)) => self.finish_receive(operation, sink, result),
            Some(Purpose::Many(operation, _)) => self.release_buffer(operation, result),
            Some(Purpose::Reply(peer, operation, sink)) => match self.fetched.remove(&token.0) {
                None => self.finish_fetch(peer, operation, sink, result),
                Some(message) => self.finish_deferred(message, (operation, sink), result),
            },
            Some(Purpose::Transmit(peer)) => {
                self.finish_oldest(peer, result.map(drop));
                self.advance(peer);
            }
            Some(Purpose::Answer(answer)) => {
                let peer = answer.peer;
                self.finish_answer(answer, result.map(drop));
                self.send_answers(peer);
            }
            // It ends only if memory has run out. Nothing is lost, as the message stays queued.
            Some(Purpose::Server) => _ = self.post_server(),
            None => {}
        }
    }

    /// Sends what has been accepted, and drops all other operations without a completion.
    pub(crate) fn close(&mut self, name: &Name) {
        let deadline = Instant::now() + self.core.node().peer_timeout();
        self.finish_sends(deadline);
        self.say_farewell();
        self.finish_sends(deadline);
        self.traffic.as_ref().inspect(|traffic| traffic.print(name, &self.core, &self.peers));
        self.stop_servers();
        // No other receive moves once the core is dropped. Cancelling one would copy its half message.
        for token in self.requests.find(Purpose::is_send) {
            drop(self.requests.recall(&self.core, token));
        }
        self.unbind();
    }

    fn finish_sends(&mut self, deadline: Instant) {
        let mut look_at = Instant::now() + LOOK;
        self.poll();
        while self.is_sending() && Instant::now() < deadline {
            if Instant::now() >= look_at {
                look_at += LOOK;
                let (core, mut silent) = (self.core.clone(), self.silent_peers());
                Deadline::within(LOOK, || silent.retain(|&peer| core.has_closed(peer)));
                silent.into_iter().for_each(|peer| self.note_closed(peer));
            }
            if !self.poll() {
                thread::sleep(Duration::from_micros(50));
            }
        }
    }

    /// Tells senders which of their messages have come, as their flushes may come too late.
    fn say_farewell(&mut self) {
        let claimed = mem::take(&mut self.claimed).into_values().flatten();
        let unreceived = self.core.take_all();
        self.poll();
        claimed.chain(unreceived).for_each(|message| self.note_taken(&message.envelope));
        let senders = self.peers.lanes().filter(|lane| lane.taken > 0);
        for (peer, taken) in senders.map(|lane| (lane.peer, lane.taken)).collect::<Vec<_>>() {
            self.answer_briefly(peer, Header::farewell(taken));
        }
    }

    fn is_sending(&self) -> bool {
        self.has_retries()
            || self.peers.lanes().any(|lane| !lane.deferred.is_empty())
            || !self.requests.find(Purpose::is_send).is_empty()
    }
}

/// The error of a request that did not bring a message.
#[cold]
fn failure(result: farside_msg::Result<farside_msg::Completion>) -> Errno {
    result.map_or_else(Errno::from, |_| Errno(FI_ECANCELED))
}
