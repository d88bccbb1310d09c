//! The core's requests that are under way, and what each is for.

use farside_msg::{Contact, Endpoint, Reported, Request};
use slab::Slab;

use super::answer::Answer;
use crate::{buffer::Sink, completions::Operation};

/// A serial number that is not 0, and then a place in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Token(pub(super) u64);

impl Token {
    #[inline]
    fn place(self) -> usize {
        self.0 as u32 as usize
    }
}

pub(super) enum Purpose {
    Receive(Operation, Sink),
    /// A buffer for many messages.
    Many(Operation, Sink),
    /// The receive for the reply to a read or a fetch.
    Reply(Contact, Operation, Sink),
    /// The oldest in a peer's backlog.
    Transmit(Contact),
    Answer(Answer),
    Server,
}

impl Purpose {
    pub(super) fn is_send(&self) -> bool {
        matches!(self, Self::Transmit(_) | Self::Answer(_))
    }
}

struct Slot {
    token: Token,
    reported: Reported,
    purpose: Purpose,
}

#[derive(Default)]
pub(super) struct Requests {
    slots: Slab<Slot>,
    serial: u32,
}

impl Requests {
    /// That of the next request to be added.
    #[inline]
    pub(super) fn next_token(&self) -> Token {
        Token(u64::from(self.serial.wrapping_add(1).max(1)) << 32 | self.slots.vacant_key() as u64)
    }

    /// Gives the purpose back if the request is a send that is done already.
    #[inline]
    pub(super) fn add(&mut self, request: Request<'_>, purpose: Purpose) -> Option<Purpose> {
        let token = self.next_token();
        let Some(reported) = request.report(token.0) else { return Some(purpose) };
        self.serial = (token.0 >> 32) as u32;
        self.slots.insert(Slot { token, reported, purpose });
        None
    }

    #[inline]
    pub(super) fn get(&self, token: Token) -> Option<&Purpose> {
        self.slots.get(token.place()).filter(|it| it.token == token).map(|it| &it.purpose)
    }

    pub(super) fn get_mut(&mut self, token: Token) -> Option<&mut Purpose> {
        self.slots.get_mut(token.place()).filter(|it| it.token == token).map(|it| &mut it.purpose)
    }

    /// For a request that has ended.
    #[inline]
    pub(super) fn remove(&mut self, token: Token) -> Option<Purpose> {
        self.get(token)?;
        Some(self.slots.remove(token.place()).purpose)
    }

    /// The request's handle, unless it has ended and that is yet to be reported.
    pub(super) fn recall<'a>(&self, core: &'a Endpoint, token: Token) -> Option<Request<'a>> {
        self.get(token).and_then(|_| core.recall(self.slots[token.place()].reported))
    }

    /// Oldest first.
    pub(super) fn find(&self, is_wanted: impl Fn(&Purpose) -> bool) -> Vec<Token> {
        let wanted = self.slots.iter().filter(|(_, slot)| is_wanted(&slot.purpose));
        let mut tokens: Vec<_> = wanted.map(|(_, slot)| slot.token).collect();
        tokens.sort_unstable_by_key(|it| {
            ((it.0 >> 32) as u32).wrapping_sub(self.serial).wrapping_sub(1)
        });
        tokens
    }
}
