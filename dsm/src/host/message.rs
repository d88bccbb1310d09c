//! The datagrams that nodes on one host exchange, with their credentials and descriptors.

use std::{
    io::{IoSlice, IoSliceMut},
    mem::MaybeUninit,
    num::NonZeroU64,
    os::fd::{BorrowedFd, OwnedFd},
};

use bytemuck::{Pod, Zeroable};
use ring::hmac;
use rustix::{
    cmsg_space,
    io::Errno,
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrAny, SocketAddrUnix,
        SocketFlags, SocketType,
    },
};

use crate::{Key, NodeId};

/// What another process on this host needs to map a segment.
#[derive(Debug)]
pub(crate) struct SharedFile {
    pub(crate) file: OwnedFd,
    /// Where the segment's header starts.
    pub(crate) offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Wish(u64);

impl Wish {
    pub(super) const LIFELINE: Self = Self(1);
    pub(super) const SEGMENT: Self = Self(2);
    /// Has no answer: it only wakes the service thread.
    pub(super) const NUDGE: Self = Self(3);
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Request {
    pub(super) wish: Wish,
    pub(super) name: u64,
    /// Shows that the sender has the key, and is good for this one node only.
    pub(super) proof: [u8; 32],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Verdict(u64);

impl Verdict {
    pub(super) const GRANTED: Self = Self(1);
    pub(super) const NO_SUCH_SEGMENT: Self = Self(2);
    pub(super) const REFUSED: Self = Self(3);
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Answer {
    pub(super) verdict: Verdict,
    pub(super) len: u64,
    /// Where in the file the segment is.
    pub(super) offset: u64,
}

/// Signs and checks the right to ask one node's descriptor server.
#[derive(Debug)]
pub(super) struct Pass {
    key: hmac::Key,
    subject: Vec<u8>,
}

impl Pass {
    pub(super) fn new(node: NodeId, key: &Key) -> Self {
        let subject = [&b"farside door"[..], &node.0].concat();
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), subject }
    }

    pub(super) fn request(&self, wish: Wish, name: u64) -> Request {
        let proof = hmac::sign(&self.key, &self.subject);
        Request { wish, name, proof: std::array::from_fn(|at| proof.as_ref()[at]) }
    }

    pub(super) fn admits(&self, request: &Request) -> bool {
        hmac::verify(&self.key, &self.subject, &request.proof).is_ok()
    }
}

pub(super) fn fd_server_address(tag: NonZeroU64) -> Result<SocketAddrUnix, Errno> {
    SocketAddrUnix::new_abstract_name(format!("farside/{tag:x}").as_bytes())
}

/// A socket that learns who sent each datagram. It gets a name of its own when it connects.
pub(super) fn socket() -> Result<OwnedFd, Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
    net::sockopt::set_socket_passcred(&socket, true)?;
    Ok(socket)
}

pub(super) fn answer(
    socket: &OwnedFd,
    to: &SocketAddrAny,
    answer: Answer,
    file: Option<BorrowedFd<'_>>,
) -> Result<usize, Errno> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    let body = [IoSlice::new(bytemuck::bytes_of(&answer))];
    net::sendmsg_addr(socket, to, &body, &mut control, SendFlags::NOSIGNAL)
}

pub(super) struct Received<T> {
    /// `None` if it has the wrong size.
    pub(super) body: Option<T>,
    pub(super) from: Option<SocketAddrAny>,
    pub(super) same_user: bool,
    pub(super) file: Option<OwnedFd>,
    /// A descriptor was sent, but this process has no room for it.
    pub(super) file_dropped: bool,
}

pub(super) fn receive<T: Pod>(socket: &OwnedFd) -> Result<Received<T>, Errno> {
    let mut body = T::zeroed();
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmCredentials(1), ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(bytemuck::bytes_of_mut(&mut body))];
    let message = net::recvmsg(socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let whole = message.bytes == size_of::<T>() && !message.flags.contains(ReturnFlags::TRUNC);
    let mut received = Received {
        body: whole.then_some(body),
        from: message.address,
        same_user: false,
        file: None,
        file_dropped: message.flags.contains(ReturnFlags::CTRUNC),
    };
    for part in control.drain() {
        match part {
            RecvAncillaryMessage::ScmRights(mut files) => received.file = files.next(),
            RecvAncillaryMessage::ScmCredentials(sender) => {
                received.same_user = sender.uid == rustix::process::getuid();
            }
            _ => {}
        }
    }
    Ok(received)
}
