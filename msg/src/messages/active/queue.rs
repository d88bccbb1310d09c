//! The calls to one rank that have been accepted and not sent yet, oldest first.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use farside_dsm::warn;
use farside_runtime::{Result, within};

use super::{
    batch::Reader,
    wire::{Label, Phase},
};
use crate::messages::{
    channel::{Channel, Kind},
    observer::Call,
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

    /// For a caller that cannot try again. What cannot be sent now goes on in the background, and
    /// the process's exit waits for it.
    pub(super) fn send_last(&mut self) {
        if self.send().is_ok() {
            return;
        }
        self.seal();
        let (channel, rank) = (&self.channel, self.rank);
        let send =
            |(tag, bytes)| channel.send_last(Call::untyped(), Kind::Active, rank, tag, bytes);
        if let Err(error) = within(Duration::ZERO, || self.backlog.drain(..).try_for_each(send)) {
            warn(format_args!("the last active messages to a rank were not sent: {error}"));
        }
    }
}
