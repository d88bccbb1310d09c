//! The receiver's side of a ring. Whatever the sender wrote there, no access leaves the segment.

use std::hint::spin_loop;

use farside_dsm::{Op, Remote, Segment};

use super::{
    control::{self, CreditSlot},
    fastbox::Fastbox,
    format::{Answer, Body, CellHeader, Credit, Cursor, Form, MAX_LEN},
    offer::{MOST_PULLED, Offer},
    shape::{RETRACTION_AT, RingMemory},
};
use crate::{
    Choice, Contact, Context, Destination, Envelope, Pattern, Result,
    matching::{Begun, Incoming, Matcher},
};

/// A cell that has arrived.
#[derive(Clone, Copy, Debug)]
struct Arrival {
    header: CellHeader,
    body: Body,
    by_fastbox: bool,
}

impl Arrival {
    /// Of an inline message.
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        let room: &[u8] =
            bytemuck::cast_slice(&self.body[1 + usize::from(self.header.has_remote_data)..]);
        &room[..room.len().min(self.header.len.into())]
    }

    /// The bytes from here to the message's end.
    #[inline(always)]
    fn len(&self) -> usize {
        match self.header.form {
            Form::Inline => self.bytes().len(),
            _ => (self.body[2] as usize).min(MAX_LEN),
        }
    }
}

/// Whose ring it is.
#[derive(Debug)]
pub(crate) struct Sender {
    pub(crate) contact: Contact,
    pub(crate) label: u64,
    pub(crate) control: Remote,
    pub(crate) credit_slot: CreditSlot,
}

/// How much of a ring is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    /// Only while a receive might match. The rest may yet go straight to a later one.
    Awaited,
    All,
}

/// The message that is being read.
#[derive(Debug)]
struct Current {
    incoming: Incoming,
    id: u64,
    is_offered: bool,
}

#[derive(Debug)]
pub(crate) struct ReceiveRing {
    pub(crate) sender: Sender,
    pub(crate) memory: RingMemory,
    segment: Segment,
    fastbox: Option<Fastbox>,
    /// Whether the last message came that way, so that the next is likely to.
    used_fastbox: bool,
    read: Cursor,
    /// The last credit that was sent.
    credit: Credit,
    current: Option<Current>,
}

impl ReceiveRing {
    pub(crate) fn new(
        sender: Sender,
        memory: RingMemory,
        segment: Segment,
        fastbox: Option<Fastbox>,
    ) -> Self {
        let (used_fastbox, read, credit, current) = Default::default();
        Self { sender, memory, segment, fastbox, used_fastbox, read, credit, current }
    }

    #[inline(always)]
    fn header(&self) -> Option<CellHeader> {
        let word = match self.memory.cell(self.read) {
            Some(cell) => cell.header(),
            None => control::read(&self.segment, self.memory.cell_offset(self.read)),
        };
        CellHeader::from_word(word, self.read)
    }

    #[inline(always)]
    fn fastbox_header(&self) -> Option<CellHeader> {
        self.fastbox.as_ref()?.cell().header(self.read)
    }

    #[inline(always)]
    fn is_retracted(&self) -> bool {
        self.current.as_ref().is_some_and(|it| control::read(&self.segment, RETRACTION_AT) == it.id)
    }

    #[inline(always)]
    pub(crate) fn has_arrival(&self) -> bool {
        self.fastbox_header().is_some() || self.header().is_some() || self.is_retracted()
    }

    /// [`ReceiveRing::has_arrival`] for a thread that waits, and is likely to reply.
    #[inline(always)]
    pub(crate) fn poll(&self) -> bool {
        if let Some(fastbox) = self.fastbox.as_ref().filter(|_| self.used_fastbox) {
            fastbox.back_off();
            fastbox.prefetch();
        }
        self.has_arrival()
    }

    /// Whether a receive waits for what may be in it.
    #[inline(always)]
    pub(crate) fn is_awaited(&self, matcher: &Matcher) -> bool {
        matcher.awaits(self.sender.contact) || self.has_matched()
    }

