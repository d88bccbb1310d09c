//! Waiting for any of the daemon's descriptors.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

use rustix::event::{
    PollFd, PollFlags, Timespec,
    epoll::{self, EventData, EventFlags},
    poll,
};

use crate::{Error, Result, Tid};

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Listener,
    Termination,
    Jobs,
    Client(u32),
    /// The process that the daemon started for a task has ended.
    Child(Tid),
    /// A client's process has ended.
    Member(u32),
    Output(Tid),
    /// The connection to that host's daemon.
    Host(Tid),
    /// The error output of that host's remote shell.
    Complaint(Tid),
}

impl Source {
    fn to_word(self) -> u64 {
        let (kind, id) = match self {
            Self::Listener => (0, 0),
            Self::Termination => (1, 0),
            Self::Client(id) => (2, id),
            Self::Child(tid) => (3, tid.raw() as u32),
            Self::Member(id) => (4, id),
            Self::Output(tid) => (5, tid.raw() as u32),
            Self::Host(tid) => (6, tid.raw() as u32),
            Self::Complaint(tid) => (7, tid.raw() as u32),
            Self::Jobs => (8, 0),
        };
        kind << 32 | u64::from(id)
    }

    fn from_word(word: u64) -> Self {
        let tid = Tid::from_raw(word as i32);
        match word >> 32 {
            0 => Self::Listener,
            1 => Self::Termination,
            2 => Self::Client(word as u32),
            3 => Self::Child(tid),
            4 => Self::Member(word as u32),
            5 => Self::Output(tid),
            6 => Self::Host(tid),
            7 => Self::Complaint(tid),
            _ => Self::Jobs,
        }
    }

    fn flags(self) -> EventFlags {
        match self {
            Self::Client(_) | Self::Host(_) => EventFlags::IN | EventFlags::OUT | EventFlags::ET,
            // Level-triggered, a listener would spin while descriptors have run out.
            Self::Listener | Self::Complaint(_) | Self::Termination => {
                EventFlags::IN | EventFlags::ET
            }
            _ => EventFlags::IN,
        }
    }
}

#[derive(Debug)]
pub(super) struct Poller(OwnedFd);

impl Poller {
    pub(super) fn new() -> Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC).map(Self).map_err(cannot_watch)
    }

    /// Closing the descriptor ends the watch.
    pub(super) fn watch(&self, fd: impl AsFd, source: Source) -> Result<()> {
        let data = EventData::new_u64(source.to_word());
        epoll::add(&self.0, fd, data, source.flags()).map_err(cannot_watch)
    }

    /// Stops reports of a descriptor until [`Poller::remind`]. A hang-up cannot be masked, so that
    /// is reported once.
    pub(super) fn mute(&self, fd: impl AsFd, source: Source) {
        // It cannot fail for one that is watched.
        let _ =
            epoll::modify(&self.0, fd, EventData::new_u64(source.to_word()), EventFlags::ONESHOT);
    }

    /// Has a descriptor that was not read to its end reported again.
    pub(super) fn remind(&self, fd: impl AsFd, source: Source) {
        // It cannot fail for one that is watched.
        let _ = epoll::modify(&self.0, fd, EventData::new_u64(source.to_word()), source.flags());
    }

    pub(super) fn wait(&self, limit: Option<Duration>) -> Vec<Source> {
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let mut events = [MaybeUninit::uninit(); 64];
        let Ok((events, _)) = epoll::wait(&self.0, &mut events, limit.as_ref()) else {
            return Vec::new();
        };
        events.iter().map(|event| Source::from_word(event.data.u64())).collect()
    }
}

/// Waits until a descriptor is readable, as that of a process is once it has ended.
pub(super) fn await_input(fd: impl AsFd, deadline: Instant) {
    let left = || Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
    while poll(&mut [PollFd::new(&fd, PollFlags::IN)], left().as_ref())
        == Err(rustix::io::Errno::INTR)
    {}
}

fn cannot_watch(cause: rustix::io::Errno) -> Error {
    Error::os("watch a descriptor", cause)
}
