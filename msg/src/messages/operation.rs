//! A request of the endpoint with what a rank knows of it: its errors, and its reasons to give up.

use std::{
    cell::Cell,
    fmt,
    panic::{self, AssertUnwindSafe},
    pin::pin,
    sync::{Arc, Mutex},
    task::{Poll, Waker},
    thread,
};

use farside_dsm::Layout;
use farside_runtime::{
    Error, Result,
    check::Caller,
    meter::Activity,
    waits::{self, Need},
};

use super::{
    channel::{Channel, Obstacle, deadline, timed_out},
    observer::{self, Watch},
    status::{Elements, Matched, Status},
};
use crate::{Completion, Endpoint, Request, Wait, unpoisoned};

/// What an operation has to tell once it is complete.
#[derive(Debug)]
pub enum Report {
    /// Nothing: it was a send or a collective call.
    Done,
    /// It received a message.
    Received(Status),
    /// It took a message out of the queue.
    Matched(Matched),
}

type TaskOutcome = Arc<Mutex<Option<thread::Result<Result<()>>>>>;

pub(super) enum Role {
    Send { channel: Arc<Channel>, rank: usize },
    Receive { channel: Arc<Channel>, rank: Option<usize>, room: Elements },
    Task { outcome: TaskOutcome, obstacle: Box<dyn Fn() -> Option<Error> + Send + Sync> },
}

impl Role {
    /// Whether it is a task that has given an error or panicked.
    fn has_failed(&self) -> bool {
        matches!(self, Self::Task { outcome, .. } if !matches!(*unpoisoned(outcome.lock()), Some(Ok(Ok(())))))
    }

    /// Why a wait must end now, deadlines aside.
    fn obstacle(&self) -> Option<Obstacle> {
        observer::looked();
        let obstacle = match self {
            Self::Send { channel, rank } => {
                waits::needs(|| Need::Rank(channel.group.try_in_job(*rank)));
                None
            }
            Self::Receive { channel, rank, .. } => {
                waits::needs(|| {
                    Need::Message(rank.and_then(|it| channel.group.try_in_job(it)), None)
                });
                channel.obstacle(*rank)
            }
            Self::Task { obstacle, .. } => obstacle().map(Obstacle::from),
        };
        obstacle.filter(|obstacle| !obstacle.is_deadline())
    }
}

/// Dropping it cancels it.
pub(super) struct Operation {
    /// It is dropped first, as it uses the channel's context and the layout.
    request: Request<'static>,
    endpoint: &'static Endpoint,
    role: Role,
    layout: Option<Arc<Layout>>,
    /// Why it was cancelled, if the program did not ask for that.
    obstacle: Option<Obstacle>,
    /// Present if the job is checked, until the program has seen it end.
    pub(super) watch: Option<Box<Watch>>,
}

impl Operation {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn new(
        request: Request<'static>,
        role: Role,
        layout: Option<Arc<Layout>>,
        watch: Option<Box<Watch>>,
    ) -> Self {
        let endpoint = match &role {
            Role::Send { channel, .. } | Role::Receive { channel, .. } => channel.endpoint,
            Role::Task { .. } => unreachable!("a task is spawned"),
        };
        Self { request, endpoint, role, layout, obstacle: None, watch }
    }

    /// A panic in `body` goes on in the thread that waits for it.
    pub(super) fn spawn(
        endpoint: &'static Endpoint,
        body: impl Future<Output = Result<()>> + Send + 'static,
        obstacle: Box<dyn Fn() -> Option<Error> + Send + Sync>,
    ) -> Self {
        let outcome = TaskOutcome::default();
        let slot = outcome.clone();
        let request = endpoint.spawn(async move {
            let mut body = pin!(body);
            let caught = std::future::poll_fn(|context| {
                let polled = panic::catch_unwind(AssertUnwindSafe(|| body.as_mut().poll(context)));
                polled.map_or_else(|panic| Poll::Ready(Err(panic)), |polled| polled.map(Ok))
            });
            let result = caught.await;
            *unpoisoned(slot.lock()) = Some(result);
        });
        Self {
            request,
            endpoint,
            role: Role::Task { outcome, obstacle },
            layout: None,
            obstacle: None,
            watch: None,
        }
    }

