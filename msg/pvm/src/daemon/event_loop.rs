//! What a daemon's one thread waits for.

use farside_os::{
    daemon,
    poll::{self, Interest, Watched},
    signal::{Signal, Signals},
    system::DescriptorLimit,
};

use crate::{Error, Result, Tid};

pub(super) type Poller = poll::Poller<Source>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Listener,
    Termination,
    /// A background thread has a result.
    Background,
    Client(u32),
    /// The process that the daemon started for a task has ended.
    Child(Tid),
    /// A client's process has ended.
    Member(u32),
    Output(Tid),
    /// The connection to that host's daemon, or its remote shell's error output.
    Host(Tid),
}

pub(super) fn cannot_watch(cause: std::io::Error) -> Error {
    Error::os("watch a descriptor", cause)
}

/// Makes this process ready to be a daemon, and returns the signals that end it.
pub(super) fn prepare_process(poller: &Poller) -> Result<Watched<Signals>> {
    // With the usual soft limit there is room for about 300 tasks.
    let _ = DescriptorLimit::raise_to(u64::MAX);
    daemon::ignore_broken_pipes();
    let signals = Signals::catch(&[Signal::TERM, Signal::INT]);
    let watched = signals.and_then(|it| poller.watch(it, Source::Termination, Interest::Read));
    watched.map_err(|cause| Error::os("catch signals", cause))
}
