//! Connected pairs of local sockets that keep the bounds of messages, and a set to poll them by.
//!
//! Unlike a [named socket](crate::local), whose queue holds ten datagrams from all its senders,
//! each direction has a buffer of its own.

use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    event::{Timespec, epoll},
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt},
};

use crate::fork::CloseOnFork;

/// Asked for each direction. The kernel doubles it, and by default allows no more.
pub const BUFFER_BYTES: usize = 208 << 10;

/// One end. No call on it waits, and a forked child gets no copy of it.
#[derive(Debug)]
pub struct Channel(CloseOnFork<OwnedFd>);

/// The other end is closed, and all that it sent has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed;

impl Channel {
    /// One end, and the descriptor from which another process makes the other.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (own, other) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        sockopt::set_socket_send_buffer_size(&own, BUFFER_BYTES)?;
        sockopt::set_socket_send_buffer_size(&other, BUFFER_BYTES)?;
        Ok((own.into(), other))
    }

    /// Sends a message that is not empty. It is lost if the buffer is full or the other end closed.
    pub fn send(&self, message: &[u8]) {
        let _ = net::send(&self.0, message, SendFlags::NOSIGNAL);
    }

    /// Reads the next message, if there is one, and gives its length.
    pub fn receive(&self, buffer: &mut [u8]) -> Result<Option<usize>, Closed> {
        loop {
            return match net::recv(&self.0, &mut *buffer, RecvFlags::empty()) {
                // The other end closed with messages unread. Its own are still to be had.
                Err(Errno::CONNRESET) => continue,
                Ok((0, _)) => Err(Closed),
                received => Ok(received.ok().map(|(len, _)| len)),
            };
        }
    }
}

impl From<OwnedFd> for Channel {
    fn from(end: OwnedFd) -> Self {
        Self(CloseOnFork::new(end))
    }
}

/// Watches channels. Its descriptor has input while any of them has, or is closed.
#[derive(Debug)]
pub struct ChannelSet(OwnedFd);

impl ChannelSet {
    /// An empty one.
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    /// Watches a channel, which [`ChannelSet::poll`] names by `key`.
    pub fn insert(&self, channel: &Channel, key: usize) -> io::Result<()> {
        let key = epoll::EventData::new_u64(key as u64);
        Ok(epoll::add(&self.0, &channel.0, key, epoll::EventFlags::IN)?)
    }

    /// Closing a channel does not do this while another process has a copy of it.
    pub fn remove(&self, channel: &Channel) {
        let _ = epoll::delete(&self.0, &channel.0);
    }

    /// Adds the keys of channels that have input. Calls take turns if there are very many.
    pub fn poll(&self, ready: &mut Vec<usize>) {
        let mut events = [MaybeUninit::uninit(); 64];
        if let Ok((events, _)) = epoll::wait(&self.0, &mut events, Some(&Timespec::default())) {
            ready.extend(events.iter().map(|event| event.data.u64() as usize));
        }
    }
}

impl AsFd for ChannelSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[test]
fn what_was_sent_before_a_close_is_still_read() {
    let (set, (own, other)) = (ChannelSet::new().unwrap(), Channel::pair().unwrap());
    let (other, mut buffer, mut ready) = (Channel::from(other), [0; 8], Vec::new());
    set.insert(&own, 7).unwrap();
    assert_eq!(own.receive(&mut buffer), Ok(None));
    own.send(b"unread");
    other.send(b"one");
    other.send(b"three");
    drop(other);
    set.poll(&mut ready);
    assert_eq!(ready, [7]);
    assert_eq!([(); 2].map(|()| own.receive(&mut buffer)), [Ok(Some(3)), Ok(Some(5))]);
    assert_ne!(own.receive(&mut buffer).map(|len| len.is_some()), Ok(true));
}
