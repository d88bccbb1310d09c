//! An endpoint's operations, from their start until they complete. One thread at a time runs it.
//!
//! Each is a request of the core endpoint, or a few. The core reports what happens to them, and
//! [`Worker::poll`] turns that into completions.

mod answer;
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

use farside_dsm::Departures;
use farside_msg::{Contact, Pattern, Report, Start, Target};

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
    protocol::REQUESTS,
    region::Regions,
    server::{Job, Jobs, Server},
    vector::AddressVector,
};

/// A program that only writes reads the acknowledgements after so many, so they fill no ring.
const POSTS_BETWEEN_POLLS: u32 = 128;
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
    /// The peers whose lanes have failed, and may still hold operations.
    failed: Vec<Contact>,
    /// Those that had no room for a message, each with the time to try again.
    refused: Vec<(Contact, Instant)>,
    departures: (Departures, u64),
    /// Requests that were sent since the last poll, and will be acknowledged.
    unpolled: u32,
    /// See [`Worker::defers_peek`].
    has_just_sent: bool,
    has_deferred_peek: bool,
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
            has_deferred_peek: false,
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
        self.post_server()?;
        self.is_enabled = true;
        Ok(true)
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
            Some(Purpose::Reply(peer, operation, sink)) => {
                self.finish_fetch(peer, operation, sink, result);
            }
            Some(Purpose::Transmit(peer)) => {
                self.finish_oldest(peer, result.map(drop));
                self.advance(peer);
            }
            Some(Purpose::Answer(answer)) => self.finish_answer(&answer, result.is_ok()),
            // It ends only if memory has run out. Nothing is lost, as the message stays queued.
            Some(Purpose::Server) => _ = self.post_server(),
            None => {}
        }
    }

    /// Sends what has been accepted, and drops all other operations without a completion.
    pub(crate) fn close(&mut self, name: &Name) {
        let deadline = Instant::now() + self.core.node().peer_timeout();
        self.poll();
        while self.is_sending() && Instant::now() < deadline {
            if !self.poll() {
                thread::sleep(Duration::from_micros(50));
            }
        }
        self.traffic.as_ref().inspect(|traffic| traffic.print(name, &self.core, &self.peers));
        // No receive moves once the core is dropped. Cancelling one would copy its half message.
        for token in self.requests.find(Purpose::is_send) {
            drop(self.requests.recall(&self.core, token));
        }
        self.unbind();
    }

    fn is_sending(&self) -> bool {
        !self.refused.is_empty() || !self.requests.find(Purpose::is_send).is_empty()
    }
}

/// The error of a request that did not bring a message.
#[cold]
fn failure(result: farside_msg::Result<farside_msg::Completion>) -> Errno {
    result.map_or_else(Errno::from, |_| Errno(FI_ECANCELED))
}
