//! The calls that this rank has made, until their results are taken.
//!
//! A rank answers every call, in the order of their arrival, so an answer needs no number.

use std::{collections::VecDeque, mem};

use rustc_hash::FxHashMap;
use slab::Slab;

/// Results of up to this many bytes take no memory of their own.
const INLINE: usize = 30;

#[derive(Debug)]
pub(super) enum Answer {
    Short(u8, [u8; INLINE]),
    Long(Box<[u8]>),
    Failure(Box<str>),
}

impl Answer {
    #[inline]
    pub(super) fn of(bytes: &[u8]) -> Self {
        let mut short = [0; INLINE];
        let Some(start) = short.get_mut(..bytes.len()) else { return Self::Long(bytes.into()) };
        start.copy_from_slice(bytes);
        Self::Short(bytes.len() as u8, short)
    }

    /// The result's bytes, or the text of the handler's error.
    #[inline]
    pub(super) fn read(&self) -> Result<&[u8], &str> {
        match self {
            Self::Short(len, bytes) => Ok(&bytes[..usize::from(*len)]),
            Self::Long(bytes) => Ok(bytes),
            Self::Failure(text) => Err(text),
        }
    }
}

#[derive(Debug)]
enum Slot {
    Awaited,
    Abandoned,
    Answered(Answer),
}

/// Names one call.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallId {
    pub(super) rank: usize,
    key: usize,
}

#[derive(Debug, Default)]
pub(super) struct Answers {
    slots: Slab<Slot>,
    /// The keys of the calls that each rank has yet to answer, oldest first.
    unanswered: FxHashMap<usize, VecDeque<usize>>,
}

impl Answers {
    #[inline]
    pub(super) fn expect(&mut self, rank: usize) -> CallId {
        let key = self.slots.insert(Slot::Awaited);
        self.unanswered.entry(rank).or_default().push_back(key);
        CallId { rank, key }
    }

    /// `None` if the rank owes no answer.
    #[inline]
    pub(super) fn receive(&mut self, rank: usize, answer: Answer) -> Option<()> {
        let key = self.unanswered.get_mut(&rank)?.pop_front()?;
        if let Slot::Abandoned = mem::replace(&mut self.slots[key], Slot::Answered(answer)) {
            self.slots.remove(key);
        }
        Some(())
    }

    #[inline]
    pub(super) fn has(&self, call: CallId) -> bool {
        matches!(self.slots[call.key], Slot::Answered(_))
    }

    /// Gives the answer, or else has it dropped when it comes. The call is not named again.
    #[inline]
    pub(super) fn end(&mut self, call: CallId) -> Option<Answer> {
        let Slot::Answered(answer) = mem::replace(&mut self.slots[call.key], Slot::Abandoned)
        else {
            return None;
        };
        self.slots.remove(call.key);
        Some(answer)
    }
}
