//! Messages that a task has taken from its endpoint and its program has not received yet.
//!
//! Most messages never come here. They do when the program probes, or when the daemon's news must
//! get behind them; then all of them do, so whatever is here is older than what the endpoint holds.

use std::time::Instant;

use farside_msg::{Choice, Message, MessageQueue, Wait};

use super::{
    Task,
    kind::{Kind, header_of},
    readiness::Readiness,
};
use crate::{Buffer, Context, Error, Header, Result, Tag, Tid};

/// Which messages a receive takes, among those of the task's context.
///
/// ```
/// # use farside_pvm::{Filter, Tid};
/// # let worker = Tid::from_raw(0x40002);
/// let results_of_anyone = Filter::ANY.tag(7);
/// let anything_of_one = Filter::from(worker);
/// assert_eq!((results_of_anyone.source, anything_of_one.tag), (None, None));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// The sender, or `None` for any.
    pub source: Option<Tid>,
    /// The tag, or `None` for any.
    pub tag: Option<Tag>,
}

impl Filter {
    /// Every message.
    pub const ANY: Self = Self { source: None, tag: None };

    /// Only those of them that have this tag.
    #[inline]
    pub const fn tag(self, tag: Tag) -> Self {
        Self { tag: Some(tag), ..self }
    }

    #[inline(always)]
    pub(super) fn admits(self, header: &Header) -> bool {
        self.source.is_none_or(|source| source == header.source)
            && self.tag.is_none_or(|tag| tag == header.tag)
    }
}

impl From<Tid> for Filter {
    #[inline]
    fn from(source: Tid) -> Self {
        Self { source: Some(source), tag: None }
    }
}

/// All that decides whether a receive takes a message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wanted {
    pub(super) filter: Filter,
    pub(super) context: Context,
    pub(super) collective: bool,
}

impl Wanted {
    #[inline(always)]
    pub(super) fn admits(self, header: &Header, collective: bool) -> bool {
        collective == self.collective
            && header.context == self.context
            && self.filter.admits(header)
    }
}

/// Names a message that has arrived and has not been received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Each message has a flag that says whether it is the data of a group's collective call.
#[derive(Debug, Default)]
pub(super) struct Queue(MessageQueue<Tid, (Buffer, bool)>);

impl Queue {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn push(&mut self, message: Buffer, collective: bool) {
        self.0.push(message.header().source, message.as_bytes().len(), (message, collective));
    }

    fn find(&self, wanted: Wanted) -> Option<Ticket> {
        let mut messages = self.0.iter(wanted.filter.source, 0);
        let found = messages.find(|(_, (it, collective))| wanted.admits(it.header(), *collective));
        found.map(|(sequence, _)| Ticket(sequence))
    }
}

/// Looking at messages before receiving them.
impl Task {
    /// The first message that a receive with this filter would take now.
    ///
    /// ```
    /// # use farside_pvm::{Filter, Task};
    /// # let _site = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/site.in"));
    /// let mut task = Task::enrol()?;
    /// task.readiness()?; // For `poll`, in a program that waits for other things too.
    /// task.send_slice(task.tid(), 1, &[10])?;
    /// task.send_slice(task.tid(), 2, &[20])?;
    /// while task.arrived()?.len() < 2 {
    ///     task.await_more(None)?;
    /// }
    /// let ticket = task.probe(Filter::ANY.tag(2))?.unwrap();
    /// assert_eq!(task.peek(ticket).unwrap().header().tag, 2);
    /// assert_eq!(task.take(ticket).unwrap().unpack_one::<i32>()?, 20);
    /// # task.halt()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn probe(&mut self, filter: Filter) -> Result<Option<Ticket>> {
        self.collect()?;
        match self.queue.find(self.wanted(filter)) {
            None if self.daemon_is_gone => Err(Error::SysErr),
            ticket => Ok(ticket),
        }
    }

    /// Every message that has arrived, in any context, oldest first. With [`Task::peek`],
    /// [`Task::take`] and [`Task::await_more`] it lets a program choose by rules of its own.
    pub fn arrived(&mut self) -> Result<Vec<Ticket>> {
        self.collect()?;
        let messages = self.queue.0.iter(None, 0).filter(|(_, (_, collective))| !collective);
        Ok(messages.map(|(sequence, _)| Ticket(sequence)).collect())
    }

    /// The message, unless it has been received.
    pub fn peek(&self, ticket: Ticket) -> Option<&Buffer> {
        self.queue.0.get(ticket.0).map(|(message, _)| message)
    }

    /// Receives the message, unless that has been done.
    pub fn take(&mut self, ticket: Ticket) -> Option<Buffer> {
        let (message, _) = self.queue.0.remove(ticket.0)?;
        self.account();
        Some(message)
    }

    pub(super) fn take_queued(&mut self, wanted: Wanted) -> Option<Buffer> {
        self.take(self.queue.find(wanted)?)
    }

    /// Tells senders and the daemon how much room the queue leaves. Caught output takes none.
    fn account(&self) {
        self.endpoint.set_taken_cost(self.queue.0.cost());
        self.daemon.return_credit(|| self.collector.is_busy() || self.endpoint.has_room_for(1));
    }

    /// Waits until something may have arrived since the last [`Task::arrived`]. Returns false at
    /// the deadline.
    pub fn await_more(&mut self, deadline: Option<Instant>) -> Result<bool> {
        if self.daemon_is_gone {
            return Err(Error::SysErr);
        }
        let (wait, nowhere) = (deadline.map_or(Wait::Forever, Wait::Until), &mut [][..]);
        Ok(self.has_work()
            || self.endpoint.receive(None, |_| Choice::Leave, nowhere, wait)?.is_some())
    }

    /// Whether [`Task::collect`] has more to do, of which the endpoint may not tell a sleeper.
    pub(super) fn has_work(&self) -> bool {
        self.daemon.has_news() || self.handlers.first_due().is_some()
    }

    /// Takes in all that has arrived, and runs the handlers that are due. What comes meanwhile is
    /// left for the next call, so that a flood cannot keep it from returning.
    pub(super) fn collect(&mut self) -> Result<()> {
        self.readiness.iter().for_each(|it| it.event.clear());
        // First, so that a task's last messages get ahead of the notice of its end.
        let (news, closed) = self.daemon.take_news();
        let taken = self.endpoint.take_all().map(|all| all.for_each(|it| self.sort_arrival(it)));
        self.daemon_is_gone = closed;
        for message in news {
            if let Some(message) = self.collector.print(message, self.children_output) {
                self.sort(message, Kind::XDR);
            }
        }
        self.account();
        taken?;
        self.readiness.iter().for_each(Readiness::watch);
        self.run_handlers();
        self.readiness.iter().filter(|_| self.has_work()).for_each(|it| it.event.raise());
        Ok(())
    }

    fn sort_arrival(&mut self, Message { envelope, data: mut bytes }: Message) {
        let (kind, mut header) = (Kind(envelope.kind), header_of(&envelope, self.tid));
        if let Some((data, wait_id)) = bytes.split_last_chunk().filter(|_| kind.has_wait_id()) {
            header.wait_id = i32::from_le_bytes(*wait_id);
            bytes.truncate(data.len());
        }
        self.sort(Buffer::from_parts(header, kind.encoding(), bytes), kind);
    }

    /// Queues a message, or keeps it for its handler.
    fn sort(&mut self, message: Buffer, kind: Kind) {
        if kind == Kind::COLLECTIVE {
            self.queue.push(message, true);
        } else if kind.is_for_the_program()
            && let Some(message) = self.handlers.claim(message)
        {
            self.queue.push(message, false);
        }
    }
}
