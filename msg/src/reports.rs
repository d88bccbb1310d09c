//! A completion queue, for a layer that has too many requests to ask each whether it has ended.

use crate::{
    Completion, Endpoint, Envelope, Error, Request, Wait, shared::State, table::RequestId,
};

/// What has happened to a request that is [reported](Request::report).
#[derive(Debug)]
#[non_exhaustive]
pub enum Report {
    /// It has ended, and has let go of its buffer.
    Ended(Result<Completion, Box<Error>>),
    /// A message lies at this offset of its buffer for [many](crate::Target::many).
    Arrived(usize, Envelope),
    /// Its [handler](crate::Target::handler) may have taken messages.
    Handled,
}

/// Names a request that is [reported](Request::report).
#[derive(Clone, Copy, Debug)]
pub struct Reported {
    pub(crate) id: RequestId,
    pub(crate) token: u64,
}

impl Endpoint {
    /// Makes progress without waiting, and appends the new reports with their tokens, oldest first.
    ///
    /// ```
    /// # use farside_dsm::{Config, Key, Node};
    /// # use farside_msg::{Completion, Endpoint, Report, Start, Target};
    /// # let node = std::sync::Arc::new(Node::new(Config::new(Key::random()?))?);
    /// # let endpoint = Endpoint::open(node.clone(), 0)?;
    /// # let myself = endpoint.contact(node.address())?;
    /// // SAFETY: the target borrows nothing.
    /// unsafe { endpoint.start_receive(None.into(), Target::claim(), Start::Awaited) }?.report(7);
    /// endpoint.send(myself, 0, 0, b"hello")?;
    ///
    /// let mut reports = Vec::new();
    /// endpoint.take_reports(&mut reports);
    /// assert!(matches!(reports[..], [(7, Report::Ended(Ok(Completion::Claimed(_))))]));
    /// # Ok::<(), farside_msg::Error>(())
    /// ```
    pub fn take_reports(&self, into: &mut Vec<(u64, Report)>) {
        let mut state = self.shared.lock_to(Wait::Never);
        state.progress();
        if !state.matcher.requests.reports.is_empty() {
            into.append(&mut state.matcher.requests.reports);
        }
    }

    /// Makes progress until there is a report, and returns false if `wait` is over first.
    pub fn await_report(&self, wait: Wait<'_>) -> bool {
        let has_any = |state: &mut State| state.matcher.requests.reports.first().map(drop);
        self.shared.lock_to(wait).drive(wait, has_any).is_some()
    }

    /// Has the threads that wait in this endpoint ask their [`Wait`] again.
    pub fn wake_waiters(&self) {
        self.shared.lock().matcher.requests.has_news = true;
    }

    /// Gives back the handle of a request, unless that has ended. Nothing more is reported of it.
    pub fn recall(&self, Reported { id, token }: Reported) -> Option<Request<'_>> {
        let is_under_way = self.shared.lock().matcher.requests.recall(id, token);
        is_under_way.then(|| Request::started(&self.shared, id, None))
    }
}
