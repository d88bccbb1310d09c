//! Receives that wait for a message.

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
    lists: Lists<Key>,
    /// Those in use, each with how many receives have it.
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
    /// Whether any receive might match a message of `sender`.
    #[inline(always)]
    pub(super) fn awaits(&self, sender: Contact) -> bool {
        self.unnamed > 0 || self.named.get(sender.index()).is_some_and(|&count| count > 0)
    }

    pub(super) fn named_senders(&self) -> impl Iterator<Item = Contact> {
        (0..).map(Contact).zip(&self.named).filter(|(_, count)| **count > 0).map(|(it, _)| it)
    }

    /// Posts a receive, in front of the first like it that `is_later`.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        pattern: &Pattern,
        id: RequestId,
        is_later: Option<&dyn Fn(RequestId) -> bool>,
    ) {
        let key = key(pattern);
        let before =
            is_later.and_then(|later| self.lists.iter(key).find(|&it| later(RequestId(it))));
        self.lists.insert(key, id.0, before);
        match self.wildcards.iter_mut().find(|(it, _)| *it == wildcards(pattern)) {
            Some((_, count)) => *count += 1,
            None => self.wildcards.push((wildcards(pattern), 1)),
        }
        match pattern.from {
            None => self.unnamed += 1,
            Some(from) => {
                self.named.resize(self.named.len().max(from.index() + 1), 0);
                self.named[from.index()] += 1;
            }
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, pattern: &Pattern, id: RequestId) {
        self.lists.remove(key(pattern), id.0);
        self.wildcards.retain_mut(|(it, count)| {
            *count -= usize::from(*it == wildcards(pattern));
            *count > 0
        });
        match pattern.from {
            None => self.unnamed -= 1,
            Some(from) => self.named[from.index()] -= 1,
        }
    }

    /// For each kind of wildcards, the oldest receive that matches.
    #[inline(always)]
    pub(super) fn candidates(&self, envelope: &Envelope) -> impl Iterator<Item = RequestId> {
        self.wildcards.iter().filter_map(|&(Wildcards { any_sender, ignore }, _)| {
            let from = (!any_sender).then_some(envelope.from);
            let pattern = Pattern { context: envelope.context, from, tag: envelope.tag, ignore };
            self.lists.first(key(&pattern)).map(RequestId)
        })
    }
}
