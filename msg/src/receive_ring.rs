//! The receiver's side of a ring. Whatever the sender wrote there, no access leaves the segment.

use std::{
    hint::spin_loop,
    slice, thread,
    time::{Duration, Instant},
};

use bytemuck::allocation::try_zeroed_vec;
use farside_dsm::{Deadline, Error::TimedOut, Op, Remote, Segment};

use crate::{
    Choice, Contact, Destination, Envelope, Error, Result,
    control::{self, CreditSlot},
    fastbox::Fastbox,
    ring::{Body, Credit, Cursor, FragmentHeader, INLINE},
    shape::RingMemory,
    unexpected::{Message, UnexpectedQueue},
};

/// Less than the 50 ms by which a wait may end late.
const LONGEST_STALL: Duration = Duration::from_millis(40);
/// Between looks at a sender that stalls in a message which cannot be set aside.
const NAP: Duration = Duration::from_millis(1);

/// A fragment that has arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) header: FragmentHeader,
    body: Body,
    by_fastbox: bool,
}

/// Whose ring it is.
#[derive(Debug)]
pub(crate) struct Sender {
    pub(crate) contact: Contact,
    pub(crate) label: u64,
    pub(crate) control: Remote,
    pub(crate) credit_slot: CreditSlot,
}

#[derive(Debug)]
pub(crate) struct ReceiveRing {
    pub(crate) sender: Sender,
    pub(crate) memory: RingMemory,
    segment: Segment,
    fastbox: Option<Fastbox>,
    /// Whether the last fragment came that way, so that the next is likely to.
    used_fastbox: bool,
    read: Cursor,
    /// The last credit that was sent.
    credit: Credit,
    /// A message on its way to the unexpected queue, and how many of its bytes are there.
    partial: Option<(Message, usize)>,
    /// Whether the inbox lists it among those that it looks at.
    pub(crate) watched: bool,
}

impl ReceiveRing {
    pub(crate) fn new(
        sender: Sender,
        memory: RingMemory,
        segment: Segment,
        fastbox: Option<Fastbox>,
    ) -> Self {
        let (used_fastbox, read, credit, partial, watched) = Default::default();
        Self { sender, memory, segment, fastbox, used_fastbox, read, credit, partial, watched }
    }

    #[inline(always)]
    fn header(&self) -> Option<FragmentHeader> {
        let word = match self.memory.cell(self.read) {
            Some(cell) => cell.header(),
            None => control::read(&self.segment, self.memory.cell_offset(self.read)).ok()?,
        };
        FragmentHeader::from_word(word, self.read)
    }

    #[inline(always)]
    fn fastbox_header(&self) -> Option<FragmentHeader> {
        let fastbox = self.fastbox.as_ref()?;
        if self.used_fastbox {
            fastbox.prefetch();
        }
        fastbox.cell().header(self.read)
    }

    /// The most fragments that can be waiting: one in each cell, and one in the fastbox.
    #[inline(always)]
    pub(crate) fn capacity(&self) -> u32 {
        self.memory.geometry.cells + 1
    }

    #[inline(always)]
    pub(crate) fn has_arrival(&self) -> bool {
        self.fastbox_header().is_some() || self.header().is_some()
    }

    #[inline(always)]
    pub(crate) fn peek(&self) -> Result<Option<Arrival>> {
        let in_cell = self.header();
        if let Some((header, fastbox)) = self.fastbox_header().zip(self.fastbox.as_ref()) {
            return Ok(Some(Arrival { header, body: fastbox.cell().body(), by_fastbox: true }));
        }
        let Some(header) = in_cell else { return Ok(None) };
        let mut body = Body::default();
        match self.memory.cell(self.read) {
            Some(cell) => body = cell.body(),
            None => {
                let offset = self.memory.cell_offset(self.read) + 8;
                self.segment.get(offset, bytemuck::bytes_of_mut(&mut body))?;
            }
        }
        Ok(Some(Arrival { header, body, by_fastbox: false }))
    }

