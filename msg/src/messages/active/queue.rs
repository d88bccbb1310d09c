//! The calls to one rank that have been accepted and not sent yet, oldest first.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use farside_dsm::warn;
use farside_runtime::{Result, within};

use super::{
    batch::Reader,
    wire::{Label, Phase},
};
use crate::{
    Endpoint,
    messages::{
        channel::{Channel, Kind},
        observer::Call,
    },
};

/// The program's thread and the [flusher](super::flusher) share it, under a lock.
#[derive(Debug)]
pub(super) struct Queue {
    channel: Arc<Channel>,
    rank: usize,
    /// Whole messages with their tags. They are older than the batch.
    backlog: VecDeque<(u32, Vec<u8>)>,
    pub(super) batch: Reader,
    /// That of the batch.
    pub(super) phase: Phase,
    /// The memory of the last batch.
    spare: Vec<u8>,
    /// Whether the program may add to the batch without taking the lock.
    pub(super) is_open: bool,
    /// Whether the flusher has seen calls here, and nothing has been sent since.
    pub(super) is_overdue: bool,
    /// Its key in the flusher's list.
    pub(super) key: Option<usize>,
}

impl Queue {
    pub(super) fn new(channel: Arc<Channel>, rank: usize, batch: Reader) -> Self {
        Self {
            channel,
            rank,
            backlog: VecDeque::new(),
            batch,
            phase: Phase::default(),
            spare: Vec::new(),
            is_open: false,
            is_overdue: false,
            key: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.backlog.is_empty() && self.batch.is_empty()
    }

    /// The length of the first message of the backlog.
    pub(super) fn oldest_len(&self) -> usize {
        self.backlog.front().map_or(0, |(_, bytes)| bytes.len())
    }

    /// Makes a message of the batch.
    pub(super) fn seal(&mut self) {
        if !self.batch.is_empty() {
            self.batch.take(&mut self.spare);
            self.backlog.push_back((Label::Batch.tag(self.phase), mem::take(&mut self.spare)));
        }
    }

    /// Adds a message behind all that waits.
    pub(super) fn push(&mut self, tag: u32, bytes: Vec<u8>) {
        self.seal();
        self.backlog.push_back((tag, bytes));
    }

    /// Sends all that waits. After an error, what was not sent still waits. The batch is sealed only
    /// once the backlog is gone, so a receiver that is full stops the program from adding more.
    #[track_caller]
    pub(super) fn send(&mut self) -> Result<()> {
        self.send_backlog()?;
        self.seal();
        self.send_backlog()?;
        self.is_overdue = false;
        Ok(())
    }

    #[track_caller]
    fn send_backlog(&mut self) -> Result<()> {
        while let Some((tag, bytes)) = self.backlog.front_mut() {
            self.channel.send(Kind::Active, self.rank, *tag, bytes[..].into())?;
            if Label::of(*tag) == Some(Label::Batch) {
                self.spare = mem::take(bytes);
            }
            self.backlog.pop_front();
        }
        Ok(())
    }

    pub(super) fn discard(&mut self) {
        self.seal();
        self.backlog.clear();
    }

    /// A send to such a rank blames it, which is right only if the program gets the error.
    pub(super) fn is_receiver_gone(&self) -> bool {
        self.channel.is_gone(self.rank)
    }

    /// Sends up to `most` messages even if their receiver is full. What cannot be sent by the
    /// deadline goes on in the background, and the process's exit waits for it.
    #[cold]
    #[track_caller]
    pub(super) fn send_urgently(&mut self, most: usize) -> Result<()> {
        self.seal();
        let (channel, rank, call) = (&self.channel, self.rank, Call::untyped());
        for _ in 0..most {
            let Some((tag, bytes)) = self.backlog.front_mut() else { break };
            // A longer message could be refused, even after later ones have been started.
            let mut sent = 0;
            loop {
                let end = bytes.len().min(sent + Endpoint::MAX_URGENT);
                let is_last = end == bytes.len();
                let tag = if is_last { *tag } else { Label::Piece.tag(Phase::of(*tag)) };
                let piece = bytes[sent..end].to_vec();
                if let Err(error) = channel.send_last(call, Kind::Active, rank, tag, piece) {
                    bytes.drain(..sent);
                    return Err(error);
                } else if is_last {
                    break;
                }
                sent = end;
            }
            self.backlog.pop_front();
        }
        Ok(())
    }

    /// For a caller that cannot try again. The receiver never gets a message without all before it.
    pub(super) fn send_last(&mut self) {
        if !self.is_receiver_gone()
            && self.send().is_err()
            && let Err(error) = within(Duration::ZERO, || self.send_urgently(usize::MAX))
        {
            warn(format_args!("the last active messages to a rank were not sent: {error}"));
        }
        self.discard();
    }
}
