//! One team's share of the process's endpoint: ranks for contacts, and the job's errors.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use farside_dsm::{Deadline, Node};
use farside_runtime::{
    Communicator, Error, Group, Result, meter::Activity, process_table::ProcessTable, within,
};

use super::deferred::{self, End};
use crate::{self as msg, Choice, Contact, Destination, Endpoint, Envelope, Wait, unpoisoned};

/// Messages of different kinds never match each other's receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Tagged,
    Active,
    Stream,
}

/// The messages that a receive is for. `None` stands for any.
#[derive(Clone, Copy, Debug)]
pub(super) struct Filter {
    pub(super) kind: Kind,
    pub(super) rank: Option<usize>,
    pub(super) tag: Option<u32>,
}

/// Its counters guard no data, so they need no ordering.
#[derive(Debug)]
pub(super) struct Channel {
    team: Box<dyn Communicator>,
    pub(super) group: Group,
    endpoint: &'static Endpoint,
    members: Box<[Member]>,
    /// Members by their rank in the job, where that differs.
    renumbered: HashMap<usize, usize>,
    /// The high half of the tags that this rank receives on this channel.
    context: u32,
    /// All other members below this rank are gone.
    first_present: AtomicUsize,
    /// How many lost members a receive from any rank has reported.
    losses_told: AtomicUsize,
}

#[derive(Debug)]
struct Member {
    context: u32,
    contact: OnceLock<Contact>,
}

impl Channel {
    /// Collective, so that every member has an endpoint before any sends.
    #[track_caller]
    pub(super) fn open(team: Box<dyn Communicator>) -> Result<Self> {
        const FAILED: u32 = 0;
        static CONTEXTS: AtomicU32 = AtomicU32::new(FAILED + 1);

        // SAFETY: an endpoint imports only other endpoints' segments, and the group stays private.
        let group = unsafe { team.group() }.clone();
        let endpoint = endpoint(&group.processes);
        let context = if endpoint.is_ok() { CONTEXTS.fetch_add(1, Relaxed) } else { FAILED };
        let contexts = team.allgather_word(context)?;
        let endpoint = endpoint?;
        if let Some(rank) = contexts.iter().position(|&context| context == FAILED) {
            let reason = "could not open its endpoint for messages; its own error says why";
            return Err(Error::Refused { rank: group.in_job(rank), reason: reason.into() });
        }
        let in_job = (0..group.size()).map(|rank| (group.in_job(rank), rank));
        Ok(Self {
            team,
            endpoint,
            members: contexts
                .iter()
                .map(|&context| Member { context, contact: OnceLock::new() })
                .collect(),
            renumbered: in_job.filter(|(in_job, rank)| in_job != rank).collect(),
            context,
            first_present: 0.into(),
            losses_told: 0.into(),
            group,
        })
    }

    #[inline(always)]
    pub(super) fn contact(&self, rank: usize) -> Result<Contact> {
        self.contact_or(rank, Self::meet)
    }

    #[inline(always)]
    fn contact_or(
        &self,
        rank: usize,
        meet: fn(&Self, usize) -> Result<Contact>,
    ) -> Result<Contact> {
        match self.members.get(rank).and_then(|member| member.contact.get()) {
            Some(&contact) => Ok(contact),
            None => meet(self, rank),
        }
    }

    #[cold]
    fn meet(&self, rank: usize) -> Result<Contact> {
        self.group.check(rank)?;
        let contact = self.endpoint.contact(self.group.address(rank));
        let contact = contact.map_err(|error| self.failure(Some(rank), error))?;
        Ok(*self.members[rank].contact.get_or_init(|| contact))
    }

    /// Does not wait for a rank that is stopped. The node starts to watch it once it answers.
    #[cold]
    fn meet_at_once(&self, rank: usize) -> Result<Contact> {
        within(Duration::ZERO, || self.meet(rank))
    }

    #[inline(always)]
    pub(super) fn sender(&self, envelope: &Envelope) -> usize {
        let in_job = envelope.label as usize;
        if self.renumbered.is_empty() {
            in_job
        } else {
            *self.renumbered.get(&in_job).unwrap_or(&in_job)
        }
    }

