//! Receives that wait for a message.

use std::collections::VecDeque;

use super::lists::{Lists, Wildcards};
use crate::{Contact, Envelope, Pattern, Target, table::RequestId};

/// A receive that is not complete.
#[derive(Debug)]
pub(crate) struct Receive {
    pub(super) pattern: Pattern,
    pub(crate) target: Target<'static>,
    /// Of several that match, the lowest gets the message.
    pub(super) sequence: u64,
    /// The sender whose message is on its way here. Without one, it is in the posted queue.
    pub(crate) matched: Option<Contact>,
    /// It takes no message that is still arriving.
    pub(super) needs_whole: bool,
    /// It ends, rather than be posted again, if that message is given up.
    pub(crate) is_cancelled: bool,
}

/// The context and the sender, the bits of the tag that count, and those that do not.
type Key = [u64; 3];

#[derive(Debug, Default)]
pub(super) struct PostedQueue {
    /// The youngest receives, oldest first. They are indexed only once one is needed out of order.
    recent: VecDeque<(RequestId, Pattern)>,
    lists: Lists<Key>,
    /// Those in the index, each with how many receives have it.
    wildcards: Vec<(Wildcards, usize)>,
    /// How many receives name each contact, and how many name none.
    named: Vec<u32>,
    unnamed: usize,
}

#[inline(always)]
fn key(pattern: &Pattern) -> Key {
    let sender = pattern.from.map_or(u32::MAX, |from| from.0);
    let queue = u64::from(pattern.context.0) << 32 | u64::from(sender);
    [queue, pattern.tag & !pattern.ignore, pattern.ignore]
}

#[inline(always)]
fn wildcards(pattern: &Pattern) -> Wildcards {
    Wildcards { any_sender: pattern.from.is_none(), ignore: pattern.ignore }
}

impl PostedQueue {
    /// How many receives might match a message of `sender`.
    #[inline(always)]
    pub(super) fn count_for(&self, sender: Contact) -> usize {
        self.unnamed + self.named.get(sender.index()).map_or(0, |&count| count as usize)
    }

    #[inline(always)]
    pub(super) fn has_unnamed(&self) -> bool {
        self.unnamed > 0
    }

    pub(super) fn named_senders(&self) -> impl Iterator<Item = Contact> {
        (0..).map(Contact).zip(&self.named).filter(|(_, count)| **count > 0).map(|(it, _)| it)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, id: RequestId, pattern: Pattern) {
        self.recent.push_back((id, pattern));
        self.count(pattern.from);
    }

    /// Posts a receive again, in front of the first like it that `is_later`.
    pub(super) fn restore(
        &mut self,
        id: RequestId,
        pattern: &Pattern,
        is_later: impl Fn(RequestId) -> bool,
    ) {
        self.index_recent();
        let before = self.lists.iter(key(pattern)).find(|&other| is_later(RequestId(other)));
        self.index(id, pattern, before);
        self.count(pattern.from);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn count(&mut self, from: Option<Contact>) {
        let Some(from) = from else { return self.unnamed += 1 };
        if self.named.len() <= from.index() {
            self.named.resize(from.index() + 1, 0);
        }
        self.named[from.index()] += 1;
    }

    fn index(&mut self, id: RequestId, pattern: &Pattern, before: Option<u32>) {
        self.lists.insert(key(pattern), id.0, before);
        match self.wildcards.iter_mut().find(|(it, _)| *it == wildcards(pattern)) {
            Some((_, count)) => *count += 1,
            None => self.wildcards.push((wildcards(pattern), 1)),
        }
    }

    fn index_recent(&mut self) {
        while let Some((id, pattern)) = self.recent.pop_front() {
            self.index(id, &pattern, None);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn remove(&mut self, id: RequestId, pattern: &Pattern) {
        if self.recent.front().is_some_and(|&(oldest, _)| oldest == id) {
            self.recent.pop_front();
        } else {
            self.remove_out_of_order(id, pattern);
        }
        match pattern.from {
            None => self.unnamed -= 1,
            Some(from) => self.named[from.index()] -= 1,
        }
    }

    #[inline(never)]
    fn remove_out_of_order(&mut self, id: RequestId, pattern: &Pattern) {
        self.index_recent();
        self.lists.remove(key(pattern), id.0);
        self.wildcards.retain_mut(|(it, count)| {
            *count -= usize::from(*it == wildcards(pattern));
            *count > 0
        });
    }

    /// The oldest receive that matches, by each one's `sequence`.
    #[inline(always)]
    pub(super) fn first(
        &mut self,
        envelope: &Envelope,
        sequence: impl Fn(RequestId) -> u64,
    ) -> Option<RequestId> {
        match self.recent.front().filter(|_| self.wildcards.is_empty()) {
            Some((id, pattern)) if pattern.admits(envelope) => Some(*id),
            _ => self.search(envelope, sequence),
        }
    }

    #[inline(never)]
    fn search(
        &mut self,
        envelope: &Envelope,
        sequence: impl Fn(RequestId) -> u64,
    ) -> Option<RequestId> {
        self.index_recent();
        let oldest_of_its_kind = |&(Wildcards { any_sender, ignore }, _)| {
            let from = (!any_sender).then_some(envelope.from);
            let pattern = Pattern { context: envelope.context, from, tag: envelope.tag, ignore };
            self.lists.first(key(&pattern)).map(RequestId)
        };
        self.wildcards.iter().filter_map(oldest_of_its_kind).min_by_key(|&id| sequence(id))
    }
}
