//! Making progress, and waiting for it. Every thread that waits moves all of the endpoint's requests.

use std::{
    sync::atomic::Ordering::Relaxed,
    task,
    time::{Duration, Instant},
};

use farside_dsm::Op;
use parking_lot::MutexGuard;

use crate::{
    Completion, Contact, Error, Wait,
    outbox::{Due, Ended, Outbox},
    rings::{control, receive::ReceiveRing},
    shared::{Background, Locked, Mode, Shared, State},
    table::{Operation, RequestId, Task},
};

/// How long a thread polls watched rings before it waits on the doorbell alone.
const POLLING: Duration = Duration::from_micros(50);

impl State {
    /// Whether [`Locked::progress`] has work of which no ring or doorbell will tell.
    #[inline(always)]
    fn has_work(&self) -> bool {
        self.has_room
            || self.inbox.must_unpark(&self.matcher)
            || !self.matcher.requests.woken.is_empty()
            || self.departures_seen.is_none()
    }

    fn next_due(&self) -> Option<Instant> {
        self.sending.values().min().copied()
    }
}

impl Locked<'_> {
    /// Makes progress until `ready` answers, or gives `None` once `wait` is over.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn drive<R>(
        &mut self,
        wait: Wait<'_>,
        mut ready: impl FnMut(&mut State) -> Option<R>,
    ) -> Option<R> {
        let (mut is_over, mut is_fresh) = (matches!(wait, Wait::Never), true);
        loop {
            self.progress();
            if let answer @ Some(_) = ready(self) {
                return answer;
            } else if is_over {
                return None;
            }
            is_over = !std::mem::take(&mut is_fresh) && wait.is_over();
            if is_over || self.has_work() || self.poll() {
                // A flood of other messages keeps this loop from ever sleeping.
                self.yield_lock();
            } else {
                self.sleep(wait);
            }
        }
    }

    /// Tells the progress thread that the program makes progress by itself.
    #[inline(always)]
    pub(crate) fn note_call(&mut self, wait: Wait<'_>) {
        let weight = if matches!(wait, Wait::Never) { 1 } else { Background::BUSY };
        self.background.calls = self.background.calls.saturating_add(weight);
    }

    /// Has the progress thread see to the requests, in `mode` or more closely.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn leave_to_background(&mut self, mode: Mode) {
        let background = &mut self.background;
        background.has_started = true;
        if background.mode == Mode::Idle
            || (background.mode, mode) == (Mode::Ticking, Mode::Attending)
        {
            (background.mode, background.calls) = (mode, 0);
            // It cannot fail: the word is in a segment of this node.
            let _ = self.shared.control.signal(control::PROGRESS, Op::Or, control::ATTEND);
        }
    }

    /// Does a bounded share of all that can be done now. It may let go of the lock meanwhile.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn progress(&mut self) {
        self.read_doorbell();
        let State { inbox, matcher, .. } = &mut **self;
        inbox.serve_watched(matcher);
        if self.departures_seen != Some(self.shared.departures.count()) {
            self.settle_departures();
        }
        if self.has_room || !self.sending.is_empty() {
            self.advance_outboxes();
        }
        self.spread_news();
        if !self.matcher.requests.woken.is_empty() {
            self.run_tasks();
        }
    }

    /// Whether a look at the rings tells all there is to know.
    #[inline(always)]
    pub(crate) fn is_quiet(&self) -> bool {
        self.matcher.requests.pending == 0
            && control::read(&self.shared.control, control::DOORBELL) == 0
    }

    #[inline(always)]
    pub(crate) fn read_doorbell(&mut self) {
        if control::read(&self.shared.control, control::DOORBELL) != 0 {
            self.answer_doorbell();
        }
    }

    #[inline(never)]
    fn answer_doorbell(&mut self) {
        // It cannot fail: the word is in a segment of this node.
        let bits = self.shared.control.fetch_op(control::DOORBELL, Op::Replace, 0_u64).unwrap_or(0);
        self.inbox.answer_doorbell(bits);
        if bits & control::ROOM != 0 && !self.sending.is_empty() {
            (self.has_room, self.inbox.has_news) = (true, true);
        }
    }

    /// Ends the requests that need an endpoint which is gone.
    #[cold]
    pub(crate) fn settle_departures(&mut self) {
        let shared = self.shared;
        self.departures_seen = Some(shared.departures.count());
        self.has_room = true;
        let State { inbox, matcher, .. } = &mut **self;
        let is_gone =
            |&contact: &Contact| shared.contacts.get(contact).is_ok_and(|it| it.peer.is_gone());
        // A sender sends before it goes, so its ring is read after its loss is seen. One that goes
        // later is counted again.
        let senders = matcher.named_senders().chain(inbox.senders_in_mid_message());
        let lost: rustc_hash::FxHashSet<_> = senders.filter(is_gone).collect();
        inbox.reap(matcher);
        if !lost.is_empty() {
            matcher.fail(|from| {
                from.filter(|it| lost.contains(it)).map(|contact| Error::PeerLost { contact })
            });
        }
    }

    #[inline(never)]
    fn advance_outboxes(&mut self) {
        let (has_room, now, shared) =
            (std::mem::take(&mut self.has_room), Instant::now(), self.shared);
        let due = self.sending.iter().filter(|(_, at)| has_room || **at <= now);
        let due: Vec<Contact> = due.map(|(&contact, _)| contact).collect();
        if !due.is_empty() {
            self.unlocked(|| due.into_iter().for_each(|to| shared.with_outbox(to, |_, _| {})));
        }
    }

    /// Polls the tasks that have been woken so far.
    #[inline(never)]
    fn run_tasks(&mut self) {
        for _ in 0..self.matcher.requests.woken.len() {
            let Some(id) = self.matcher.requests.woken.pop_front() else { break };
            self.run_task(id);
        }
    }

    /// Polls a task, or drops it if it is cancelled, unless another thread has it.
    pub(crate) fn run_task(&mut self, id: RequestId) {
        let Some(Operation::Task(task)) = self.matcher.requests.operation(id) else { return };
        let Some((mut body, waker)) = task.body.take() else { return };
        let is_cancelled = task.is_cancelled;
        task.is_woken = false;
        let unfinished = self.unlocked(move || {
            let context = &mut task::Context::from_waker(&waker);
            (!is_cancelled && body.as_mut().poll(context).is_pending()).then_some((body, waker))
        });
        let requests = &mut self.matcher.requests;
        match (unfinished, requests.operation(id)) {
            (
                unfinished @ Some(_),
                Some(Operation::Task(Task { body, is_woken, is_cancelled })),
            ) => {
                *body = unfinished;
                if std::mem::take(is_woken) || *is_cancelled {
                    requests.wake_task(id);
                }
            }
            _ if is_cancelled => requests.complete(id, Ok(Completion::Cancelled)),
            _ => requests.complete(id, Ok(Completion::Done)),
        }
    }

    /// Polls the rings that are awaited for a moment. Returns false if nothing came.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll(&self) -> bool {
        let (shared, rings) = (self.shared, self.inbox.awaited(&self.matcher));
        if rings.clone().next().is_none() && self.sending.is_empty() {
            return false;
        }
        let mut has_arrival = false;
        let until = |doorbell| {
            has_arrival = rings.clone().any(ReceiveRing::poll) || doorbell != 0;
            has_arrival || shared.contenders.load(Relaxed) > 0
        };
        let _ = shared.control.wait(control::DOORBELL, until, &[], Some(Instant::now() + POLLING));
        has_arrival
    }

    /// Lets go of the lock until there is a reason to make progress again.
    #[inline(never)]
    fn sleep(&mut self, wait: Wait<'_>) {
        let (shared, State { inbox, matcher, .. }) = (self.shared, &mut **self);
        if !inbox.unwatch_all(matcher) {
            return self.yield_lock();
        } else if !matcher.requests.wakers.is_empty() {
            return self.spread_news();
        }
        self.spread_news();
        self.sleepers += 1;
        let (wakeups, departures) = (shared.wakeups.load(Relaxed), self.departures_seen);
        let until = |doorbell| {
            doorbell != 0
                || shared.wakeups.load(Relaxed) != wakeups
                || Some(shared.departures.count()) != departures
                || wait.gives_up()
        };
        let deadline = wait.deadline().into_iter().chain(self.next_due()).min();
        // Whatever ended the wait, the next round finds out.
        let _ = self.unlocked(|| shared.control.wait(control::DOORBELL, until, &[], deadline));
        self.sleepers -= 1;
    }
}

