//! The endpoint's receives, and what looks at its queues.

use std::time::{Duration, Instant};

use crate::{
    Choice, Completion, Context, Destination, Endpoint, Envelope, Error, Message, Pattern, Request,
    Result, Start, Target, Wait,
    shared::{Locked, Mode, State},
    table::{Operation, RequestId},
};

/// A look at an empty cell takes its line from the sender. So once receives are posted ahead of their
/// messages, a new one looks only after so many, by when the sender has a lead.
const POSTS_BETWEEN_LOOKS: usize = 8;
/// Setting a message aside costs an allocation and a copy, so it is worth waiting out a preemption.
const LONGEST_STALL: Duration = Duration::from_millis(40);

impl Endpoint {
    /// A context that has never been open here. Messages can be sent to it once its number is known.
    pub fn open_context(&self) -> Result<Context> {
        let spent = Error::TooMany { what: "contexts in its life", limit: u32::MAX as usize };
        self.shared.lock().matcher.unexpected.open_context().ok_or(spent)
    }

    /// Drops the context's messages, and those that come later. No receive may be posted in it.
    pub fn close_context(&self, context: Context) {
        self.shared.lock().matcher.unexpected.close_context(context);
    }

    /// Receives the oldest message that matches, unless `choose` leaves it, and returns its
    /// envelope. It gives `None` once `wait` is over. Neither `choose` nor `into` may use the
    /// endpoint.
    ///
    /// If the sender is gone and has left no message that matches, it gives [`Error::PeerLost`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn receive(
        &self,
        pattern: impl Into<Pattern>,
        mut choose: impl FnMut(&Envelope) -> Choice + Send,
        mut into: &mut (impl Destination + ?Sized),
        wait: Wait<'_>,
    ) -> Result<Option<Envelope>> {
        let pattern = pattern.into();
        if let found @ Some(_) = self.receive_fast(&pattern, &mut choose, into, wait) {
            return Ok(found);
        }
        Ok(self.receive_to(pattern, Target::chosen(&mut choose, &mut into), wait)?.envelope())
    }

    /// The fast path of a receive, which needs no request: a message that is queued, or a short one
    /// that is next in its sender's ring or about to be. After `None`, nothing has been received.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn receive_fast(
        &self,
        pattern: &Pattern,
        choose: impl FnMut(&Envelope) -> Choice + Send,
        into: &mut (impl Destination + ?Sized),
        wait: Wait<'_>,
    ) -> Option<Envelope> {
        let State { inbox, matcher, .. } = &mut *self.shared.try_lock()?;
        if let Some((ticket, envelope)) = matcher.unexpected.find(pattern) {
            return matcher
                .receive_queued(pattern.context, ticket, choose, into)
                .then_some(envelope);
        }
        let (from, ring) = (pattern.from?, inbox.watched_ring(pattern.from?)?);
        let ahead = matcher.awaiting(from);
        if ahead > 0 && !(ahead.is_multiple_of(POSTS_BETWEEN_LOOKS) && ring.catch_up(matcher)) {
            return None;
        }
        let polls = match wait {
            Wait::Never => 0,
            // Other requests stand still meanwhile.
            _ if matcher.requests.pending > 0 => 8,
            _ => self.shared.polls,
        };
        ring.receive_fast(polls, pattern, choose, into)
    }

    /// Like [`Endpoint::receive`], for any target. It gives [`Completion::Cancelled`] once `wait`
    /// is over.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn receive_to(
        &self,
        pattern: Pattern,
        target: Target<'_>,
        wait: Wait<'_>,
    ) -> Result<Completion> {
        let entry = pattern.from.map(|from| self.shared.contacts.get(from)).transpose()?;
        if matches!(wait, Wait::Never) {
            self.shared.node.glance();
        }
        let mut state = self.shared.lock();
        let is_gone = entry.is_some_and(|entry| entry.peer.is_gone());
        if matches!(wait, Wait::Never)
            && !is_gone
            && state.is_quiet()
            && !state.inbox.may_have(pattern.from)
            && state.matcher.unexpected.find(&pattern).is_none()
        {
            return Ok(Completion::Cancelled);
        }
        self.post_and_wait(state, pattern, target, is_gone, wait)
    }

    #[inline(never)]
    fn post_and_wait(
        &self,
        mut state: Locked<'_>,
        pattern: Pattern,
        target: Target<'_>,
        is_gone: bool,
        wait: Wait<'_>,
    ) -> Result<Completion> {
        // SAFETY: the handle ends the request before this returns, on unwinding too.
        let id = unsafe { state.post(pattern, target, is_gone, matches!(wait, Wait::Never)) };
        let mut request = Request::started(&self.shared, id, None);
        if pattern.from.is_some() || matches!(wait, Wait::Never) {
            return request.complete_locked(state, id, wait);
        }
        state.wait_for_anyone(id, wait);
        request.conclude(state, id)
    }

    /// Posts a receive. Of those that match a message, the one that was posted first gets it.
    ///
    /// # Safety
    /// The request must have ended, or be dropped, before the target's borrows end.
    #[inline]
    pub unsafe fn start_receive(
        &self,
        pattern: Pattern,
        target: Target<'_>,
        start: Start,
    ) -> Result<Request<'_>> {
        let entry = pattern.from.map(|from| self.shared.contacts.get(from)).transpose()?;
        let mut state = self.shared.lock();
        let is_gone = entry.is_some_and(|entry| entry.peer.is_gone());
        // SAFETY: the caller's promise.
        let id = unsafe { state.post(pattern, target, is_gone, false) };
        if start == Start::Background {
            state.leave_to_background(Mode::Ticking);
        }
        Ok(Request::started(&self.shared, id, None))
    }

    /// Waits until a message is queued in any context, and returns false once `wait` is over.
    pub fn await_message(&self, wait: Wait<'_>) -> Result<bool> {
        let mut state = self.shared.lock_to(wait);
        state.inbox.expect(None);
        state.matcher.listeners += 1;
        state.matcher.is_starved = false;
        let found =
            state.drive(wait, |State { matcher, .. }| match !matcher.unexpected.is_empty() {
                true => Some(Ok(true)),
                false => matcher.is_starved.then_some(Err(Error::OutOfMemory { len: 0 })),
            });
        state.matcher.listeners -= 1;
        found.unwrap_or(Ok(false))
    }

    /// Takes all messages that have arrived, each context's oldest first, however fast more come.
    /// They count against the limit until the next [`Endpoint::set_taken_cost`].
    pub fn take_all(&self) -> Vec<Message> {
        let mut state = self.shared.lock_to(Wait::Never);
        state.read_doorbell();
        let State { inbox, matcher, .. } = &mut *state;
        inbox.drain(matcher);
        matcher.unexpected.take_all()
    }

    /// Whether the limit and free memory allow for `bytes` more of unreceived messages.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.shared.lock().matcher.unexpected.has_room_for(bytes)
    }

    /// Sets the [cost](crate::cost) of the taken messages that are still unreceived.
    pub fn set_taken_cost(&self, bytes: usize) {
        self.shared.lock().matcher.unexpected.set_taken_cost(bytes);
    }
}

