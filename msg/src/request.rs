//! The handle on a send, a receive or a task that has been started.

use std::{
    fmt,
    pin::Pin,
    task::{self, Poll, Waker},
};

use crate::{
    Completion, Contact, Envelope, Error, Result, Wait,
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

#[derive(Debug)]
enum Stage {
    Started {
        id: RequestId,
        /// The receiver of a send for which no thread has waited yet.
        unawaited: Option<Contact>,
    },
    Ended(Result<Completion, Box<Error>>),
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub(crate) fn started(shared: &'a Shared, id: RequestId, unawaited: Option<Contact>) -> Self {
        Self { shared, stage: Stage::Started { id, unawaited } }
    }

    #[inline(always)]
    pub(crate) fn done(shared: &'a Shared) -> Self {
        Self { shared, stage: Stage::Ended(Ok(Completion::Done)) }
    }

    /// Whether this handle has seen it end.
    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended(_))
    }

    /// Whether this handle has seen it end without an error.
    pub fn has_succeeded(&self) -> bool {
        matches!(self.stage, Stage::Ended(Ok(_)))
    }

    /// The request's number, once a send's receiver has been told that somebody waits for it.
    #[inline(always)]
    fn awaited(&mut self) -> Option<RequestId> {
        let Stage::Started { id, unawaited } = &mut self.stage else { return None };
        if let Some(to) = unawaited.take() {
            self.shared.with_outbox(to, |outbox, _| _ = outbox.demand_all());
        }
        Some(*id)
    }

    #[inline(always)]
    pub(crate) fn end(&mut self, result: Option<Result<Completion, Box<Error>>>) -> bool {
        result.map(|result| self.stage = Stage::Ended(result)).is_some()
    }

    /// Makes progress until it has ended, and returns false if `wait` is over first.
    #[inline]
    pub fn wait(&mut self, wait: Wait<'_>) -> bool {
        let Some(id) = self.awaited() else { return true };
        let mut state = self.shared.lock_to(wait);
        let mut result = state.matcher.requests.take(id);
        if result.is_none() {
            result = wait_for(state, id, wait);
        }
        self.end(result)
    }

    /// Whether it has ended. It makes no progress, but counts as waiting for a send.
    pub fn is_complete(&mut self) -> bool {
        let Some(id) = self.awaited() else { return true };
        let result = self.shared.lock().matcher.requests.take(id);
        self.end(result)
    }

    /// Ends it if that can still be done, and waits until it has ended either way. A message that
    /// has begun to arrive stays queued for another receive.
    pub fn cancel(&mut self) {
        let Stage::Started { id, .. } = self.stage else { return };
        let mut state = self.shared.lock();
        let State { inbox, matcher, .. } = &mut *state;
        match matcher.requests.operation(id) {
            None => {}
            Some(Operation::Receive(receive)) => {
                receive.is_cancelled = true;
                match receive.matched.and_then(|sender| inbox.ring_mut(sender)) {
                    Some(ring) => ring.release_receive(matcher),
                    None => matcher.end(id, Ok(Completion::Cancelled)),
                }
            }
            Some(&mut Operation::Send(to)) => {
                let shared = self.shared;
                state.unlocked(|| shared.with_outbox(to, |outbox, ended| outbox.cancel(id, ended)));
            }
            Some(Operation::Task(task)) => {
                task.is_cancelled = true;
                state.run_task(id);
            }
        }
        let result = state.matcher.requests.take(id).or_else(|| wait_for(state, id, Wait::Forever));
        self.end(result);
    }

    /// How it ended. It is [cancelled](Request::cancel) first, if it has not.
    #[inline]
    pub fn finish(mut self) -> Result<Completion> {
        if !self.has_ended() {
            self.cancel();
        }
        self.take_result().unwrap_or(Ok(Completion::Cancelled))
    }

    #[inline(always)]
    fn take_result(&mut self) -> Option<Result<Completion>> {
        let Stage::Ended(result) = &mut self.stage else { return None };
        Some(std::mem::replace(result, Ok(Completion::Cancelled)).map_err(|error| *error))
    }

    /// Lets it go on without a handle, and drops `keepsake` once it has ended. That drop must not
    /// use the endpoint. [`Endpoint::finish_sends`](crate::Endpoint::finish_sends) reports a failure.
    pub fn detach(mut self, keepsake: Box<dyn Send>) {
        if let Some(id) = self.awaited() {
            let mut state = self.shared.lock();
            state.matcher.requests.detach(id, keepsake);
            state.leave_to_background(Mode::Ticking);
            self.stage = Stage::Ended(Ok(Completion::Done));
        }
    }

    /// The next message in a buffer for [many](crate::Target::many), with its offset there. Take
    /// them all before any other call sees the request end. `None` if `wait` is over first, or the
    /// request has ended.
    pub fn next_message(&mut self, wait: Wait<'_>) -> Option<(usize, Envelope)> {
        let id = self.awaited()?;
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
        let result = state.matcher.requests.take(id);
        // Dropping a waker may drop a task, and with it other requests.
        let _unused = if result.is_none() {
            state.matcher.requests.set_waker(id, waker)
        } else {
            Some(waker)
        };
        drop(state);
        self.end(result)
    }
}

/// Makes progress until a request is complete, and takes its result.
#[inline(never)]
pub(crate) fn wait_for(
    mut state: Locked<'_>,
    id: RequestId,
    wait: Wait<'_>,
) -> Option<Result<Completion, Box<Error>>> {
    state.note_call(wait);
    state.drive(wait, |state| state.matcher.requests.take(id))
}

impl Future for Request<'_> {
    type Output = Result<Completion>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.poll_with(context.waker(), |_, _| {});
        self.take_result().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Request<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.has_ended() {
            self.cancel();
        }
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.stage).finish()
    }
}
