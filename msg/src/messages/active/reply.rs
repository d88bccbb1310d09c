//! The future of a call's result.

use std::{
    fmt,
    marker::PhantomData,
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use farside_runtime::{Error, Result};

use super::{answers::CallId, data::Decode, link::Link, receive::Needs};

/// What a reply needs of its [`Active`](super::Active), whatever the state is.
pub(super) trait Serve {
    /// Handles what has arrived, up to a bound. Returns whether that was all.
    #[track_caller]
    fn poll_for(&self, call: CallId) -> Result<bool>;

    #[track_caller]
    fn wait_for(&self, call: CallId) -> Result<()>;
}

/// The result of an [`Active::call`](super::Active::call), once it has come. Waiting for it, or
/// awaiting it on any executor, runs this rank's handlers meanwhile. So it stays on its thread.
///
/// It gives [`Error::Refused`] with the text of the handler's error, [`Error::PeerLost`] if the rank
/// is gone, and any error of a handler that runs here meanwhile. If it is dropped, the call still
/// runs.
#[must_use = "the handler's result and its error are lost; `send` asks for neither"]
pub struct Reply<'a, R> {
    server: &'a dyn Serve,
    link: &'a Link,
    /// `None` once it has given its result.
    call: Option<CallId>,
    /// Only its first poll gets calls past a full receiver, or a loop could fill that without bound.
    was_polled: bool,
    result: PhantomData<fn() -> R>,
}

impl<'a, R: Decode> Reply<'a, R> {
    #[inline(always)]
    pub(super) fn new(server: &'a dyn Serve, link: &'a Link, call: CallId) -> Self {
        Self { server, link, call: Some(call), was_polled: false, result: PhantomData }
    }

    /// Whether its answer has been received. It neither serves nor waits.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.call.is_some_and(|call| self.link.answers.borrow().has(call))
    }

    /// Handles calls until the result is there. For a wait that can be repeated after a deadline,
    /// give [`Reply::is_ready`] to [`Active::wait_until`](super::Active::wait_until) first.
    #[inline]
    #[track_caller]
    pub fn wait(mut self) -> Result<R> {
        if let Some(call) = self.call.filter(|_| !self.is_ready()) {
            self.server.wait_for(call)?;
        }
        self.take()
    }

    #[inline]
    fn take(&mut self) -> Result<R> {
        let call = self.call.take().expect("a future is not used after it has ended");
        let answer = self.link.answers.borrow_mut().end(call).expect("the answer has come");
        answer.read().map_or_else(|text| Err(self.refusal(call, text)), R::decode)
    }

    #[cold]
    fn refusal(&self, call: CallId, text: &str) -> Error {
        let rank = self.link.channel.group.in_job(call.rank);
        Error::Refused { rank, reason: format!("could not answer a call: {text}") }
    }
}

impl<R: Decode> Future for Reply<'_, R> {
    type Output = Result<R>;

    #[track_caller]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        let Some(call) = self.call.filter(|_| !self.is_ready()) else {
            return Poll::Ready(self.take());
        };
        if !mem::replace(&mut self.was_polled, true) {
            self.link.aggregator.borrow_mut().urge(call.rank);
        }
        let channel = &self.link.channel;
        // Seen first, so that the poll finds all that a lost rank sent.
        let reason = channel.reason_to_stop(Needs::Rank(call.rank));
        let has_seen_all = self.server.poll_for(call)?;
        if self.is_ready() {
            return Poll::Ready(self.take());
        }
        match reason {
            Some(reason) if has_seen_all || !reason.is_loss() => {
                return Poll::Ready(Err(channel.explain(reason)));
            }
            _ if has_seen_all => self.link.notifier.borrow_mut().register(context.waker())?,
            _ => context.waker().wake_by_ref(),
        }
        Poll::Pending
    }
}

impl<R> Drop for Reply<'_, R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(call) = self.call {
            self.link.answers.borrow_mut().end(call);
        }
    }
}

impl<R> fmt::Debug for Reply<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reply").field(&self.call).finish()
    }
}
