//! The requests of an endpoint, from their start until their results are taken.

use std::{collections::VecDeque, fmt, pin::Pin, task::Waker};

use rustc_hash::FxHashMap;

use crate::{
    Contact, Context, Envelope, Error, Message, Report, Result, Target,
    matching::Receive,
    target::{Many, Room},
};

/// How a request ended.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Completion {
    /// A send or a task has ended, or a buffer for [many](crate::Target::many) messages is full.
    Done,
    /// The message is in the target.
    Received(Envelope),
    /// As much of it as fits is, and the rest has been dropped.
    Truncated(Envelope),
    /// The message has arrived, and is still queued.
    Left(Envelope),
    /// The message has been taken out of the queue.
    Claimed(Box<Message>),
    /// Nothing was sent or received.
    Cancelled,
}

impl Completion {
    /// That of the message, for a receive that has matched one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn envelope(&self) -> Option<Envelope> {
        match self {
            Self::Received(it) | Self::Truncated(it) | Self::Left(it) => Some(*it),
            Self::Claimed(message) => Some(message.envelope),
            Self::Done | Self::Cancelled => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RequestId(pub(crate) u32);

#[derive(Debug)]
pub(crate) enum Operation {
    Receive(Receive),
    /// It has this number in the outbox for `to`.
    Send {
        to: Contact,
        context: Context,
        number: u64,
    },
    Task(Task),
    /// The slot is free.
    None,
}

pub(crate) type TaskBody = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A future that whoever makes progress polls.
pub(crate) struct Task {
    /// `None` while a thread has it.
    pub(crate) body: Option<(TaskBody, Waker)>,
    pub(crate) is_woken: bool,
    pub(crate) is_cancelled: bool,
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("is_woken", &self.is_woken).finish_non_exhaustive()
    }
}

/// What a request without a handle still uses. Dropping it must not use the endpoint.
pub(crate) type Keepsake = Box<dyn Send>;

enum Owner {
    Handle(Option<Waker>),
    Detached(#[expect(dead_code, reason = "it is only dropped")] Keepsake),
    /// What happens to it goes into the reports, with this token.
    Reported(u64),
}

struct Slot {
    operation: Operation,
    result: Option<Result<Completion, Box<Error>>>,
    owner: Owner,
}

#[derive(Default)]
pub(crate) struct RequestTable {
    /// They are reused where they lie, as moving one costs as much as a small message.
    slots: Vec<Slot>,
    free: Vec<RequestId>,
    /// How many are not complete.
    pub(crate) pending: usize,
    /// How many have been completed.
    pub(crate) completed: u64,
    /// Whether sleepers must look again, for a reason that does not ring the doorbell.
    pub(crate) has_news: bool,
    /// To be woken once the lock is free. Whoever adds one sets `has_news`.
    pub(crate) wakers: Vec<Waker>,
    /// Tasks to be polled.
    pub(crate) woken: VecDeque<RequestId>,
    /// For each receiver and context, the first failure of a send that had no handle.
    pub(crate) unreported: FxHashMap<(Contact, Context), Error>,
    /// Oldest first. Whoever adds one sets `has_news`.
    pub(crate) reports: Vec<(u64, Report)>,
}

impl RequestTable {
    #[inline(always)]
    pub(crate) fn insert(&mut self, operation: Operation) -> RequestId {
        self.pending += 1;
        let id = self.free.pop().unwrap_or_else(|| self.grow());
        // What it replaces is `Operation::None`.
        std::mem::forget(std::mem::replace(&mut self.slots[id.0 as usize].operation, operation));
        id
    }

    #[cold]
    fn grow(&mut self) -> RequestId {
        self.slots.push(Slot {
            operation: Operation::None,
            result: None,
            owner: Owner::Handle(None),
        });
        RequestId(self.slots.len() as u32 - 1)
    }

    /// `None` once it is complete.
    #[inline(always)]
    pub(crate) fn operation(&mut self, id: RequestId) -> Option<&mut Operation> {
        let slot = self.slots.get_mut(id.0 as usize)?;
        slot.result.is_none().then_some(&mut slot.operation)
    }

    #[inline(always)]
    pub(crate) fn receive(&mut self, id: RequestId) -> &mut Receive {
        match &mut self.slots[id.0 as usize].operation {
            Operation::Receive(receive) => receive,
            _ => unreachable!("the request is a receive"),
        }
    }

    #[inline(always)]
    pub(crate) fn receive_ref(&self, id: RequestId) -> &Receive {
        match &self.slots[id.0 as usize].operation {
            Operation::Receive(receive) => receive,
            _ => unreachable!("the request is a receive"),
        }
    }

