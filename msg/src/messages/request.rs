//! A program's handle on a call that it has started.

use std::{
    cell::RefCell,
    fmt,
    marker::PhantomData,
    mem::{self, ManuallyDrop},
    panic::Location,
    pin::Pin,
    task::{Context, Poll},
};

use farside_runtime::{
    Error, Result,
    check::{RequestId, Started},
    error::argument,
    waits,
};

use super::{
    buffer::{Buffer, OwnedBuffer},
    channel::{deadline, timed_out},
    observer::{self, Watch},
    operation::{Operation, Report},
    scope::ScopeId,
    status::{Matched, Status},
};
use crate::{Endpoint, Wait};

/// A send, a receive or a collective call that has been started on the buffer `B`. It goes on while
/// the program computes, and gives the buffer back when it is waited for. A receive gives a
/// [`Status`] too.
///
/// One that owns its buffer is also a [`Future`], for any executor. If that handle is dropped, a
/// receive is cancelled and anything else goes on. One whose buffer was lent is completed by its
/// [`scope`](super::scope), so its handle may simply be dropped.
pub struct Request<B: Buffer, S: Outcome = ()> {
    /// Dropped by hand, so that a request which was complete at once costs no call.
    place: ManuallyDrop<Place>,
    /// `None` once it has been given back.
    buffer: Option<B>,
    outcome: PhantomData<fn() -> S>,
}

enum Place {
    /// It was complete at once, with this status if it is a receive; or it has been waited for.
    Nowhere(Option<Status>),
    Here(Box<Operation>),
    InScope(ScopeId, usize),
}

// SAFETY: with an owned buffer it is in no scope, and the rest is `Send`.
unsafe impl<B: OwnedBuffer, S: Outcome> Send for Request<B, S> {}
// SAFETY: a shared reference gives no access to anything.
unsafe impl<B: OwnedBuffer, S: Outcome> Sync for Request<B, S> {}

impl<B: Buffer, S: Outcome> Unpin for Request<B, S> {}

/// What a [`Request`] tells beside its buffer: nothing, a [`Status`], or a [`Matched`] message.
pub trait Outcome: Sized {
    /// What waiting for the request gives.
    type With<B>;

    /// Puts the two together.
    fn with<B>(self, buffer: B) -> Self::With<B>;

    /// Picks it out of what a request has to tell.
    fn from_report(report: Report) -> Option<Self>;
}

impl Outcome for () {
    type With<B> = B;

    fn with<B>(self, buffer: B) -> B {
        buffer
    }

    fn from_report(_: Report) -> Option<()> {
        Some(())
    }
}

impl Outcome for Status {
    type With<B> = (B, Status);

    fn with<B>(self, buffer: B) -> (B, Status) {
        (buffer, self)
    }

    fn from_report(report: Report) -> Option<Self> {
        if let Report::Received(status) = report { Some(status) } else { None }
    }
}

impl Outcome for Matched {
    type With<B> = Matched;

    fn with<B>(self, _: B) -> Matched {
        self
    }

    fn from_report(report: Report) -> Option<Self> {
        if let Report::Matched(message) = report { Some(message) } else { None }
    }
}

impl<B: Buffer> Request<B> {
    /// Runs `body` as a [task](Endpoint::spawn) of `endpoint`. This is how a programming model makes
    /// a request of many messages. A wait gives up, and drops `body`, once there is an `obstacle`.
    ///
    /// # Safety
    /// All that `body` reaches through pointers lies in `buffer`.
    pub unsafe fn spawn(
        endpoint: &'static Endpoint,
        buffer: B,
        body: impl Future<Output = Result<()>> + Send + 'static,
        obstacle: impl Fn() -> Option<Error> + Send + Sync + 'static,
    ) -> Result<Self> {
        let scope = buffer.scope()?;
        Ok(Self::new(scope, buffer, Some(Operation::spawn(endpoint, body, Box::new(obstacle)))))
    }

    /// Has the checker follow a [spawned](Request::spawn) request, if it was told of its start.
    #[must_use]
    pub fn checked_as(mut self, started: Option<Started>) -> Self {
        self.with_operation(|operation| operation.watch = started.map(Watch::collective));
        self
    }
}

