//! The importer's side: asks a node on this host for a descriptor.

use std::{
    num::NonZeroU64,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{self, SendFlags},
};

use super::message::{self, Answer, Pass, Request, SharedFile, Verdict, Wish};
use crate::{Error, Key, NodeId, Result, Transport, deadline::Timer};

/// Asking again is also how a client learns that the node died before it answered.
pub(super) const ASK_AGAIN: Duration = Duration::from_millis(50);

/// The file and the length of a segment.
pub(crate) fn fetch_segment(owner: NodeId, key: &Key, name: u64) -> Result<(SharedFile, u64)> {
    Query::new(owner, key, Wish::SEGMENT, name)?.wait()
}

/// Wakes a node's service thread. If this fails, the requests that it holds expire and are sent
/// again, so it is only late.
pub(crate) fn nudge(node: NodeId, key: &Key) {
    let request = Pass::new(node, key).request(Wish::NUDGE, 0);
    let _ = connect(node.tag()).and_then(|socket| send(&socket, &request));
}

/// Whether the node with this tag, which ran on this host, is certainly gone.
pub(crate) fn is_gone(tag: NonZeroU64) -> bool {
    matches!(connect(tag), Err(Errno::CONNREFUSED))
}

/// A request for a descriptor. A node that is stopped or slow is not lost, so it may take any time.
#[derive(Debug)]
pub(super) struct Query {
    node: NodeId,
    request: Request,
    socket: OwnedFd,
}

impl Query {
    pub(super) fn new(node: NodeId, key: &Key, wish: Wish, name: u64) -> Result<Self> {
        let socket = connect(node.tag()).map_err(|cause| failure(node, cause))?;
        Ok(Self { node, request: Pass::new(node, key).request(wish, name), socket })
    }

    /// Waits for as long as the node lives, or until the thread's deadline.
    pub(super) fn wait(&self) -> Result<(SharedFile, u64)> {
        let timer = Timer::start();
        loop {
            let left = timer.end().map_or(ASK_AGAIN, |end| end - Instant::now());
            if let Some(answer) = self.ask(left.min(ASK_AGAIN))? {
                return Ok(answer);
            }
            timer.check()?;
        }
    }

    /// Sends the request again, and waits up to `patience` for an answer to any copy of it.
    pub(super) fn ask(&self, patience: Duration) -> Result<Option<(SharedFile, u64)>> {
        let Self { node, ref request, ref socket } = *self;
        // If the node's queue is full, wait for room in it.
        let awaited = match send(socket, request) {
            Ok(()) => PollFlags::IN,
            Err(Errno::AGAIN) => PollFlags::IN | PollFlags::OUT,
            Err(cause) => return Err(failure(node, cause)),
        };
        // Whatever ended the wait, reading tells.
        let patience = Timespec::try_from(patience).unwrap_or_default();
        let _ = poll(&mut [PollFd::new(socket, awaited)], Some(&patience));
        let received = match message::receive::<Answer>(socket) {
            Ok(received) => received,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            Err(cause) => return Err(failure(node, cause)),
        };
        match (received.body.filter(|_| received.same_user), received.file) {
            (Some(Answer { verdict: Verdict::GRANTED, len, offset }), Some(file)) => {
                Ok(Some((SharedFile { file, offset }, len)))
            }
            (Some(_), None) if received.file_dropped => Err(failure(node, Errno::MFILE)),
            (Some(Answer { verdict: Verdict::NO_SUCH_SEGMENT, .. }), _) => {
                Err(Error::Withdrawn { node })
            }
            _ => Err(Error::Unreachable {
                node,
                transport: Transport::Shm,
                reason: "it has another key or user; give all nodes the same",
            }),
        }
    }
}

fn failure(node: NodeId, cause: Errno) -> Error {
    match cause {
        Errno::CONNREFUSED | Errno::CONNRESET | Errno::NOTCONN | Errno::PIPE => {
            Error::PeerLost { node }
        }
        cause => Error::os("fetch a descriptor from a peer", cause),
    }
}

fn connect(tag: NonZeroU64) -> Result<OwnedFd, Errno> {
    let socket = message::socket()?;
    net::connect(&socket, &message::fd_server_address(tag)?)?;
    Ok(socket)
}

fn send(socket: &OwnedFd, request: &Request) -> Result<(), Errno> {
    net::send(socket, bytemuck::bytes_of(request), SendFlags::NOSIGNAL).map(drop)
}
