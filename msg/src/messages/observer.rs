//! The one hook through which the checker learns of messages and requests.
//!
//! The checker is told of a message before it is sent, and of a match before the program sees it. A
//! checked message carries its number as remote data. An unchecked one carries nothing.

use std::{
    panic::Location,
    sync::{Arc, OnceLock},
};

use farside_runtime::{
    Group, Name, Result,
    check::{
        self, Awaited, Caller, ElementType, Ending, Fate, Header, MessageKind, MessageStep, Polled,
        Probe, Purpose, RequestId, Started, Waiting,
    },
};

use super::{
    active::holds_calls,
    channel::{Filter, Kind},
    status::Elements,
};
use crate::{Completion, Context, Envelope, Request};

/// That of the process's one job, once it has a checked channel or request.
static PROBE: OnceLock<Arc<Probe>> = OnceLock::new();

/// A program's call: its line, and the type of its elements if it has one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) at: Caller,
    element: Option<fn() -> ElementType>,
}

impl Call {
    #[inline(always)]
    #[track_caller]
    pub(super) fn of<T>() -> Self {
        Self { at: Location::caller(), element: Some(ElementType::of::<T>) }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn untyped() -> Self {
        Self { at: Location::caller(), element: None }
    }
}

/// A message that the checker has been told of.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sent {
    number: u64,
    /// In the job.
    to: usize,
}

impl Sent {
    #[inline(always)]
    pub(super) fn number(self) -> u64 {
        self.number
    }
}

/// A checked channel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Observer {
    probe: &'static Arc<Probe>,
    channel: Name,
}

impl Observer {
    /// `first` is the context of the group's first member, who never gives it to another channel.
    #[track_caller]
    pub(super) fn open(group: &Group, first: Context) -> Option<Self> {
        let probe = group.processes.probe.as_ref().map(|it| PROBE.get_or_init(|| it.clone()))?;
        let channel = Name::CHANNELS.child(group.in_job(0) as u64).child(first.0.into());
        let members = (0..group.size()).map(|member| group.in_job(member)).collect();
        let site = probe.site(Location::caller());
        probe.note_message(channel, MessageStep::Open { members, site });
        Some(Self { probe, channel })
    }

    #[cold]
    pub(super) fn close(self) {
        self.note(MessageStep::Close);
    }

    /// Before a send to `to`, which is a rank in the job.
    #[cold]
    pub(super) fn sending(
        self,
        call: Call,
        (kind, tag): (Kind, u32),
        to: usize,
        bytes: usize,
    ) -> Sent {
        let (element, site) = (call.element.map(|it| it()), self.probe.site(call.at));
        let is_optional = match kind {
            Kind::Tagged => false,
            // A caller may drop the future of its answer.
            Kind::Active => !holds_calls(tag),
            // A reader that has all of a stream's data need not look for the mark of its end.
            Kind::Stream => bytes <= 1,
        };
        let header = Header { kind: kind.into(), tag, bytes, element, site, is_optional };
        let number = self.probe.next_number();
        self.note(MessageStep::Send { number, to, header });
        self.probe.confirm();
        Sent { number, to }
    }

    /// The send delivers nothing.
    #[cold]
    pub(super) fn withdraw(self, Sent { number, to }: Sent) {
        self.note(MessageStep::Withdraw { number, to });
    }

    /// The program learns that a send without a handle has failed.
    #[cold]
    pub(super) fn excuse(self) {
        self.note(MessageStep::Excuse);
    }

    /// Runs a blocking receive or probe, whose filter names a member or none.
    #[cold]
    #[inline(never)]
    pub(super) fn receiving(
        self,
        call: Call,
        group: &Group,
        filter: Filter,
        receive: impl FnOnce() -> Result<Completion>,
    ) -> Result<Completion> {
        self.waiting(call, self.awaited(group, filter, false), receive)
    }

    /// Like [`Observer::receiving`], for a receive that may fail once any member is gone.
    #[cold]
    pub(super) fn serving(
        self,
        call: Call,
        group: &Group,
        filter: Filter,
        receive: impl FnOnce() -> Result<Completion>,
    ) -> Result<Completion> {
        self.waiting(call, self.awaited(group, filter, true), receive)
    }

    /// The same for a future, which counts as waiting until it drops the result.
    #[cold]
    pub(super) fn polling(self, call: Call, group: &Group, filter: Filter) -> Polled {
        Polled::new(self.probe, self.channel, self.awaited(group, filter, true), call.at)
    }

    fn awaited(self, group: &Group, filter: Filter, needs_all: bool) -> Awaited {
        let (filter, number) = (in_job(filter, group), self.probe.next_number());
        Awaited::Message { filter, number, needs_all }
    }

    fn waiting(
        self,
        call: Call,
        awaited: Awaited,
        receive: impl FnOnce() -> Result<Completion>,
    ) -> Result<Completion> {
        let waiting = self.probe.waiting(self.channel, awaited, call.at);
        let found = receive();
        drop(waiting);
        found.inspect(|found| self.matched(call, found))
    }

