//! What the program, its handlers and its futures share of one channel.

use std::{cell::RefCell, fmt, sync::Arc};

use farside_runtime::{Error, Result};

use super::{
    aggregator::{Aggregator, Origin},
    answers::Answers,
    data::{Encode, Scratch},
    receive::Notifier,
    wire::Label,
};
use crate::messages::channel::Channel;

/// No cell stays borrowed while a handler or an encoder runs.
pub(super) struct Link {
    pub(super) aggregator: RefCell<Aggregator>,
    pub(super) answers: RefCell<Answers>,
    pub(super) notifier: RefCell<Notifier>,
    pub(super) channel: Arc<Channel>,
    scratch: Scratch,
}

impl Link {
    pub(super) fn new(channel: Arc<Channel>) -> Self {
        Self {
            aggregator: Aggregator::new(channel.clone()).into(),
            answers: RefCell::default(),
            notifier: Notifier::new(channel.clone()).into(),
            channel,
            scratch: Scratch::default(),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub(super) fn submit<A: Encode + ?Sized>(
        &self,
        rank: usize,
        label: Label,
        value: &A,
        origin: Origin,
    ) -> Result<()> {
        let mut scratch = self.scratch.take();
        let bytes = value.encode(&mut scratch)?;
        let submitted = self.aggregator.borrow_mut().submit(rank, label, bytes, origin);
        self.scratch.put_back(scratch);
        submitted
    }

    /// Tells a caller of its call's error.
    #[cold]
    #[track_caller]
    pub(super) fn fail(&self, rank: usize, error: &dyn fmt::Display) -> Result<()> {
        match self.submit(rank, Label::Failure, error.to_string().as_bytes(), Origin::Handler) {
            // Nobody is left to want the answer.
            Err(Error::PeerLost { .. }) => Ok(()),
            sent => sent,
        }
    }

    /// Sends what waits. Calls to a rank that is full stay for later.
    #[inline(always)]
    #[track_caller]
    pub(super) fn flush(&self, matters: impl Fn(usize) -> bool) -> Result<()> {
        let matters = |rank, error: &_| !matches!(error, Error::Full { .. }) && matters(rank);
        self.aggregator.borrow_mut().flush(matters)
    }

    /// Like [`Link::flush`], for a wait for an answer of `callee`. That wait itself finds the rank
    /// gone, once it has seen all that the rank sent.
    #[inline(always)]
    #[track_caller]
    pub(super) fn flush_for(&self, callee: usize) -> Result<()> {
        self.aggregator.borrow_mut().flush(|rank, error| {
            rank == callee && !matches!(error, Error::Full { .. } | Error::PeerLost { .. })
        })
    }

    /// The error for a message that no rank of this version sends.
    #[cold]
    pub(super) fn corrupt(&self, rank: usize) -> Error {
        match self.channel.contact(rank) {
            Ok(contact) => self.channel.failure(Some(rank), crate::Error::Corrupt { contact }),
            Err(error) => error,
        }
    }
}