    /// Takes a reply that is due by the fastbox, if it comes within so many polls and is chosen.
    #[inline(always)]
    pub(crate) fn receive_fast(
        &self,
        mut polls: u32,
        mut choose: impl FnMut(&Envelope) -> Choice,
        into: &mut (impl Destination + ?Sized),
    ) -> Option<Envelope> {
        let is_due = self.used_fastbox && self.watched && self.partial.is_none();
        let fastbox = self.fastbox.as_ref().filter(|_| is_due)?;
        let header = loop {
            fastbox.prefetch();
            if let Some(header) = fastbox.cell().header(self.read) {
                break header;
            }
            polls = polls.checked_sub(1).filter(|_| self.header().is_none())?;
            spin_loop();
        };
        let arrival = Arrival { header, body: fastbox.cell().body(), by_fastbox: true };
        let (envelope, [_, low, high, ..]) = (self.envelope(&arrival), arrival.body);
        if choose(&envelope) != Choice::Take {
            return None;
        }
        match into.prepare(&envelope)?.get_mut(..envelope.len)? {
            out if out.len() == 8 => out.copy_from_slice(&low.to_ne_bytes()),
            out => out.copy_from_slice(&bytemuck::bytes_of(&[low, high])[..envelope.len]),
        }
        fastbox.give_turn();
        fastbox.cell().empty();
        Some(envelope)
    }

    /// The envelope of the message that a first fragment begins.
    #[inline(always)]
    pub(crate) fn envelope(&self, first: &Arrival) -> Envelope {
        let (Sender { contact: from, label, .. }, FragmentHeader { remaining: len, kind, .. }) =
            (&self.sender, first.header);
        Envelope { from: *from, label: *label, tag: first.body[0], kind, len }
    }

    /// Copies a fragment to the start of `out`, or nowhere, frees its room, and returns its length.
    #[inline(always)]
    fn consume(&mut self, arrival: &Arrival, out: Option<&mut [u8]>) -> Result<usize> {
        let fragment = self.read.fragment(arrival.header.remaining, self.memory.geometry);
        if let Some(out) = out.and_then(|out| out.get_mut(..fragment.len)) {
            let inline: &[u8] = bytemuck::cast_slice(&arrival.body[1..]);
            match fragment.bulk {
                Some(offset) => self.memory.read_bulk(offset, out)?,
                None if out.len() == 8 => out.copy_from_slice(&inline[..8]),
                None => out.copy_from_slice(&inline[..fragment.len]),
            }
        }
        self.used_fastbox = arrival.by_fastbox;
        if let Some(fastbox) = &self.fastbox {
            fastbox.give_turn();
            if arrival.by_fastbox {
                fastbox.cell().empty();
                return Ok(fragment.len);
            }
        }
        self.read = fragment.next;
        if self.read.owes(self.credit, self.memory.geometry) {
            self.send_credit(self.credit.is_full());
        }
        Ok(fragment.len)
    }

    #[inline(never)]
    pub(crate) fn send_credit(&mut self, full: bool) {
        self.credit = Credit::new(self.read, full);
        // It fails only for a sender that is gone, whose messages are still to be read.
        let _ = self.sender.control.signal_unthrottled(
            self.sender.credit_slot.credit(),
            Op::Replace,
            self.credit.0,
        );
    }

    pub(crate) fn was_told_full(&self) -> bool {
        self.credit.is_full()
    }

    /// Reads the message that `first` begins straight into `out`, which is as long as it is. If
    /// the sender stalls, it returns false, and the message goes on towards the unexpected queue.
    #[inline(always)]
    pub(crate) fn stream(
        &mut self,
        first: &Arrival,
        out: &mut [u8],
        unexpected: &mut UnexpectedQueue,
    ) -> Result<bool> {
        self.abandon(unexpected);
        let start = self.read;
        let filled = self.consume(first, Some(out))?;
        if filled == out.len() {
            return Ok(true);
        }
        self.stream_rest(self.envelope(first), start, out, filled, unexpected)
    }

    #[inline(never)]
    fn stream_rest(
        &mut self,
        envelope: Envelope,
        start: Cursor,
        out: &mut [u8],
        mut filled: usize,
        unexpected: &mut UnexpectedQueue,
    ) -> Result<bool> {
        while filled < out.len() {
            if !self.has_arrival() {
                self.await_fragment(out.len());
            }
            match self.peek()? {
                Some(next) if next.header.first || next.header.remaining != out.len() - filled => {
                    return Ok(false);
                }
                Some(next) => filled += self.consume(&next, Some(&mut out[filled..]))?,
                None => {
                    // The sender has been given room for it, so the limit no longer applies.
                    let data =
                        unexpected.has_memory_for(out.len()).then(|| try_zeroed_vec(out.len()));
                    if let Some(Ok(mut data)) = data {
                        data[..filled].copy_from_slice(&out[..filled]);
                        unexpected.reserve(envelope.len);
                        self.partial = Some((Message { envelope, data }, filled));
                        return Ok(false);
                    } else if !self.fits(out.len() - filled) {
                        self.refuse(start);
                        return Ok(false);
                    } else if self.is_given_up(start) && !self.has_arrival() {
                        return Ok(false);
                    }
                    // The send may yet succeed, and `out` is the only place for the message.
                    thread::sleep(NAP);
                }
            }
        }
        Ok(true)
    }

