//! The receiving side: it takes one message at a time, and runs the handlers of its calls.

use std::{
    collections::VecDeque,
    mem,
    panic::{self, AssertUnwindSafe},
};

use farside_dsm::Deadline;
use farside_runtime::{Error, Result};
use rustc_hash::FxHashMap;

use super::{
    answers::{Answer, CallId},
    handler::{Body, Token},
    link::Link,
    receive::Needs,
    table::Tables,
    termination::{Counts, Detector, Step, Wave},
    wire::{Cursor, Label, Phase, Run},
};
use crate::{
    Envelope,
    messages::{
        channel::{Kind, deadline},
        observer::Call,
    },
};

/// Calls that one poll handles, so that it returns while more keep coming.
const AT_A_TIME: usize = 4096;

pub(super) struct Server<'a, S> {
    pub(super) state: S,
    /// `None` for a handler that is only declared.
    pub(super) bodies: Vec<Option<Body<'a, S>>>,
    pub(super) tables: Tables,
    /// The message in hand, its sender, and what is left of it.
    data: Vec<u8>,
    rank: usize,
    rest: Rest,
    cursor: Cursor,
    /// The starts of messages that come in pieces, by sender.
    pieces: FxHashMap<usize, Vec<u8>>,
    /// Messages of the next phase that came before the end of this one, with sender and tag.
    early: VecDeque<(usize, u32, Vec<u8>)>,
    /// While this rank waits for termination, the phase whose messages are early.
    next_phase: Option<Phase>,
    detector: Detector,
}

#[derive(Clone, Copy, Debug)]
enum Rest {
    Nothing,
    Whole(Label),
    /// The records from the cursor on, if there are any.
    Records,
}

