//! Following one of the requests that an epoch keeps.

use std::{panic::Location, time::Instant};

use farside_runtime::Result;

use crate::window::{observer::Step, raw::RawWindow};

#[derive(Debug)]
pub(super) struct Ticket<'scope> {
    pub(super) raw: &'scope RawWindow,
    pub(super) rank: usize,
    pub(super) id: u64,
}

impl Ticket<'_> {
    pub(super) fn is_over(&self) -> bool {
        self.raw.origin.deferred.test(self.id)
    }

    /// Like [`Ticket::is_over`], but it drives the network once, and the program sees the answer.
    pub(super) fn test(&self) -> bool {
        let node = &self.raw.own().team.processes().node;
        let done = node.drive(Some(Instant::now()), || self.is_over().then_some(()));
        done.inspect(|()| self.note_finished()).is_some()
    }

    #[track_caller]
    pub(super) fn wait(&self) -> Result<()> {
        let _call = self.raw.own().observer.enter("wait", Location::caller(), Some(self.rank));
        self.raw.origin.deferred.wait(self.raw.own(), self.id).inspect(|()| self.note_finished())
    }

    pub(super) fn note_finished(&self) {
        self.raw.own().observer.step(|| Step::Finish { target: self.rank, request: self.id });
    }
}
