//! What becomes of a receive that is posted, and of a message that arrives.
//!
//! A message is matched at its first fragment, so that the rest go straight to the receive. One that
//! finds none, or one that does not take its bytes, goes to the heap and is matched again when it is
//! whole. Nothing of the same sender can overtake it, as a ring carries one message at a time.
use farside_os::cpu::copy;

use super::{
    Ticket,
    posted::{PostedQueue, Receive},
    unexpected::UnexpectedQueue,
};
use crate::{
    Choice, Completion, Contact, Context, Destination, Envelope, Error, Message, Pattern, Result,
    Target,
    table::{Operation, RequestId, RequestTable},
    target::{Room, Span, or_abort},
};

/// The most bytes that are staged at a time, for a receive that cannot take them where they belong.
const STAGED: usize = 128 << 10;

/// A message that is arriving.
#[derive(Debug)]
pub(crate) struct Incoming {
    envelope: Envelope,
    filled: usize,
    place: Place,
}

#[derive(Debug)]
enum Place {
    Receive(RequestId),
    Heap(Vec<u8>),
}

impl Incoming {
    #[inline(always)]
    pub(crate) fn filled(&self) -> usize {
        self.filled
    }

    #[inline(always)]
    pub(crate) fn remaining(&self) -> usize {
        self.envelope.len - self.filled
    }

    #[inline(always)]
    pub(crate) fn is_matched(&self) -> bool {
        matches!(self.place, Place::Receive(_))
    }
}

pub(crate) enum Begun {
    Accepted(Incoming),
    /// There is no receive for it, and no room.
    Refused,
    /// Its context is closed.
    Dropped,
}

#[derive(Debug)]
pub(crate) struct Matcher {
    pub(crate) requests: RequestTable,
    pub(crate) unexpected: UnexpectedQueue,
    posted: PostedQueue,
    /// How many receives have been posted.
    sequence: u64,
    /// Threads that wait for any message at all.
    pub(crate) listeners: usize,
    /// Set when a message stays in its ring for lack of memory.
    pub(crate) is_starved: bool,
    staged: Vec<u8>,
}

impl Matcher {
    pub(crate) fn new(limit: usize) -> Self {
        let (requests, posted, sequence, listeners, is_starved, staged) = Default::default();
        let unexpected = UnexpectedQueue::new(limit);
        Self { requests, unexpected, posted, sequence, listeners, is_starved, staged }
    }

    /// Whether anybody waits for a message that `sender` might send.
    #[inline(always)]
    pub(crate) fn awaits(&self, sender: Contact) -> bool {
        self.awaiting(sender) > 0
    }

    #[inline(always)]
    pub(crate) fn awaiting(&self, sender: Contact) -> usize {
        self.posted.count_for(sender) + self.listeners
    }

    #[inline(always)]
    pub(crate) fn awaits_anyone(&self) -> bool {
        self.posted.has_unnamed()
    }

    /// The senders that posted receives name.
    pub(crate) fn named_senders(&self) -> impl Iterator<Item = Contact> {
        self.posted.named_senders()
    }

