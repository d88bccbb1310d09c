//! A channel's receives.

use std::cell::Cell;

use farside_runtime::{
    Result,
    meter::Activity,
    waits::{self, Need},
};

use super::{Channel, Filter, deadline, timed_out};
use crate::{
    Choice, Completion, Contact, Destination, Envelope, Pattern, Request, Start, Target, Wait,
    messages::{
        observer::{self, Call},
        operation::Report,
        status::{Elements, Matched, Status, take_if_fits},
    },
};

impl Channel {
    #[inline(always)]
    fn pattern(
        &self,
        filter: Filter,
        meet: fn(&Self, usize) -> Result<Contact>,
    ) -> Result<Pattern> {
        let from = filter.rank.map(|rank| self.contact_or(rank, meet)).transpose()?;
        Ok(self.pattern_from(from, filter))
    }

    #[inline(always)]
    fn pattern_from(&self, from: Option<Contact>, filter: Filter) -> Pattern {
        let (tag, ignore) = filter.tag.map_or((0, u32::MAX.into()), |tag| (tag, 0));
        Pattern { context: self.context, from, tag: filter.kind.tag(tag), ignore }
    }

    /// Looks only at what has arrived. It gives [`Completion::Cancelled`] if nothing matches.
    #[inline(always)]
    #[track_caller]
    pub(in crate::messages) fn try_receive(
        &self,
        filter: Filter,
        target: Target<'_>,
    ) -> Result<Completion> {
        self.try_receive_as(Call::untyped(), filter, target)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::messages) fn try_receive_as(
        &self,
        call: Call,
        filter: Filter,
        target: Target<'_>,
    ) -> Result<Completion> {
        let found = self.endpoint.receive_to(
            self.pattern(filter, Self::meet_at_once)?,
            target,
            Wait::Never,
        );
        if let (Some(observer), Ok(found)) = (self.observer, &found) {
            observer.matched(call, found);
        }
        found.map_err(|error| self.failure(filter.rank, error))
    }

    /// Waits for a message, which `choose` may leave queued.
    #[inline(always)]
    #[track_caller]
    pub(in crate::messages) fn receive(
        &self,
        filter: Filter,
        choose: impl FnMut(&Envelope) -> Choice + Send,
        into: &mut (impl Destination + ?Sized),
    ) -> Result<Envelope> {
        self.receive_as(Call::untyped(), filter, choose, into)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::messages) fn receive_as(
        &self,
        call: Call,
        filter: Filter,
        mut choose: impl FnMut(&Envelope) -> Choice + Send,
        mut into: &mut (impl Destination + ?Sized),
    ) -> Result<Envelope> {
        let _span = self.group.meter_at(Activity::Receive, None, Some(call.at));
        let pattern = self.pattern(filter, Self::meet)?;
        if self.observer.is_none()
            && let Some(found) =
                self.endpoint.receive_fast(&pattern, &mut choose, into, Wait::Forever)
        {
            return Ok(found);
        }
        let found = self.wait_for(call, pattern, filter, Target::chosen(&mut choose, &mut into))?;
        Ok(found.envelope().expect("the receive has matched"))
    }

    /// Receives a message that fits and is at hand, or about to be if the caller `may_wait`. That needs
    /// no request and no record. After `None`, nothing has been received.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::messages) fn receive_at_once(
        &self,
        filter: Filter,
        room: Elements,
        out: &mut [u8],
        may_wait: bool,
    ) -> Option<Status> {
        let from = match filter.rank {
            Some(rank) => Some(self.unobserved(rank)?.1),
            None if self.is_observed => return None,
            None => None,
        };
        let (pattern, wait) =
            (self.pattern_from(from, filter), if may_wait { Wait::Forever } else { Wait::Never });
        let found = self.endpoint.receive_fast(&pattern, take_if_fits(room), out, wait)?;
        let rank = filter.rank.unwrap_or_else(|| self.sender(&found));
        Some(Status { rank, tag: found.tag as u32, bytes: found.len })
    }

    /// Like [`Channel::receive`], for any target.
    #[track_caller]
    pub(in crate::messages) fn receive_to(
        &self,
        filter: Filter,
        target: Target<'_>,
    ) -> Result<Completion> {
        self.receive_to_as(Call::untyped(), filter, target)
    }

    #[inline(never)]
    pub(in crate::messages) fn receive_to_as(
        &self,
        call: Call,
        filter: Filter,
        target: Target<'_>,
    ) -> Result<Completion> {
        let _span = self.group.meter_at(Activity::Receive, None, Some(call.at));
        self.wait_for(call, self.pattern(filter, Self::meet)?, filter, target)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn wait_for(
        &self,
        call: Call,
        pattern: Pattern,
        filter: Filter,
        target: Target<'_>,
    ) -> Result<Completion> {
        let receive = move || self.post_and_wait(call, pattern, filter, target);
        match self.observer {
            None => receive(),
            Some(observer) => observer.receiving(call, &self.group, filter, receive),
        }
    }

    #[inline(never)]
    fn post_and_wait(
        &self,
        call: Call,
        pattern: Pattern,
        Filter { rank, tag, .. }: Filter,
        target: Target<'_>,
    ) -> Result<Completion> {
        let _call = waits::enter("receive", call.at, None);
        let obstacle = Cell::new(None);
        let give_up = || {
            observer::looked();
            waits::needs(|| Need::Message(rank.and_then(|it| self.group.try_in_job(it)), tag));
            self.obstacle(rank).map(|it| obstacle.set(Some(it))).is_some()
        };
        match self.endpoint.receive_to(pattern, target, Wait::unless(deadline(), &give_up)) {
            Ok(Completion::Cancelled) => {
                Err(obstacle.take().map_or_else(timed_out, |it| self.report(it)))
            }
            found => found.map_err(|error| self.failure(rank, error)),
        }
    }

    /// # Safety
    /// As for [`Endpoint::start_receive`](crate::Endpoint::start_receive). The request must also end before the channel is dropped.
    #[inline(always)]
    pub(in crate::messages) unsafe fn start_receive(
        &self,
        filter: Filter,
        target: Target<'_>,
        start: Start,
    ) -> Result<Request<'static>> {
        let pattern = self.pattern(filter, Self::meet_at_once)?;
        // SAFETY: the caller's promise.
        let started = unsafe { self.endpoint.start_receive(pattern, target, start) };
        started.map_err(|error| self.failure(filter.rank, error))
    }

    /// What a receive with so much `room` tells of the message that it has matched.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::messages) fn conclude(
        &self,
        completion: Completion,
        room: Elements,
    ) -> Result<Report> {
        match completion {
            Completion::Received(envelope) => Ok(Report::Received(self.status(&envelope))),
            Completion::Claimed(message) => {
                Ok(Report::Matched(Matched { status: self.status(&message.envelope), message }))
            }
            other => {
                other.envelope().map_or(Ok(Report::Done), |it| Err(room.misfit(self.status(&it))))
            }
        }
    }
}
