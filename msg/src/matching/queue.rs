//! Messages in the order of their arrival, indexed by sender and tag.

use slab::Slab;

use super::lists::{Links, List, Lists, Wildcards};

/// With more kinds of wildcards than this, the index that was built first is dropped.
const MOST_INDEXES: usize = 16;
/// A queue that has held more messages than this gives its memory back once it is empty.
const KEPT_CAPACITY: usize = 16 << 10;

/// What a message of `len` bytes counts for against a limit: those, and its place in a queue.
#[inline]
pub fn cost(len: usize) -> usize {
    len + 256
}

/// Selects messages of a [`MessageQueue`].
#[derive(Clone, Copy, Debug)]
pub struct Selector {
    /// Their sender, or `None` for any.
    pub sender: Option<u32>,
    /// Their tag.
    pub tag: u64,
    /// The bits of the tag that do not count.
    pub ignore: u64,
}

/// Names a message of a [`MessageQueue`]. Tickets are ordered as the messages arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ticket {
    sequence: u64,
    place: u32,
}

/// A queue of messages `T`, which finds the oldest that is selected in constant time. The first
/// search with a new kind of wildcards builds an index, in time that grows with the queue.
#[derive(Debug)]
pub struct MessageQueue<T> {
    entries: Slab<Entry<T>>,
    /// One list of all.
    arrivals: List,
    links: Links,
    indexes: Vec<Index>,
    next: u64,
    cost: usize,
}

#[derive(Debug)]
struct Entry<T> {
    sequence: u64,
    sender: u32,
    tag: u64,
    len: usize,
    message: T,
}

#[derive(Debug)]
struct Index {
    wildcards: Wildcards,
    lists: Lists<(u32, u64)>,
}

impl Index {
    fn key(&self, sender: u32, tag: u64) -> (u32, u64) {
        (if self.wildcards.any_sender { 0 } else { sender }, tag & !self.wildcards.ignore)
    }
}

impl<T> Default for MessageQueue<T> {
    fn default() -> Self {
        let (entries, arrivals, links, indexes) = Default::default();
        Self { entries, arrivals, links, indexes, next: 0, cost: 0 }
    }
}

impl<T> MessageQueue<T> {
    /// Whether it holds no message.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The sum of its messages' [costs](cost).
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// Makes room for one more message, or returns false if there is no memory.
    #[inline]
    pub(super) fn reserve(&mut self) -> bool {
        // The tables double together. A failure in one of them would abort the process.
        let doubled = 2 * self.entries.len() * (size_of::<Entry<T>>() + 64 * self.indexes.len());
        self.entries.len() < self.entries.capacity()
            || Vec::<u8>::new().try_reserve_exact(doubled).is_ok()
    }

    /// Adds a message of `len` bytes.
    #[inline]
    pub fn push(&mut self, sender: u32, tag: u64, len: usize, message: T) {
        let place = self.entries.insert(Entry { sequence: self.next, sender, tag, len, message });
        self.links.insert(&mut self.arrivals, place as u32, None);
        for index in &mut self.indexes {
            index.lists.insert(index.key(sender, tag), place as u32, None);
        }
        self.next += 1;
        self.cost += cost(len);
    }

    /// The oldest message that is selected.
    #[inline]
    pub fn find(&mut self, Selector { sender, tag, ignore }: Selector) -> Option<Ticket> {
        let oldest = self.arrivals.first()?;
        let entry = &self.entries[oldest as usize];
        // A program that receives in order needs no index.
        if sender.is_none_or(|it| it == entry.sender) && (tag ^ entry.tag) & !ignore == 0 {
            return Some(self.ticket(oldest));
        }
        let index = self.index(Wildcards { any_sender: sender.is_none(), ignore });
        index.lists.first(index.key(sender.unwrap_or(0), tag)).map(|place| self.ticket(place))
    }

    #[inline(always)]
    fn index(&mut self, wildcards: Wildcards) -> &Index {
        match self.indexes.iter().position(|it| it.wildcards == wildcards) {
            Some(known) => &self.indexes[known],
            None => self.build_index(wildcards),
        }
    }

    #[cold]
    fn build_index(&mut self, wildcards: Wildcards) -> &Index {
        if self.indexes.len() == MOST_INDEXES {
            self.indexes.remove(0);
        }
        let mut index = Index { wildcards, lists: Lists::default() };
        for place in self.links.iter(self.arrivals) {
            let entry = &self.entries[place as usize];
            index.lists.insert(index.key(entry.sender, entry.tag), place, None);
        }
        self.indexes.push(index);
        &self.indexes[self.indexes.len() - 1]
    }

    fn ticket(&self, place: u32) -> Ticket {
        Ticket { sequence: self.entries[place as usize].sequence, place }
    }

    /// All its messages, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Ticket, &T)> {
        self.links
            .iter(self.arrivals)
            .map(|it| (self.ticket(it), &self.entries[it as usize].message))
    }

    /// The message, unless it has been removed.
    pub fn get(&self, ticket: Ticket) -> Option<&T> {
        let entry = self.entries.get(ticket.place as usize)?;
        (entry.sequence == ticket.sequence).then_some(&entry.message)
    }

    pub(super) fn get_mut(&mut self, ticket: Ticket) -> Option<&mut T> {
        let entry = self.entries.get_mut(ticket.place as usize)?;
        (entry.sequence == ticket.sequence).then_some(&mut entry.message)
    }

    /// Takes the message out, unless that has been done.
    #[inline]
    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.get(ticket)?;
        let Entry { sender, tag, len, message, .. } = self.entries.remove(ticket.place as usize);
        self.links.remove(&mut self.arrivals, ticket.place);
        for index in &mut self.indexes {
            index.lists.remove(index.key(sender, tag), ticket.place);
        }
        self.cost -= cost(len);
        if self.is_empty() && self.entries.capacity() > KEPT_CAPACITY {
            *self = Self { next: self.next, ..Self::default() };
        }
        Some(message)
    }

    /// Takes the oldest message out.
    pub(super) fn pop(&mut self) -> Option<T> {
        self.remove(self.ticket(self.arrivals.first()?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(13), ..Default::default() })]

        /// Five bits give more kinds of wildcards than there are indexes.
        #[test]
        fn it_finds_what_a_linear_search_finds(
            steps in prop::collection::vec((0..5, 0..4_u32, 0..32_u64, 0..32_u64), 0..300),
        ) {
            let (mut queue, mut model) = (MessageQueue::default(), Vec::new());
            for (number, (step, sender, tag, ignore)) in steps.into_iter().enumerate() {
                if step < 3 {
                    queue.push(sender, tag, 0, number);
                    model.push((sender, tag, number));
                    continue;
                }
                let sender = (step == 3).then_some(sender);
                let expected = model.iter().position(|&(from, bits, _)| {
                    sender.is_none_or(|it| it == from) && (bits ^ tag) & !ignore == 0
                });
                let found = queue.find(Selector { sender, tag, ignore });
                let found = found.and_then(|ticket| queue.remove(ticket));
                prop_assert_eq!(found, expected.map(|at| model.remove(at).2));
            }
            prop_assert!(queue.iter().map(|(_, &it)| it).eq(model.iter().map(|it| it.2)));
            prop_assert_eq!(queue.cost(), model.len() * cost(0));
        }
    }
}
