//! Replies and acknowledgements, for the [server](crate::server).
//!
//! They go past the lane's backlog, which may be waiting for a receiver that waits for them.

use std::{borrow::Cow, collections::VecDeque, mem, time::Duration};

use farside_msg::{Completion, Contact, Start};

use super::{Worker, lane::Then, requests::Purpose};
use crate::{
    abi::{FI_EACCES, FI_EIO, FI_REMOTE_READ},
    buffer::Source,
    error::{Errno, Result},
    protocol::Header,
    server::{Job, Tally},
};

/// How long a peer that has denied a ring gets to find the means for one.
const RETRY: Duration = Duration::from_millis(100);

/// The answers to one peer. The first needs a ring there, which may be denied for a while. As their
/// order counts, they go one at a time until one has been sent.
#[derive(Default)]
pub(super) struct Answers {
    waiting: VecDeque<Answer>,
    ring: Ring,
    /// The peer's endpoint is known to have closed.
    pub(super) is_closed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Ring {
    #[default]
    Untried,
    Asked,
    Denied,
    Open,
}

impl Answers {
    pub(super) fn are_held_up(&self) -> bool {
        !self.waiting.is_empty()
    }
}

pub(super) struct Answer {
    pub(super) peer: Contact,
    header: Header,
    /// How many of the bytes are sent.
    len: usize,
    /// That of the deferred message which it carries.
    then: Then,
    bytes: Cow<'static, [u8]>,
    /// Set if the bytes lie in a region.
    loan: Option<Loan>,
}

impl Answer {
    fn new(peer: Contact, header: Header, bytes: Cow<'static, [u8]>) -> Self {
        Self { peer, header, len: bytes.len(), then: Then::Nothing, bytes, loan: None }
    }
}

#[derive(Clone, Copy)]
struct Loan {
    key: u64,
    ticket: u64,
}

impl Worker {
    pub(super) fn run_jobs(&mut self) {
        let mut jobs = mem::take(&mut self.spare.jobs);
        mem::swap(&mut jobs, &mut self.jobs.lock());
        for (peer, job) in jobs.drain(..) {
            match job {
                Job::Acknowledged(tally) => self.note_acknowledgement(peer, tally),
                Job::Acknowledge(Tally { successes, failure }) => {
                    self.answer_briefly(peer, Header::acknowledgement(successes, failure));
                }
                Job::Reply { ticket, old: Ok(old) } => {
                    self.answer(Answer::new(peer, Header::reply(ticket, None), old.into()));
                }
                Job::Farewell { confirmed } => self.peers.lane(peer).delivered = Some(confirmed),
                Job::Defer { number, message } => {
                    self.peers.lane(peer).described.insert(number, message);
                }
                Job::Fetch { number, ticket, len } => self.hand_over(peer, number, (ticket, len)),
                Job::Reply { ticket, old: Err(errno) } => self.refuse(peer, ticket, errno),
                Job::Read { at, ticket, len } => {
                    let found = self.regions.lock().find(at, len, FI_REMOTE_READ);
                    // SAFETY: the program has registered the bytes for peers to read, and
                    // `release_region` ends the loan before the region is closed.
                    match found.map(|bytes| unsafe { bytes.as_ref() }.into()) {
                        Ok(bytes) => {
                            let loan = Some(Loan { key: at.key, ticket });
                            let answer = Answer::new(peer, Header::reply(ticket, None), bytes);
                            self.answer(Answer { loan, ..answer });
                        }
                        Err(errno) => self.refuse(peer, ticket, errno),
                    }
                }
            }
        }
        self.spare.jobs = jobs;
        // If that fails, those that there are go on.
        let _ = self.post_servers();
    }

    /// Sends the start of a deferred message. Without a ticket, it has been discarded.
    #[cold]
    fn hand_over(&mut self, peer: Contact, number: u64, (ticket, len): (u64, usize)) {
        match (self.peers.lane(peer).deferred.remove(&number), ticket) {
            (None, 0) => {}
            (None, _) => self.refuse(peer, ticket, Errno(FI_EIO)),
            (Some(message), 0) => {
                message.then.operation().inspect(|&it| self.completions.finish(it, Ok(())));
            }
            (Some(message), _) => {
                let answer = Answer::new(peer, Header::reply(ticket, None), message.bytes);
                self.answer(Answer { len: len.min(answer.len), then: message.then, ..answer });
            }
        }
    }

    fn refuse(&mut self, peer: Contact, ticket: u64, errno: Errno) {
        self.answer_briefly(peer, Header::reply(ticket, Some(errno)));
    }

