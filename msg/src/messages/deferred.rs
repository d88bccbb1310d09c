//! Ends of streams that could not be sent before a deadline.
//!
//! A writer that is finished or dropped cannot try again, and its reader would wait for ever. So a
//! thread sends the end, and later streams to that rank wait behind it.

use std::{
    collections::{BTreeMap, VecDeque},
    process,
    sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock},
    thread,
    time::Instant,
};

use farside_dsm::Deadline;
use farside_os::signal::with_signals_blocked;
use farside_runtime::join::before_leaving;

use crate::{Contact, Endpoint, Error, Result, unpoisoned};

/// A stream's last piece.
#[derive(Debug)]
pub(super) struct End {
    pub(super) tag: u64,
    pub(super) kind: u8,
    pub(super) data: Vec<u8>,
    /// The exit of the process tells the reader the same, so it need not wait for this.
    pub(super) is_broken: bool,
}

/// A contact is listed while it has a thread, which removes each end once that is sent.
type Queues = BTreeMap<Contact, VecDeque<Arc<End>>>;

static QUEUES: Mutex<Queues> = Mutex::new(BTreeMap::new());
static SENT: Condvar = Condvar::new();
/// The process that has the threads. A forked child does not.
static PROCESS: OnceLock<u32> = OnceLock::new();

fn queues() -> MutexGuard<'static, Queues> {
    unpoisoned(QUEUES.lock())
}

pub(super) fn defer(endpoint: &'static Endpoint, to: Contact, end: End) -> Result<()> {
    PROCESS.get_or_init(|| {
        before_leaving(wait_at_exit);
        process::id()
    });
    let mut queues = queues();
    if !queues.contains_key(&to) {
        let builder = thread::Builder::new().name("farside-stream".into());
        with_signals_blocked(|| builder.spawn(move || send_all(endpoint, to)))
            .map_err(Error::Thread)?;
    }
    queues.entry(to).or_default().push_back(end.into());
    Ok(())
}

fn send_all(endpoint: &Endpoint, to: Contact) {
    let mut all = queues();
    while let Some(end) = all.get(&to).and_then(VecDeque::front).cloned() {
        drop(all);
        // It fails only for a receiver that is gone or can take no messages.
        let _ = endpoint.send_urgent(to, end.tag, end.kind, &[&end.data], None);
        all = queues();
        all.get_mut(&to).and_then(VecDeque::pop_front);
        SENT.notify_all();
    }
    all.remove(&to);
}

/// Waits until no end is left for `to`, or for anyone.
pub(super) fn wait(to: Option<Contact>, deadline: Option<Instant>) -> Result<()> {
    wait_for(|contact, _| to.is_none_or(|to| to == contact), deadline)
}

fn wait_for(matters: impl Fn(Contact, &End) -> bool, deadline: Option<Instant>) -> Result<()> {
    let mut all = queues();
    while all.iter().any(|(to, ends)| ends.iter().any(|end| matters(*to, end))) {
        all = match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
            None => unpoisoned(SENT.wait(all)),
            Some(Some(left)) => unpoisoned(SENT.wait_timeout(all, left)).0,
            Some(None) => return Err(Error::TimedOut),
        };
    }
    Ok(())
}

fn wait_at_exit() {
    if PROCESS.get() == Some(&process::id()) {
        let _ = wait_for(|_, end| !end.is_broken, Deadline::current().map(|it| it.at));
    }
}
