//! The receives that active messages make on their channel.

use std::{
    cell::Cell,
    mem,
    panic::Location,
    sync::Arc,
    task::{Wake, Waker},
};

use farside_runtime::{
    Error, Result,
    check::Polled,
    meter::Activity,
    waits::{self, Need},
};
use parking_lot::Mutex;

use crate::{
    Choice, Completion, Destination, Envelope, Request, Start, Target, Wait,
    messages::{
        channel::{Channel, Filter, Kind, deadline, timed_out},
        observer::{self, Call},
    },
};

const ANY: Filter = Filter { kind: Kind::Active, rank: None, tag: None };

/// When a wait for a message from any rank gives up.
#[derive(Clone, Copy, Debug)]
pub(super) enum Needs<'a> {
    /// As any such receive does.
    Anyone,
    /// Once this rank is gone.
    Rank(usize),
    /// Once a member has failed, or one of these has exited.
    Everyone { neighbours: &'a [usize] },
}

impl Channel {
    #[inline]
    #[track_caller]
    pub(super) fn try_receive_active(
        &self,
        data: &mut impl Destination,
    ) -> Result<Option<Envelope>> {
        Ok(self.try_receive(ANY, Target::chosen(&mut |_| Choice::Take, data))?.envelope())
    }

    #[inline]
    #[track_caller]
    pub(super) fn receive_active(
        &self,
        needs: Needs<'_>,
        data: &mut impl Destination,
    ) -> Result<Envelope> {
        let mut take = |_: &Envelope| Choice::Take;
        if let Needs::Anyone = needs {
            return self.receive(ANY, take, data);
        }
        let _call = waits::enter("a wait for active messages", Location::caller(), None);
        let _span = self.group.meter_at(Activity::Receive, None, None);
        let mut receive = || self.wait_for_active(needs, Target::chosen(&mut take, data));
        let found = match self.observer {
            None => receive(),
            Some(observer) => observer.serving(Call::untyped(), &self.group, ANY, receive),
        };
        Ok(found?.envelope().expect("the receive has matched"))
    }

    fn wait_for_active(&self, needs: Needs<'_>, target: Target<'_>) -> Result<Completion> {
        // SAFETY: the request ends before this returns, on unwinding too.
        let mut request = unsafe { self.start_receive(ANY, target, Start::Awaited) }?;
        let reason = Cell::new(None);
        let give_up = || self.reason_to_stop(needs).map(|it| reason.set(Some(it))).is_some();
        request.wait(Wait::unless(deadline(), &give_up));
        match request.finish().map_err(|error| self.failure(None, error))? {
            Completion::Cancelled => {
                Err(reason.take().map_or_else(timed_out, |it| self.explain(it)))
            }
            found => Ok(found),
        }
    }

    #[inline]
    pub(super) fn is_gone(&self, rank: usize) -> bool {
        self.contact(rank).is_ok_and(|it| self.endpoint.is_gone(it))
    }

    /// Why a wait must end, unless one more look finds a message.
    pub(super) fn reason_to_stop(&self, needs: Needs<'_>) -> Option<Reason> {
        observer::looked();
        waits::needs(|| match needs {
            Needs::Anyone => Need::Rank(None),
            Needs::Rank(rank) => Need::Rank(self.group.try_in_job(rank)),
            Needs::Everyone { .. } => self.group.need(),
        });
        let (failed, watched) = match &needs {
            Needs::Anyone => (None, &[][..]),
            Needs::Rank(rank) => (None, std::slice::from_ref(rank)),
            Needs::Everyone { neighbours } => {
                let has_losses = self.group.processes.has_losses();
                (has_losses.then(|| self.group.lost().next()).flatten(), *neighbours)
            }
        };
        let lost = failed.or_else(|| watched.iter().copied().find(|&rank| self.is_gone(rank)));
        let interruption = || self.obstacle(Some(self.group.rank)).map(|it| it.into_error());
        lost.map(Reason::Lost).or_else(|| interruption().map(|it| Reason::Other(it.into())))
    }

    #[cold]
    pub(super) fn explain(&self, reason: Reason) -> Error {
        match reason {
            Reason::Lost(rank) => self.group.loss_of(rank),
            Reason::Other(error) => *error,
        }
    }
}

/// It becomes an error only if the wait ends by it, as that blames the lost rank.
#[derive(Debug)]
pub(super) enum Reason {
    Lost(usize),
    Other(Box<Error>),
}

impl Reason {
    pub(super) fn is_loss(&self) -> bool {
        matches!(self, Self::Lost(_))
    }
}

/// Wakes all futures of a channel once a message has arrived. Any of them may then serve it.
#[derive(Debug)]
pub(super) struct Notifier {
    /// A probe. It is dropped first, as it uses the channel's context.
    request: Option<Request<'static>>,
    channel: Arc<Channel>,
    wakers: Arc<Wakers>,
    /// Shows the probe to the checker.
    polled: Option<Polled>,
}

#[derive(Debug, Default)]
struct Wakers(Mutex<Vec<Waker>>);

impl Wake for Wakers {
    fn wake(self: Arc<Self>) {
        let wakers = mem::take(&mut *self.0.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Notifier {
    pub(super) fn new(channel: Arc<Channel>) -> Self {
        Self { request: None, channel, wakers: Arc::default(), polled: None }
    }

    /// Has `waker` woken once a message is there, and now and then before.
    #[track_caller]
    pub(super) fn register(&mut self, waker: &Waker) -> Result<()> {
        let mut wakers = self.wakers.0.lock();
        if !wakers.last().is_some_and(|last| last.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        drop(wakers);
        let request = match &mut self.request {
            Some(request) => request,
            // SAFETY: the target borrows nothing, and the request is dropped before the channel.
            none => none.insert(unsafe {
                self.channel.start_receive(ANY, Target::peek(), Start::Awaited)
            }?),
        };
        if let (Some(observer), None) = (self.channel.observer, &self.polled) {
            self.polled = Some(observer.polling(Call::untyped(), &self.channel.group, ANY));
        }
        if request.poll_attended(&self.wakers.clone().into()) {
            self.fire();
        }
        Ok(())
    }

    /// For a message that has been taken, which the probe may have missed.
    #[inline]
    pub(super) fn fire(&mut self) {
        if self.request.take().is_some() {
            self.wakers.clone().wake();
            self.polled = None;
        }
    }
}
