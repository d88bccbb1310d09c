//! The messages of one collective call, and what ends its waits for them.

use std::{cell::Cell, future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use farside_dsm::{Broken, Deadline, Failures};
use farside_msg::{
    self as msg, Completion, Outgoing, Pattern, Payload, Request, Start, Target, Wait,
};
use farside_runtime::{Error, Result, check::Caller};

use super::{alarm::Sequence, call::Call, members::Members, shared::Shared};

/// How often a blocking call looks for failures other than its partner's loss.
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// The low bits of a message's tag. The rest is the call's number.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Round,
    Data,
    /// A receive for data has been posted.
    Ready,
}

/// Dropping it before it is [finished](Transfer::finish) breaks the team.
pub(super) struct Transfer {
    pub(super) team: Arc<Shared>,
    pub(super) call: Call,
    caller: Caller,
    pub(super) sequence: Sequence,
    is_finished: Cell<bool>,
}

impl Transfer {
    /// The caller holds the team's channel.
    pub(super) fn new(team: &Arc<Shared>, call: Call, caller: Caller) -> Result<Self> {
        team.context.hold();
        let (sequence, is_finished) = (team.alarm.count_call(), false.into());
        let transfer = Self { team: team.clone(), call, caller, sequence, is_finished };
        match team.alarm.raised() {
            Some(reason) => Err(transfer.fail(reason)),
            None => Ok(transfer),
        }
    }

    pub(super) fn members(&self) -> &Members {
        &self.team.members
    }

    /// Says that this rank has sent all that others expect of it.
    pub(super) fn finish(&self) {
        self.is_finished.set(true);
    }

    /// Runs `body` on this thread, until the thread's deadline or a failure of the team.
    pub(super) fn block_on<R>(&self, body: impl Future<Output = Result<R>>) -> Result<R> {
        let (mut body, team, mut unannounced) = (pin!(body), &*self.team, Some(self.sequence));
        loop {
            let slice = Wait::Until(Deadline::slice(POLL_PERIOD));
            if let Some(result) = team.context.endpoint.block_on(body.as_mut(), slice) {
                return result;
            }
            let reported = team.alarm.for_call(self.sequence.call, &team.members);
            if let Some(reason) = reported.or_else(|| team.members.overdue()) {
                return Err(self.fail(reason));
            }
            unannounced.take().inspect(|&sequence| team.alarm.announce(sequence));
        }
    }

    /// Runs `body` as part of a task, until a failure of the team. The progress thread polls it now
    /// and then, so it passes an alarm on while the program is away.
    pub(super) async fn watch<R>(&self, body: impl Future<Output = Result<R>>) -> Result<R> {
        let mut body = pin!(body);
        let failure = || obstacle(&self.team, self.sequence).map(|reason| self.fail(reason));
        poll_fn(|context| match body.as_mut().poll(context) {
            Poll::Pending => failure().map_or(Poll::Pending, |error| Poll::Ready(Err(error))),
            ready => ready,
        })
        .await
    }

    /// Tells a thread that waits for the call why it must give up, if it must.
    pub(super) fn obstacle(&self) -> impl Fn() -> Option<Error> + Send + Sync + use<> {
        let Self { ref team, call, caller, sequence, .. } = *self;
        let team = team.clone();
        move || Some(team.members.failure_in(obstacle(&team, sequence)?, call, caller))
    }

    /// It is urgent, so one of more than [`msg::Endpoint::MAX_URGENT`] bytes must find its receive.
    ///
    /// # Safety
    /// The request must have ended, or be dropped, before the payload's borrows end.
    pub(super) unsafe fn start_send(
        &self,
        rank: usize,
        purpose: Purpose,
        payload: Payload<'_>,
    ) -> msg::Result<Request<'static>> {
        let (team, members) = (&self.team.context, self.members());
        let (to, context) = team.reach(members, rank)?;
        if let Some(meter) = &members.processes.meter {
            meter.count_traffic(members.in_job(rank), payload.len(), false);
        }
        let message =
            Outgoing { context, is_urgent: true, ..Outgoing::new(to, self.tag(purpose), payload) };
        // SAFETY: the caller's promise.
        unsafe { team.endpoint.start_send(&message, Start::Awaited) }
    }

    /// # Safety
    /// The request must have ended, or be dropped, before the target's borrows end.
    pub(super) unsafe fn start_receive(
        &self,
        rank: usize,
        purpose: Purpose,
        target: Target<'_>,
    ) -> Result<Request<'static>> {
        let team = &self.team.context;
        let started = team.reach(self.members(), rank).and_then(|(from, _)| {
            let (context, tag) = (team.own, self.tag(purpose));
            let pattern = Pattern { context, from: Some(from), tag, ignore: 0 };
            // SAFETY: the caller's promise.
            unsafe { team.endpoint.start_receive(pattern, target, Start::Awaited) }
        });
        started.map_err(|error| self.failure_at(rank, error))
    }

    /// Waits for a send to `rank`, or a receive from it.
    pub(super) async fn complete(
        &self,
        rank: usize,
        request: impl Future<Output = msg::Result<Completion>>,
    ) -> Result<Completion> {
        request.await.map_err(|error| self.failure_at(rank, error))
    }

    fn tag(&self, purpose: Purpose) -> u64 {
        self.sequence.call << 2 | purpose as u64
    }

    /// Breaks the team.
    #[cold]
    pub(super) fn fail(&self, reason: Broken) -> Error {
        let first = self.team.alarm.raise(reason, self.sequence.call);
        self.members().failure_in(first, self.call, self.caller)
    }

    /// A partner may have gone because of an earlier failure. If one is known, that counts.
    #[cold]
    pub(super) fn failure_at(&self, rank: usize, error: msg::Error) -> Error {
        let members = self.members();
        match (obstacle(&self.team, self.sequence), error) {
            (Some(reason), _) => self.fail(reason),
            (None, msg::Error::PeerLost { .. }) => {
                let error = self.fail(Broken::Lost(members.culprit(rank)));
                members.processes.record_loss(members.in_job(rank));
                error
            }
            (None, msg::Error::Dsm(error)) => members.failure_at(rank, error),
            (None, msg::Error::NoEndpoint { .. }) => {
                let problem = format!(
                    "rank {} could not make a ring for a collective's messages: it is out of \
                     memory or of file descriptors",
                    members.in_job(rank)
                );
                Error::Library(problem.into())
            }
            (None, error) => Error::Library(error.into()),
        }
    }
}

fn obstacle(team: &Shared, sequence: Sequence) -> Option<Broken> {
    team.alarm.for_call(sequence.call, &team.members).or_else(|| team.members.distant_failure())
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let team = &*self.team;
        if !self.is_finished.get() {
            let reason = obstacle(team, self.sequence);
            let reason = reason.unwrap_or(team.members.reason_to_abort(None));
            team.alarm.raise(reason, self.sequence.call);
            team.context.close_when_idle();
        }
        team.context.release();
    }
}