    pub(super) fn answer_briefly(&mut self, peer: Contact, header: Header) {
        self.answer(Answer::new(peer, header, Cow::Borrowed(&[])));
    }

    fn answer(&mut self, answer: Answer) {
        let peer = answer.peer;
        self.peers.lane(peer).answers.waiting.push_back(answer);
        self.send_answers(peer);
    }

    pub(super) fn send_answers(&mut self, peer: Contact) {
        while let Answers { waiting, ring: ring @ (Ring::Untried | Ring::Open), .. } =
            &mut self.peers.lane(peer).answers
            && let Some(answer) = waiting.pop_front()
        {
            if *ring == Ring::Untried {
                *ring = Ring::Asked;
            }
            let message = answer.header.outgoing(peer, &answer.bytes[..answer.len]);
            // SAFETY: the bytes do not move with the answer, which stays in the table until the
            // request has ended or has been cancelled.
            let ended = match unsafe { self.core.start_send(&message, Start::Awaited) } {
                Ok(request) => (self.requests.add(request, Purpose::Answer(answer)), Ok(())),
                Err(error) => (Some(Purpose::Answer(answer)), Err(error)),
            };
            if let (Some(Purpose::Answer(answer)), result) = ended {
                self.finish_answer(answer, result);
            }
        }
    }

    #[cold]
    pub(super) fn retry_answers(&mut self, peer: Contact) {
        let ring = &mut self.peers.lane(peer).answers.ring;
        if *ring == Ring::Denied {
            *ring = Ring::Untried;
            self.send_answers(peer);
        }
    }

    /// Once there is a ring, an answer fails only for a peer that no longer waits.
    pub(super) fn finish_answer(&mut self, answer: Answer, result: farside_msg::Result<()>) {
        let peer = answer.peer;
        let Answers { waiting, ring, is_closed } = &mut self.peers.lane(peer).answers;
        if result.is_err() && *ring != Ring::Open && !*is_closed && !self.core.is_gone(peer) {
            *ring = Ring::Denied;
            waiting.push_front(answer);
            return self.retry_after(peer, RETRY);
        }
        *ring = Ring::Open;
        if result.is_ok() && answer.loan.is_some() {
            self.completions.count(FI_REMOTE_READ, None);
        }
        if !matches!(answer.then, Then::Nothing) {
            self.follow_answer(peer, answer.then, result.map_err(Errno::from));
        }
    }

    /// For a deferred message that has left.
    #[cold]
    fn follow_answer(&mut self, peer: Contact, then: Then, result: Result) {
        if let (Then::Flush(operation), Ok(())) = (then, result) {
            self.transmit(
                peer,
                Header::FLUSH,
                Source::Fleeting(&[]),
                Then::Acknowledgement(operation),
            );
        } else if let Some(operation) = then.operation() {
            self.completions.finish(operation, result);
        }
    }

    /// For a region that has left the table. Reads of it that are under way fail.
    pub(crate) fn release_region(&mut self, key: u64) {
        // It takes the core's lock, and so waits for a write that is being copied.
        self.poll();
        let recall = |answer: &mut Answer| {
            if let Some(Loan { ticket, .. }) = answer.loan.filter(|loan| loan.key == key) {
                let refusal = Header::reply(ticket, Some(Errno(FI_EACCES)));
                *answer = Answer::new(answer.peer, refusal, Cow::Borrowed(&[]));
            }
        };
        self.peers.lanes_mut().flat_map(|lane| &mut lane.answers.waiting).for_each(recall);
        let is_lent = |purpose: &Purpose| match purpose {
            Purpose::Answer(Answer { loan: Some(loan), .. }) => loan.key == key,
            _ => false,
        };
        for token in self.requests.find(is_lent) {
            let result = self.requests.recall(&self.core, token).map(|request| request.finish());
            if let Some(Purpose::Answer(answer)) = self.requests.get_mut(token)
                && !matches!(result, Some(Ok(Completion::Done)))
            {
                // One that has just ended is counted if it was sent, and else may be tried again.
                let loan = answer.loan.filter(|_| result.is_none());
                recall(answer);
                answer.loan = loan;
            }
            if let Some(result) = result
                && let Some(Purpose::Answer(answer)) = self.requests.remove(token)
            {
                let peer = answer.peer;
                if let Ok(Completion::Cancelled) = result {
                    let Answers { waiting, ring, .. } = &mut self.peers.lane(peer).answers;
                    waiting.push_front(answer);
                    if *ring == Ring::Asked {
                        *ring = Ring::Untried;
                    }
                } else {
                    self.finish_answer(answer, result.map(drop));
                }
                self.send_answers(peer);
            }
        }
    }
}