    /// With `needs_whole`, the receive is never left with half a message.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn post(
        &mut self,
        pattern: Pattern,
        target: Target<'static>,
        needs_whole: bool,
    ) -> RequestId {
        self.sequence += 1;
        let id = self.requests.insert(Operation::Receive(Receive {
            pattern,
            needs_whole: needs_whole || matches!(target.0, Room::Many(_)),
            target,
            sequence: self.sequence,
            matched: None,
            is_cancelled: false,
        }));
        if self.unexpected.is_empty() || self.take_unexpected(id) {
            self.posted.push(id, pattern);
        }
        id
    }

    /// Posts a receive again, in its old place.
    fn repost(&mut self, id: RequestId) {
        let receive = self.requests.receive(id);
        receive.matched = None;
        let (pattern, sequence) = (receive.pattern, receive.sequence);
        if receive.is_cancelled {
            self.requests.complete(id, Ok(Completion::Cancelled));
        } else if self.take_unexpected(id) {
            let is_later = |other| self.requests.receive_ref(other).sequence > sequence;
            self.posted.restore(id, &pattern, is_later);
            self.requests.has_news = true;
        }
    }

    /// Gives a receive what the unexpected queue has for it. Returns whether it wants more.
    fn take_unexpected(&mut self, id: RequestId) -> bool {
        let pattern = self.requests.receive(id).pattern;
        while let Some((ticket, envelope)) = self.unexpected.find(&pattern) {
            let outcome = match self.unexpected.get_mut(pattern.context, ticket) {
                Some(message) => offer(&mut self.requests.receive(id).target, message),
                None => break,
            };
            let taken = outcome.is_taken().then(|| self.unexpected.remove(pattern.context, ticket));
            if !self.conclude(id, &envelope, outcome, taken.flatten()) {
                return false;
            }
        }
        true
    }

    /// Receives a queued message with no request. Returns false if it is not simply taken.
    #[inline(never)]
    pub(crate) fn receive_queued(
        &mut self,
        context: Context,
        ticket: Ticket,
        mut choose: impl FnMut(&Envelope) -> Choice + Send,
        mut into: impl Destination,
    ) -> bool {
        let offer = |message| offer(&mut Target::chosen(&mut choose, &mut into), message);
        self.unexpected.get_mut(context, ticket).map(offer).is_some_and(Offered::is_taken)
            && self.unexpected.remove(context, ticket).is_some()
    }

    /// Ends a receive that has been offered a message, unless it returns that it wants more.
    fn conclude(
        &mut self,
        id: RequestId,
        envelope: &Envelope,
        outcome: Offered,
        taken: Option<Message>,
    ) -> bool {
        let result = match (outcome, taken) {
            (Offered::Copied { room }, _) => return self.finish_receive(id, envelope, room),
            (Offered::Claimed, Some(message)) => Ok(Completion::Claimed(message.into())),
            (Offered::NoMemory, _) => Err(Error::OutOfMemory { len: envelope.len }),
            _ => Ok(Completion::Left(*envelope)),
        };
        self.requests.complete(id, result);
        false
    }

    /// For a receive that has all of a message that its `room` holds. Returns whether it wants more.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn finish_receive(&mut self, id: RequestId, envelope: &Envelope, room: usize) -> bool {
        let completion = match &mut self.requests.receive(id).target.0 {
            Room::Many(many) => {
                let has_room = many.add(*envelope);
                self.requests.note_arrivals(id);
                if has_room {
                    return true;
                }
                Completion::Done
            }
            Room::Handler(handler) => {
                or_abort(|| handler.handle(envelope));
                self.requests.note_arrivals(id);
                return true;
            }
            _ if room < envelope.len => Completion::Truncated(*envelope),
            _ => Completion::Received(*envelope),
        };
        self.requests.complete(id, Ok(completion));
        false
    }

    /// The oldest posted receive that matches.
    #[inline(always)]
    fn first_posted(&mut self, envelope: &Envelope) -> Option<RequestId> {
        self.posted.first(envelope, |id| self.requests.receive_ref(id).sequence)
    }

    #[inline(always)]
    fn unpost(&mut self, id: RequestId) {
        self.posted.remove(id, &self.requests.receive_ref(id).pattern);
    }

    /// The oldest posted receive that matches, if it takes the message's bytes as they come. It is
    /// no longer posted.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn match_posted(&mut self, envelope: &Envelope, is_whole: bool) -> Option<RequestId> {
        let id = self.first_posted(envelope)?;
        let Receive { target, needs_whole, .. } = self.requests.receive(id);
        if !is_whole && *needs_whole {
            return None;
        }
        let room = target.takes(envelope).then(|| target.room(envelope)).flatten()?.len();
        // Half a message that has been truncated could not be set aside.
        if !is_whole && room < envelope.len {
            return None;
        }
        self.unpost(id);
        Some(id)
    }

    /// Gives a message that is all here to a posted receive. Returns false if none takes its bytes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn deliver_to_posted(&mut self, envelope: &Envelope, data: &[u8]) -> bool {
        let Some(id) = self.first_posted(envelope) else { return false };
        let Receive { target, pattern, .. } = self.requests.receive(id);
        let Some(mut span) = target.takes(envelope).then(|| target.room(envelope)).flatten() else {
            return false;
        };
        span.write(0, data);
        let room = span.len();
        self.posted.remove(id, pattern);
        if self.finish_receive(id, envelope, room) {
            self.repost(id);
        }
        true
    }

    /// Takes in any other. It fails if there is no memory.
    #[inline(never)]
    pub(crate) fn deliver_to_heap(&mut self, envelope: &Envelope, bytes: &[u8]) -> Result<()> {
        let mut data = Vec::new();
        if data.try_reserve_exact(bytes.len()).is_err() || !self.unexpected.reserve(envelope) {
            return Err(self.lack_of_memory(envelope));
        }
        copy::append(&mut data, bytes);
        self.finish_unexpected(Message { envelope: *envelope, data });
        Ok(())
    }

    #[cold]
    fn lack_of_memory(&mut self, envelope: &Envelope) -> Error {
        self.unexpected.exhaust_budget();
        Error::OutOfMemory { len: envelope.len }
    }

    /// Finds a place for a message. It `is_whole` if it will be written and finished at once. One
    /// that may already count as sent is not `refusable`, and gives an error if there is no memory.
    pub(crate) fn begin(
        &mut self,
        envelope: Envelope,
        is_whole: bool,
        refusable: bool,
    ) -> Result<Begun> {
        let place = if let Some(id) = self.match_posted(&envelope, is_whole) {
            self.requests.receive(id).matched = Some(envelope.from);
            Place::Receive(id)
        } else if !self.unexpected.is_open(envelope.context) {
            return Ok(Begun::Dropped);
        } else if !refusable {
            Place::Heap(
                self.unexpected
                    .allocate(&envelope)
                    .ok_or_else(|| self.lack_of_memory(&envelope))?,
            )
        } else if self.unexpected.has_room_for(envelope.len)
            && let Some(data) = self.unexpected.allocate(&envelope)
        {
            Place::Heap(data)
        } else {
            return Ok(Begun::Refused);
        };
        Ok(Begun::Accepted(Incoming { envelope, filled: 0, place }))
    }

    /// Has `read` supply the next `len` bytes of a message, each piece by its offset among them.
    pub(crate) fn fill<E>(
        &mut self,
        incoming: &mut Incoming,
        len: usize,
        mut read: impl FnMut(usize, &mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (start, nowhere) = (incoming.filled, Span::Adjacent(&mut []));
        let mut span = match &mut incoming.place {
            Place::Heap(data) => Span::Adjacent(data),
            Place::Receive(id) => {
                self.requests.receive(*id).target.room(&incoming.envelope).unwrap_or(nowhere)
            }
        };
        if let Span::Adjacent(out) = &mut span
            && let Some(out) = out.get_mut(start..start + len)
        {
            read(0, out)?;
        } else {
            self.staged.resize(self.staged.len().max(len.min(STAGED)), 0);
            for at in (0..len).step_by(STAGED) {
                let piece = &mut self.staged[..STAGED.min(len - at)];
                read(at, piece)?;
                span.write(start + at, piece);
            }
        }
        incoming.filled += len;
        Ok(())
    }

    /// For a message that has been filled.
    pub(crate) fn finish(&mut self, Incoming { envelope, place, .. }: Incoming) {
        match place {
            Place::Heap(data) => self.finish_unexpected(Message { envelope, data }),
            Place::Receive(id) => {
                let room =
                    self.requests.receive(id).target.room(&envelope).map_or(0, |it| it.len());
                if self.finish_receive(id, &envelope, room) {
                    self.repost(id);
                }
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn finish_unexpected(&mut self, mut message: Message) {
        let envelope = message.envelope;
        while let Some(id) = self.first_posted(&envelope) {
            self.unpost(id);
            let outcome = offer(&mut self.requests.receive(id).target, &mut message);
            if !outcome.is_taken() {
                self.conclude(id, &envelope, outcome, None);
                continue;
            } else if self.conclude(id, &envelope, outcome, Some(message)) {
                self.repost(id);
            }
            return self.unexpected.release(envelope.len);
        }
        self.unexpected.push(message);
        self.requests.has_news = true;
    }

    /// For a message that will never be finished.
    pub(crate) fn abandon(&mut self, incoming: Incoming) {
        match incoming.place {
            Place::Heap(_) => self.unexpected.release(incoming.envelope.len),
            Place::Receive(id) => self.repost(id),
        }
    }

    /// Takes a message away from its receive, which is posted again unless it is cancelled, and lets
    /// it go on to the heap. Returns false if there is no memory.
    pub(crate) fn set_aside(&mut self, incoming: &mut Incoming) -> bool {
        let (Place::Receive(id), envelope) = (&incoming.place, &incoming.envelope) else {
            return true;
        };
        // The sender has been given room for it, so the limit no longer applies.
        let data = self.unexpected.has_memory_for(envelope.len);
        let Some(mut data) = data.then(|| self.unexpected.allocate(envelope)).flatten() else {
            return false;
        };
        let span = self.requests.receive(*id).target.room(envelope);
        // A handler may have taken its room back.
        let span = span.filter(|span| span.len() >= incoming.filled);
        span.inspect(|span| span.read(&mut data[..incoming.filled]));
        self.repost(*id);
        incoming.place = Place::Heap(data);
        true
    }

    /// Ends a receive that is posted.
    #[inline]
    pub(crate) fn end(&mut self, id: RequestId, result: Result<Completion>) {
        self.unpost(id);
        self.requests.complete(id, result);
    }

    /// Fails the posted receives whose sender is `affected`.
    #[cold]
    pub(crate) fn fail(&mut self, affected: impl Fn(Option<Contact>) -> Option<Error>) {
        let posted = self.requests.receives().filter(|(_, receive)| receive.matched.is_none());
        let failed = posted.filter_map(|(id, it)| Some((id, affected(it.pattern.from)?)));
        for (id, error) in failed.collect::<Vec<_>>() {
            self.end(id, Err(error));
        }
    }
}

/// What a receive has made of a whole message.
#[derive(Clone, Copy)]
enum Offered {
    Copied { room: usize },
    Claimed,
    Left,
    NoMemory,
}

impl Offered {
    fn is_taken(self) -> bool {
        matches!(self, Self::Copied { .. } | Self::Claimed)
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn offer(target: &mut Target<'_>, Message { envelope, data }: &mut Message) -> Offered {
    if matches!(target.0, Room::Claim) {
        Offered::Claimed
    } else if !target.takes(envelope) {
        Offered::Left
    } else if let Room::Chosen { into, .. } = &mut target.0
        && or_abort(|| into.adopt(envelope, data))
    {
        Offered::Copied { room: envelope.len }
    } else if let Some(mut span) = target.room(envelope) {
        span.write(0, data);
        Offered::Copied { room: span.len() }
    } else {
        Offered::NoMemory
    }
}