impl Shared {
    /// The lock, for a call that will `wait`. One that only looks lets the network in first.
    #[inline(always)]
    pub(crate) fn lock_to(&self, wait: Wait<'_>) -> Locked<'_> {
        if matches!(wait, Wait::Never) {
            self.node.poll();
        }
        self.lock()
    }

    /// Changes an outbox, which may end requests, and advances it.
    pub(crate) fn with_outbox(&self, to: Contact, change: impl FnOnce(&mut Outbox, &mut Ended)) {
        let Ok(entry) = self.contacts.get(to) else { return };
        let (mut outbox, mut ended) = (entry.outbox.lock(), Ended::new());
        change(&mut outbox, &mut ended);
        let due = outbox.advance(&self.control, entry, &mut ended);
        drop(self.record(to, outbox, due, ended));
    }

    /// Notes what has become of an outbox, before any other thread can change it again.
    pub(crate) fn record(
        &self,
        to: Contact,
        outbox: MutexGuard<'_, Outbox>,
        due: Due,
        ended: Ended,
    ) -> Locked<'_> {
        let mut state = self.lock();
        let at = match due {
            Due::Never => None,
            Due::At(at) => Some(at),
            Due::Now => Some(Instant::now()),
        };
        match at {
            None => _ = state.sending.remove(&to),
            Some(at) => {
                let before = state.sending.insert(to, at);
                // The doorbell may have been answered before the contact was listed.
                state.has_room |= before.is_none() || due == Due::Now;
                state.inbox.has_news |= before.is_none_or(|before| at < before);
            }
        }
        ended.into_iter().for_each(|(id, result)| state.matcher.requests.complete(id, result));
        drop(outbox);
        state
    }
}
