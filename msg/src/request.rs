//! The handle on a send, a receive or a task that has been started.

use std::{
    fmt,
    pin::Pin,
    task::{self, Poll, Waker},
};

use crate::{
    Completion, Contact, Envelope, Error, Reported, Result, Wait,
    shared::{Locked, Mode, Shared, State},
    table::{Operation, RequestId},
};

/// A send, a receive or a task that has been started. Dropping it cancels it, and waits until it
/// has let go of its buffer.
///
/// As a future it makes no progress by itself, so it is for [tasks](crate::Endpoint::spawn) and for
/// [`Endpoint::block_on`](crate::Endpoint::block_on). Other executors use [`Request::poll_attended`].
pub struct Request<'a> {
    shared: &'a Shared,
    stage: Stage,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Started {
        id: RequestId,
        /// The receiver of a send for which no thread has waited yet.
        unawaited: Option<Contact>,
    },
    /// Its result waits in the table.
    Ended(RequestId),
    /// A send that needed no place there, or a request whose result has been taken.
    Done,
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub(crate) fn started(shared: &'a Shared, id: RequestId, unawaited: Option<Contact>) -> Self {
        Self { shared, stage: Stage::Started { id, unawaited } }
    }

    #[inline(always)]
    pub(crate) fn done(shared: &'a Shared) -> Self {
        Self { shared, stage: Stage::Done }
    }

    /// Whether this handle has seen it end.
    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        !matches!(self.stage, Stage::Started { .. })
    }

    /// Shows `look` how it ended, if this handle has seen it end without an error. That must not
    /// use the endpoint.
    pub fn inspect<R>(&self, look: impl FnOnce(&Completion) -> R) -> Option<R> {
        match self.stage {
            Stage::Started { .. } => None,
            Stage::Ended(id) => self.shared.lock().matcher.requests.completion(id).map(look),
            Stage::Done => Some(look(&Completion::Done)),
        }
    }

    /// The request's number, once a send's receiver has been told that somebody waits for it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn awaited(&mut self) -> Option<RequestId> {
        let Stage::Started { id, unawaited } = &mut self.stage else { return None };
        if let Some(to) = unawaited.take() {
            self.shared.with_outbox(to, |outbox, _| _ = outbox.demand_all());
        }
        Some(*id)
    }

    #[inline(always)]
    fn note(&mut self, id: RequestId, has_ended: bool) -> bool {
        if has_ended {
            self.stage = Stage::Ended(id);
        }
        has_ended
    }

    /// Makes progress until it has ended, and returns false if `wait` is over first.
    #[inline]
    pub fn wait(&mut self, wait: Wait<'_>) -> bool {
        let Some(id) = self.awaited() else { return true };
        let has_ended = self.shared.lock_to(wait).wait_for(id, wait);
        self.note(id, has_ended)
    }

    /// Whether it has ended. It makes no progress, but counts as waiting for a send.
    pub fn is_complete(&mut self) -> bool {
        let Some(id) = self.awaited() else { return true };
        let has_ended = self.shared.lock().matcher.requests.is_complete(id);
        self.note(id, has_ended)
    }

    /// Ends it if that can still be done, and waits until it has ended either way. A message that
    /// has begun to arrive stays queued for another receive.
    pub fn cancel(&mut self) {
        if let Stage::Started { id, .. } = self.stage {
            self.shared.lock().cancel(id);
            self.note(id, true);
        }
    }

    /// How it ended. It is [cancelled](Request::cancel) first, if it has not.
    #[inline]
    pub fn finish(mut self) -> Result<Completion> {
        self.take()
    }

    /// Like [`Request::finish`]. From then on the handle says [`Completion::Done`].
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Result<Completion> {
        let (Stage::Started { id, .. } | Stage::Ended(id)) = self.stage else {
            return Ok(Completion::Done);
        };
        self.conclude(self.shared.lock(), id)
    }

    /// Like [`Request::take`], but only if it has ended.
    #[inline(always)]
    pub(crate) fn try_take(&mut self) -> Option<Result<Completion, Box<Error>>> {
        let (Stage::Started { id, .. } | Stage::Ended(id)) = self.stage else {
            return Some(Ok(Completion::Done));
        };
        self.shared.lock().matcher.requests.take(id).inspect(|_| self.stage = Stage::Done)
    }

    /// A [`Request::wait`] and a [`Request::finish`].
    #[inline(always)]
    pub fn complete(mut self, wait: Wait<'_>) -> Result<Completion> {
        let Some(id) = self.awaited() else { return self.finish() };
        self.complete_locked(self.shared.lock_to(wait), id, wait)
    }

    #[inline(always)]
    pub(crate) fn complete_locked(
        &mut self,
        mut state: Locked<'_>,
        id: RequestId,
        wait: Wait<'_>,
    ) -> Result<Completion> {
        state.wait_for(id, wait);
        self.conclude(state, id)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn conclude(&mut self, mut state: Locked<'_>, id: RequestId) -> Result<Completion> {
        if !state.matcher.requests.is_complete(id) {
            state.cancel(id);
        }
        self.stage = Stage::Done;
        state.matcher.requests.take(id).expect("it has ended").map_err(|error| *error)
    }

    /// Lets it go on without a handle, and drops `keepsake` once it has ended. That drop must not
    /// use the endpoint. [`Endpoint::take_failure`](crate::Endpoint::take_failure) reports a failure.
    pub fn detach(mut self, keepsake: Box<dyn Send>) {
        self.leave(keepsake);
    }

    pub(crate) fn leave(&mut self, keepsake: Box<dyn Send>) {
        self.awaited();
        if let Stage::Started { id, .. } | Stage::Ended(id) = self.stage {
            let mut state = self.shared.lock();
            state.matcher.requests.detach(id, keepsake);
            state.leave_to_background(Mode::Ticking);
            self.stage = Stage::Done;
        }
    }

    /// Lets it go on without a handle, and has
    /// [`Endpoint::take_reports`](crate::Endpoint::take_reports) tell what happens to it. No other
    /// request that is under way, or that may yet be recalled, may have the same `token`.
    ///
    /// It gives `None`, and nothing is reported, for a send that was done as soon as it started.
    /// The progress thread is not asked to move the request.
    #[inline]
    pub fn report(mut self, token: u64) -> Option<Reported> {
        self.awaited();
        let (Stage::Started { id, .. } | Stage::Ended(id)) = self.stage else { return None };
        self.shared.lock().matcher.requests.report(id, token);
        self.stage = Stage::Done;
        Some(Reported { id, token })
    }

    /// The next message in a buffer for [many](crate::Target::many), with its offset there. `None`
    /// if `wait` is over first, or the request has ended and there are no more.
    pub fn next_message(&mut self, wait: Wait<'_>) -> Option<(usize, Envelope)> {
        let (Stage::Started { id, .. } | Stage::Ended(id)) = self.stage else { return None };
        let mut state = self.shared.lock_to(wait);
        state.note_call(wait);
        state.drive(wait, |state| {
            let requests = &mut state.matcher.requests;
            requests.next_of_many(id).map(Some).or(requests.is_complete(id).then_some(None))
        })?
    }

    /// Whether it has ended. If not, the progress thread takes it over and wakes `waker` when it
    /// has, and now and then before.
    pub fn poll_attended(&mut self, waker: &Waker) -> bool {
        self.poll_with(waker, |state, id| {
            state.progress();
            if !state.matcher.requests.is_complete(id) {
                state.leave_to_background(Mode::Attending);
            }
        })
    }

    fn poll_with(&mut self, waker: &Waker, first: impl FnOnce(&mut Locked<'_>, RequestId)) -> bool {
        let Some(id) = self.awaited() else { return true };
        let (waker, mut state) = (waker.clone(), self.shared.lock());
        first(&mut state, id);
        let has_ended = state.matcher.requests.is_complete(id);
        // Dropping a waker may drop a task, and with it other requests.
        let _unused =
            if has_ended { Some(waker) } else { state.matcher.requests.set_waker(id, waker) };
        drop(state);
        self.note(id, has_ended)
    }
}

impl Locked<'_> {
    /// Makes progress until a request is complete, and returns false if `wait` is over first.
    #[inline(always)]
    fn wait_for(&mut self, id: RequestId, wait: Wait<'_>) -> bool {
        self.matcher.requests.is_complete(id) || self.drive_to_end(id, wait)
    }

    #[inline(never)]
    fn drive_to_end(&mut self, id: RequestId, wait: Wait<'_>) -> bool {
        self.note_call(wait);
        self.drive(wait, |state| state.matcher.requests.is_complete(id).then_some(())).is_some()
    }

    /// Returns once the request is complete.
    #[inline(never)]
    fn cancel(&mut self, id: RequestId) {
        let (shared, State { inbox, matcher, .. }) = (self.shared, &mut **self);
        match matcher.requests.operation(id) {
            None | Some(Operation::None) => {}
            Some(Operation::Receive(receive)) => {
                receive.is_cancelled = true;
                match receive.matched.and_then(|sender| inbox.ring_mut(sender)) {
                    Some(ring) => ring.release_receive(matcher),
                    None => matcher.end(id, Ok(Completion::Cancelled)),
                }
            }
            Some(&mut Operation::Send { to, number, .. }) => {
                self.unlocked(|| {
                    shared.with_outbox(to, |outbox, ended| outbox.cancel(number, ended))
                });
            }
            Some(Operation::Task(task)) => {
                task.is_cancelled = true;
                self.run_task(id);
            }
        }
        self.wait_for(id, Wait::Forever);
    }
}

impl Future for Request<'_> {
    type Output = Result<Completion>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        if self.poll_with(context.waker(), |_, _| {}) {
            Poll::Ready(self.take())
        } else {
            Poll::Pending
        }
    }
}

impl Drop for Request<'_> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn drop(&mut self) {
        #[inline(never)]
        fn discard(request: &mut Request<'_>, id: RequestId) {
            let _ = request.conclude(request.shared.lock(), id);
        }

        if let Stage::Started { id, .. } | Stage::Ended(id) = self.stage {
            discard(self, id);
        }
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.stage).finish()
    }
}
