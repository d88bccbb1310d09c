//! One end of the connection between the launcher and an agent: messages, pipes and heartbeats.
//!
//! Each end gives the other up after a time-out of silence, because a connection over a dead
//! network may stay open for hours.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use farside_runtime::control::Connection;
use farside_runtime::control::codec::Message;
use serde::{Deserialize, Serialize};

use super::pipes::{Flow, Pipes};
use crate::launch::source::PipeId;

const BEATS_PER_TIMEOUT: u32 = 10;

#[derive(Serialize, Deserialize)]
enum Frame<M> {
    Beat,
    /// The sender is about to be suspended, and its silence means nothing.
    Pause,
    Flow(PipeId, Flow),
    Message(M),
}

impl<M: Message> Message for Frame<M> {
    const LIMIT: usize = 64 + M::LIMIT;

    fn is_valid(&self) -> bool {
        !matches!(self, Self::Message(message) if !message.is_valid())
    }
}

/// Receives `In`.
pub(super) struct AgentLink<In> {
    /// `None` after hanging up.
    connection: Option<Connection>,
    inbox: VecDeque<In>,
    pub pipes: Pipes,
    pub timeout: Duration,
    /// `None` while the other end is suspended.
    heard: Option<Instant>,
    beaten: Instant,
}

impl<In: Message> AgentLink<In> {
    pub fn new(connection: Connection, pipes: Pipes, timeout: Duration) -> Self {
        let (connection, now) = (Some(connection), Instant::now());
        Self { connection, inbox: VecDeque::new(), pipes, timeout, heard: Some(now), beaten: now }
    }

    pub fn send(&mut self, message: impl Message) {
        self.queue(&Frame::Message(message));
    }

    /// Call before this process is suspended, and then [`flush_by`](Self::flush_by).
    pub fn pause(&mut self) {
        self.queue(&Frame::<In>::Pause);
    }

    /// Blocks until all is sent, or `deadline`.
    pub fn flush_by(&mut self, deadline: Instant) {
        self.connection.iter_mut().for_each(|connection| connection.flush_by(deadline));
    }

    pub fn next(&mut self) -> Option<In> {
        self.inbox.pop_front()
    }

    /// How many bytes wait to be sent.
    pub fn backlog(&self) -> usize {
        self.connection.as_ref().map_or(0, Connection::backlog)
    }

    pub fn is_open(&self) -> bool {
        self.connection.is_some()
    }

    /// When to call [`serve`](Self::serve) at the latest.
    pub fn deadline(&self) -> Option<Instant> {
        let beat = self.is_open().then(|| self.beaten + self.timeout / BEATS_PER_TIMEOUT)?;
        Some(self.heard.map_or(beat, |heard| beat.min(heard + self.timeout)))
    }

    /// Does what it can without blocking, and sends what its pipes have for the other end. After an
    /// error, messages that came before it can still be taken.
    pub fn serve(&mut self) -> io::Result<()> {
        let served = self.receive().and_then(|()| self.keep_time());
        for (id, flow) in std::mem::take(&mut self.pipes.outbox) {
            self.queue(&Frame::<In>::Flow(id, flow));
        }
        served
    }

    /// Closes the connection. Its sinks must still be served until they are empty.
    pub fn hang_up(&mut self) {
        self.connection = None;
        self.pipes.orphan();
    }

    fn receive(&mut self) -> io::Result<()> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        if connection.serve() {
            self.heard = Some(Instant::now());
        }
        let mut frames = Vec::new();
        let taken = connection.take(&mut frames);
        for frame in frames {
            self.heard = (!matches!(frame, Frame::Pause)).then(Instant::now);
            match frame {
                Frame::Beat | Frame::Pause => {}
                Frame::Flow(id, flow) => self.pipes.take(id, flow)?,
                Frame::Message(message) => self.inbox.push_back(message),
            }
        }
        taken?;
        if connection.is_closed() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    fn keep_time(&mut self) -> io::Result<()> {
        let now = Instant::now();
        if now > self.beaten + self.timeout / 2 {
            // This process was not running, and perhaps neither was the one that carries the link.
            self.heard = self.heard.and(Some(now));
        }
        if now >= self.beaten + self.timeout / BEATS_PER_TIMEOUT {
            self.beaten = now;
            if self.backlog() == 0 {
                self.queue(&Frame::<In>::Beat);
            }
        }
        match self.heard {
            Some(heard) if self.is_open() && now >= heard + self.timeout => {
                Err(io::ErrorKind::TimedOut.into())
            }
            _ => Ok(()),
        }
    }

    fn queue(&mut self, frame: &Frame<impl Message>) {
        self.connection.iter_mut().for_each(|connection| connection.send(frame));
    }
}
