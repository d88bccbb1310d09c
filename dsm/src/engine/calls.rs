//! The requests that this node has sent on one link and awaits answers to.

use farside_os::cpu::copy;

use crate::{CompoundStatus, compound::Excluded, table::Serial, transport::rma::Sink};

/// The most calls that one link has unanswered. It bounds what the other end must queue.
pub(super) const MAX_UNANSWERED: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CallId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Done,
    Waiting,
    /// The value is the culprit.
    Poisoned,
    Withdrawn,
    Invalid,
    Overlaps,
}

impl Status {
    pub(super) fn from_code(code: u8) -> Option<Self> {
        use Status::*;
        [Done, Waiting, Poisoned, Withdrawn, Invalid, Overlaps].get(usize::from(code)).copied()
    }
}

/// The answer to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub(crate) status: Status,
    pub(crate) value: u64,
    /// The segment's length, or the end of an excluded range that starts at `value`.
    pub(crate) len: usize,
}

impl Outcome {
    pub(super) const fn of(status: Status) -> Self {
        Self { status, value: 0, len: 0 }
    }

    pub(super) fn around(status: Status, Excluded { start, end }: Excluded) -> Self {
        Self { status, value: start as u64, len: end }
    }

    pub(crate) fn compound_status(self) -> CompoundStatus {
        let (start, end) = (self.value as usize, self.len);
        match self.status {
            Status::Done => CompoundStatus::around(Excluded { start, end }),
            Status::Overlaps => CompoundStatus::Overlaps { start, end },
            Status::Poisoned => CompoundStatus::Poisoned { culprit: self.value as usize },
            _ => CompoundStatus::Waiting,
        }
    }
}

#[derive(Debug)]
enum Slot {
    Free,
    Sent(Option<Sink>),
    /// Nobody wants the answer, but the id stays taken until it comes.
    Abandoned,
    /// Likewise, for a request to borrow this segment.
    AbandonedLoan(Serial),
    Answered(Outcome),
}

#[derive(Debug, Default)]
pub(super) struct Calls {
    slots: Vec<Slot>,
    free: Vec<CallId>,
    unanswered: usize,
    /// Segments that were lent after the request had timed out, and must be given back.
    pub(super) unwanted_loans: Vec<Serial>,
}

impl Calls {
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.unanswered < MAX_UNANSWERED
    }

    pub(super) fn begin(&mut self) -> CallId {
        let call = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::Free);
            CallId(self.slots.len() - 1)
        });
        self.slots[call.0] = Slot::Sent(None);
        self.unanswered += 1;
        call
    }

    pub(super) fn attach(&mut self, call: CallId, sink: Option<Sink>) {
        self.slots[call.0] = Slot::Sent(sink);
    }

    /// `None` if the call did not ask for that much.
    pub(super) fn fill(&mut self, call: CallId, data: &[u8]) -> Option<()> {
        match self.slots.get_mut(call.0)? {
            Slot::Sent(sink) => sink.as_mut()?.take(data.len()).map(|out| copy::slice(out, data)),
            Slot::Abandoned => Some(()),
            Slot::Free | Slot::AbandonedLoan(_) | Slot::Answered(_) => None,
        }
    }

    /// `None` if no such call is open.
    pub(super) fn answer(&mut self, call: CallId, outcome: Outcome) -> Option<()> {
        match self.slots.get_mut(call.0)? {
            Slot::Sent(Some(sink)) if outcome.status == Status::Done && sink.len() > 0 => {
                self.slots[call.0] = Slot::Answered(Outcome::of(Status::Invalid));
            }
            slot @ Slot::Sent(_) => *slot = Slot::Answered(outcome),
            Slot::Abandoned => self.release(call),
            &mut Slot::AbandonedLoan(serial) => {
                self.unwanted_loans.extend((outcome.status == Status::Done).then_some(serial));
                self.release(call);
            }
            Slot::Free | Slot::Answered(_) => return None,
        }
        self.unanswered -= 1;
        Some(())
    }

    pub(super) fn is_answered(&self, call: CallId) -> bool {
        matches!(self.slots[call.0], Slot::Answered(_))
    }

    /// Takes the answer, if it has come.
    pub(super) fn collect(&mut self, call: CallId) -> Option<Outcome> {
        let Slot::Answered(outcome) = self.slots[call.0] else { return None };
        self.release(call);
        Some(outcome)
    }

    /// After this, the call's buffer is not touched again.
    pub(super) fn abandon(&mut self, call: CallId) {
        if self.collect(call).is_none() {
            self.slots[call.0] = Slot::Abandoned;
        }
    }

    /// For an unanswered request to borrow a segment.
    pub(super) fn abandon_loan(&mut self, call: CallId, serial: Serial) {
        self.slots[call.0] = Slot::AbandonedLoan(serial);
    }

    fn release(&mut self, call: CallId) {
        self.slots[call.0] = Slot::Free;
        self.free.push(call);
    }
}
