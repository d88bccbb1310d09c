//! One team's share of the process's endpoint: ranks for contacts, and the job's errors.

use std::{
    cell::Cell,
    collections::HashMap,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use farside_dsm::Deadline;
use farside_runtime::{Communicator, Error, Group, Result, meter::Activity, within};

use super::{
    observer::{self, Call, Observer, Sent},
    operation::Report,
    process,
    status::{Elements, Matched, Status, take_if_fits},
};
use crate::{
    self as msg, Choice, Completion, Contact, Context, Destination, Endpoint, Envelope, Outgoing,
    Pattern, Payload, Request, Start, Target, Wait,
};

/// Messages of different kinds never match each other's receives. It is the high half of a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Tagged,
    Active,
    Stream,
}

impl Kind {
    #[inline(always)]
    fn tag(self, tag: u32) -> u64 {
        (self as u64) << 32 | u64::from(tag)
    }
}

/// The messages that a receive is for. `None` stands for any.
#[derive(Clone, Copy, Debug)]
pub(super) struct Filter {
    pub(super) kind: Kind,
    pub(super) rank: Option<usize>,
    pub(super) tag: Option<u32>,
}

/// Why a wait for a message ends without one.
#[derive(Debug)]
pub(super) enum Obstacle {
    /// A receive from any rank cannot hear from this member. It is the `nth` loss, or the last
    /// other member has gone.
    Lost {
        rank: usize,
        nth: Option<usize>,
    },
    Interrupted(Box<Error>),
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Interrupted(error.into())
    }
}

impl Obstacle {
    pub(super) fn is_deadline(&self) -> bool {
        matches!(self, Self::Interrupted(error) if matches!(**error, Error::TimedOut { .. }))
    }

    /// For an operation that has no channel to [report](Channel::report) it.
    pub(super) fn into_error(self) -> Error {
        match self {
            Self::Lost { rank, .. } => Error::PeerLost { rank },
            Self::Interrupted(error) => *error,
        }
    }
}

/// Its counters guard no data, so they need no ordering.
#[derive(Debug)]
pub(super) struct Channel {
    team: Box<dyn Communicator>,
    pub(super) group: Group,
    pub(super) endpoint: &'static Endpoint,
    members: Box<[Member]>,
    /// Members by their rank in the job, where that differs.
    renumbered: HashMap<usize, usize>,
    /// Where this rank receives on this channel.
    context: Context,
    /// Whether the job is checked or metered.
    is_observed: bool,
    /// All other members below this rank are gone.
    first_present: AtomicUsize,
    /// How many lost members a receive from any rank has reported.
    losses_told: AtomicUsize,
    /// Present if the job is checked.
    pub(super) observer: Option<Observer>,
}

#[derive(Debug)]
struct Member {
    context: Context,
    contact: OnceLock<Contact>,
}