    /// Those that are not complete.
    pub(crate) fn receives(&self) -> impl Iterator<Item = (RequestId, &Receive)> {
        self.slots.iter().enumerate().filter_map(|(id, slot)| {
            match (&slot.operation, &slot.result) {
                (Operation::Receive(receive), None) => Some((RequestId(id as u32), receive)),
                _ => None,
            }
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn complete(&mut self, id: RequestId, result: Result<Completion>) {
        self.pending -= 1;
        self.notify(id);
        let slot = &mut self.slots[id.0 as usize];
        match slot.owner {
            Owner::Handle(_) => _ = slot.result.get_or_insert(result.map_err(Box::new)),
            Owner::Detached(_) | Owner::Reported(_) => self.forget(id, result),
        }
    }

    #[inline(never)]
    fn forget(&mut self, id: RequestId, result: Result<Completion>) {
        let slot = &mut self.slots[id.0 as usize];
        if let Owner::Reported(token) = slot.owner {
            self.reports.push((token, Report::Ended(result.map_err(Box::new))));
        } else if let (&Operation::Send { to, context, .. }, Err(error)) = (&slot.operation, result)
        {
            self.unreported.entry((to, context)).or_insert(error);
        }
        (slot.operation, slot.owner) = (Operation::None, Owner::Handle(None));
        self.free.push(id);
    }

    /// Wakes whoever waits for the request.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn notify(&mut self, id: RequestId) {
        self.completed += 1;
        self.has_news = true;
        if let Owner::Handle(waker @ Some(_)) = &mut self.slots[id.0 as usize].owner {
            self.wakers.extend(waker.take());
        }
    }

    /// Tells of the messages that a receive for more than one has taken.
    #[inline(never)]
    pub(crate) fn note_arrivals(&mut self, id: RequestId) {
        self.notify(id);
        let Slot { operation, owner: Owner::Reported(token), .. } = &mut self.slots[id.0 as usize]
        else {
            return;
        };
        let (Operation::Receive(Receive { target, .. }), token) = (operation, *token) else {
            return;
        };
        match (&mut target.0, self.reports.last()) {
            (Room::Many(many), _) => {
                let arrived = many.arrived.drain(..);
                self.reports.extend(arrived.map(|(at, it)| (token, Report::Arrived(at, it))));
            }
            (Room::Handler(_), Some((last, Report::Handled))) if *last == token => {}
            (Room::Handler(_), _) => self.reports.push((token, Report::Handled)),
            _ => {}
        }
    }

    /// Lets the request go on without a handle, and reports what happens to it.
    pub(crate) fn report(&mut self, id: RequestId, token: u64) {
        self.set_owner(id, Owner::Reported(token));
        self.has_news |= !self.reports.is_empty();
    }

    /// Gives the request back to a handle, unless it has ended.
    pub(crate) fn recall(&mut self, id: RequestId, token: u64) -> bool {
        let owner = self.slots.get_mut(id.0 as usize).map(|slot| &mut slot.owner);
        let owner = owner.filter(|owner| matches!(owner, Owner::Reported(it) if *it == token));
        owner.map(|owner| *owner = Owner::Handle(None)).is_some()
    }

    /// Wakes all futures, so that they look for reasons of their own to give up.
    pub(crate) fn notify_all(&mut self) {
        for slot in &mut self.slots {
            if let Owner::Handle(waker) = &mut slot.owner {
                self.wakers.extend(waker.take());
            }
        }
        self.has_news = true;
    }

    #[inline(always)]
    pub(crate) fn is_complete(&self, id: RequestId) -> bool {
        self.slots[id.0 as usize].result.is_some()
    }

    pub(crate) fn completion(&self, id: RequestId) -> Option<&Completion> {
        self.slots[id.0 as usize].result.as_ref()?.as_ref().ok()
    }

    /// The next message in a buffer for [many](crate::Target::many).
    pub(crate) fn next_of_many(&mut self, id: RequestId) -> Option<(usize, Envelope)> {
        self.many(id)?.arrived.pop_front()
    }

    fn many(&mut self, id: RequestId) -> Option<&mut Many<'static>> {
        match &mut self.slots[id.0 as usize].operation {
            Operation::Receive(Receive { target: Target(Room::Many(many)), .. }) => Some(many),
            _ => None,
        }
    }

    /// Removes the request, if it is complete.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take(&mut self, id: RequestId) -> Option<Result<Completion, Box<Error>>> {
        let slot = &mut self.slots[id.0 as usize];
        let result = slot.result.take()?;
        slot.operation = Operation::None;
        self.free.push(id);
        Some(result)
    }

    /// Returns the waker that this replaces, to be dropped once the lock is free.
    pub(crate) fn set_waker(&mut self, id: RequestId, waker: Waker) -> Option<Waker> {
        match &mut self.slots[id.0 as usize].owner {
            Owner::Handle(old) => old.replace(waker),
            Owner::Detached(_) | Owner::Reported(_) => None,
        }
    }

    /// Lets the request go on without a handle.
    pub(crate) fn detach(&mut self, id: RequestId, keepsake: Keepsake) {
        self.set_owner(id, Owner::Detached(keepsake));
    }

    fn set_owner(&mut self, id: RequestId, owner: Owner) {
        let slot = &mut self.slots[id.0 as usize];
        if let Owner::Handle(waker) = std::mem::replace(&mut slot.owner, owner) {
            self.wakers.extend(waker);
            self.has_news = true;
        }
        if let Operation::Receive(Receive { target: Target(room), .. }) = &slot.operation
            && matches!(room, Room::Many(_) | Room::Handler(_))
        {
            self.note_arrivals(id);
        }
        if let Some(result) = self.slots[id.0 as usize].result.take() {
            self.forget(id, result.map_err(|error| *error));
        }
    }

    /// Has a task polled again. The request may have ended, and its number be another's.
    pub(crate) fn wake_task(&mut self, id: RequestId) {
        if let Some(Operation::Task(task)) = self.operation(id)
            && !std::mem::replace(&mut task.is_woken, true)
            && task.body.is_some()
        {
            self.woken.push_back(id);
            self.has_news = true;
        }
    }
}

impl fmt::Debug for RequestTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestTable").field("pending", &self.pending).finish_non_exhaustive()
    }
}