    #[inline(always)]
    pub(super) fn send(&self, kind: Kind, rank: usize, tag: u32, parts: &[&[u8]]) -> Result<()> {
        let to = self.contact(rank)?;
        let bytes = parts.iter().map(|part| part.len()).sum();
        let _span = self.group.meter_at(Activity::Send, Some((rank, bytes)), None);
        let tag = self.tag_for(rank, tag);
        let sent = self.endpoint.send_parts(to, tag, kind as u8, parts, deadline());
        sent.map_err(|error| self.failure(Some(rank), error))
    }

    /// Sends a piece of a stream, behind the ends of earlier ones.
    pub(super) fn send_piece(&self, rank: usize, tag: u32, parts: &[&[u8]]) -> Result<()> {
        let waited = deferred::wait(Some(self.contact(rank)?), deadline());
        waited.map_err(|error| self.failure(Some(rank), error))?;
        self.send(Kind::Stream, rank, tag, parts)
    }

    /// Sends a stream's last piece, even to a receiver that is full or past the deadline.
    pub(super) fn send_end(
        &self,
        rank: usize,
        tag: u32,
        data: Vec<u8>,
        is_broken: bool,
    ) -> Result<()> {
        let sent = self.send_piece(rank, tag, &[&data]);
        let (to, tag) = (self.contact(rank)?, self.tag_for(rank, tag));
        let sent = match sent {
            Err(Error::Full { .. }) => {
                self.endpoint.send_urgent(to, tag, Kind::Stream as u8, &[&data], deadline())
            }
            Err(Error::TimedOut { .. }) => Err(msg::Error::TimedOut),
            sent => return sent,
        };
        let sent = match sent {
            Err(msg::Error::TimedOut) => deferred::defer(
                self.endpoint,
                to,
                End { tag, kind: Kind::Stream as u8, data, is_broken },
            ),
            sent => sent,
        };
        sent.map_err(|error| self.failure(Some(rank), error))
    }

    #[inline(always)]
    fn tag_for(&self, rank: usize, tag: u32) -> u64 {
        u64::from(self.members[rank].context) << 32 | u64::from(tag)
    }

    /// `choose` sees only the messages that pass `filter`.
    #[inline(always)]
    fn look(
        &self,
        filter: Filter,
        from: Option<Contact>,
        mut choose: impl FnMut(&Envelope) -> Choice,
        into: &mut (impl Destination + ?Sized),
        wait: Wait<'_>,
    ) -> Result<Option<Envelope>> {
        let choose = |envelope: &Envelope| {
            let passes = envelope.kind == filter.kind as u8
                && envelope.tag >> 32 == u64::from(self.context)
                && filter.tag.is_none_or(|tag| tag == envelope.tag as u32);
            if passes { choose(envelope) } else { Choice::Pass }
        };
        let found = self.endpoint.receive(from, choose, into, wait);
        found.map_err(|error| self.failure(filter.rank, error))
    }

    /// Looks only at what has arrived.
    pub(super) fn try_receive(
        &self,
        filter: Filter,
        choose: impl FnMut(&Envelope) -> Choice,
        into: &mut (impl Destination + ?Sized),
    ) -> Result<Option<Envelope>> {
        let from = filter.rank.map(|rank| self.contact_or(rank, Self::meet_at_once)).transpose()?;
        self.look(filter, from, choose, into, Wait::Never)
    }

    #[inline(always)]
    pub(super) fn receive(
        &self,
        filter: Filter,
        mut choose: impl FnMut(&Envelope) -> Choice,
        into: &mut (impl Destination + ?Sized),
    ) -> Result<Envelope> {
        let _span = self.group.meter_at(Activity::Receive, None, None);
        let Some(rank) = filter.rank else { return self.receive_from_any(filter, choose, into) };
        let from = Some(self.contact(rank)?);
        loop {
            let give_up = || self.team.interruption().is_some();
            let wait = Wait::Unless(&give_up);
            if let Some(envelope) = self.look(filter, from, &mut choose, into, wait)? {
                return Ok(envelope);
            }
            self.team.interruption().map_or(Ok(()), Err)?;
        }
    }

