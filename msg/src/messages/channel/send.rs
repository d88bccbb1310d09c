//! A channel's sends.

use farside_runtime::{Result, meter::Activity, waits};

use super::{Channel, Kind, Member, translate, until_deadline};
use crate::{
    self as msg, Contact, Outgoing, Payload, Request, Start,
    messages::{
        observer::{Call, Sent},
        process,
    },
};

impl Channel {
    /// Makes a message and hands it to `send`. The checker hears of it first, and of a failure.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn dispatch<'a, R>(
        &self,
        call: Call,
        (kind, tag): (Kind, u32),
        (rank, to): (usize, Contact),
        payload: Payload<'a>,
        send: impl FnOnce(Outgoing<'a>) -> msg::Result<R>,
    ) -> Result<(R, Option<Sent>)> {
        let _span = self.group.meter_at(Activity::Send, Some((rank, payload.len())), Some(call.at));
        let sent = self.observer.map(|observer| {
            observer.sending(call, (kind, tag), self.group.in_job(rank), payload.len())
        });
        let (context, remote_data) = (self.members[rank].context, sent.map(Sent::number));
        let tag = kind.tag(tag);
        match send(Outgoing { context, remote_data, ..Outgoing::new(to, tag, payload) }) {
            Ok(result) => Ok((result, sent)),
            Err(error) => {
                self.observer.zip(sent).inspect(|(observer, sent)| observer.withdraw(*sent));
                Err(self.failure(Some(rank), error))
            }
        }
    }

    /// Like each method without a [`Call`], it names the caller's line and no type to the checker.
    #[inline(always)]
    #[track_caller]
    pub(in crate::messages) fn send(
        &self,
        kind: Kind,
        rank: usize,
        tag: u32,
        payload: Payload<'_>,
    ) -> Result<()> {
        if payload.as_slice().is_some_and(|bytes| self.send_at_once(kind, rank, tag, bytes)) {
            return Ok(());
        }
        self.send_as(Call::untyped(), kind, rank, tag, payload)
    }

    #[inline(never)]
    pub(in crate::messages) fn send_as(
        &self,
        call: Call,
        kind: Kind,
        rank: usize,
        tag: u32,
        payload: Payload<'_>,
    ) -> Result<()> {
        let _call = waits::enter("send", call.at, self.group.try_in_job(rank));
        let to = self.contact(rank)?;
        let sent = self.dispatch(
            call,
            (kind, tag),
            (rank, to),
            payload,
            #[inline(always)]
            |message| self.endpoint.send_message(&message, until_deadline()),
        );
        sent.map(drop)
    }

    /// Sends a short message that needs no request and no record. After false, nothing has been sent.
    #[inline(always)]
    pub(in crate::messages) fn send_at_once(
        &self,
        kind: Kind,
        rank: usize,
        tag: u32,
        bytes: &[u8],
    ) -> bool {
        let Some((context, to)) = self.unobserved(rank) else { return false };
        self.endpoint.send_fast(&Outgoing { context, ..Outgoing::new(to, kind.tag(tag), bytes) })
    }

    /// # Safety
    /// As for [`Endpoint::start_send`](crate::Endpoint::start_send).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::messages) unsafe fn start_send_as(
        &self,
        call: Call,
        kind: Kind,
        rank: usize,
        tag: u32,
        payload: Payload<'_>,
        start: Start,
    ) -> Result<(Request<'static>, Option<Sent>)> {
        let to = self.contact_or(rank, Self::meet_at_once)?;
        self.dispatch(
            call,
            (kind, tag),
            (rank, to),
            payload,
            #[inline(always)]
            |message| {
                // SAFETY: the caller's promise.
                unsafe { self.endpoint.start_send(&message, start) }
            },
        )
    }

    /// Sends a short message that the caller cannot try again: even to a receiver that is full, and
    /// in the background after the deadline.
    pub(in crate::messages) fn send_last(
        &self,
        call: Call,
        kind: Kind,
        rank: usize,
        tag: u32,
        data: Vec<u8>,
    ) -> Result<()> {
        let to = self.contact_or(rank, Self::meet_at_once)?;
        let send = |message| {
            let message = Outgoing { is_urgent: true, ..message };
            // SAFETY: the request ends before `data` is dropped, or keeps it.
            let mut request = unsafe { self.endpoint.start_send(&message, Start::Awaited)? };
            if request.wait(until_deadline()) {
                request.finish().map(|_| None)
            } else {
                Ok(Some(request))
            }
        };
        if let (Some(request), _) =
            self.dispatch(call, (kind, tag), (rank, to), data[..].into(), send)?
        {
            process::finish_sends_first();
            request.detach(Box::new(data));
        }
        Ok(())
    }

    pub(in crate::messages) fn flush(&self) -> Result<()> {
        let rank_of = |to| self.members.iter().position(|it| it.contact.get() == Some(&to));
        let is_ours =
            |to, context| rank_of(to).is_some_and(|it| self.members[it].context == context);
        self.endpoint.finish_sends(until_deadline()).map_err(translate)?;
        if let Some((to, error)) = self.endpoint.take_failure(is_ours) {
            self.observer.inspect(|observer| observer.excuse());
            return Err(self.failure(rank_of(to), error));
        }
        self.endpoint.flush().map_err(translate)?;
        let is_lost =
            |member: &Member| member.contact.get().is_some_and(|&it| self.endpoint.take_loss(it));
        self.members.iter().position(is_lost).map_or(Ok(()), |rank| Err(self.group.loss_of(rank)))
    }
}
