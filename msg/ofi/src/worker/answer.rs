//! Replies and acknowledgements, for the [server](crate::server).
//!
//! They go past the lane's backlog, which may be waiting for a receiver that waits for them.

use std::{borrow::Cow, mem};

use farside_msg::{Completion, Contact, Start};

use super::{Worker, requests::Purpose};
use crate::{
    abi::{FI_EACCES, FI_REMOTE_READ},
    error::Errno,
    protocol::Header,
    server::{Job, Tally},
};

pub(super) struct Answer {
    peer: Contact,
    bytes: Cow<'static, [u8]>,
    /// Set if the bytes lie in a region.
    loan: Option<Loan>,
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
                    let answer = Answer { peer, bytes: old.into(), loan: None };
                    self.answer(Header::reply(ticket, None), answer);
                }
                Job::Reply { ticket, old: Err(errno) } => self.refuse(peer, ticket, errno),
                Job::Read { at, ticket, len } => {
                    let found = self.regions.lock().find(at, len, FI_REMOTE_READ);
                    // SAFETY: the program has registered the bytes for peers to read, and
                    // `release_region` ends the loan before the region is closed.
                    match found.map(|bytes| unsafe { bytes.as_ref() }.into()) {
                        Ok(bytes) => {
                            let loan = Some(Loan { key: at.key, ticket });
                            self.answer(Header::reply(ticket, None), Answer { peer, bytes, loan });
                        }
                        Err(errno) => self.refuse(peer, ticket, errno),
                    }
                }
            }
        }
        self.spare.jobs = jobs;
    }

    fn refuse(&mut self, peer: Contact, ticket: u64, errno: Errno) {
        self.answer_briefly(peer, Header::reply(ticket, Some(errno)));
    }

    fn answer_briefly(&mut self, peer: Contact, header: Header) {
        self.answer(header, Answer { peer, bytes: Cow::Borrowed(&[]), loan: None });
    }

    /// It fails only for a peer that no longer waits.
    fn answer(&mut self, header: Header, answer: Answer) {
        let message = header.outgoing(answer.peer, &answer.bytes);
        // SAFETY: the bytes do not move with the answer, which stays in the table until the
        // request has ended or has been cancelled.
        let started = unsafe { self.core.start_send(&message, Start::Awaited) };
        let done = started.ok().and_then(|it| self.requests.add(it, Purpose::Answer(answer)));
        if let Some(Purpose::Answer(answer)) = done {
            self.finish_answer(&answer, true);
        }
    }

    pub(super) fn finish_answer(&mut self, answer: &Answer, is_sent: bool) {
        if is_sent && answer.loan.is_some() {
            self.completions.count(FI_REMOTE_READ, None);
        }
    }

    /// For a region that has left the table. Reads of it that are under way fail.
    pub(crate) fn release_region(&mut self, key: u64) {
        // It takes the core's lock, and so waits for a write that is being copied.
        self.poll();
        let is_lent = |purpose: &Purpose| match purpose {
            Purpose::Answer(Answer { loan: Some(loan), .. }) => loan.key == key,
            _ => false,
        };
        for token in self.requests.find(is_lent) {
            let result = self.requests.recall(&self.core, token).map(|request| request.finish());
            if let Some(result) = result
                && let Some(Purpose::Answer(answer)) = self.requests.remove(token)
            {
                match (result, answer.loan) {
                    (Ok(Completion::Cancelled), Some(Loan { ticket, .. })) => {
                        self.refuse(answer.peer, ticket, Errno(FI_EACCES));
                    }
                    (result, _) => self.finish_answer(&answer, result.is_ok()),
                }
            }
        }
    }
}
