//! Messages that have left their rings and wait for a receive.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Contact, Envelope, limits};

/// So much is held without asking how much memory is free.
const LEAST_BUDGET: usize = 4 << 20;
/// The most by which the unexpected queue grows between two looks at free memory.
const STEP: usize = 16 << 20;
/// The unexpected queue leaves the program a quarter of the memory that it could have, up to this.
const MOST_SPARED: usize = 256 << 20;

/// What a message counts for: more than its data, so that empty ones meet the limit too.
pub fn cost(len: usize) -> usize {
    len + 128
}

/// A message's place in the order of arrival.
pub(crate) type Stamp = u64;

#[derive(Debug)]
pub struct Message {
    pub envelope: Envelope,
    pub data: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct UnexpectedQueue {
    messages: BTreeMap<Stamp, Message>,
    by_sender: BTreeSet<(Contact, Stamp)>,
    /// The stamp of the next to arrive.
    pub(crate) next: Stamp,
    /// The cost of the messages here.
    queued: usize,
    /// The cost of those that are still arriving.
    arriving: usize,
    /// The cost of those that were [taken](UnexpectedQueue::take_all) and are still unreceived.
    kept: usize,
    /// How far the sum of those three may grow before free memory is measured again.
    budget: usize,
    pub(crate) limit: usize,
}

impl UnexpectedQueue {
    pub(crate) fn new(limit: usize) -> Self {
        let (messages, by_sender, next, queued, arriving, kept) = Default::default();
        Self { messages, by_sender, next, queued, arriving, kept, budget: LEAST_BUDGET, limit }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    fn held(&self) -> usize {
        self.queued + self.arriving + self.kept
    }

    pub(crate) fn is_full(&self) -> bool {
        self.held() >= self.limit.min(self.budget)
    }

    pub(crate) fn has_room_for(&mut self, len: usize) -> bool {
        len <= self.limit.saturating_sub(self.held()) && self.has_memory_for(len)
    }

    /// An allocation that succeeds is no proof: a control group kills when the pages are touched.
    pub(crate) fn has_memory_for(&mut self, len: usize) -> bool {
        let wanted = self.held().saturating_add(len);
        if wanted >= self.budget {
            // The pages of messages that are still arriving may not have been touched yet.
            let free = limits::free_memory().saturating_sub(self.arriving);
            let total = self.held().saturating_add(free);
            let most = total - (total / 4).min(MOST_SPARED);
            let base = if wanted < most { wanted } else { self.held() };
            // In small steps, as other processes may be filling the same memory.
            self.budget = most.min(base + (free / 16).min(STEP)).max(LEAST_BUDGET);
        }
        wanted < self.budget
    }

    /// Measures free memory again, if the lack of it is what makes the unexpected queue full.
    pub(crate) fn renew_budget(&mut self) {
        self.has_memory_for(0);
    }

    /// Makes it full, after an allocation has failed.
    pub(crate) fn exhaust_budget(&mut self) {
        self.budget = self.held();
    }

    /// The program may use memory that was given back, so it has to be found free again.
    fn trim_budget(&mut self) {
        self.budget = self.budget.min(self.held() + STEP);
    }

    /// Counts a message that is arriving, until it is pushed or
    /// [released](UnexpectedQueue::release).
    pub(crate) fn reserve(&mut self, len: usize) {
        self.arriving += cost(len);
        self.renew_budget();
    }

    pub(crate) fn release(&mut self, len: usize) {
        self.arriving -= cost(len);
        self.trim_budget();
    }

    /// Queues a message for which room was reserved.
    pub(crate) fn push(&mut self, message: Message) {
        self.arriving -= cost(message.envelope.len);
        self.queued += cost(message.envelope.len);
        self.by_sender.insert((message.envelope.from, self.next));
        self.messages.insert(self.next, message);
        self.next += 1;
    }

    /// The first message from `since` on, of one sender or of any.
    pub(crate) fn first(
        &mut self,
        from: Option<Contact>,
        since: Stamp,
    ) -> Option<(Stamp, &mut Message)> {
        let since = match from {
            Some(from) => self.by_sender.range((from, since)..=(from, Stamp::MAX)).next()?.1,
            None => since,
        };
        self.messages.range_mut(since..).next().map(|(&stamp, message)| (stamp, message))
    }

    pub(crate) fn remove(&mut self, stamp: Stamp) {
        if let Some(Message { envelope, .. }) = self.messages.remove(&stamp) {
            self.by_sender.remove(&(envelope.from, stamp));
            self.queued -= cost(envelope.len);
            self.trim_budget();
        }
    }

    pub(crate) fn discard(&mut self, mut unwanted: impl FnMut(&Envelope) -> bool) {
        let mut since = 0;
        while let Some((stamp, message)) = self.first(None, since) {
            since = stamp + 1;
            if unwanted(&message.envelope) {
                self.remove(stamp);
            }
        }
    }

    /// Empties it. The messages still count, as kept.
    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = Message> + use<> {
        self.kept += std::mem::take(&mut self.queued);
        self.by_sender.clear();
        std::mem::take(&mut self.messages).into_values()
    }

    pub(crate) fn set_kept(&mut self, kept: usize) {
        self.kept = kept;
        self.trim_budget();
    }
}