impl Locked<'_> {
    /// Waits for a receive from any sender. One that stops in mid-message does not keep the others'
    /// messages from it.
    fn wait_for_anyone(&mut self, id: RequestId, wait: Wait<'_>) {
        // `None` inside once it is complete.
        let matched = |state: &mut State| match state.matcher.requests.operation(id) {
            Some(Operation::Receive(receive)) => receive.matched.map(Some),
            _ => Some(None),
        };
        self.note_call(wait);
        while let Some(sender) = matched(self).or_else(|| self.drive(wait, matched)).flatten() {
            let place = |state: &mut State| state.inbox.ring_mut(sender).map(|it| it.cells_read());
            let (before, end, gives_up) =
                (place(self), Instant::now() + LONGEST_STALL, || wait.gives_up());
            let slice = Wait::UntilUnless(wait.deadline().map_or(end, |it| it.min(end)), &gives_up);
            if self
                .drive(slice, |state| (matched(state) != Some(Some(sender))).then_some(()))
                .is_some()
            {
                continue;
            } else if wait.is_over() {
                return;
            } else if place(self) == before {
                let State { inbox, matcher, .. } = &mut **self;
                if let Some(ring) = inbox.ring_mut(sender).filter(|it| !it.is_pulling()) {
                    ring.set_aside(matcher);
                }
            }
        }
    }

    /// # Safety
    /// The request must be complete before the target's borrows end.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn post(
        &mut self,
        pattern: Pattern,
        target: Target<'_>,
        is_gone: bool,
        needs_whole: bool,
    ) -> RequestId {
        // SAFETY: only the lifetime changes, and a target is not used once its request is complete.
        let target = unsafe { std::mem::transmute::<Target<'_>, Target<'static>>(target) };
        if is_gone {
            (self.departures_seen, self.inbox.has_news) = (None, true);
        }
        self.inbox.expect(pattern.from);
        self.matcher.post(pattern, target, needs_whole)
    }
}
