//! All of an endpoint's receive rings, and which of them are looked at.
//!
//! Only *watched* rings are. An *idle* one was empty at a moment since which its sender rings the
//! doorbell, and the doorbell makes it watched. A *parked* one has messages for which no receive is
//! posted, and a receive that might match makes it watched. A few rings in coherent memory stay
//! watched while they are empty, which spares their senders the doorbell's cache line.

use std::collections::VecDeque;

use crate::{
    Contact, Error,
    matching::Matcher,
    rings::{
        control::RingGroup,
        receive::{Extent, ReceiveRing},
    },
};

/// So many rings stay watched although there is nothing to do for them.
const MAX_IDLE_WATCHED: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Attention {
    Idle,
    Watched,
    Parked,
}

#[derive(Debug)]
struct Entry {
    ring: ReceiveRing,
    attention: Attention,
    /// Whether it is on the list of parked rings. It may have been watched since.
    is_listed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    /// By the ring's number. That of a sender which is gone is used again.
    rings: Vec<Option<Box<Entry>>>,
    /// Each contact's ring.
    numbers: Vec<Option<usize>>,
    /// The one that was served last comes last.
    watched: VecDeque<usize>,
    parked: Vec<usize>,
    /// Rings whose senders were told that the unexpected queue is full.
    told_full: Vec<usize>,
    /// Whether a ring has become watched, which a sleeper would not hear from.
    pub(crate) has_news: bool,
}

impl Inbox {
    #[inline(always)]
    pub(crate) fn number_of(&self, contact: Contact) -> Option<usize> {
        *self.numbers.get(contact.index())?
    }

    /// The contact's ring, which is watched from now on.
    #[inline(always)]
    pub(crate) fn watched_ring(&mut self, contact: Contact) -> Option<&mut ReceiveRing> {
        let number = self.number_of(contact)?;
        self.watch(number);
        Some(&mut self.rings[number].as_mut()?.ring)
    }

    #[inline(always)]
    pub(crate) fn has_told_full(&self) -> bool {
        !self.told_full.is_empty()
    }

    pub(crate) fn ring_mut(&mut self, contact: Contact) -> Option<&mut ReceiveRing> {
        let number = self.number_of(contact)?;
        Some(&mut self.rings[number].as_mut()?.ring)
    }

    /// The lowest free number. All below it are in use.
    pub(crate) fn free_number(&self) -> usize {
        self.rings.iter().position(Option::is_none).unwrap_or(self.rings.len())
    }

    pub(crate) fn add(&mut self, number: usize, ring: ReceiveRing) {
        let index = ring.sender.contact.index();
        self.numbers.resize(self.numbers.len().max(index + 1), None);
        self.rings.resize_with(self.rings.len().max(number + 1), || None);
        self.numbers[index] = Some(number);
        self.rings[number] =
            Some(Entry { ring, attention: Attention::Idle, is_listed: false }.into());
    }

    #[inline(always)]
    fn watch(&mut self, number: usize) {
        if self.rings[number].as_ref().is_some_and(|it| it.attention != Attention::Watched) {
            self.begin_watching(number);
        }
    }

    #[inline(never)]
    fn begin_watching(&mut self, number: usize) {
        let Some(entry) = &mut self.rings[number] else { return };
        entry.attention = Attention::Watched;
        entry.ring.memory.poll_flag().inspect(|flag| flag.set());
        self.watched.push_back(number);
        self.has_news = true;
    }

