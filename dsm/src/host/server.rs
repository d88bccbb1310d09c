//! The owner's side: hands descriptors to processes of the same user that have the key.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use rustix::{
    io::Errno,
    net::{self, AddressFamily, SendFlags, Shutdown, SocketFlags, SocketType},
};

use super::message::{self, Answer, Pass, Request, SharedFile, Verdict, Wish};
use crate::{CloseOnFork, Error, Key, NodeId, Result};

/// Requests answered before the service thread looks at its other work.
const AT_A_TIME: usize = 64;

#[derive(Debug)]
pub(crate) struct Server {
    socket: CloseOnFork<OwnedFd>,
    pass: Pass,
    /// Only this process holds this end, so the kernel closes it when the process dies.
    held_end: CloseOnFork<OwnedFd>,
    /// Peers get copies of this end.
    lent_end: OwnedFd,
}

impl Server {
    pub(crate) fn open(node: NodeId, key: &Key) -> Result<Self> {
        let open = || {
            let socket = CloseOnFork::new(message::socket()?);
            net::bind(&socket, &message::fd_server_address(node.tag())?)?;
            let (held_end, lent_end) = net::socketpair(
                AddressFamily::UNIX,
                SocketType::STREAM,
                SocketFlags::CLOEXEC,
                None,
            )?;
            let held_end = CloseOnFork::new(held_end);
            Ok(Self { socket, pass: Pass::new(node, key), held_end, lent_end })
        };
        open().map_err(|cause: Errno| Error::os("open the node's sockets", cause))
    }

    /// Answers the requests that are waiting. `segment` gives the file and length for a name.
    pub(crate) fn answer(&self, segment: impl Fn(u64) -> Option<(Arc<SharedFile>, usize)>) {
        for _ in 0..AT_A_TIME {
            let Ok(received) = message::receive::<Request>(&self.socket) else { return };
            let (Some(request), Some(from)) = (received.body, received.from) else { continue };
            let reply = |verdict, (len, offset): (usize, u64), file| {
                // A client whose answer is lost asks again.
                let _ = message::answer(
                    &self.socket,
                    &from,
                    Answer { verdict, len: len as u64, offset },
                    file,
                );
            };
            match request.wish {
                Wish::NUDGE => {}
                // Unread answers fill this socket's buffer, so another user gets none.
                _ if !received.same_user => {}
                _ if !self.pass.admits(&request) => reply(Verdict::REFUSED, (0, 0), None),
                Wish::LIFELINE => reply(Verdict::GRANTED, (0, 0), Some(self.lent_end.as_fd())),
                _ => match segment(request.name) {
                    Some((shared, len)) => {
                        reply(Verdict::GRANTED, (len, shared.offset), Some(shared.file.as_fd()))
                    }
                    None => reply(Verdict::NO_SUCH_SEGMENT, (0, 0), None),
                },
            }
        }
    }

    /// Leaves `note` in the lifeline, where every peer can peek at it, and then stops listening.
    pub(crate) fn close(self, note: u64) {
        let _ = net::send(&self.held_end, &note.to_le_bytes(), SendFlags::NOSIGNAL);
        let _ = net::shutdown(&self.socket, Shutdown::Both);
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