impl<S> Server<'_, S> {
    pub(super) fn new(state: S, link: &Link) -> Self {
        Self {
            state,
            bodies: Vec::new(),
            tables: Tables::default(),
            data: Vec::new(),
            rank: 0,
            rest: Rest::Nothing,
            cursor: Cursor::default(),
            pieces: FxHashMap::default(),
            early: VecDeque::new(),
            next_phase: None,
            detector: Detector::new(link.channel.group.rank, link.channel.group.size()),
        }
    }

    /// Handles what has arrived, up to a bound. Returns how many calls, and whether that was all.
    #[track_caller]
    pub(super) fn poll(&mut self, link: &Link) -> Result<(usize, bool)> {
        let (before, mut handled) = (self.cursor.taken, 0);
        for _ in 0..AT_A_TIME {
            if !self.try_take(link)? {
                return Ok((handled, true));
            }
            self.handle_next(link, AT_A_TIME - handled)?;
            handled = (self.cursor.taken - before) as usize;
            if handled == AT_A_TIME {
                break;
            }
        }
        Ok((handled, false))
    }

    #[track_caller]
    pub(super) fn wait_until(
        &mut self,
        link: &Link,
        mut done: impl FnMut(&S) -> bool,
    ) -> Result<()> {
        link.flush(|_| true)?;
        while !done(&self.state) {
            self.take(link, Needs::Anyone)?;
            self.handle_next(link, 1)?;
            if !done(&self.state) {
                Deadline::check()?;
            }
        }
        Ok(())
    }

    /// Handles whole messages until `call` has its answer, so that a batch is answered by a batch.
    #[track_caller]
    pub(super) fn wait_for(&mut self, link: &Link, call: CallId) -> Result<()> {
        link.channel.contact(call.rank)?;
        link.aggregator.borrow_mut().urge(call.rank);
        link.flush_for(call.rank)?;
        loop {
            self.take(link, Needs::Rank(call.rank))?;
            let in_time = self.handle_rest(link)?;
            if link.answers.borrow().has(call) {
                return Ok(());
            } else if !in_time {
                Deadline::check()?;
            }
        }
    }

    /// Handles calls until none is left on any rank.
    #[track_caller]
    pub(super) fn quiesce(&mut self, link: &Link) -> Result<()> {
        let neighbours = Vec::from_iter(self.detector.neighbours());
        for &rank in &neighbours {
            link.channel.contact(rank)?;
        }
        self.next_phase = Some(link.aggregator.borrow().phase().next());
        let mut waves = Vec::new();
        loop {
            match self.handle_until_decided(link) {
                // A handler may have met the loss in another team.
                Err(error) if !is_members_loss(link, &error) => return Err(error),
                handled => self.note_loss(handled)?,
            }
            let flushed = link.flush(|_| true);
            self.note_loss(flushed)?;
            let counts = Counts { sent: link.aggregator.borrow().sent, handled: self.cursor.taken };
            let step = self.detector.step(counts, &mut waves);
            for (rank, wave) in waves.drain(..) {
                send_wave(link, rank, wave)?;
            }
            match step {
                Step::Terminated => {
                    link.aggregator.borrow_mut().begin_next_phase();
                    return Ok(());
                }
                Step::Lost(rank) => return Err(link.channel.group.processes.blame_loss(rank)),
                // A wave needs every rank to have handled what it had, so this cannot flood one.
                Step::Moved => self.note_loss(link.aggregator.borrow().send_oldest_urgently())?,
                Step::Blocked => {
                    let taken = self.take(link, Needs::Everyone { neighbours: &neighbours });
                    self.note_loss(taken)?;
                }
            }
        }
    }

    /// Handles what has arrived, unless the wait for termination is over first.
    #[track_caller]
    fn handle_until_decided(&mut self, link: &Link) -> Result<()> {
        while !self.detector.is_decided() && self.try_take(link)? {
            if !self.handle_rest(link)? && !self.detector.is_decided() {
                Deadline::check()?;
            }
        }
        Ok(())
    }

    /// Passes a loss to the detector, which tells the other ranks before it gives up.
    fn note_loss(&mut self, result: Result<()>) -> Result<()> {
        let Err(Error::PeerLost { rank }) = result else { return result };
        self.detector.receive(Wave::Lost(rank));
        Ok(())
    }

    /// For each call that serves: only a wait for termination holds messages back.
    pub(super) fn stop_holding_back(&mut self) {
        self.next_phase = None;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn has_calls(&self) -> bool {
        match self.rest {
            Rest::Nothing => false,
            Rest::Whole(_) => true,
            Rest::Records => self.cursor.offset < self.data.len(),
        }
    }

    /// Whether there is a message in hand, after one that was held back has been taken up.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn has_message(&mut self, link: &Link) -> Result<bool> {
        if self.has_calls() {
            return Ok(true);
        }
        self.rest = Rest::Nothing;
        let is_due = |(_, tag, _): &(usize, u32, _)| Some(Phase::of(*tag)) != self.next_phase;
        if !self.early.front().is_some_and(is_due) {
            return Ok(false);
        }
        let Some((rank, tag, data)) = self.early.pop_front() else { return Ok(false) };
        self.data = data;
        self.open(link, rank, tag).map(|()| true)
    }

    /// Takes a message if one has arrived. It may hold no call.
    #[inline]
    #[track_caller]
    fn try_take(&mut self, link: &Link) -> Result<bool> {
        if self.has_message(link)? {
            return Ok(true);
        }
        match link.channel.try_receive_active(&mut self.data)? {
            Some(envelope) => self.accept(link, &envelope).map(|()| true),
            None => Ok(false),
        }
    }

    /// Waits for a message. What handlers have sent goes out only once none has arrived.
    #[inline]
    #[track_caller]
    fn take(&mut self, link: &Link, needs: Needs<'_>) -> Result<()> {
        if self.has_message(link)? {
            return Ok(());
        } else if link.aggregator.borrow().has_open_lanes() {
            if self.try_take(link)? {
                return Ok(());
            }
            match needs {
                Needs::Rank(callee) => link.flush_for(callee)?,
                _ => link.flush(|_| true)?,
            }
        }
        let envelope = link.channel.receive_active(needs, &mut self.data)?;
        self.accept(link, &envelope)
    }

    #[inline]
    fn accept(&mut self, link: &Link, envelope: &Envelope) -> Result<()> {
        link.notifier.borrow_mut().fire();
        let (rank, tag) = (link.channel.sender(envelope), envelope.tag as u32);
        match Label::of(tag) {
            Some(Label::Wave) => return self.open(link, rank, tag),
            Some(Label::Piece) => {
                self.pieces.entry(rank).or_default().append(&mut self.data);
                return Ok(());
            }
            _ if self.pieces.is_empty() => {}
            _ => self.join_pieces(rank),
        }
        if Some(Phase::of(tag)) == self.next_phase {
            self.early.push_back((rank, tag, mem::take(&mut self.data)));
            return Ok(());
        }
        self.open(link, rank, tag)
    }

    #[cold]
    fn join_pieces(&mut self, rank: usize) {
        if let Some(mut whole) = self.pieces.remove(&rank) {
            whole.append(&mut self.data);
            self.data = whole;
        }
    }

    /// Makes `data` the message in hand, or acts on it if it holds no call.
    #[inline]
    fn open(&mut self, link: &Link, rank: usize, tag: u32) -> Result<()> {
        let label = Label::of(tag).ok_or_else(|| link.corrupt(rank))?;
        self.rank = rank;
        let understood = match label {
            Label::Table => self.tables.learn(rank, &self.data),
            Label::Wave => {
                postcard::from_bytes(&self.data).map(|it| self.detector.receive(it)).ok()
            }
            _ => {
                let is_batch = label == Label::Batch;
                self.rest = if is_batch { Rest::Records } else { Rest::Whole(label) };
                self.cursor.offset = 0;
                link.aggregator.borrow_mut().is_alone = !is_batch;
                Some(())
            }
        };
        understood.ok_or_else(|| link.corrupt(rank))
    }

    /// Handles the message in hand. Returns false if the deadline has passed, which stops it.
    #[track_caller]
    fn handle_rest(&mut self, link: &Link) -> Result<bool> {
        let most = if deadline().is_some() { 1 } else { usize::MAX };
        loop {
            self.handle_next(link, most)?;
            if most == 1 && Deadline::passed().is_some() {
                return Ok(false);
            } else if !self.has_calls() {
                return Ok(true);
            }
        }
    }

    /// Handles the next call of the message in hand, if it has one, and up to `most` in all.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn handle_next(&mut self, link: &Link, most: usize) -> Result<()> {
        let rank = self.rank;
        let (label, mut run) = match self.rest {
            Rest::Whole(label) => {
                self.rest = Rest::Nothing;
                (label, Run::alone(&self.data, &mut self.cursor))
            }
            Rest::Records if self.has_calls() => {
                let Some(found) = Run::of(&self.data, &mut self.cursor, most) else {
                    self.rest = Rest::Nothing;
                    return Err(link.corrupt(rank));
                };
                found
            }
            _ => return Ok(()),
        };
        let Some(number) = label.handler().map(|number| number as usize) else {
            return receive_answer(link, rank, label, run.next().unwrap_or_default());
        };
        let is_awaited = matches!(label, Label::Call(_));
        let body = self.tables.check(rank, number).and_then(|()| {
            let body = self.bodies.get_mut(number).and_then(Option::as_mut);
            body.ok_or_else(|| self.tables.lacking(rank, number))
        });
        let state = &mut self.state;
        let handle = move || match body {
            Ok(body) => body(state, Token { link, rank }, run, is_awaited),
            Err(error) => {
                run.next();
                Err(error)
            }
        };
        if is_awaited { answer_by(link, rank, handle) } else { handle() }
    }
}

