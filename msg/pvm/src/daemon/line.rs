//! A connection that is never waited for: what the other end is slow to read is kept for it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::{
    buffer::spare_capacity,
    io::{Errno, ioctl_fionbio},
};

use super::poller::{Poller, Source};
use crate::{
    Error, Result,
    wire::{self, Wire},
};

/// How much is read before other descriptors get their turn.
const TURN: usize = 1 << 20;
/// An idle connection keeps no more room than this.
const ROOM: usize = 4 << 10;

pub(super) struct Line {
    input: OwnedFd,
    /// `None` if the input is a socket that serves both ways.
    output: Option<OwnedFd>,
    source: Source,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    sent: usize,
    pub(super) is_closed: bool,
}

impl Line {
    pub(super) fn open(
        input: OwnedFd,
        output: Option<OwnedFd>,
        source: Source,
        poller: &Poller,
    ) -> Result<Self> {
        for fd in [&input].into_iter().chain(&output) {
            ioctl_fionbio(fd, true).map_err(|cause| Error::os("set up a connection", cause))?;
            poller.watch(fd, source)?;
        }
        let (incoming, outgoing, sent, is_closed) = Default::default();
        Ok(Self { input, output, source, incoming, outgoing, sent, is_closed })
    }

    pub(super) fn send(&mut self, body: &impl Wire) {
        wire::put_frame(0, body, &mut self.outgoing);
        self.write();
    }

    /// Sends bytes as they are.
    pub(super) fn send_parts(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.outgoing.extend_from_slice(part));
        self.write();
    }

    pub(super) fn unsent(&self) -> usize {
        self.outgoing.len() - self.sent
    }

    /// The descriptors to read and to write.
    pub(super) fn ends(&self) -> [BorrowedFd<'_>; 2] {
        [self.input.as_fd(), self.output.as_ref().unwrap_or(&self.input).as_fd()]
    }

    /// Writes what will be taken, and reads what there is. Returns whether anything came.
    pub(super) fn exchange(&mut self, poller: &Poller) -> bool {
        self.write();
        let before = self.incoming.len();
        while !self.is_closed {
            if self.incoming.len() - before >= TURN {
                poller.remind(&self.input, self.source);
                break;
            }
            self.incoming.reserve(ROOM / 2);
            match rustix::io::read(&self.input, spare_capacity(&mut self.incoming)) {
                Ok(1..) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => break,
                Ok(0) | Err(_) => self.is_closed = true,
            }
        }
        self.incoming.len() > before
    }

    /// Drops what has come up to and with `mark`. Returns whether that was found.
    pub(super) fn skip_past(&mut self, mark: &[u8]) -> bool {
        let found = self.incoming.windows(mark.len()).position(|bytes| bytes == mark);
        let noise = self.incoming.len().saturating_sub(mark.len());
        self.incoming.drain(..found.map_or(noise, |at| at + mark.len()));
        found.is_some()
    }

    /// The frames that are now whole. One that makes no sense closes the line.
    pub(super) fn frames<T: Wire>(&mut self, limit: usize) -> Vec<(u64, T)> {
        let mut rest = &self.incoming[..];
        let frames = wire::take_frames(&mut rest, limit);
        self.is_closed |= frames.is_none();
        let taken = self.incoming.len() - rest.len();
        if taken > 0 {
            self.incoming.drain(..taken);
            self.incoming.shrink_to(ROOM);
        }
        frames.unwrap_or_default()
    }

    fn write(&mut self) {
        while self.unsent() > 0 {
            match rustix::io::write(self.ends()[1], &self.outgoing[self.sent..]) {
                Ok(sent) => self.sent += sent,
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) if self.sent < self.unsent() => return,
                Err(Errno::AGAIN) => break,
                // A read shows that the other end is gone.
                Err(_) => self.sent = self.outgoing.len(),
            }
        }
        self.outgoing.drain(..std::mem::take(&mut self.sent));
        self.outgoing.shrink_to(ROOM.max(2 * self.outgoing.len()));
    }
}

/// What it holds may be the key.
impl std::fmt::Debug for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Line").field("source", &self.source).finish_non_exhaustive()
    }
}
