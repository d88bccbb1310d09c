//! Learning at once that a process on this host is gone, and how.
//!
//! A lifeline is one end of a socket pair whose other end only that process holds. It becomes
//! readable when the process leaves a note in it, and hangs up when the process dies. Unlike a
//! pidfd, it tells those two apart and works across PID namespaces.

use std::{
    io::{self, ErrorKind},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::event::{Timespec, epoll};

use crate::{fd, fork::CloseOnFork};

/// This process's own. Others watch a copy of its descriptor.
#[derive(Debug)]
pub struct Lifeline {
    held: CloseOnFork<UnixStream>,
    lent: UnixStream,
}

impl Lifeline {
    /// It lasts until it is dropped or the process dies.
    pub fn new() -> io::Result<Self> {
        UnixStream::pair().map(|(held, lent)| Self { held: CloseOnFork::new(held), lent })
    }

    /// Leaves a note for all that watch it, now or later.
    pub fn leave(&self, note: u64) {
        let _ = fd::write(&self.held, &note.to_le_bytes());
    }
}

impl AsFd for Lifeline {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lent.as_fd()
    }
}

/// How a lifeline has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// With this note.
    Left(u64),
    /// Without one.
    Died,
}

/// Watches lifelines. Its descriptor has input while any of them has ended.
#[derive(Debug)]
pub struct Watcher(OwnedFd);

impl Watcher {
    /// One that watches none yet.
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    /// Watches a lifeline, which must stay open until [`Watcher::take_end`] gives its end.
    pub fn watch(&self, lifeline: &OwnedFd) -> io::Result<()> {
        Ok(epoll::add(&self.0, lifeline, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?)
    }

    /// Whether any may have ended. It costs one call, however many there are.
    pub fn has_news(&self) -> bool {
        let (mut event, now) = ([MaybeUninit::uninit()], Timespec::default());
        !epoll::wait(&self.0, &mut event, Some(&now)).is_ok_and(|(events, _)| events.is_empty())
    }

    /// How a lifeline has ended, if it has. It is then watched no more.
    pub fn take_end(&self, lifeline: &OwnedFd) -> Option<End> {
        let mut note = [0; 8];
        let end = match fd::peek(lifeline, &mut note).map_err(|cause| cause.kind()) {
            Ok(8) => End::Left(u64::from_le_bytes(note)),
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => return None,
            _ => End::Died,
        };
        // Other processes have the same open file, so closing it would not unregister it.
        let _ = epoll::delete(&self.0, lifeline);
        Some(end)
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
