//! Messages that have left their rings and wait for a receive, and the memory that they may take.

use crate::{Contact, Envelope, MessageQueue, cost, limits};

/// So much is held without asking how much memory is free.
const LEAST_BUDGET: usize = 4 << 20;
/// The most by which the unexpected queue grows between two looks at free memory.
const STEP: usize = 16 << 20;
/// The unexpected queue leaves the program a quarter of the memory that it could have, up to this.
const MOST_SPARED: usize = 256 << 20;

/// A message that has arrived whole.
#[derive(Debug)]
pub struct Message {
    /// Its envelope.
    pub envelope: Envelope,
    /// Its data.
    pub data: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct UnexpectedQueue {
    pub(crate) messages: MessageQueue<Contact, Message>,
    /// The cost of messages that are still arriving.
    arriving: usize,
    /// The cost of those that were [taken](UnexpectedQueue::take_all) and are still unreceived.
    taken: usize,
    /// How far the cost of all three kinds may grow before free memory is measured again.
    budget: usize,
    pub(crate) limit: usize,
}

impl UnexpectedQueue {
    pub(crate) fn new(limit: usize) -> Self {
        let messages = MessageQueue::default();
        Self { messages, arriving: 0, taken: 0, budget: LEAST_BUDGET, limit }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    fn held(&self) -> usize {
        self.messages.cost() + self.arriving + self.taken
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

    /// Counts a message that is arriving, until it is pushed or released.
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
        self.messages.push(message.envelope.from, message.envelope.len, message);
    }

    pub(crate) fn remove(&mut self, sequence: u64) {
        self.messages.remove(sequence);
        self.trim_budget();
    }

    pub(crate) fn discard(&mut self, mut unwanted: impl FnMut(&Envelope) -> bool) {
        let mut since = 0;
        while let Some((sequence, message)) = self.messages.first(None, since) {
            since = sequence + 1;
            if unwanted(&message.envelope) {
                self.remove(sequence);
            }
        }
    }

    /// Empties it. The messages still count, as taken.
    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = Message> + use<> {
        self.taken += self.messages.cost();
        self.messages.take_all()
    }

    pub(crate) fn set_taken_cost(&mut self, taken: usize) {
        self.taken = taken;
        self.trim_budget();
    }
}