    /// A receive or a probe has ended so.
    #[cold]
    pub(super) fn matched(self, call: Call, found: &Completion) {
        let (fate, call) = match found {
            Completion::Left(_) => (Fate::Left, Call { element: None, ..call }),
            Completion::Claimed(_) => (Fate::Claimed, call),
            _ => (Fate::Taken, call),
        };
        found.envelope().inspect(|envelope| note_match(call, envelope, fate));
    }

    #[cold]
    pub(super) fn watch_send(self, call: Call, sent: Sent) -> Box<Watch> {
        let started = Started::new(self.probe, self.channel, Purpose::Send, call.at);
        Box::new(Watch { started, subject: Subject::Send(self, sent) })
    }

    /// For a receive that has been posted, so its filter names a member or none.
    #[cold]
    pub(super) fn watch_receive(
        self,
        call: Call,
        group: &Group,
        filter: Filter,
        room: Elements,
    ) -> Box<Watch> {
        let purpose =
            Purpose::Receive { filter: in_job(filter, group), size: room.size, most: room.most };
        let started = Started::new(self.probe, self.channel, purpose, call.at);
        Box::new(Watch { started, subject: Subject::Receive(self, call) })
    }

    fn note(self, step: MessageStep) {
        self.probe.note_message(self.channel, step);
    }
}

/// A checked request, until the program has seen it end or has dropped it.
#[derive(Debug)]
pub(super) struct Watch {
    started: Started,
    subject: Subject,
}

#[derive(Debug)]
enum Subject {
    Send(Observer, Sent),
    Receive(Observer, Call),
    Collective,
}

impl Watch {
    pub(super) fn collective(started: Started) -> Box<Self> {
        PROBE.get_or_init(|| started.probe().clone());
        Box::new(Self { started, subject: Subject::Collective })
    }

    #[cold]
    pub(super) fn id(&self) -> RequestId {
        self.started.id()
    }

    /// It is about to be given a waker.
    #[cold]
    pub(super) fn polled(&mut self) {
        self.started.polled();
    }

    /// The program is about to see that `request` has ended. A task may have failed all the same.
    #[cold]
    pub(super) fn ended(self, request: &Request<'_>, has_task_failed: bool) {
        let has_succeeded = request.inspect(|found| {
            if let Subject::Receive(observer, call) = self.subject {
                observer.matched(call, found);
            }
            *found != Completion::Cancelled
        });
        if has_succeeded == Some(true) && !has_task_failed {
            self.started.end(Ending::Completed);
        } else if let Subject::Send(observer, sent) = self.subject {
            observer.withdraw(sent);
        }
    }

    /// Its handle is dropped, which cancels a receive.
    #[cold]
    pub(super) fn abandoned(self, request: &mut Request<'_>) {
        let Subject::Receive(_, call) = self.subject else {
            return self.started.end(Ending::Detached);
        };
        request.cancel();
        let taken =
            |found: &Completion| found.envelope().filter(|_| !matches!(found, Completion::Left(_)));
        if let Some(envelope) = request.inspect(taken).flatten() {
            note_match(Call { element: None, ..call }, &envelope, Fate::Dropped);
        }
    }
}

/// The thread counts as waiting for one of `requests` until it drops the result.
#[inline(always)]
pub(super) fn waiting_for_any(requests: &[RequestId], at: Caller) -> Option<Waiting<'static>> {
    if requests.is_empty() { None } else { PROBE.get()?.waiting_for_any(requests, at) }
}

/// The waiting thread has once more found its wait unmet.
#[inline(always)]
pub(super) fn looked() {
    PROBE.get().inspect(|_| check::looked());
}

/// The program reads a message that a matched probe has taken.
#[inline(always)]
pub(super) fn reading_claimed(call: Call, envelope: &Envelope) {
    if envelope.remote_data.is_some() {
        note_match(call, envelope, Fate::Claimed);
    }
}

/// It has done with one.
#[inline(always)]
pub(super) fn dropping_claimed(envelope: &Envelope) {
    if envelope.remote_data.is_some() {
        note_match(Call::untyped(), envelope, Fate::Taken);
    }
}

/// Its sender and its number name a message, so this needs no channel.
#[cold]
fn note_match(call: Call, envelope: &Envelope, fate: Fate) {
    let (Some(probe), Some(number)) = (PROBE.get(), envelope.remote_data) else { return };
    let (sender, element) = (envelope.label as usize, call.element.map(|it| it()));
    let step = MessageStep::Match { sender, number, fate, element, site: probe.site(call.at) };
    probe.note_message(Name::CHANNELS, step);
}

fn in_job(Filter { kind, rank, tag }: Filter, group: &Group) -> check::Filter {
    check::Filter { kind: kind.into(), sender: rank.map(|rank| group.in_job(rank)), tag }
}

impl From<Kind> for MessageKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Tagged => Self::Tagged,
            Kind::Active => Self::Active,
            Kind::Stream => Self::Stream,
        }
    }
}