    #[inline(always)]
    pub(crate) fn has_matched(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.incoming.is_matched())
    }

    #[inline(always)]
    fn peek(&self) -> Result<Option<Arrival>> {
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
        pattern: &Pattern,
        mut choose: impl FnMut(&Envelope) -> Choice,
        into: &mut (impl Destination + ?Sized),
    ) -> Option<Envelope> {
        let fastbox =
            self.fastbox.as_ref().filter(|_| self.used_fastbox && self.current.is_none())?;
        fastbox.back_off();
        let header = loop {
            fastbox.prefetch();
            if let Some(header) = fastbox.cell().header(self.read) {
                break header;
            }
            polls = polls.checked_sub(1).filter(|_| self.header().is_none())?;
            spin_loop();
        };
        let arrival = Arrival { header, body: fastbox.cell().body(), by_fastbox: true };
        let envelope = self.envelope(&arrival);
        if !pattern.admits(&envelope) || choose(&envelope) != Choice::Take {
            return None;
        }
        match into.prepare(&envelope)?.get_mut(..envelope.len)? {
            out if out.len() == 8 => out.copy_from_slice(&arrival.bytes()[..8]),
            out => out.copy_from_slice(arrival.bytes()),
        }
        fastbox.give_turn();
        fastbox.cell().empty();
        Some(envelope)
    }

    /// The envelope of the message that a cell begins.
    #[inline(always)]
    fn envelope(&self, first: &Arrival) -> Envelope {
        let Arrival { header, body: [tag, remote_data, ..], .. } = *first;
        Envelope {
            from: self.sender.contact,
            label: self.sender.label,
            context: Context(header.context),
            tag,
            kind: header.kind,
            remote_data: header.has_remote_data.then_some(remote_data),
            len: first.len(),
        }
    }

    /// Hands what has arrived to the matcher: one lap at most, so that a sender which never pauses
    /// cannot hold the thread. It fails if a message can neither be refused nor be given memory,
    /// and that stays in the ring.
    #[inline(always)]
    pub(crate) fn serve(&mut self, matcher: &mut Matcher, extent: Extent) -> Result<()> {
        // One for each cell, and one for the fastbox.
        for _ in 0..=self.memory.geometry.cells {
            if extent == Extent::Awaited && !self.is_awaited(matcher) {
                break;
            } else if self.is_retracted() {
                self.abandon(matcher);
            }
            let Some(arrival) = self.peek()? else { break };
            let taken = match arrival.header.form {
                Form::Inline => self.take_inline(&arrival, matcher),
                _ => self.take_long(&arrival, matcher),
            };
            if matcher.unexpected.is_full() && !self.was_told_full() {
                self.send_credit(true);
            }
            taken?;
            if arrival.header.form == Form::Offer {
                break;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn take_inline(&mut self, arrival: &Arrival, matcher: &mut Matcher) -> Result<()> {
        self.abandon(matcher);
        matcher.deliver(&self.envelope(arrival), arrival.bytes())?;
        match self.fastbox.as_ref().filter(|_| arrival.by_fastbox) {
            Some(fastbox) => {
                fastbox.give_turn();
                fastbox.cell().empty();
                self.used_fastbox = true;
            }
            None => self.consume(self.read.next_cell()),
        }
        Ok(())
    }

    #[inline(never)]
    fn take_long(&mut self, arrival: &Arrival, matcher: &mut Matcher) -> Result<()> {
        if arrival.header.form == Form::Offer {
            return self.take_offer(arrival, matcher);
        }
        let (id, fragment) =
            (self.read.message_id(), self.read.fragment(arrival.len(), self.memory.geometry));
        if arrival.header.form == Form::First {
            self.abandon(matcher);
            let (is_whole, refusable) = (fragment.len == arrival.len(), !self.fits(arrival.len()));
            match matcher.begin(self.envelope(arrival), is_whole, refusable)? {
                Begun::Accepted(incoming) => {
                    self.current = Some(Current { incoming, id, is_offered: false });
                }
                Begun::Refused => self.refuse(id),
                Begun::Dropped => {}
            }
        }
        // The fragments of a message that was refused or given up go nowhere.
        if let Some(Current { incoming, .. }) = &mut self.current
            && incoming.remaining() == arrival.len()
        {
            let read = |at, out: &mut [u8]| self.memory.read_bulk(fragment.offset + at, out);
            matcher.fill(incoming, fragment.len, read)?;
            if let Some(whole) = self.current.take_if(|it| it.incoming.remaining() == 0) {
                matcher.finish(whole.incoming);
            }
        }
        self.consume(fragment.next);
        Ok(())
    }

    /// Copies the next piece of an offered message. Its cell stays until there is an answer.
    fn take_offer(&mut self, arrival: &Arrival, matcher: &mut Matcher) -> Result<()> {
        let id = self.read.message_id();
        if self.current.as_ref().is_some_and(|current| current.id != id) {
            self.abandon(matcher);
        }
        let is_open = self.memory.offer_state().is_some_and(|state| state.is_open(id));
        let mut answer = Answer::Declined;
        if is_open && !self.sender.control.owner().is_gone() {
            let begun = match self.current.take() {
                Some(current) => Begun::Accepted(current.incoming),
                None => {
                    matcher.begin(self.envelope(arrival), arrival.len() <= MOST_PULLED, true)?
                }
            };
            answer = match begun {
                Begun::Refused => Answer::Refused,
                Begun::Dropped => Answer::Taken,
                Begun::Accepted(mut incoming) => {
                    let offer: Offer =
                        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&arrival.body[3..]));
                    let (filled, len) = (incoming.filled(), incoming.remaining().min(MOST_PULLED));
                    let pulled =
                        matcher.fill(&mut incoming, len, |at, out| offer.pull(filled + at, out));
                    let remaining = incoming.remaining();
                    self.current = Some(Current { incoming, id, is_offered: true });
                    match pulled {
                        Ok(()) if remaining > 0 => return Ok(()),
                        Ok(()) => Answer::Taken,
                        Err(_) => Answer::Declined,
                    }
                }
            };
        }
        let stands = self.answer(id, answer);
        match self.current.take_if(|_| stands && answer == Answer::Taken) {
            Some(whole) => matcher.finish(whole.incoming),
            None => self.abandon(matcher),
        }
        self.consume(self.read.next_cell());
        Ok(())
    }

    /// Whether the message that is being read needs nothing more of its sender.
    pub(crate) fn is_pulling(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.is_offered)
    }

    fn answer(&self, id: u64, answer: Answer) -> bool {
        let stands = self.memory.offer_state().is_some_and(|state| state.answer(id, answer));
        self.wake_sender();
        stands
    }

    /// Frees the room up to `next`.
    #[inline(always)]
    fn consume(&mut self, next: Cursor) {
        self.fastbox.as_ref().inspect(|fastbox| fastbox.give_turn());
        (self.read, self.used_fastbox) = (next, false);
        if self.read.owes(self.credit, self.memory.geometry) {
            self.send_credit(self.credit.is_full());
        }
    }

    #[inline(never)]
    pub(crate) fn send_credit(&mut self, full: bool) {
        self.credit = Credit::new(self.read, full);
        self.tell(self.sender.credit_slot.credit(), self.credit.0);
    }

    /// Refuses a message. Its sender needs a credit to finish, and finds the refusal with that.
    fn refuse(&self, id: u64) {
        self.tell(self.sender.credit_slot.refusal(), id);
    }

    /// A signal fails only for a sender that is gone, whose messages are still to be read.
    fn tell(&self, offset: usize, word: u64) {
        let _ = self.sender.control.signal_ahead(offset, Op::Replace, word);
        self.wake_sender();
    }

    fn wake_sender(&self) {
        if !self.memory.sender_flag().is_some_and(|flag| flag.is_set()) {
            let _ =
                self.sender.control.signal_unthrottled(control::DOORBELL, Op::Or, control::ROOM);
        }
    }

    #[inline(always)]
    pub(crate) fn was_told_full(&self) -> bool {
        self.credit.is_full()
    }

    /// Whether the sender can write `len` more bytes without a new credit. Such a message may
    /// already count as sent, so it is never refused.
    fn fits(&self, len: usize) -> bool {
        len <= self.memory.geometry.bulk as usize
    }

    /// Lets go of the receive that has matched the current message, and is now cancelled. If the
    /// message has no other place and cannot be refused, the receive goes on.
    pub(crate) fn release_receive(&mut self, matcher: &mut Matcher) {
        let Some(current) = &mut self.current else { return };
        if matcher.set_aside(&mut current.incoming) {
            return;
        }
        match (current.id, current.is_offered, current.incoming.remaining()) {
            (id, true, _) => _ = self.answer(id, Answer::Refused),
            (id, false, remaining) if !self.fits(remaining) => self.refuse(id),
            _ => return,
        }
        self.abandon(matcher);
    }

    /// Drops a message that will never be finished.
    #[inline(always)]
    pub(crate) fn abandon(&mut self, matcher: &mut Matcher) {
        if self.current.is_some()
            && let Some(current) = self.current.take()
        {
            matcher.abandon(current.incoming);
        }
    }
}
