//! Connecting to other nodes, within a time limit.
//!
//! SISCI implements no time-out for that but the infinite one. So each attempt runs on a thread of
//! its own, which is left behind if it takes too long, and releases whatever it gets later.

use std::sync::{Arc, mpsc};

use farside_os::thread;

use super::{
    handles::{Adapter, Descriptor},
    library::{self, Code},
};
use crate::{transport::driver::Miss, unpoisoned};

const NO_ANSWER: Miss = Miss::Unreachable("its adapter does not answer; check it with `dis_diag`");

/// Runs `attempt`, which connects a new descriptor to something on `node`.
pub(super) fn connect<T: Send + 'static>(
    adapter: &Arc<Adapter>,
    node: u32,
    attempt: impl FnOnce(Descriptor) -> Result<T, Code> + Send + 'static,
) -> Result<T, Miss> {
    let mut abandoned = unpoisoned(adapter.abandoned.lock());
    abandoned.retain(|(_, thread)| !thread.is_finished());
    // A node costs one wait and one thread, however many of its processes are tried.
    if abandoned.iter().any(|(other, _)| *other == node) {
        return Err(NO_ANSWER);
    }
    let descriptor = Descriptor::open(adapter)
        .map_err(|_| Miss::Unreachable("SISCI has no more descriptors; raise `ulimit -n`"))?;
    let (sender, outcome) = mpsc::channel();
    let thread = thread::spawn("farside-connect", move || _ = sender.send(attempt(descriptor)))
        .map_err(|_| Miss::Unreachable("no thread can be started to connect; raise `ulimit -u`"))?;
    let Ok(outcome) = outcome.recv_timeout(adapter.connect_timeout) else {
        abandoned.push((node, thread));
        library::abandon_call();
        return Err(NO_ANSWER);
    };
    let _ = thread.join();
    outcome.map_err(|code| match code {
        Code::NO_SUCH_SEGMENT => Miss::Gone,
        Code::NO_SPACE => Miss::Unreachable(
            "SISCI allows a host 828 connections, and none is left; use fewer ranks a host",
        ),
        _ => Miss::Unreachable("SISCI cannot connect to it; check the link and `ulimit -n`"),
    })
}
