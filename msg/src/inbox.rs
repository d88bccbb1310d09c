//! All of an endpoint's rings and its unexpected queue, and the search for a message in them.
//!
//! Only *watched* rings are looked at. Any other was empty at a moment since which its sender rings
//! the doorbell, and the doorbell makes it watched. A few rings in coherent memory stay watched
//! while they are empty, which spares their senders the doorbell's cache line.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use farside_dsm::{Op, Segment};

use crate::{
    Choice, Contact, Destination, Envelope, Error, Result,
    control::{self, RingGroup},
    receive_ring::{Arrival, ReceiveRing},
    unexpected::UnexpectedQueue,
};

/// Empty rings that stay watched.
const MAX_IDLE_WATCHED: usize = 4;
/// How long a receive polls watched rings before it waits on the doorbell alone.
const POLLING: Duration = Duration::from_micros(50);

/// A receive under way.
pub(crate) struct Search<'a, C, D: ?Sized> {
    pub(crate) from: Option<Contact>,
    pub(crate) choose: C,
    pub(crate) into: &'a mut D,
    /// Messages in the unexpected queue before this have been passed.
    pub(crate) since: u64,
}

#[derive(Debug)]
pub(crate) struct Inbox {
    /// By the ring's number. That of a sender which is gone is used again.
    rings: Vec<Option<Box<ReceiveRing>>>,
    /// Each contact's ring.
    numbers: Vec<Option<usize>>,
    /// The one that was served last comes last.
    watched: VecDeque<usize>,
    pub(crate) unexpected: UnexpectedQueue,
    /// Rings whose senders were told that the unexpected queue is full.
    told_full: Vec<usize>,
    /// Threads that wait on the doorbell.
    pub(crate) sleepers: usize,
    /// Whether they must search again for a reason that does not ring the doorbell.
    pub(crate) must_wake: bool,
}

impl Inbox {
    pub(crate) fn new(limit: usize) -> Self {
        let (rings, numbers, watched, told_full, sleepers, must_wake) = Default::default();
        let unexpected = UnexpectedQueue::new(limit);
        Self { rings, numbers, watched, unexpected, told_full, sleepers, must_wake }
    }

    #[inline(always)]
    pub(crate) fn ring_of(&self, contact: Contact) -> Option<usize> {
        *self.numbers.get(contact.index())?
    }

    /// The contact's ring, if no message could come before what is in it.
    #[inline(always)]
    pub(crate) fn ring_if_oldest(&self, contact: Contact) -> Option<&ReceiveRing> {
        self.rings.get(self.ring_of(contact)?)?.as_deref().filter(|_| self.unexpected.is_empty())
    }

    /// The lowest free number. All below it are in use.
    pub(crate) fn free_number(&self) -> usize {
        self.rings.iter().position(Option::is_none).unwrap_or(self.rings.len())
    }

    pub(crate) fn add(&mut self, number: usize, ring: ReceiveRing) {
        let index = ring.sender.contact.index();
        self.numbers.resize(self.numbers.len().max(index + 1), None);
        self.rings.resize_with(self.rings.len().max(number + 1), || None);
        self.numbers[index] = Some(number);
        self.rings[number] = Some(Box::new(ring));
    }

    #[inline(always)]
    fn watch(&mut self, number: usize) {
        if let Some(ring) = self.rings[number].as_mut().filter(|it| !it.watched) {
            ring.watched = true;
            ring.memory.poll_flag().inspect(|flag| flag.set());
            self.watched.push_back(number);
            self.must_wake = true;
        }
    }

    /// Returns false, and goes on watching, if something has arrived.
    fn unwatch(ring: &mut ReceiveRing) -> bool {
        ring.memory.poll_flag().inspect(|flag| flag.clear());
        ring.watched = ring.has_arrival();
        if ring.watched {
            ring.memory.poll_flag().inspect(|flag| flag.set());
        }
        !ring.watched
    }

    /// Leaves all rings to the doorbell, unless something has arrived.
    pub(crate) fn unwatch_all(&mut self) -> bool {
        let rings = &mut self.rings;
        self.watched.retain(|&it| rings[it].as_mut().is_some_and(|ring| !Self::unwatch(ring)));
        self.watched.is_empty()
    }