    /// Whether the sender is gone, or has retracted the message that begins at `start`.
    fn is_given_up(&self, start: Cursor) -> bool {
        let Sender { control, credit_slot, .. } = &self.sender;
        let retracted = || control.fetch_op(credit_slot.retraction(), Op::Keep, 0_u64);
        control.owner().is_gone()
            || Deadline::unlimited(retracted).is_ok_and(|it| it == start.cells + 1)
    }

    /// Gives the sender a moment for its next fragment. Giving up costs an allocation and a copy of
    /// the whole message, so a long one is worth waiting out a preemption for.
    fn await_fragment(&self, len: usize) {
        let end = Instant::now() + Duration::from_nanos(len as u64 / 4).min(LONGEST_STALL);
        let (at, sender) = (self.read, slice::from_ref(self.sender.control.owner()));
        let arrived = |word| FragmentHeader::from_word(word, at).is_some();
        // In slices too short to sleep in, as a sender in coherent memory wakes nobody here.
        let wait = || {
            let slice = Some(Instant::now() + self.memory.grace());
            self.segment.wait(self.memory.cell_offset(at), arrived, sender, slice)
        };
        // Whatever ends the wait, the caller reads the cell next.
        while matches!(wait(), Err(TimedOut)) && Instant::now() < end {}
    }

    /// Moves a fragment towards the unexpected queue. Returns whether that completed a message.
    #[inline(never)]
    pub(crate) fn queue_fragment(
        &mut self,
        arrival: &Arrival,
        unexpected: &mut UnexpectedQueue,
    ) -> Result<bool> {
        if arrival.header.first {
            self.abandon(unexpected);
            self.begin(self.envelope(arrival), unexpected)?;
        }
        let continues = |(message, filled): &mut (Message, usize)| {
            message.data.len() - *filled == arrival.header.remaining
        };
        let Some((mut message, mut filled)) = self.partial.take_if(continues) else {
            return self.consume(arrival, None).map(|_| false);
        };
        filled += self.consume(arrival, Some(&mut message.data[filled..]))?;
        let whole = filled == message.data.len();
        if whole {
            unexpected.push(message);
        } else {
            self.partial = Some((message, filled));
        }
        Ok(whole)
    }

    /// Whether the sender can write `len` more bytes without a new credit.
    fn fits(&self, len: usize) -> bool {
        len <= self.memory.geometry.bulk as usize + INLINE
    }

    /// A message that fits in the ring may already count as sent, so it is never refused: without
    /// memory it stays in the ring.
    fn begin(&mut self, envelope: Envelope, unexpected: &mut UnexpectedQueue) -> Result<()> {
        let len = envelope.len;
        match (self.fits(len) || unexpected.has_room_for(len)).then(|| try_zeroed_vec(len)) {
            Some(Ok(data)) => {
                unexpected.reserve(len);
                self.partial = Some((Message { envelope, data }, 0));
            }
            _ if self.fits(len) => {
                unexpected.exhaust_budget();
                return Err(Error::OutOfMemory { len });
            }
            _ => self.refuse(self.read),
        }
        Ok(())
    }

    /// Refuses the message that begins at `start`. Its sender needs a credit to finish, and finds
    /// the refusal with that.
    fn refuse(&self, start: Cursor) {
        let Sender { control, credit_slot, .. } = &self.sender;
        // It fails only for a sender that is gone.
        let _ = control.signal_unthrottled(credit_slot.refusal(), Op::Replace, start.cells + 1);
    }

    /// Drops a message that will never be finished.
    #[inline(always)]
    pub(crate) fn abandon(&mut self, unexpected: &mut UnexpectedQueue) {
        if self.partial.is_some()
            && let Some((message, _)) = self.partial.take()
        {
            unexpected.release(message.envelope.len);
        }
    }
}
