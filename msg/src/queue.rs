//! Messages in the order of their arrival, with an index by sender.

use std::collections::{BTreeMap, BTreeSet};

/// What a message of `len` bytes counts for against a limit. An empty one counts too.
#[inline]
pub fn cost(len: usize) -> usize {
    len + 128
}

/// A queue of messages `T` from senders `S`, which may be taken in any order. Each has a *sequence
/// number*, which counts arrivals.
#[derive(Debug)]
pub struct MessageQueue<S, T> {
    /// Each with its sender and its cost.
    messages: BTreeMap<u64, (S, usize, T)>,
    by_sender: BTreeSet<(S, u64)>,
    next: u64,
    cost: usize,
}

impl<S, T> Default for MessageQueue<S, T> {
    fn default() -> Self {
        Self { messages: BTreeMap::new(), by_sender: BTreeSet::new(), next: 0, cost: 0 }
    }
}

impl<S: Copy + Ord, T> MessageQueue<S, T> {
    /// Whether it holds no message.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// The sum of its messages' [costs](cost).
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// Adds a message of `len` bytes.
    pub fn push(&mut self, from: S, len: usize, message: T) {
        self.cost += cost(len);
        self.by_sender.insert((from, self.next));
        self.messages.insert(self.next, (from, cost(len), message));
        self.next += 1;
    }

    /// The messages of one sender or of all, from a sequence number on.
    pub fn iter(&self, from: Option<S>, since: u64) -> impl Iterator<Item = (u64, &T)> {
        let later = self.messages.range(self.start(from, since).unwrap_or(self.next)..);
        let later = later.filter(move |(_, (sender, ..))| from.is_none_or(|from| from == *sender));
        later.map(|(&sequence, (.., message))| (sequence, message))
    }

    /// The first that [`iter`](Self::iter) would give.
    pub(crate) fn first(&mut self, from: Option<S>, since: u64) -> Option<(u64, &mut T)> {
        let first = self.messages.range_mut(self.start(from, since)?..).next();
        first.map(|(&sequence, (.., message))| (sequence, message))
    }

    fn start(&self, from: Option<S>, since: u64) -> Option<u64> {
        let Some(from) = from else { return Some(since) };
        Some(self.by_sender.range((from, since)..=(from, u64::MAX)).next()?.1)
    }

    /// The message of this sequence number, unless it has been removed.
    pub fn get(&self, sequence: u64) -> Option<&T> {
        self.messages.get(&sequence).map(|(.., message)| message)
    }

    /// Takes it out.
    pub fn remove(&mut self, sequence: u64) -> Option<T> {
        let (from, cost, message) = self.messages.remove(&sequence)?;
        self.by_sender.remove(&(from, sequence));
        self.cost -= cost;
        Some(message)
    }

    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = T> + use<S, T> {
        self.cost = 0;
        self.by_sender.clear();
        std::mem::take(&mut self.messages).into_values().map(|(.., message)| message)
    }
}
