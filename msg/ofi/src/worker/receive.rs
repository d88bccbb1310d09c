//! Receives, peeks and claims.

use farside_msg::{Completion, Context, Envelope, Message, Pattern, Start, Target, Wait};

use super::{
    Worker, failure,
    requests::{Purpose, Token},
};
use crate::{
    abi::*,
    buffer::Sink,
    completions::{Notice, Operation},
    error::{Errno, Result},
    protocol,
    queue::Entry,
};

/// The patterns whose last peek was deferred. Beyond so many, none is.
const MOST_DEFERRED_PEEKS: usize = 64;

/// The messages that a receive is for.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub(crate) context: Context,
    /// An address, or `FI_ADDR_UNSPEC`.
    pub(crate) from: u64,
    pub(crate) tag: u64,
    pub(crate) ignore: u64,
}

impl Worker {
    #[inline]
    fn pattern(&mut self, Wanted { context, from, tag, ignore }: Wanted) -> Result<Pattern> {
        let is_directed = from != FI_ADDR_UNSPEC && self.attributes.caps & FI_DIRECTED_RECV != 0;
        let from = is_directed.then(|| self.peers.contact(&self.core, from)).transpose()?;
        Ok(Pattern { context, from, tag, ignore })
    }

    #[inline]
    pub(crate) fn receive(&mut self, wanted: Wanted, sink: Sink, operation: Operation) -> Result {
        let pattern = self.pattern(wanted)?;
        // SAFETY: the sink stays in the table until the request has ended or has been cancelled.
        let request = unsafe {
            self.core.start_receive(pattern, Target::truncating(sink.room()), Start::Awaited)
        }?;
        self.requests.add(request, Purpose::Receive(operation, sink));
        Ok(())
    }

    /// Posts a buffer for one message after another.
    pub(crate) fn receive_many(
        &mut self,
        wanted: Wanted,
        sink: Sink,
        operation: Operation,
    ) -> Result {
        let (pattern, _) = (self.pattern(wanted)?, sink.address().ok_or(Errno(FI_EINVAL))?);
        // SAFETY: as for any receive.
        let request = unsafe {
            self.core.start_receive(
                pattern,
                Target::many(sink.room(), self.least_room),
                Start::Awaited,
            )
        }?;
        self.requests.add(request, Purpose::Many(operation, sink));
        Ok(())
    }

    /// The entry for a message, of which `room` bytes fit.
    #[inline]
    fn entry(&mut self, operation: Operation, message: &Envelope, room: usize) -> Entry {
        let has_source = self.attributes.caps & FI_SOURCE != 0;
        let source = has_source.then(|| self.peers.address(&self.core, message.from));
        Entry {
            flags: operation.kind | message.remote_data.map_or(0, |_| FI_REMOTE_CQ_DATA),
            len: message.len.min(room),
            data: message.remote_data.unwrap_or_default(),
            tag: message.tag,
            source: source.unwrap_or(FI_ADDR_NOTAVAIL),
            overflow: message.len.saturating_sub(room),
            error: (message.len > room).then_some(Errno(FI_ETRUNC)),
            ..operation.entry()
        }
    }

    #[inline]
    fn report_message(&mut self, operation: Operation, message: &Envelope, buffer: (usize, usize)) {
        let entry = Entry { buffer: buffer.0, ..self.entry(operation, message, buffer.1) };
        self.note_taken(message);
        self.traffic.iter_mut().for_each(|it| it.received.add(entry.len));
        self.completions.report(operation, entry);
    }

    #[inline]
    pub(super) fn finish_receive(
        &mut self,
        operation: Operation,
        sink: Sink,
        result: farside_msg::Result<Completion>,
    ) {
        match result {
            Ok(Completion::Received(message) | Completion::Truncated(message)) => {
                match protocol::deferred(&message) {
                    None => self.deliver(operation, sink, &message),
                    Some(_) => self.fetch(message, Some((operation, sink))),
                }
            }
            other => self.completions.finish(operation, Err(failure(other))),
        }
    }

    /// For a receive that has all of a message that fits.
    #[inline]
    pub(super) fn deliver(&mut self, operation: Operation, sink: Sink, message: &Envelope) {
        let buffer = (sink.address().unwrap_or_default(), sink.len());
        sink.finish(message.len.min(buffer.1));
        self.report_message(operation, message, buffer);
    }

    pub(super) fn note_arrival(&mut self, token: Token, offset: usize, message: &Envelope) {
        if let Some(&Purpose::Many(operation, ref sink)) = self.requests.get(token) {
            let buffer = (sink.address().unwrap_or_default() + offset, sink.len() - offset);
            self.report_message(operation, message, buffer);
        }
    }

