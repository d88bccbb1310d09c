//! The owner's side: applies the frames that arrive.
//!
//! Nothing here waits for another process. A compound that cannot go on is parked, and later frames
//! pass it. An accumulate or an atomic whose stripe is busy is deferred with all that follow it.

use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    calls::{CallId, Calls, MAX_UNANSWERED, Outcome, Status},
    frame::{Asked, Frame, MAX_FIELDS, Posted},
    link::{Deferred, Loans, Partial, Reading, Reply},
    revoke::Revocations,
};
use crate::{
    Compound, LockMode, LockSite, Peer,
    codec::Reader,
    compound::{LockChange, Steps, TryStatus},
    layout::Described,
    memory::{Accumulation, Contender, Memory},
    protocol::lock::State,
    table::{Serial, Table},
    transport::driver::LinkId,
};

/// A compound that waits for its gate or its lock.
#[derive(Debug)]
pub(super) struct Parked {
    pub(super) link: LinkId,
    pub(super) call: CallId,
    pub(super) expires: Instant,
    memory: Arc<Memory>,
    steps: Steps,
    puts: Box<[u8]>,
}

impl Parked {
    /// The answer, once there is one.
    pub(super) fn retry(&self, now: Instant) -> Option<Outcome> {
        if self.memory.is_withdrawn() {
            return Some(Outcome::of(Status::Withdrawn));
        }
        let expired = (now >= self.expires).then_some(Outcome::of(Status::Waiting));
        try_or_park(&self.memory, self.steps, &self.puts).or(expired)
    }
}

/// The answer to a compound, or `None` after making sure to hear when that may change.
fn try_or_park(memory: &Memory, steps: Steps, puts: &[u8]) -> Option<Outcome> {
    let mut parked_on = None;
    loop {
        // What a compound wakes needs no action here: the worker retries all parked compounds
        // anyway.
        return Some(match memory.try_compound(steps, puts) {
            TryStatus::Done(_, exclude) => Outcome::around(Status::Done, exclude),
            TryStatus::Overlaps(exclude) => Outcome::around(Status::Overlaps, exclude),
            TryStatus::Poisoned(culprit) => {
                Outcome { value: culprit as u64, ..Outcome::of(Status::Poisoned) }
            }
            TryStatus::Invalid => Outcome { len: memory.len(), ..Outcome::of(Status::Invalid) },
            TryStatus::Blocked(offset) if parked_on == Some(offset) => return None,
            TryStatus::Blocked(offset) => {
                memory.event_count(offset).park();
                parked_on = Some(offset);
                continue;
            }
        });
    }
}

/// The reply to a get, if its place lies in the segment.
fn read(call: CallId, memory: &Arc<Memory>, place: Described, len: usize) -> Option<Reply> {
    let fits = place.position.checked_add(len)? <= place.placement().size_within(memory.len())?;
    fits.then(|| Reply::Data(Reading { call, memory: memory.clone(), place, left: len }))
}

/// Why a frame was not applied.
enum Stop {
    /// A correct peer would not have sent it.
    Malformed,
    Busy,
}

/// Applies the chunks of one link.
pub(super) struct Server<'a> {
    pub(super) now: Instant,
    pub(super) contender: Contender,
    pub(super) link: LinkId,
    pub(super) peer: &'a Peer,
    pub(super) table: &'a Table,
    pub(super) calls: &'a mut Calls,
    pub(super) replies: &'a mut VecDeque<Reply>,
    pub(super) loans: &'a mut Loans,
    pub(super) revocations: &'a mut Revocations,
    pub(super) parked: &'a mut Vec<Parked>,
    /// The segment of this link's last frame, which is nearly always that of the next.
    pub(super) recent: &'a mut Option<(Serial, Arc<Memory>)>,
    pub(super) deferred: &'a mut Deferred,
    /// The chunks of a peer that is gone are dropped.
    pub(super) is_present: bool,
    pub(super) has_applied: bool,
    pub(super) malformed: u64,
    pub(super) goodbye: Option<u64>,
}