    /// While one other member is present a message may yet come, so only one needs watching.
    fn receive_from_any(
        &self,
        filter: Filter,
        mut choose: impl FnMut(&Envelope) -> Choice,
        into: &mut (impl Destination + ?Sized),
    ) -> Result<Envelope> {
        let (group, mut last_gone) = (&self.group, None);
        let nth_loss = |nth| group.processes.has_losses().then(|| group.lost().nth(nth))?;
        loop {
            let first = self.first_present.load(Relaxed);
            let mut others = (first..group.size()).filter(|&rank| rank != group.rank);
            let (witness, is_last) = (others.next(), others.next().is_none());
            let watched = witness.map(|rank| self.contact(rank)).transpose()?;
            let is_gone = || watched.is_some_and(|contact| self.endpoint.is_gone(contact));
            let told = self.losses_told.load(Relaxed);
            // Seen before the search, so the search finds all that this member sent.
            let loss = nth_loss(told);
            let give_up =
                || is_gone() || nth_loss(told).is_some() || self.team.interruption().is_some();
            if let Some(found) =
                self.look(filter, None, &mut choose, into, Wait::Unless(&give_up))?
            {
                return Ok(found);
            } else if let Some(rank) = loss {
                self.losses_told.fetch_max(told + 1, Relaxed);
                return Err(group.loss_of(rank));
            } else if let Some(rank) = last_gone {
                return Err(group.loss_of(rank));
            }
            self.team.interruption().map_or(Ok(()), Err)?;
            match witness.filter(|_| is_gone()) {
                Some(rank) if is_last => last_gone = Some(rank),
                Some(rank) => _ = self.first_present.fetch_max(rank + 1, Relaxed),
                None => {}
            }
        }
    }

    pub(super) fn flush(&self) -> Result<()> {
        let flushed = deferred::wait(None, deadline()).and_then(|()| self.endpoint.flush());
        flushed.map_err(|error| self.failure(None, error))?;
        let is_lost =
            |member: &Member| member.contact.get().is_some_and(|&it| self.endpoint.take_loss(it));
        self.members.iter().position(is_lost).map_or(Ok(()), |rank| Err(self.group.loss_of(rank)))
    }

    #[cold]
    fn failure(&self, rank: Option<usize>, error: msg::Error) -> Error {
        match (error, rank) {
            (msg::Error::PeerLost { .. }, Some(rank)) => self.group.loss_of(rank),
            (msg::Error::Full { len, .. }, Some(rank)) => {
                Error::Full { rank: self.group.in_job(rank), bytes: len }
            }
            (msg::Error::NoEndpoint { .. }, Some(rank)) => {
                let reason = "could not make a ring for this sender: it is out of memory or of \
                              file descriptors";
                Error::Refused { rank: self.group.in_job(rank), reason: reason.into() }
            }
            (error, _) => translate(error),
        }
    }
}

impl Drop for Channel {
    /// Nothing can receive what is left.
    fn drop(&mut self) {
        let _ = self.endpoint.discard(|it| it.tag >> 32 == u64::from(self.context));
    }
}

/// The process's one endpoint. It is opened on first use, and stays open like the job.
fn endpoint(processes: &Arc<ProcessTable>) -> Result<&'static Endpoint> {
    static ENDPOINT: OnceLock<Endpoint> = OnceLock::new();
    static OPENING: Mutex<()> = Mutex::new(());

    let _one_at_a_time = unpoisoned(OPENING.lock());
    if let Some(endpoint) = ENDPOINT.get() {
        return Ok(endpoint);
    }
    let limit = Endpoint::limit_from_env().map_err(translate)?;
    let (node, label) = (JobsNode(processes.clone()), processes.rank() as u64);
    let endpoint = Endpoint::open(node, label).map_err(translate)?;
    endpoint.set_limit(limit);
    Ok(ENDPOINT.get_or_init(|| endpoint))
}

/// For an error that names no rank.
fn translate(error: msg::Error) -> Error {
    match error {
        msg::Error::Dsm(error) => error.into(),
        msg::Error::TimedOut => farside_dsm::Error::TimedOut.into(),
        error => Error::Library(error.into()),
    }
}

#[inline]
fn deadline() -> Option<Instant> {
    Deadline::current().map(|deadline| deadline.at)
}

#[derive(Debug)]
struct JobsNode(Arc<ProcessTable>);

impl Deref for JobsNode {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0.node
    }
}
