//! The sender's side of a ring.

use std::{
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use farside_dsm::{Error::TimedOut, Op, Remote, Segment};

use crate::{
    Contact, Error, Result,
    control::{self, CreditSlot, RingGroup},
    delivery::InFlight,
    fastbox::Fastbox,
    ring::{Body, Credit, Cursor, FastboxCell, FragmentHeader, INLINE},
    shape::RingMemory,
    stores::{LEAST_TIMED, StoreTimer},
};

/// How long a sender waits before it asks the progress thread again.
pub(crate) const ASK_AGAIN: Duration = Duration::from_millis(100);

/// A message on its way out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outgoing<'a> {
    pub(crate) to: Contact,
    pub(crate) tag: u64,
    pub(crate) kind: u8,
    pub(crate) parts: &'a [&'a [u8]],
    pub(crate) len: usize,
    pub(crate) deadline: Option<Instant>,
    /// It is short, and goes even to a receiver that is full.
    pub(crate) is_urgent: bool,
}

impl Outgoing<'_> {
    #[cold]
    pub(crate) fn refusal(&self) -> Error {
        Error::Full { contact: self.to, len: self.len }
    }
}

/// What an endpoint has for sending to one other. Both are made on first use.
#[derive(Debug, Default)]
pub(crate) struct SendState {
    /// It outlasts an attempt that timed out, as the grant may still come.
    pub(crate) credit_slot: Option<CreditSlot>,
    pub(crate) send_ring: Option<SendRing>,
}

/// Waits on a word of `own` that the owner of `other` writes. `None` after `limit`.
pub(crate) fn wait(
    own: &Segment,
    offset: usize,
    until: impl FnMut(u64) -> bool,
    other: &Remote,
    limit: Duration,
    message: &Outgoing<'_>,
) -> Result<Option<u64>> {
    let limit = Instant::now() + limit;
    let deadline = message.deadline.filter(|&deadline| deadline <= limit);
    match own.wait(offset, until, slice::from_ref(other.owner()), deadline.or(Some(limit))) {
        Err(TimedOut) if deadline.is_none() => Ok(None),
        word => Ok(Some(word?)),
    }
}

#[derive(Debug)]
pub(crate) struct SendRing {
    memory: RingMemory,
    fastbox: Option<Fastbox>,
    /// The receiver's.
    control: Remote,
    credit_slot: CreditSlot,
    group: RingGroup,
    written: Cursor,
    /// `None` in coherent memory, where a message has arrived once it is sent.
    in_flight: Option<Arc<InFlight>>,
    store_timer: StoreTimer,
}

impl SendRing {
    pub(crate) fn new(
        memory: RingMemory,
        fastbox: Option<Fastbox>,
        control: Remote,
        credit_slot: CreditSlot,
        group: RingGroup,
        in_flight: Option<Arc<InFlight>>,
    ) -> Self {
        let (written, store_timer) = Default::default();
        Self { memory, fastbox, control, credit_slot, group, written, in_flight, store_timer }
    }

    /// Sends a reply by the fastbox. Each instruction here adds to a round trip.
    /// Gives `None`, having done nothing, if [`SendRing::send`] must decide.
    #[inline(always)]
    pub(crate) fn send_fast(
        &self,
        own: &Segment,
        tag: u64,
        kind: u8,
        data: &[u8],
    ) -> Option<Result<()>> {
        let fastbox =
            self.fastbox.as_ref().filter(|it| it.has_turn() && data.len() <= FastboxCell::ROOM)?;
        let credit = Credit(control::read_coherent(own, self.credit_slot.credit())?);
        let header =
            FragmentHeader { remaining: data.len(), first: true, kind }.to_word(self.written);
        if credit.is_full()
            || self.memory.remote.is_withdrawn()
            || !fastbox.cell().offer(header, &body(tag, data))
        {
            return None;
        }
        fastbox.take_turn();
        Some(self.announce().map(|()| fastbox.back_off()))
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, own: &Segment, message: &Outgoing<'_>) -> Result<()> {
        let credit = Credit(control::read(own, self.credit_slot.credit())?);
        if credit.is_full() && !message.is_urgent {
            return Err(message.refusal());
        } else if self.memory.remote.is_withdrawn() {
            return Err(Error::NoEndpoint { contact: message.to });
        }
        let fastbox = self.fastbox.as_ref().filter(|fastbox| fastbox.take_turn());
        if let [data] = *message.parts
            && data.len() <= INLINE
        {
            let header = FragmentHeader { remaining: data.len(), first: true, kind: message.kind };
            let body = body(message.tag, data);
            if let Some(fastbox) = fastbox.filter(|_| data.len() <= FastboxCell::ROOM)
                && fastbox.cell().offer(header.to_word(self.written), &body)
            {
                return self.announce().map(|()| fastbox.back_off());
            }
            let next = self.written.fragment(data.len(), self.memory.geometry).next;
            if next.is_within(credit, self.memory.geometry) {
                return self.publish(header, &body, next);
            }
        }
        let start = self.written;
        self.send_fragments(own, message, credit).inspect_err(|_| self.retract(own, start))
    }

    /// Records, where the receiver can read it, that the message at `start` will not be finished.
    #[cold]
    fn retract(&self, own: &Segment, start: Cursor) {
        if self.written.cells != start.cells {
            // It cannot fail: the word is in a segment of this node.
            let _ = own.signal(self.credit_slot.retraction(), Op::Replace, start.cells + 1);
        }
    }