impl Server<'_> {
    /// Drops the rest of the chunk at the first frame that a correct peer would not have sent.
    /// Returns false if a stripe is busy: the same chunk must then be the next one given.
    pub(super) fn apply(&mut self, chunk: &[u8]) -> bool {
        self.has_applied = true;
        let rest = chunk.get(mem::take(&mut self.deferred.start)..).filter(|_| self.is_present);
        let mut reader = Reader(rest.unwrap_or_default());
        if chunk.len() > MAX_FIELDS {
            self.prefetch_updates(reader.clone());
        }
        while Frame::is_next(&reader) {
            if self.apply_put(&mut reader).is_some() {
                continue;
            }
            let left = reader.0.len();
            match Frame::read(&mut reader).ok_or(Stop::Malformed).and_then(|it| self.frame(it)) {
                Ok(()) => {}
                Err(Stop::Busy) => {
                    self.deferred.start = chunk.len() - left;
                    return false;
                }
                Err(Stop::Malformed) => {
                    self.malformed += 1;
                    break;
                }
            }
        }
        true
    }

    /// The fast path for a run of puts to one segment. After `None`, nothing has been read.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn apply_put(&self, reader: &mut Reader<'_>) -> Option<()> {
        let ((recent, memory), mut rest) = (self.recent.as_ref()?, reader.clone());
        let (serial, offset, data) = Frame::read_put(&mut rest)?;
        (serial == *recent).then(|| memory.write_through(offset, data))??;
        *reader = rest;
        Some(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn frame(&mut self, frame: Frame<'_>) -> Result<(), Stop> {
        let applied = match frame {
            Frame::Post(serial, Posted::GiveBack) => self.take_back(serial),
            Frame::Post(serial, posted) => return self.post(serial, posted),
            Frame::Ask(call, serial, asked) => {
                self.ask(call, serial, asked)?.map_or(Some(()), |reply| self.reply(reply))
            }
            Frame::Open(call, name) => {
                let found = self.table.by_name(name).map_or(Outcome::of(Status::Withdrawn), |it| {
                    self.revocations.note_importer(it.serial, self.link);
                    Outcome { status: Status::Done, value: it.serial.0, len: it.memory.len() }
                });
                self.reply(Reply::Done(call, found))
            }
            Frame::Data(call, data) => self.calls.fill(call, data),
            Frame::Done(call, outcome) => self.calls.answer(call, outcome),
            Frame::Goodbye(note) => {
                self.goodbye = Some(note);
                Some(())
            }
            Frame::Cancel(call, serial, lock) => self.cancel(call, serial, lock),
            Frame::Revoke(serial) => {
                self.revocations.receive(self.link, serial);
                Some(())
            }
            Frame::Nudge => Some(()),
        };
        applied.ok_or(Stop::Malformed)
    }

    /// An atomic instruction waits for its cache line, so the lines of a run of updates are all
    /// asked for first.
    fn prefetch_updates(&mut self, mut reader: Reader<'_>) {
        while let Some(Frame::Post(serial, Posted::Update { offset, .. })) =
            Frame::read(&mut reader)
        {
            self.segment(serial).inspect(|memory| memory.prefetch_to_write(offset));
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn segment(&mut self, serial: Serial) -> Option<&Arc<Memory>> {
        if self.recent.as_ref().is_none_or(|(recent, _)| *recent != serial) {
            *self.recent = Some((serial, self.table.by_serial(serial, self.peer.node())?));
        }
        self.recent.as_ref().map(|(_, memory)| memory)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post(&mut self, serial: Serial, posted: Posted<'_>) -> Result<(), Stop> {
        let contender = self.contender;
        // The sender's next flush learns that the segment is withdrawn.
        let Some(memory) = self.segment(serial) else { return Ok(()) };
        let applied = match posted {
            Posted::Put { offset, data } => memory.write_through(offset, data),
            Posted::Update { offset, update } => {
                memory.allow_atomics(offset, || contender).map_err(|_| Stop::Busy)?;
                memory.update_through(offset, update).map(drop)
            }
            Posted::Lock { site, change } => memory.change_lock_through(site, change).map(drop),
            Posted::GiveBack => None,
            Posted::Scatter { description, how, data } => {
                let place = Described::read(description).ok_or(Stop::Malformed)?;
                match how {
                    None => memory.scatter(place.placement(), place.position, data),
                    Some(how) => self.accumulate(serial, &place, how, data, false)?.map(drop),
                }
            }
        };
        applied.ok_or(Stop::Malformed)
    }

    /// Returns the reply, unless the request is parked.
    fn ask(
        &mut self,
        call: CallId,
        serial: Serial,
        asked: Asked<'_>,
    ) -> Result<Option<Reply>, Stop> {
        let contender = self.contender;
        let Some(memory) = self.segment(serial) else {
            return Ok(Some(Reply::Done(call, Outcome::of(Status::Withdrawn))));
        };
        let invalid = Outcome { len: memory.len(), ..Outcome::of(Status::Invalid) };
        let or_invalid = |reply: Option<_>| Ok(reply.or(Some(Reply::Done(call, invalid))));
        let place = |description| Described::read(description).ok_or(Stop::Malformed);
        let outcome = match asked {
            Asked::Flush => Outcome::of(Status::Done),
            Asked::Borrow => {
                let memory = memory.clone();
                self.lend(serial, memory)
            }
            Asked::Get { offset, len } => {
                return or_invalid(read(call, memory, Described::contiguous(offset, len), len));
            }
            Asked::Gather { description, len } => {
                return or_invalid(read(call, memory, place(description)?, len));
            }
            Asked::Exchange { description, how, data } => {
                let old = self.accumulate(serial, &place(description)?, how, data, true)?;
                return or_invalid(old.map(|old| Reply::Bytes(call, old)));
            }
            Asked::Fetch { offset, update } => {
                memory.allow_atomics(offset, || contender).map_err(|_| Stop::Busy)?;
                memory
                    .update_through(offset, update)
                    .map_or(invalid, |(value, _)| Outcome { value, ..Outcome::of(Status::Done) })
            }
            Asked::Compound { steps, timeout, puts } => match try_or_park(memory, steps, puts) {
                Some(outcome) => outcome,
                None => {
                    let memory = memory.clone();
                    return Ok(self.park(call, memory, steps, timeout, puts));
                }
            },
        };
        Ok(Some(Reply::Done(call, outcome)))
    }

    /// Starts or continues an accumulate on the `recent` segment. Returns the old values if it
    /// `fetches`, and `None` if its place is invalid.
    fn accumulate(
        &mut self,
        serial: Serial,
        place: &Described,
        how: Accumulation,
        data: &[u8],
        fetches: bool,
    ) -> Result<Option<Vec<u8>>, Stop> {
        let (_, memory) = self.recent.as_ref().ok_or(Stop::Malformed)?;
        let (done, mut old) = match self.deferred.partial.take().filter(|it| it.serial == serial) {
            Some(Partial { done, old, .. }) => (done, old),
            None => (0, vec![0; if fetches { data.len() } else { 0 }]),
        };
        let place = (place.placement(), place.position + done);
        let unfilled = fetches.then(|| &mut old[done..]);
        // What it wakes needs no action here: the worker retries all parked compounds anyway.
        match memory.accumulate(self.contender, place, how, &data[done..], unfilled) {
            Some(it) if it.left > 0 => {
                self.deferred.partial = Some(Partial { serial, done: data.len() - it.left, old });
                Err(Stop::Busy)
            }
            finished => Ok(finished.map(|_| old)),
        }
    }

    fn lend(&mut self, serial: Serial, memory: Arc<Memory>) -> Outcome {
        let Some(place) = memory.place() else { return Outcome::of(Status::Waiting) };
        self.loans.entry(serial).or_insert((memory, 0)).1 += 1;
        Outcome { status: Status::Done, value: place.space, len: place.offset as usize }
    }

    fn take_back(&mut self, serial: Serial) -> Option<()> {
        let (_, count) = self.loans.get_mut(&serial)?;
        *count -= 1;
        if *count == 0 {
            self.loans.remove(&serial);
        }
        Some(())
    }

    fn park(
        &mut self,
        call: CallId,
        memory: Arc<Memory>,
        steps: Steps,
        timeout: Duration,
        puts: &[u8],
    ) -> Option<Reply> {
        if self.parked.len() >= MAX_UNANSWERED {
            return Some(Reply::Done(call, Outcome::of(Status::Waiting)));
        }
        let expires = self.now + timeout.min(Compound::MAX_TIMEOUT);
        self.parked.push(Parked {
            link: self.link,
            call,
            expires,
            memory,
            steps,
            puts: puts.into(),
        });
        None
    }

    /// Takes back a compound that has timed out at its origin, which cannot know whether it is
    /// parked or done. This undoes what it has left in the lock, before any later request.
    fn cancel(
        &mut self,
        call: CallId,
        serial: Serial,
        lock: Option<(LockSite, LockMode)>,
    ) -> Option<()> {
        if let Some(at) = self.parked.iter().position(|it| (it.link, it.call) == (self.link, call))
        {
            self.parked.remove(at);
            self.replies.push_back(Reply::Done(call, Outcome::of(Status::Waiting)));
        }
        if let Some(((site, mode), memory)) =
            lock.zip(self.table.by_serial(serial, self.peer.node()))
        {
            // The engine retries all parked compounds anyway, so what these wake needs no action.
            if holds(&memory, site, mode)? {
                let _ = memory.change_lock_through(site, LockChange::Release(mode))?;
            }
            // For a party that does not hold the lock, this only frees its reserved turn.
            let _ = memory.change_lock_through(site, LockChange::Evict { culprit: site.party })?;
        }
        Some(())
    }

    fn reply(&mut self, reply: Reply) -> Option<()> {
        (self.replies.len() < MAX_UNANSWERED).then(|| self.replies.push_back(reply))
    }
}

/// Only this link's requests change the party's share of the lock, so the answer stays true.
fn holds(memory: &Memory, site: LockSite, mode: LockMode) -> Option<bool> {
    Some(if mode == LockMode::Exclusive {
        State(memory.observe(site.offset)?).writer() == Some(site.party)
    } else {
        let marks = memory.observe(site.offset.checked_add(site.reach()? - 8)?)?;
        marks >> (site.party % 64) & 1 != 0
    })
}