/// Sees to it that a call gets exactly one answer, as the caller counts them.
#[inline(never)]
#[track_caller]
fn answer_by(link: &Link, rank: usize, handler: impl FnOnce() -> Result<()>) -> Result<()> {
    match panic::catch_unwind(AssertUnwindSafe(handler)) {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) => link.fail(rank, &error),
        Err(panic) => {
            let _ = link.fail(rank, &"its handler panicked");
            panic::resume_unwind(panic)
        }
    }
}

#[inline(never)]
fn receive_answer(link: &Link, rank: usize, label: Label, bytes: &[u8]) -> Result<()> {
    let answer = match label {
        Label::Answer => Answer::of(bytes),
        Label::Failure => Answer::Failure(String::from_utf8_lossy(bytes).into()),
        _ => return Err(link.corrupt(rank)),
    };
    link.answers.borrow_mut().receive(rank, answer).ok_or_else(|| link.corrupt(rank))
}

fn is_members_loss(link: &Link, error: &Error) -> bool {
    let (&Error::PeerLost { rank }, group) = (error, &link.channel.group) else { return false };
    group.lost().next().is_some() || (0..group.size()).any(|member| group.in_job(member) == rank)
}

/// It passes the calls that wait, as the counts need no order, and reaches a rank that is full.
#[track_caller]
fn send_wave(link: &Link, rank: usize, wave: Wave) -> Result<()> {
    if link.channel.is_gone(rank) {
        return Ok(());
    }
    let bytes = postcard::to_stdvec(&wave).expect("numbers can be encoded");
    let tag = Label::Wave.tag(link.aggregator.borrow().phase());
    match link.channel.send_last(Call::untyped(), Kind::Active, rank, tag, bytes) {
        // A wait that still needs that rank finds it gone.
        Err(Error::PeerLost { .. }) => Ok(()),
        sent => sent,
    }
}
