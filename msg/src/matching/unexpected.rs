//! Messages that have left their rings and wait for a receive, and the memory that they may take.

use rustc_hash::FxHashMap;

use super::{MessageQueue, Selector, Ticket, cost};
use crate::{Context, Envelope, Message, Pattern, limits};

/// So much is held without asking how much memory is free.
const LEAST_BUDGET: usize = 4 << 20;
/// The most by which the unexpected queue grows between two looks at free memory.
const STEP: usize = 16 << 20;
/// The unexpected queue leaves the program a quarter of the memory that it could have, up to this.
const MOST_SPARED: usize = 256 << 20;

#[derive(Debug)]
pub(crate) struct UnexpectedQueue {
    /// One for each context that is open.
    queues: FxHashMap<Context, MessageQueue<Message>>,
    /// No context is opened twice, so a late message never reaches another's receives.
    last_context: Context,
    /// The cost of the messages in all queues.
    queued: usize,
    /// The cost of messages that are still arriving.
    arriving: usize,
    /// The cost of those that were [taken](UnexpectedQueue::take_all) and are still unreceived.
    taken: usize,
    /// How far the cost of all these may grow before free memory is measured again.
    budget: usize,
    pub(crate) limit: usize,
}

impl UnexpectedQueue {
    pub(super) fn new(limit: usize) -> Self {
        let open = [Context::DEFAULT, Context::COLLECTIVE].map(|it| (it, MessageQueue::default()));
        Self {
            queues: open.into_iter().collect(),
            last_context: Context::COLLECTIVE,
            queued: 0,
            arriving: 0,
            taken: 0,
            budget: LEAST_BUDGET,
            limit,
        }
    }

    pub(crate) fn open_context(&mut self) -> Option<Context> {
        self.last_context = Context(self.last_context.0.checked_add(1)?);
        self.queues.insert(self.last_context, MessageQueue::default());
        Some(self.last_context)
    }

    pub(crate) fn close_context(&mut self, context: Context) {
        self.queued -= self.queues.remove(&context).map_or(0, |queue| queue.cost());
        self.trim_budget();
    }

    pub(super) fn is_open(&self, context: Context) -> bool {
        self.queues.contains_key(&context)
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.queued == 0
    }

    #[inline(always)]
    fn held(&self) -> usize {
        self.queued + self.arriving + self.taken
    }

    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.held() >= self.limit.min(self.budget)
    }

    pub(crate) fn has_room_for(&mut self, len: usize) -> bool {
        len.max(1) <= self.limit.saturating_sub(self.held()) && self.has_memory_for(len)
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
    #[inline(always)]
    pub(crate) fn renew_budget(&mut self) {
        if self.held() >= self.budget {
            self.has_memory_for(0);
        }
    }

    /// Makes it full, after an allocation has failed.
    pub(crate) fn exhaust_budget(&mut self) {
        self.budget = self.held();
    }

    /// The program may use memory that was given back, so it has to be found free again.
    #[inline]
    fn trim_budget(&mut self) {
        self.budget = self.budget.min(self.held() + STEP);
    }

    /// Counts a message that is arriving, until it is pushed or released. Returns false if there is
    /// no memory to queue it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn reserve(&mut self, envelope: &Envelope) -> bool {
        let has_place = self.queues.get_mut(&envelope.context).is_none_or(MessageQueue::reserve);
        if has_place {
            self.arriving += cost(envelope.len);
            self.renew_budget();
        }
        has_place
    }

    /// Also gives memory for its bytes.
    pub(super) fn allocate(&mut self, envelope: &Envelope) -> Option<Vec<u8>> {
        bytemuck::allocation::try_zeroed_vec(envelope.len).ok().filter(|_| self.reserve(envelope))
    }

    #[inline(always)]
    pub(super) fn release(&mut self, len: usize) {
        self.arriving -= cost(len);
        self.trim_budget();
    }

    /// Queues a message that has been reserved, or drops it if its context is closed.
    #[inline]
    pub(super) fn push(&mut self, message: Message) {
        let Envelope { context, from, tag, len, .. } = message.envelope;
        if let Some(queue) = self.queues.get_mut(&context) {
            queue.push(from.0, tag, len, message);
            self.queued += cost(len);
        }
        self.release(len);
    }

    /// The oldest message that matches.
    #[inline(always)]
    pub(crate) fn find(&mut self, pattern: &Pattern) -> Option<(Ticket, Envelope)> {
        if self.is_empty() { None } else { self.search(*pattern) }
    }

    #[inline]
    fn search(&mut self, pattern: Pattern) -> Option<(Ticket, Envelope)> {
        let (queue, sender) = (self.queues.get_mut(&pattern.context)?, pattern.from.map(|it| it.0));
        let ticket = queue.find(Selector { sender, tag: pattern.tag, ignore: pattern.ignore })?;
        Some((ticket, queue.get(ticket)?.envelope))
    }

    #[inline]
    pub(super) fn get_mut(&mut self, context: Context, ticket: Ticket) -> Option<&mut Message> {
        self.queues.get_mut(&context)?.get_mut(ticket)
    }

    #[inline]
    pub(super) fn remove(&mut self, context: Context, ticket: Ticket) -> Option<Message> {
        let message = self.queues.get_mut(&context)?.remove(ticket)?;
        self.queued -= cost(message.envelope.len);
        self.trim_budget();
        Some(message)
    }

    /// Empties it. The messages still count, as taken.
    pub(crate) fn take_all(&mut self) -> Vec<Message> {
        self.taken += std::mem::take(&mut self.queued);
        self.queues.values_mut().flat_map(|queue| std::iter::from_fn(|| queue.pop())).collect()
    }

    pub(crate) fn set_taken_cost(&mut self, taken: usize) {
        self.taken = taken;
        self.trim_budget();
    }
}