    #[inline(always)]
    fn read_doorbell(&mut self, control: &Segment) -> Result<()> {
        if control::read(control, control::DOORBELL)? != 0 {
            let groups = control.fetch_op(control::DOORBELL, Op::Replace, 0_u64)?;
            for number in RingGroup::rings_in(groups, self.rings.len()) {
                if self.rings[number].as_ref().is_some_and(|it| it.has_arrival()) {
                    self.watch(number);
                }
            }
        }
        Ok(())
    }

    /// Polls the rings that `search` can use for a moment. Returns false if nothing came.
    #[inline(always)]
    pub(crate) fn poll(&mut self, control: &Segment, from: Option<Contact>) -> bool {
        let deadline = Some(Instant::now() + POLLING);
        let polled =
            |number: usize| self.rings[number].as_ref().filter(|it| it.memory.is_coherent());
        let outcome = if let Some(from) = from {
            let Some(number) = self.ring_of(from).filter(|&it| polled(it).is_some()) else {
                return false;
            };
            self.watch(number);
            let Some(ring) = &self.rings[number] else { return false };
            control.wait(control::DOORBELL, |_| ring.has_arrival(), &[], deadline)
        } else if self.watched.is_empty() {
            return false;
        } else {
            let arrived = |&number: &usize| polled(number).is_none_or(|it| it.has_arrival());
            let until = |doorbell| doorbell != 0 || self.watched.iter().any(arrived);
            control.wait(control::DOORBELL, until, &[], deadline)
        };
        outcome.is_ok()
    }

    /// Looks through the unexpected queue, and the one ring that `search` names or else all watched
    /// ones.
    #[inline(always)]
    pub(crate) fn search<C, D>(
        &mut self,
        control: &Segment,
        search: &mut Search<'_, C, D>,
    ) -> Result<Option<Envelope>>
    where
        C: FnMut(&Envelope) -> Choice,
        D: Destination + ?Sized,
    {
        if !self.unexpected.is_empty()
            && let found @ Some(_) = self.search_unexpected(search)?
        {
            return Ok(found);
        }
        match search.from.map(|from| self.ring_of(from)) {
            Some(Some(number)) => self.search_ring(number, search),
            Some(None) => Ok(None),
            None => self.search_watched(control, search),
        }
    }

    /// Empties all watched rings, unless it finds a match first.
    pub(crate) fn search_watched<C, D>(
        &mut self,
        control: &Segment,
        search: &mut Search<'_, C, D>,
    ) -> Result<Option<Envelope>>
    where
        C: FnMut(&Envelope) -> Choice,
        D: Destination + ?Sized,
    {
        self.read_doorbell(control)?;
        for _ in 0..self.watched.len() {
            let number = self.watched[0];
            self.watched.rotate_left(1);
            if let found @ Some(_) = self.search_ring(number, search)? {
                return Ok(found);
            }
            if let Some(ring) = &mut self.rings[number]
                && (self.watched.len() > MAX_IDLE_WATCHED || !ring.memory.is_coherent())
                && Self::unwatch(ring)
            {
                self.watched.pop_back();
            }
        }
        Ok(None)
    }

    /// Reads at most one lap, so that a sender which never pauses cannot hold up the receive.
    #[inline(always)]
    fn search_ring<C, D>(
        &mut self,
        number: usize,
        search: &mut Search<'_, C, D>,
    ) -> Result<Option<Envelope>>
    where
        C: FnMut(&Envelope) -> Choice,
        D: Destination + ?Sized,
    {
        let mut cells = 0;
        while let Some(ring) = &mut self.rings[number]
            && cells < ring.capacity()
            && let Some(arrival) = ring.peek()?
        {
            cells += 1;
            let envelope = ring.envelope(&arrival);
            if arrival.header.first
                && search.from.is_none_or(|from| from == envelope.from)
                && envelope.len <= self.unexpected.limit
                && (search.choose)(&envelope) == Choice::Take
                && let Some(out) = search.into.prepare(&envelope)
                && let Some(out) = out.get_mut(..envelope.len)
            {
                if ring.stream(&arrival, out, &mut self.unexpected)? {
                    return Ok(Some(envelope));
                }
            } else if self.queue_fragment(number, &arrival)?
                && let found @ Some(_) = self.search_unexpected(search)?
            {
                return Ok(found);
            }
        }
        Ok(None)
    }