impl Channel {
    /// Collective, so that every member has an endpoint before any sends.
    #[track_caller]
    pub(super) fn open(team: Box<dyn Communicator>) -> Result<Self> {
        const FAILED: u32 = Context::DEFAULT.0;

        // SAFETY: an endpoint imports only other endpoints' segments, and the group stays private.
        let group = unsafe { team.group() }.clone();
        let opened = process::endpoint(&group.processes)
            .and_then(|endpoint| Ok((endpoint, endpoint.open_context().map_err(translate)?)));
        let contexts =
            team.allgather_word(opened.as_ref().map_or(FAILED, |(_, context)| context.0));
        let (endpoint, context) = opened?;
        let in_job = (0..group.size()).map(|rank| (group.in_job(rank), rank));
        // Made before any error is returned, as its drop closes the context.
        let mut channel = Self {
            team,
            endpoint,
            members: Box::default(),
            renumbered: in_job.filter(|(in_job, rank)| in_job != rank).collect(),
            context,
            is_observed: group.processes.probe.is_some() || group.processes.meter.is_some(),
            first_present: 0.into(),
            losses_told: 0.into(),
            observer: None,
            group,
        };
        let contexts = contexts?;
        if let Some(rank) = contexts.iter().position(|&context| context == FAILED) {
            let reason = "could not open its endpoint for messages; its own error says why";
            return Err(Error::Refused { rank: channel.group.in_job(rank), reason: reason.into() });
        }
        let member = |context| Member { context: Context(context), contact: OnceLock::new() };
        channel.members = contexts.into_iter().map(member).collect();
        channel.observer = Observer::open(&channel.group, channel.members[0].context);
        Ok(channel)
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
    pub(super) fn status(&self, envelope: &Envelope) -> Status {
        Status { rank: self.sender(envelope), tag: envelope.tag as u32, bytes: envelope.len }
    }

    /// Makes a message and hands it to `send`. The checker hears of it first, and of a failure.
    #[inline(always)]
    fn dispatch<'a, R>(
        &self,
        call: Call,
        (kind, tag): (Kind, u32),
        (rank, to): (usize, Contact),
        payload: Payload<'a>,
        send: impl FnOnce(Outgoing<'a>) -> msg::Result<R>,
    ) -> Result<(R, Option<Sent>)> {
        let _span = self.group.meter_at(Activity::Send, Some((rank, payload.len())), None);
        let sent = self.observer.map(|observer| {
            observer.sending(call, (kind, tag), self.group.in_job(rank), payload.len())
        });
        let (context, remote_data) = (self.members[rank].context, sent.map(Sent::number));
        let tag = kind.tag(tag);
        match send(Outgoing { context, remote_data, ..Outgoing::new(to, tag, payload) }) {
            Ok(result) => Ok((result, sent)),
            Err(error) => {
                self.observer.zip(sent).inspect(|(observer, sent)| observer.withdraw(*sent));
                Err(self.failure(Some(rank), error))
            }
        }
    }

    /// Like each method without a [`Call`], it names the caller's line and no type to the checker.
    #[inline(always)]
    #[track_caller]
    pub(super) fn send(
        &self,
        kind: Kind,
        rank: usize,
        tag: u32,
        payload: Payload<'_>,
    ) -> Result<()> {
        if payload.as_slice().is_some_and(|bytes| self.send_at_once(kind, rank, tag, bytes)) {
            return Ok(());
        }
        self.send_as(Call::untyped(), kind, rank, tag, payload)
    }

    #[inline(never)]
    pub(super) fn send_as(
        &self,
        call: Call,
        kind: Kind,
        rank: usize,
        tag: u32,
        payload: Payload<'_>,
    ) -> Result<()> {
        let to = self.contact(rank)?;
        let sent = self.dispatch(
            call,
            (kind, tag),
            (rank, to),
            payload,
            #[inline(always)]
            |message| self.endpoint.send_message(&message, until_deadline()),
        );
        sent.map(drop)
    }

    /// Sends a short message that needs no request and no record. After false, nothing has been sent.
    #[inline(always)]
    pub(super) fn send_at_once(&self, kind: Kind, rank: usize, tag: u32, bytes: &[u8]) -> bool {
        let Some((context, to)) = self.unobserved(rank) else { return false };
        self.endpoint.send_fast(&Outgoing { context, ..Outgoing::new(to, kind.tag(tag), bytes) })
    }

    /// A member's context and contact, if it has been met and nothing records messages.
    #[inline(always)]
    fn unobserved(&self, rank: usize) -> Option<(Context, Contact)> {
        let member = self.members.get(rank).filter(|_| !self.is_observed)?;
        Some((member.context, *member.contact.get()?))
    }

    /// # Safety
    /// As for [`Endpoint::start_send`].
    #[inline(always)]
    pub(super) unsafe fn start_send_as(
        &self,
        call: Call,
        kind: Kind,
        rank: usize,
        tag: u32,
        payload: Payload<'_>,
        start: Start,
    ) -> Result<(Request<'static>, Option<Sent>)> {
        let to = self.contact_or(rank, Self::meet_at_once)?;
        self.dispatch(
            call,
            (kind, tag),
            (rank, to),
            payload,
            #[inline(always)]
            |message| {
                // SAFETY: the caller's promise.
                unsafe { self.endpoint.start_send(&message, start) }
            },
        )
    }

    /// Sends a short message that the caller cannot try again: even to a receiver that is full, and
    /// in the background after the deadline.
    pub(super) fn send_last(
        &self,
        call: Call,
        kind: Kind,
        rank: usize,
        tag: u32,
        data: Vec<u8>,
    ) -> Result<()> {
        let to = self.contact_or(rank, Self::meet_at_once)?;
        let send = |message| {
            let message = Outgoing { is_urgent: true, ..message };
            // SAFETY: the request ends before `data` is dropped, or keeps it.
            let mut request = unsafe { self.endpoint.start_send(&message, Start::Awaited)? };
            if request.wait(until_deadline()) {
                request.finish().map(|_| None)
            } else {
                Ok(Some(request))
            }
        };
        if let (Some(request), _) =
            self.dispatch(call, (kind, tag), (rank, to), data[..].into(), send)?
        {
            process::finish_sends_first();
            request.detach(Box::new(data));
        }
        Ok(())
    }

    #[inline(always)]
    fn pattern(
        &self,
        filter: Filter,
        meet: fn(&Self, usize) -> Result<Contact>,
    ) -> Result<Pattern> {
        let from = filter.rank.map(|rank| self.contact_or(rank, meet)).transpose()?;
        Ok(self.pattern_from(from, filter))
    }

    #[inline(always)]
    fn pattern_from(&self, from: Option<Contact>, filter: Filter) -> Pattern {
        let (tag, ignore) = filter.tag.map_or((0, u32::MAX.into()), |tag| (tag, 0));
        Pattern { context: self.context, from, tag: filter.kind.tag(tag), ignore }
    }

    /// Looks only at what has arrived. It gives [`Completion::Cancelled`] if nothing matches.
    #[inline(always)]
    #[track_caller]
    pub(super) fn try_receive(&self, filter: Filter, target: Target<'_>) -> Result<Completion> {
        self.try_receive_as(Call::untyped(), filter, target)
    }

    #[inline(always)]
    pub(super) fn try_receive_as(
        &self,
        call: Call,
        filter: Filter,
        target: Target<'_>,
    ) -> Result<Completion> {
        let found = self.endpoint.receive_to(
            self.pattern(filter, Self::meet_at_once)?,
            target,
            Wait::Never,
        );
        if let (Some(observer), Ok(found)) = (self.observer, &found) {
            observer.matched(call, found);
        }
        found.map_err(|error| self.failure(filter.rank, error))
    }

    /// Waits for a message, which `choose` may leave queued.
    #[inline(always)]
    #[track_caller]
    pub(super) fn receive(
        &self,
        filter: Filter,
        choose: impl FnMut(&Envelope) -> Choice + Send,
        into: &mut (impl Destination + ?Sized),
    ) -> Result<Envelope> {
        self.receive_as(Call::untyped(), filter, choose, into)
    }

    #[inline(always)]
    pub(super) fn receive_as(
        &self,
        call: Call,
        filter: Filter,
        mut choose: impl FnMut(&Envelope) -> Choice + Send,
        mut into: &mut (impl Destination + ?Sized),
    ) -> Result<Envelope> {
        let _span = self.group.meter_at(Activity::Receive, None, None);
        let pattern = self.pattern(filter, Self::meet)?;
        if self.observer.is_none()
            && let Some(found) =
                self.endpoint.receive_fast(&pattern, &mut choose, into, Wait::Forever)
        {
            return Ok(found);
        }
        let found = self.wait_for(call, pattern, filter, Target::chosen(&mut choose, &mut into))?;
        Ok(found.envelope().expect("the receive has matched"))
    }

    /// Receives a message that fits and is at hand, or about to be if the caller `waits`. That needs
    /// no request and no record. After `None`, nothing has been received.
    #[inline(always)]
    pub(super) fn receive_at_once(
        &self,
        filter: Filter,
        room: Elements,
        out: &mut [u8],
        waits: bool,
    ) -> Option<Status> {
        let from = match filter.rank {
            Some(rank) => Some(self.unobserved(rank)?.1),
            None if self.is_observed => return None,
            None => None,
        };
        let (pattern, wait) =
            (self.pattern_from(from, filter), if waits { Wait::Forever } else { Wait::Never });
        let found = self.endpoint.receive_fast(&pattern, take_if_fits(room), out, wait)?;
        let rank = filter.rank.unwrap_or_else(|| self.sender(&found));
        Some(Status { rank, tag: found.tag as u32, bytes: found.len })
    }

    /// Like [`Channel::receive`], for any target.
    #[track_caller]
    pub(super) fn receive_to(&self, filter: Filter, target: Target<'_>) -> Result<Completion> {
        self.receive_to_as(Call::untyped(), filter, target)
    }

    #[inline(never)]
    pub(super) fn receive_to_as(
        &self,
        call: Call,
        filter: Filter,
        target: Target<'_>,
    ) -> Result<Completion> {
        let _span = self.group.meter_at(Activity::Receive, None, None);
        self.wait_for(call, self.pattern(filter, Self::meet)?, filter, target)
    }

    #[inline(always)]
    fn wait_for(
        &self,
        call: Call,
        pattern: Pattern,
        filter: Filter,
        target: Target<'_>,
    ) -> Result<Completion> {
        let receive = move || self.post_and_wait(pattern, filter.rank, target);
        match self.observer {
            None => receive(),
            Some(observer) => observer.receiving(call, &self.group, filter, receive),
        }
    }

    #[inline(never)]
    fn post_and_wait(
        &self,
        pattern: Pattern,
        rank: Option<usize>,
        target: Target<'_>,
    ) -> Result<Completion> {
        let obstacle = Cell::new(None);
        let give_up = || {
            observer::looked();
            self.obstacle(rank).map(|it| obstacle.set(Some(it))).is_some()
        };
        match self.endpoint.receive_to(pattern, target, Wait::unless(deadline(), &give_up)) {
            Ok(Completion::Cancelled) => {
                Err(obstacle.take().map_or_else(timed_out, |it| self.report(it)))
            }
            found => found.map_err(|error| self.failure(rank, error)),
        }
    }

    /// # Safety
    /// As for [`Endpoint::start_receive`]. The request must also end before the channel is dropped.
    #[inline(always)]
    pub(super) unsafe fn start_receive(
        &self,
        filter: Filter,
        target: Target<'_>,
        start: Start,
    ) -> Result<Request<'static>> {
        let pattern = self.pattern(filter, Self::meet_at_once)?;
        // SAFETY: the caller's promise.
        let started = unsafe { self.endpoint.start_receive(pattern, target, start) };
        started.map_err(|error| self.failure(filter.rank, error))
    }