impl<B: Buffer, S: Outcome> Request<B, S> {
    /// `scope` is the buffer's.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn new(scope: Option<ScopeId>, buffer: B, operation: Option<Operation>) -> Self {
        let place = match (operation, scope) {
            (None, _) => Place::Nowhere(None),
            (Some(operation), None) => Place::Here(operation.into()),
            (Some(operation), Some(scope)) => {
                // SAFETY: the request keeps the buffer while it has this place.
                Place::InScope(scope, unsafe { scope.registry() }.insert(operation))
            }
        };
        Self { place: ManuallyDrop::new(place), buffer: Some(buffer), outcome: PhantomData }
    }

    fn with_operation<R>(&mut self, action: impl FnOnce(&mut Operation) -> R) -> Option<R> {
        match &mut *self.place {
            Place::Nowhere(_) => None,
            Place::Here(operation) => Some(action(operation)),
            // SAFETY: the request has the buffer.
            Place::InScope(scope, key) => Some(unsafe { scope.registry() }.with(*key, action)),
        }
    }

    /// Ends the operation by `end`, and only then lets go of the buffer.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn end(
        &mut self,
        end: impl FnOnce(&mut Operation) -> Result<Option<Report>>,
    ) -> Result<(B, Option<S>)> {
        let report = match mem::replace(&mut *self.place, Place::Nowhere(None)) {
            Place::Nowhere(status) => Ok(Some(status.map_or(Report::Done, Report::Received))),
            Place::Here(mut operation) => end(&mut operation),
            // SAFETY: the request has the buffer.
            Place::InScope(scope, key) => end(&mut unsafe { scope.registry() }.remove(key)),
        };
        let buffer = self.buffer.take().ok_or_else(spent)?;
        Ok((buffer, report?.and_then(S::from_report)))
    }

    /// Whether [`Request::wait`] would return at once. It makes progress, and never waits.
    pub fn test(&mut self) -> bool {
        self.with_operation(Operation::test).unwrap_or(true)
    }

    /// Waits until it is complete, and gives its buffer back: with a [`Status`], for a receive.
    ///
    /// It has the errors of the blocking call. At a deadline it is cancelled; for a wait that can
    /// be tried again, call [`wait_any`] first.
    #[inline]
    #[track_caller]
    pub fn wait(mut self) -> Result<S::With<B>> {
        self.complete()
    }

    #[inline(always)]
    #[track_caller]
    fn complete(&mut self) -> Result<S::With<B>> {
        let at = Location::caller();
        let (buffer, outcome) = self.end(|operation| operation.complete(at).map(Some))?;
        Ok(outcome.expect("the outcome is of the request's kind").with(buffer))
    }

    /// Ends it now, and gives its buffer back. The outcome is `None` if nothing was sent or
    /// received, and otherwise the request had been completed first.
    ///
    /// A message that had begun to arrive stays queued, and what the buffer holds is unspecified.
    pub fn cancel(mut self) -> Result<(B, Option<S>)> {
        self.end(Operation::cancel)
    }
}

impl<B: OwnedBuffer, S: Outcome> Future for Request<B, S> {
    type Output = Result<S::With<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.with_operation(|operation| operation.poll(context.waker())) {
            Some(false) => Poll::Pending,
            _ => Poll::Ready(self.complete()),
        }
    }
}

impl<B: Buffer> Request<B, Status> {
    /// A receive that was complete at once.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn received(buffer: B, status: Status) -> Self {
        Self {
            place: ManuallyDrop::new(Place::Nowhere(Some(status))),
            buffer: Some(buffer),
            outcome: PhantomData,
        }
    }
}

impl<B: Buffer, S: Outcome> Drop for Request<B, S> {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(*self.place, Place::Nowhere(_)) {
            let owned = self.buffer.take().map_or(Box::new(()) as _, B::into_owned);
            mem::replace(&mut *self.place, Place::Nowhere(None)).abandon(owned);
        }
    }
}

#[cold]
fn spent() -> Error {
    argument("the request has been awaited, and has given its buffer back already".into())
}