    /// For a buffer for many messages that takes no more.
    pub(super) fn release_buffer(
        &mut self,
        operation: Operation,
        result: farside_msg::Result<Completion>,
    ) {
        let entry = match result {
            Ok(Completion::Done) => Entry::new(operation.context, FI_MULTI_RECV),
            other => {
                let entry = Entry::new(operation.context, operation.kind | FI_MULTI_RECV);
                Entry { error: Some(failure(other)), ..entry }
            }
        };
        self.completions.enter(Notice::Always, entry);
    }

    /// Describes the oldest message that matches. `flags` may say to claim or to discard it.
    pub(crate) fn peek(&mut self, wanted: Wanted, operation: Operation, flags: u64) -> Result {
        let takes = flags & (FI_CLAIM | FI_DISCARD) != 0;
        let (pattern, target) =
            (self.pattern(wanted)?, if takes { Target::claim() } else { Target::peek() });
        let found = match self.defers_peek(&pattern) {
            true => Ok(Completion::Cancelled),
            false => self.core.receive_to(pattern, target, Wait::Never).map_err(Errno::from),
        };
        let envelope = found.as_ref().map(Completion::envelope).map_err(|&errno| errno);
        let entry = match envelope.and_then(|it| it.map(|it| self.resolve(it)).transpose()) {
            Ok(Some(message)) => self.entry(operation, &message, usize::MAX),
            Ok(None) => {
                Entry { error: Some(Errno(FI_ENOMSG)), tag: wanted.tag, ..operation.entry() }
            }
            Err(errno) => Entry { error: Some(errno), ..operation.entry() },
        };
        if let Ok(Completion::Claimed(message)) = found {
            match flags & FI_DISCARD {
                0 => self.claimed.entry(operation.context).or_default().push(*message),
                _ => self.discard(message.envelope),
            }
        }
        // A queue that has an entry makes no progress, so a loop of peeks would serve no peer.
        self.poll();
        self.completions.enter(Notice::Always, entry);
        Ok(())
    }

    /// Whether a peek finds nothing without looking. With manual progress, one for any sender does
    /// so straight after a send, but no two in a row for the same tag.
    ///
    /// MPICH's `MPI_Dist_graph_create` sends, probes any sender, and then receives from any. A
    /// rank's message to itself goes by another path, and comes during the first probe. If that has
    /// found a peer's, the receive takes the wrong one, and the graph is wrong.
    fn defers_peek(&mut self, pattern: &Pattern) -> bool {
        let follows_send = std::mem::take(&mut self.has_just_sent) && self.attributes.is_manual;
        if let Some(at) = self.deferred_peeks.iter().position(|it| it == pattern) {
            self.deferred_peeks.swap_remove(at);
            return false;
        }
        let has_place = self.deferred_peeks.len() < MOST_DEFERRED_PEEKS;
        let defers = follows_send && pattern.from.is_none() && has_place;
        self.deferred_peeks.extend(defers.then_some(*pattern));
        defers
    }

    #[inline]
    pub(super) fn note_taken(&mut self, message: &Envelope) {
        if message.kind == protocol::CONFIRMED && message.context != protocol::REQUESTS {
            self.peers.lane(message.from).taken += 1;
        }
    }

    fn discard(&mut self, message: Envelope) {
        self.note_taken(&message);
        if protocol::deferred(&message).is_some() {
            self.fetch(message, None);
        }
    }

    /// Receives the message that a peek with the same context has claimed, or discards it.
    pub(crate) fn receive_claimed(&mut self, sink: Option<Sink>, operation: Operation) -> Result {
        let mut claimed = self.claimed.remove(&operation.context).ok_or(Errno(FI_EINVAL))?;
        let Message { envelope, data } = claimed.remove(0);
        self.claimed.extend((!claimed.is_empty()).then_some((operation.context, claimed)));
        let Some(sink) = sink else {
            let message = self.resolve(envelope)?;
            let entry = self.entry(operation, &message, usize::MAX);
            self.discard(envelope);
            self.completions.enter(operation.notice, Entry { len: 0, ..entry });
            return Ok(());
        };
        let len = data.len().min(sink.len());
        // SAFETY: the borrow ends here.
        unsafe { sink.room()[..len].copy_from_slice(&data[..len]) };
        self.finish_receive(operation, sink, Ok(Completion::Received(envelope)));
        Ok(())
    }

    /// Cancels the oldest receive with this context, unless it has completed.
    pub(crate) fn cancel(&mut self, context: usize) {
        let has_context = |purpose: &Purpose| match purpose {
            Purpose::Receive(operation, _) | Purpose::Many(operation, _) => {
                operation.context == context
            }
            _ => false,
        };
        let core = self.core.clone();
        let recall = |token| Some((token, self.requests.recall(&core, token)?));
        let Some((token, mut request)) =
            self.requests.find(has_context).into_iter().find_map(recall)
        else {
            return;
        };
        request.cancel();
        // First the messages that were reported before the recall, and then those that came after.
        self.poll();
        while let Some((offset, message)) = request.next_message(Wait::Never) {
            self.note_arrival(token, offset, &message);
        }
        self.conclude(token, request.finish());
    }
}
