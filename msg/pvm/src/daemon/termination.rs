//! The end of a daemon's process: the signals that ask for it, and the children that share it.

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::OnceLock,
};

use rustix::{
    event::{EventfdFlags, eventfd},
    io::Errno,
    process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal},
};

use crate::{Error, Result};

static EVENT: OnceLock<OwnedFd> = OnceLock::new();

/// Gives a descriptor that `SIGTERM` and `SIGINT` make readable, and ignores `SIGPIPE`.
///
/// Handlers, unlike a mask for a signalfd, are not passed on to spawned programs.
pub(super) fn catch() -> Result<BorrowedFd<'static>> {
    let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
    let event = event.map_err(|cause| Error::os("create an event", cause))?;
    let event = EVENT.get_or_init(|| event);
    for signal in [libc::SIGTERM, libc::SIGINT] {
        // SAFETY: the handler makes one load and one system call, both safe in a handler.
        unsafe { libc::signal(signal, note as extern "C" fn(_) as libc::sighandler_t) };
    }
    // SAFETY: it installs no code. `Command` gives children the default again.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    Ok(event.as_fd())
}

/// Has the kernel signal the command's process when the thread that starts it is gone.
pub(super) fn tie(command: &mut Command, signal: Signal) {
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(signal))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: it makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(arm) };
}

/// Has the kernel kill a process, or a whole group, if this process dies before dropping it.
///
/// [`tie`] reaches only a child, and not what that child starts. This is a pipe with both ends set
/// for signal-driven I/O: whichever end is closed first, the other signals its owner.
#[derive(Debug)]
pub(super) struct KillSwitch([OwnedFd; 2]);

impl KillSwitch {
    pub(super) fn for_process(process: Pid) -> io::Result<Self> {
        Self::new(process.as_raw_pid())
    }

    pub(super) fn for_group(leader: Pid) -> io::Result<Self> {
        Self::new(-leader.as_raw_pid())
    }

    fn new(owner: i32) -> io::Result<Self> {
        /// From `asm-generic/fcntl.h`.
        const F_SETSIG: i32 = 10;
        let (reader, writer) = io::pipe()?;
        let switch = Self([reader.into(), writer.into()]);
        switch.set(F_SETSIG, libc::SIGKILL)?;
        switch.set(libc::F_SETOWN, owner)?;
        switch.set(libc::F_SETFL, libc::O_ASYNC).map(|()| switch)
    }

    fn set(&self, command: i32, value: i32) -> io::Result<()> {
        // SAFETY: the descriptors are open, and each command in this file takes an integer.
        let set = |end: &OwnedFd| unsafe { libc::fcntl(end.as_raw_fd(), command, value) } == 0;
        if self.0.iter().all(set) { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

impl Drop for KillSwitch {
    fn drop(&mut self) {
        // Clearing flags cannot fail.
        let _ = self.set(libc::F_SETFL, 0);
    }
}

extern "C" fn note(_: libc::c_int) {
    if let Some(event) = EVENT.get() {
        let _ = rustix::io::write(event, &1_u64.to_ne_bytes());
    }
}