impl Place {
    /// For the handle's drop, with what its buffer owned.
    fn abandon(self, owned: Box<dyn Send>) {
        match self {
            Self::Nowhere(_) => {}
            Self::Here(mut operation) => operation.abandon(owned),
            // SAFETY: the buffer's borrow lasts at least as long as the handle's drop.
            Self::InScope(scope, key) => unsafe { scope.registry() }.orphan(key, owned),
        }
    }
}

impl<B: Buffer, S: Outcome> fmt::Debug for Request<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// Any [`Request`], for [`wait_any`]. Requests of different types go in one slice as
/// `&mut dyn AnyRequest`. An `Option` that is `None` is passed over.
pub trait AnyRequest {
    /// Lets [`wait_any`] look at it.
    fn inspect(&mut self, inspection: &mut Inspection);
}

/// What [`wait_any`] wants to know of a request, and what it has found.
#[derive(Debug)]
pub struct Inspection {
    question: fn(&mut Operation) -> bool,
    answer: bool,
    endpoint: Option<&'static Endpoint>,
    /// The requests so far that the checker follows.
    watched: Vec<RequestId>,
}

impl<B: Buffer, S: Outcome> AnyRequest for Request<B, S> {
    fn inspect(&mut self, inspection: &mut Inspection) {
        let answer = self.with_operation(|operation| {
            inspection.endpoint = Some(operation.endpoint());
            if let Some(watch) = &operation.watch {
                inspection.watched.push(watch.id());
            }
            (inspection.question)(operation)
        });
        inspection.answer = answer.unwrap_or(true);
    }
}

impl<R: AnyRequest + ?Sized> AnyRequest for &mut R {
    fn inspect(&mut self, inspection: &mut Inspection) {
        R::inspect(self, inspection);
    }
}

impl<R: AnyRequest> AnyRequest for Option<R> {
    fn inspect(&mut self, inspection: &mut Inspection) {
        self.iter_mut().for_each(|request| request.inspect(inspection));
    }
}

/// The first request for which the answer is yes, or else what was found of them all.
fn ask(
    requests: &mut [impl AnyRequest],
    question: fn(&mut Operation) -> bool,
) -> Result<usize, Inspection> {
    let mut inspection =
        Inspection { question, answer: false, endpoint: None, watched: Vec::new() };
    let found = requests.iter_mut().position(|request| {
        request.inspect(&mut inspection);
        inspection.answer
    });
    found.ok_or(inspection)
}

/// Waits until one of `requests` is complete or has failed, and returns its position: `None` if
/// there are none. [`Request::wait`] then gives its result at once. A deadline cancels nothing.
#[track_caller]
pub fn wait_any(requests: &mut [impl AnyRequest]) -> Result<Option<usize>> {
    loop {
        let (endpoint, watched) = match ask(requests, Operation::is_complete) {
            Err(Inspection { endpoint: Some(endpoint), watched, .. }) => (endpoint, watched),
            found => return Ok(found.ok()),
        };
        let _waiting = observer::waiting_for_any(&watched, Location::caller());
        let _call = waits::enter("wait_any", Location::caller(), None);
        let shared = RefCell::new(&mut *requests);
        let first = |question| ask(&mut shared.borrow_mut(), question).ok();
        let give_up = || first(|operation| operation.has_obstacle()).is_some();
        let wait = Wait::unless(deadline(), &give_up);
        let found = endpoint.wait_until(wait, || first(Operation::is_complete));
        match found.or_else(|| first(|operation| operation.has_obstacle() && operation.test())) {
            None if farside_dsm::Deadline::passed().is_some() => return Err(timed_out()),
            None => {}
            found => return Ok(found),
        }
    }
}

/// Waits for all `requests`, and gives what each does, in their order. After the first error the
/// rest are dropped.
#[track_caller]
pub fn wait_all<B: Buffer, S: Outcome>(
    requests: impl IntoIterator<Item = Request<B, S>>,
) -> Result<Vec<S::With<B>>> {
    // An iterator may start its requests only as it is advanced.
    let requests = Vec::from_iter(requests);
    let mut results = Vec::with_capacity(requests.len());
    // No closure, which would hide the caller's line.
    for request in requests {
        results.push(request.wait()?);
    }
    Ok(results)
}