    /// What a receive with so much `room` tells of the message that it has matched.
    #[inline(always)]
    pub(super) fn conclude(&self, completion: Completion, room: Elements) -> Result<Report> {
        match completion {
            Completion::Received(envelope) => Ok(Report::Received(self.status(&envelope))),
            Completion::Claimed(message) => {
                Ok(Report::Matched(Matched { status: self.status(&message.envelope), message }))
            }
            other => {
                other.envelope().map_or(Ok(Report::Done), |it| Err(room.misfit(self.status(&it))))
            }
        }
    }

    /// Why a receive from `rank` must give up, unless one more look finds its message. The endpoint
    /// itself knows if a named rank is gone.
    pub(super) fn obstacle(&self, rank: Option<usize>) -> Option<Obstacle> {
        let loss = if rank.is_none() { self.loss_to_report() } else { None };
        loss.or_else(|| self.team.interruption().map(Obstacle::from))
    }

    /// While one other member is present a message may yet come, so only one needs watching.
    fn loss_to_report(&self) -> Option<Obstacle> {
        let (group, nth) = (&self.group, self.losses_told.load(Relaxed));
        if let Some(rank) = group.processes.has_losses().then(|| group.lost().nth(nth)).flatten() {
            return Some(Obstacle::Lost { rank, nth: Some(nth) });
        }
        let mut last_gone = None;
        for rank in (self.first_present.load(Relaxed)..group.size()).filter(|&it| it != group.rank)
        {
            self.first_present.fetch_max(rank, Relaxed);
            match self.contact_or(rank, Self::meet_at_once) {
                Ok(contact) if self.endpoint.is_gone(contact) => last_gone = Some(rank),
                Ok(_) => return None,
                Err(error) => return Some(error.into()),
            }
        }
        last_gone.map(|rank| Obstacle::Lost { rank, nth: None })
    }