    /// For a new receive from this sender, or from any.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn expect(&mut self, from: Option<Contact>) {
        match from {
            Some(from) => self.number_of(from).into_iter().for_each(|number| self.watch(number)),
            None if self.parked.is_empty() => {}
            None => self.unpark_all(),
        }
    }

    /// A receive from any sender is posted again if its message is given up.
    #[inline(always)]
    pub(crate) fn must_unpark(&self, matcher: &Matcher) -> bool {
        !self.parked.is_empty() && matcher.awaits_anyone()
    }

    fn unpark_all(&mut self) {
        for number in std::mem::take(&mut self.parked) {
            self.rings[number].iter_mut().for_each(|entry| entry.is_listed = false);
            self.watch(number);
        }
    }

    /// Watches the rings that the doorbell's bits name, if something has arrived there.
    pub(crate) fn answer_doorbell(&mut self, groups: u64) {
        for number in RingGroup::rings_in(groups, self.rings.len()) {
            let is_new = |it: &Entry| it.attention == Attention::Idle && it.ring.has_arrival();
            if self.rings[number].as_deref().is_some_and(is_new) {
                self.watch(number);
            }
        }
    }

    /// Stops watching the last ring of the list, unless it has something that is awaited.
    fn unwatch_last(&mut self, matcher: &Matcher) {
        let Some(&number) = self.watched.back() else { return };
        let Some(entry) = &mut self.rings[number] else { return };
        entry.ring.memory.poll_flag().inspect(|flag| flag.clear());
        entry.attention = Attention::Idle;
        if entry.ring.has_arrival() {
            entry.ring.memory.poll_flag().inspect(|flag| flag.set());
            if entry.ring.is_awaited(matcher) {
                entry.attention = Attention::Watched;
                return;
            }
            entry.attention = Attention::Parked;
            self.parked.extend((!std::mem::replace(&mut entry.is_listed, true)).then_some(number));
        }
        self.watched.pop_back();
    }

    /// Leaves all rings to the doorbell. Returns false if one has something that is awaited.
    pub(crate) fn unwatch_all(&mut self, matcher: &Matcher) -> bool {
        for _ in 0..self.watched.len() {
            self.watched.rotate_left(1);
            self.unwatch_last(matcher);
        }
        self.watched.is_empty()
    }

    #[inline(always)]
    fn watched_rings(&self) -> impl Iterator<Item = &ReceiveRing> + Clone {
        self.watched.iter().filter_map(|&number| Some(&self.rings[number].as_ref()?.ring))
    }

    /// The rings that a thread which waits can poll.
    #[inline(always)]
    pub(crate) fn awaited(&self, matcher: &Matcher) -> impl Iterator<Item = &ReceiveRing> + Clone {
        self.watched_rings().filter(|ring| ring.is_awaited(matcher))
    }

    /// Whether a ring has something from this sender, or from any, given that the doorbell is quiet.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn may_have(&self, from: Option<Contact>) -> bool {
        match from.map(|from| self.number_of(from)) {
            Some(None) => false,
            Some(Some(number)) => {
                self.rings[number].as_ref().is_some_and(|it| it.ring.has_arrival())
            }
            None => !self.parked.is_empty() || self.watched_rings().any(ReceiveRing::has_arrival),
        }
    }

    /// Serves each watched ring that is awaited.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn serve_watched(&mut self, matcher: &mut Matcher) {
        if self.must_unpark(matcher) {
            self.unpark_all();
        }
        let completed = matcher.requests.completed;
        for _ in 0..self.watched.len() {
            let number = self.watched[0];
            if self.watched.len() > 1 {
                self.watched.rotate_left(1);
            }
            self.serve(number, matcher, Extent::Awaited);
            if matcher.requests.pending == 0 && matcher.requests.completed != completed {
                // The next receive from any sender starts with the next ring.
                return;
            } else if self.watched.len() > MAX_IDLE_WATCHED
                || self.rings[number].as_ref().is_some_and(|it| !it.ring.memory.is_coherent())
            {
                self.unwatch_last(matcher);
            }
        }
    }

    /// Returns false if memory ran out. The receives that might match behind that message then fail.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serve(&mut self, number: usize, matcher: &mut Matcher, extent: Extent) -> bool {
        let Some(Entry { ring, .. }) = self.rings[number].as_deref_mut() else { return true };
        let (was_told, sender) = (ring.was_told_full(), ring.sender.contact);
        let served = ring.serve(matcher, extent);
        if ring.was_told_full() && !was_told {
            self.told_full.push(number);
        }
        let Err(error) = served else { return true };
        let len = if let Error::OutOfMemory { len } = error { len } else { 0 };
        matcher
            .fail(|from| from.is_none_or(|it| it == sender).then_some(Error::OutOfMemory { len }));
        matcher.is_starved = true;
        false
    }

    /// Tells senders if the unexpected queue has room again.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn announce_room(&mut self, matcher: &Matcher) {
        while !self.told_full.is_empty()
            && !matcher.unexpected.is_full()
            && let Some(number) = self.told_full.pop()
        {
            self.rings[number].iter_mut().for_each(|entry| entry.ring.send_credit(false));
        }
    }

    /// Reads a lap of the rings in some groups. Returns the groups that are worth another.
    pub(crate) fn drain_groups(&mut self, groups: u64, matcher: &mut Matcher) -> u64 {
        RingGroup::rings_in(groups, self.rings.len()).fold(0, |unfinished, number| {
            self.serve(number, matcher, Extent::All);
            let is_pulling = self.rings[number].as_ref().is_some_and(|it| it.ring.is_pulling());
            unfinished | if is_pulling { RingGroup::of(number).bit() } else { 0 }
        })
    }

    /// Reads all that has been sent, as far as memory allows, given that the doorbell is quiet.
    pub(crate) fn drain(&mut self, matcher: &mut Matcher) {
        self.unpark_all();
        for at in 0..self.watched.len() {
            self.serve(self.watched[at], matcher, Extent::All);
        }
    }

    /// The senders of messages that have matched a receive, and are not whole yet.
    pub(crate) fn senders_in_mid_message(&self) -> impl Iterator<Item = Contact> {
        let rings = self.rings.iter().flatten().map(|entry| &entry.ring);
        rings.filter(|ring| ring.has_matched()).map(|ring| ring.sender.contact)
    }

    /// Frees the rings of senders that are gone, after saving their messages.
    pub(crate) fn reap(&mut self, matcher: &mut Matcher) {
        for number in 0..self.rings.len() {
            let is_gone = |entry: &Entry| entry.ring.sender.control.owner().is_gone();
            if !self.rings[number].as_deref().is_some_and(is_gone) {
                continue;
            }
            // An offer ends a lap early, and a sender that is gone adds nothing.
            while self.serve(number, matcher, Extent::All) {
                if let Some(mut entry) = self.rings[number].take_if(|it| !it.ring.has_arrival()) {
                    entry.ring.abandon(matcher);
                    self.numbers[entry.ring.sender.contact.index()] = None;
                    self.watched.retain(|&watched| watched != number);
                    break;
                }
            }
        }
    }
}