    pub(super) fn endpoint(&self) -> &'static Endpoint {
        self.endpoint
    }

    pub(super) fn has_obstacle(&self) -> bool {
        self.role.obstacle().is_some()
    }

    /// Whether it has ended. It makes no progress.
    pub(super) fn is_complete(&mut self) -> bool {
        self.request.is_complete() && self.show_end()
    }

    /// The program is about to see that it has ended. Returns true.
    #[inline(always)]
    fn show_end(&mut self) -> bool {
        if let Some(watch) = self.watch.take() {
            watch.ended(&self.request, self.role.has_failed());
        }
        true
    }

    /// Whether it has ended, and has no error to report.
    pub(super) fn retire(&mut self) -> bool {
        let is_send = matches!(self.role, Role::Send { .. });
        is_send && self.is_complete() && self.request.inspect(|_| ()).is_some()
    }

    /// Whether it has ended, after one round of progress.
    pub(super) fn test(&mut self) -> bool {
        self.look(|request| request.wait(Wait::Never))
    }

    pub(super) fn poll(&mut self, waker: &Waker) -> bool {
        self.watch.iter_mut().for_each(|watch| watch.polled());
        self.look(|request| request.poll_attended(waker))
    }

    fn look(&mut self, has_ended: impl FnOnce(&mut Request<'_>) -> bool) -> bool {
        if self.request.has_ended() {
            return self.show_end();
        }
        // Seen first, so that the look finds all that a lost member sent.
        let obstacle = self.role.obstacle();
        (has_ended(&mut self.request) || obstacle.map(|it| self.give_up(it)).is_some())
            && self.show_end()
    }

    /// Waits until it has ended, or has been cancelled at the deadline.
    #[inline]
    pub(super) fn wait(&mut self, at: Caller) {
        let Some(watch) = &self.watch else { return self.block(at) };
        let waiting = observer::waiting_for_any(&[watch.id()], at);
        self.block(at);
        drop(waiting);
        self.show_end();
    }

    #[inline(never)]
    fn block(&mut self, at: Caller) {
        if self.request.has_ended() {
            return;
        }
        let _call = waits::enter("wait", at, None);
        let _span = match &self.role {
            Role::Receive { channel, .. } => channel.group.meter_at(Activity::Receive, None, None),
            _ => None,
        };
        let (obstacle, role) = (Cell::new(None), &self.role);
        let give_up = || role.obstacle().map(|it| obstacle.set(Some(it))).is_some();
        if !self.request.wait(Wait::unless(deadline(), &give_up)) {
            self.give_up(obstacle.take().unwrap_or_else(|| timed_out().into()));
        }
    }

    #[cold]
    fn give_up(&mut self, obstacle: Obstacle) {
        self.obstacle = Some(obstacle);
        self.request.cancel();
    }

    pub(super) fn cancel_unless_sending(&mut self) {
        if !matches!(self.role, Role::Send { .. }) {
            self.request.cancel();
        }
    }

    /// Waits, and tells how it ended.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn complete(&mut self, at: Caller) -> Result<Report> {
        let ended = if self.watch.is_none() { self.request.try_take() } else { None };
        let report = match (ended, &self.role) {
            (Some(Ok(Completion::Received(envelope))), Role::Receive { channel, .. }) => {
                return Ok(Report::Received(channel.status(&envelope)));
            }
            (Some(ended), _) => self.report(ended.map_err(|error| *error)),
            (None, _) => {
                self.wait(at);
                self.finish()
            }
        };
        report.map(|report| report.unwrap_or(Report::Done))
    }

    /// Like [`Operation::finish`], for a program that no longer wants it. That a receive could never
    /// have matched is no error then.
    pub(super) fn cancel(&mut self) -> Result<Option<Report>> {
        self.request.cancel();
        self.show_end();
        match (self.request.take(), &self.role) {
            (
                Ok(Completion::Cancelled) | Err(crate::Error::PeerLost { .. }),
                Role::Receive { .. },
            ) => Ok(None),
            (ended, _) => self.report(ended),
        }
    }

    /// Cancels it unless it has ended. Gives `None` if that succeeds.
    pub(super) fn finish(&mut self) -> Result<Option<Report>> {
        if self.watch.is_some() {
            self.request.cancel();
            self.show_end();
        }
        let ended = self.request.take();
        self.report(ended)
    }

    fn report(&mut self, ended: crate::Result<Completion>) -> Result<Option<Report>> {
        match (ended, &self.role, self.obstacle.take()) {
            (Ok(Completion::Cancelled), _, None) => Ok(None),
            (Ok(Completion::Cancelled), Role::Receive { channel, .. }, Some(it)) => {
                Err(channel.report(it))
            }
            (Ok(Completion::Cancelled), _, Some(obstacle)) => Err(obstacle.into_error()),
            (Ok(_), Role::Send { .. }, _) => Ok(Some(Report::Done)),
            (Ok(completion), Role::Receive { channel, room, .. }, _) => {
                channel.conclude(completion, *room).map(Some)
            }
            (Err(error), Role::Send { channel, rank }, _) => {
                Err(channel.failure(Some(*rank), error))
            }
            (Err(error), Role::Receive { channel, rank, .. }, _) => {
                Err(channel.failure(*rank, error))
            }
            (_, Role::Task { outcome, .. }, _) => {
                let outcome = unpoisoned(outcome.lock()).take().transpose();
                let outcome = outcome.unwrap_or_else(|panic| panic::resume_unwind(panic));
                outcome.transpose().map(|done| done.map(|()| Report::Done))
            }
        }
    }

    /// For an operation whose handle is dropped. A receive is cancelled, as nobody could read its
    /// message. Anything else goes on, as other ranks wait for it.
    pub(super) fn abandon(&mut self, owned: Box<dyn Send>) {
        if let Some(watch) = self.watch.take() {
            watch.abandoned(&mut self.request);
        }
        if matches!(self.role, Role::Receive { .. }) {
            self.request.cancel();
        } else {
            self.request.leave(Box::new((owned, self.layout.take())));
        }
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}