    #[cold]
    pub(super) fn report(&self, obstacle: Obstacle) -> Error {
        let Obstacle::Lost { rank, nth } = obstacle else { return obstacle.into_error() };
        self.losses_told.fetch_max(nth.map_or(0, |nth| nth + 1), Relaxed);
        self.group.loss_of(rank)
    }

    pub(super) fn flush(&self) -> Result<()> {
        let rank_of = |to| self.members.iter().position(|it| it.contact.get() == Some(&to));
        let is_ours =
            |to, context| rank_of(to).is_some_and(|it| self.members[it].context == context);
        self.endpoint.finish_sends(until_deadline()).map_err(translate)?;
        if let Some((to, error)) = self.endpoint.take_failure(is_ours) {
            self.observer.inspect(|observer| observer.excuse());
            return Err(self.failure(rank_of(to), error));
        }
        self.endpoint.flush().map_err(translate)?;
        let is_lost =
            |member: &Member| member.contact.get().is_some_and(|&it| self.endpoint.take_loss(it));
        self.members.iter().position(is_lost).map_or(Ok(()), |rank| Err(self.group.loss_of(rank)))
    }

    #[cold]
    pub(super) fn failure(&self, rank: Option<usize>, error: msg::Error) -> Error {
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
    fn drop(&mut self) {
        self.endpoint.close_context(self.context);
        self.observer.inspect(|observer| observer.close());
    }
}

/// For an error that names no rank.
pub(super) fn translate(error: msg::Error) -> Error {
    match error {
        msg::Error::Dsm(error) => error.into(),
        msg::Error::TimedOut => timed_out(),
        error => Error::Library(error.into()),
    }
}

/// The error for the thread's deadline, which has passed.
#[cold]
pub(super) fn timed_out() -> Error {
    farside_dsm::Error::TimedOut.into()
}

#[inline(always)]
pub(super) fn deadline() -> Option<Instant> {
    Deadline::current().map(|deadline| deadline.at)
}

#[inline(always)]
pub(super) fn until_deadline() -> Wait<'static> {
    deadline().map_or(Wait::Forever, Wait::Until)
}
