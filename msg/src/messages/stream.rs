//! Byte streams. Each piece is a message whose last byte says whether more follow.

use std::{
    io::{self, BufRead, ErrorKind, Read, Write},
    mem,
    sync::Arc,
    thread,
};

use farside_runtime::{Error, Result};

use super::{
    channel::{Channel, Filter, Kind},
    observer::Call,
};
use crate::{Choice, Endpoint, Payload};

/// Smaller writes are gathered up to this, so what is left at the end can always be sent.
const GATHERED: usize = Endpoint::MAX_URGENT;
/// The most that a reader holds at a time.
const PIECE: usize = 256 << 10;

const MORE: u8 = 0;
const END: u8 = 1;
const BROKEN: u8 = 2;

/// The sending end of a stream, from [`Messages::writer`](super::Messages::writer).
///
/// It gathers small writes until it is flushed, and never waits for the reader. Dropping it ends
/// the stream; [`Writer::finish`] also reports an error. Dropped in a panic, or after a write that
/// failed, it ends as broken. The [`io::Error`]s of both ends wrap an [`Error`].
#[derive(Debug)]
pub struct Writer {
    channel: Arc<Channel>,
    rank: usize,
    tag: u32,
    /// The one that made it, as writes come through the standard library.
    call: Call,
    gathered: Vec<u8>,
    /// The last write failed.
    is_cut_short: bool,
    ended: bool,
}

impl Writer {
    pub(super) fn new(channel: Arc<Channel>, rank: usize, tag: u32, call: Call) -> Self {
        Self { channel, rank, tag, call, gathered: Vec::new(), is_cut_short: false, ended: false }
    }

    /// Sends what is left, and the end of the stream. It does not [time out](farside_runtime::within): at the
    /// deadline they go on in the background.
    pub fn finish(mut self) -> Result<()> {
        self.ended = true;
        self.end(END)
    }

    fn end(&mut self, mark: u8) -> Result<()> {
        self.gathered.push(mark);
        self.channel.send_last(
            self.call,
            Kind::Stream,
            self.rank,
            self.tag,
            mem::take(&mut self.gathered),
        )
    }

    /// After an error, nothing was sent and what was gathered still is.
    fn send(&mut self, data: &[u8]) -> Result<()> {
        let parts = [&self.gathered, data, &[MORE]];
        self.channel.send_as(
            self.call,
            Kind::Stream,
            self.rank,
            self.tag,
            Payload::parts(&parts),
        )?;
        self.gathered.clear();
        Ok(())
    }
}

impl Write for Writer {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let data = &data[..data.len().min(PIECE)];
        self.is_cut_short = true;
        if self.gathered.len() + data.len() < GATHERED {
            self.gathered.extend_from_slice(data);
        } else {
            self.send(data).map_err(for_io)?;
        }
        self.is_cut_short = false;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.gathered.is_empty() { Ok(()) } else { self.send(&[]).map_err(for_io) }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if !self.ended {
            let _ = self.end(if self.is_cut_short || thread::panicking() { BROKEN } else { END });
        }
    }
}

/// The receiving end of a stream, from [`Messages::reader`](super::Messages::reader).
///
/// If the writer's rank dies before the end, a read gives [`ErrorKind::ConnectionAborted`] after
/// all that had been sent. A read that [timed out](farside_runtime::within) can be tried again.
#[derive(Debug)]
pub struct Reader {
    channel: Arc<Channel>,
    rank: usize,
    filter: Filter,
    /// The one that made it.
    call: Call,
    piece: Vec<u8>,
    read: usize,
    /// That of the last piece.
    mark: u8,
}

impl Reader {
    pub(super) fn new(channel: Arc<Channel>, rank: usize, tag: u32, call: Call) -> Self {
        let filter = Filter { kind: Kind::Stream, rank: Some(rank), tag: Some(tag) };
        Self { channel, rank, filter, call, piece: Vec::new(), read: 0, mark: MORE }
    }
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.read == self.piece.len() && self.mark != END {
            if self.mark != MORE {
                let problem = Error::StreamBroken { rank: self.channel.group.in_job(self.rank) };
                return Err(io::Error::new(ErrorKind::ConnectionAborted, problem));
            }
            let received =
                self.channel.receive_as(self.call, self.filter, |_| Choice::Take, &mut self.piece);
            self.read = 0;
            received.inspect_err(|_| self.piece.clear()).map_err(for_io)?;
            self.mark = self.piece.pop().unwrap_or(BROKEN);
        }
        Ok(&self.piece[self.read..])
    }

    fn consume(&mut self, len: usize) {
        self.read = self.piece.len().min(self.read.saturating_add(len));
    }
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if out.is_empty() {
            return Ok(0);
        }
        let len = self.fill_buf()?.read(out)?;
        self.consume(len);
        Ok(len)
    }
}

fn for_io(error: Error) -> io::Error {
    let kind = match error {
        Error::PeerLost { .. } => ErrorKind::ConnectionAborted,
        Error::TimedOut { .. } => ErrorKind::TimedOut,
        Error::Full { .. } => ErrorKind::QuotaExceeded,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, error)
}