    #[inline(never)]
    fn send_fragments(
        &mut self,
        own: &Segment,
        message: &Outgoing<'_>,
        mut credit: Credit,
    ) -> Result<()> {
        let mut source = Unsent { part: &[], later: message.parts };
        let mut header = FragmentHeader { remaining: message.len, first: true, kind: message.kind };
        let (message_id, mut receiver_is_active) = (self.written.cells + 1, true);
        let stores = self.store_timer.choose(message.len);
        let began = (message.len >= LEAST_TIMED).then(Instant::now);
        loop {
            let fragment = self.written.fragment(header.remaining, self.memory.geometry);
            if !fragment.next.is_within(credit, self.memory.geometry) {
                credit =
                    self.wait_for_room(own, fragment.next, &mut receiver_is_active, message)?;
                if control::read(own, self.credit_slot.refusal())? == message_id && !header.first {
                    return Err(message.refusal());
                }
            }
            let mut body = body(message.tag, &[]);
            source.take(fragment.len, |at, piece| match fragment.bulk {
                Some(bulk) => self.memory.write_bulk(bulk + at, piece, stores),
                None => {
                    bytemuck::cast_slice_mut(&mut body[1..])[at..][..piece.len()]
                        .copy_from_slice(piece);
                    Ok(())
                }
            })?;
            self.publish(header, &body, fragment.next)?;
            header = FragmentHeader {
                remaining: header.remaining - fragment.len,
                first: false,
                ..header
            };
            if header.remaining == 0 {
                // If the progress thread had to make room, the time says nothing of the stores.
                if let Some(began) = began.filter(|_| receiver_is_active) {
                    self.store_timer.note(stores, message.len, began.elapsed());
                }
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn publish(&mut self, header: FragmentHeader, body: &Body, next: Cursor) -> Result<()> {
        let (at, ring) = (self.written, &self.memory);
        if let Some(cell) = ring.cell(at) {
            cell.publish(header.to_word(at), body);
            self.written = next;
            return self.announce();
        }
        let offset = ring.cell_offset(at);
        let inline = if header.remaining <= INLINE { header.remaining } else { 0 };
        ring.remote.put(offset + 8, bytemuck::cast_slice(&body[..1 + inline.div_ceil(8)]))?;
        ring.remote.signal_ahead(offset, Op::Replace, header.to_word(at))?;
        self.written = next;
        self.announce()?;
        // After the doorbell, as `await_arrival` waits for that signal.
        if let Some(in_flight) = &self.in_flight
            && header.remaining <= ring.geometry.fragment as usize
        {
            in_flight.note_sent(next.cells);
        }
        Ok(())
    }

    /// The fragment is out, so this must not time out: the send would fail and still deliver.
    #[inline(always)]
    fn announce(&self) -> Result<()> {
        if !self.memory.poll_flag().is_some_and(|poll_flag| poll_flag.is_set()) {
            self.control.signal_unthrottled(control::DOORBELL, Op::Or, self.group.bit())?;
        }
        Ok(())
    }

    /// Gives the receiver's program a moment to make room, and then wakes its progress thread.
    /// That clears `receiver_is_active`, so the rest of the message wakes the thread at once.
    #[cold]
    fn wait_for_room(
        &self,
        own: &Segment,
        end: Cursor,
        receiver_is_active: &mut bool,
        message: &Outgoing<'_>,
    ) -> Result<Credit> {
        let (offset, geometry) = (self.credit_slot.credit(), self.memory.geometry);
        let has_room = |word| end.is_within(Credit(word), geometry);
        let mut limit = if *receiver_is_active { self.memory.grace() } else { Duration::ZERO };
        loop {
            if let Some(word) = wait(own, offset, has_room, &self.control, limit, message)? {
                return Ok(Credit(word));
            }
            self.control.signal(control::PROGRESS, Op::Or, self.group.bit())?;
            if limit == ASK_AGAIN {
                // It fails if the endpoint has closed while its node lives on.
                self.control.flush()?;
                // A receiver that is out of memory cannot empty the ring.
                if Credit(control::read(own, offset)?).is_full() && !message.is_urgent {
                    return Err(message.refusal());
                }
            }
            (*receiver_is_active, limit) = (false, ASK_AGAIN);
        }
    }
}

#[inline(always)]
fn body(tag: u64, data: &[u8]) -> Body {
    let mut body = [tag, 0, 0, 0, 0, 0, 0];
    match <[u8; 8]>::try_from(data) {
        Ok(word) => body[1] = u64::from_ne_bytes(word),
        Err(_) => bytemuck::cast_slice_mut(&mut body[1..])[..data.len()].copy_from_slice(data),
    }
    body
}

/// The bytes of a message that are still to be sent.
struct Unsent<'a> {
    part: &'a [u8],
    later: &'a [&'a [u8]],
}

impl Unsent<'_> {
    /// Hands the next `len` bytes to `write`, each piece with its offset among them.
    fn take(
        &mut self,
        len: usize,
        mut write: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut at = 0;
        while at < len {
            if self.part.is_empty() {
                let Some(part) = self.later.split_off_first() else { break };
                self.part = part;
            }
            let piece;
            (piece, self.part) = self.part.split_at(self.part.len().min(len - at));
            write(at, piece)?;
            at += piece.len();
        }
        Ok(())
    }
}