    #[inline(never)]
    fn search_unexpected<C, D>(&mut self, search: &mut Search<'_, C, D>) -> Result<Option<Envelope>>
    where
        C: FnMut(&Envelope) -> Choice,
        D: Destination + ?Sized,
    {
        while let Some((sequence, message)) =
            self.unexpected.messages.first(search.from, search.since)
        {
            let envelope = message.envelope;
            match (search.choose)(&envelope) {
                Choice::Pass => search.since = sequence + 1,
                Choice::Leave => return Ok(Some(envelope)),
                Choice::Take => {
                    if !search.into.adopt(&envelope, &mut message.data) {
                        let lacking = Error::OutOfMemory { len: envelope.len };
                        let out = search.into.prepare(&envelope).ok_or(lacking)?;
                        let len = out.len().min(envelope.len);
                        out[..len].copy_from_slice(&message.data[..len]);
                    }
                    self.unexpected.remove(sequence);
                    self.announce_room();
                    return Ok(Some(envelope));
                }
            }
        }
        Ok(None)
    }

    /// Moves a fragment towards the unexpected queue. Returns whether that completed a message.
    fn queue_fragment(&mut self, number: usize, arrival: &Arrival) -> Result<bool> {
        let Some(ring) = &mut self.rings[number] else { return Ok(false) };
        let queued = ring.queue_fragment(arrival, &mut self.unexpected);
        self.must_wake |= matches!(queued, Ok(true));
        if !matches!(queued, Ok(false)) && self.unexpected.is_full() && !ring.was_told_full() {
            ring.send_credit(true);
            self.told_full.push(number);
        }
        self.announce_room();
        queued
    }

    /// Tells senders if the unexpected queue has room again.
    pub(crate) fn announce_room(&mut self) {
        while !self.unexpected.is_full()
            && let Some(number) = self.told_full.pop()
        {
            if let Some(ring) = &mut self.rings[number] {
                ring.send_credit(false);
            }
        }
    }

    /// Moves a lap of one ring to the unexpected queue. Returns false if memory ran out first.
    fn drain(&mut self, number: usize) -> Result<bool> {
        let mut cells = 0;
        while let Some(ring) = &self.rings[number]
            && cells < ring.capacity()
            && let Some(arrival) = ring.peek()?
        {
            match self.queue_fragment(number, &arrival) {
                Err(Error::OutOfMemory { .. }) => return Ok(false),
                queued => queued?,
            };
            cells += 1;
        }
        Ok(true)
    }

    pub(crate) fn drain_groups(&mut self, groups: u64) -> Result<()> {
        RingGroup::rings_in(groups, self.rings.len()).try_for_each(|it| self.drain(it).map(drop))
    }

    /// Moves all that has been sent to the unexpected queue, as far as memory allows.
    pub(crate) fn drain_watched(&mut self, control: &Segment) -> Result<()> {
        self.read_doorbell(control)?;
        (0..self.watched.len()).try_for_each(|at| self.drain(self.watched[at]).map(drop))
    }

    /// Frees the rings of senders that are gone, after saving their messages.
    pub(crate) fn reap(&mut self) -> Result<()> {
        for number in 0..self.rings.len() {
            if self.rings[number].as_ref().is_some_and(|it| it.sender.control.owner().is_gone())
                && self.drain(number)?
            {
                if let Some(mut ring) = self.rings[number].take() {
                    ring.abandon(&mut self.unexpected);
                    self.numbers[ring.sender.contact.index()] = None;
                }
                self.watched.retain(|&watched| watched != number);
            }
        }
        self.unexpected.renew_budget();
        self.announce_room();
        Ok(())
    }
}
