//! A descriptor that says when messages have arrived, for programs with an event loop.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, SyncSender},
    },
    thread::JoinHandle,
};

use farside_msg::{Endpoint, Wait};
use farside_os::{poll::Event, thread};

use super::Task;
use crate::{Error, Result};

/// A thread that waits for one arrival each time that the task has emptied its endpoint.
#[derive(Debug)]
pub(super) struct Readiness {
    pub(super) event: Arc<Event>,
    /// Needs no ordering: the thread looks at it again and again.
    stopping: Arc<AtomicBool>,
    watcher: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Readiness {
    fn start(endpoint: Arc<Endpoint>) -> Result<Self> {
        let event = Arc::new(Event::new().map_err(|cause| Error::os("create an event", cause))?);
        let (stopping, (orders, inbox)) = (Arc::<AtomicBool>::default(), mpsc::sync_channel(1));
        let body = {
            let (event, stopping) = (event.clone(), stopping.clone());
            move || {
                for () in inbox {
                    let wait = Wait::Unless(&|| stopping.load(Ordering::Relaxed));
                    // After an error the task's own receive will meet it too.
                    let _ = endpoint.await_message(wait);
                    event.raise();
                }
            }
        };
        let thread = thread::spawn("farside-ready", body);
        let thread = thread.map_err(|cause| Error::os("start a thread", cause))?;
        let readiness = Self { event, stopping, watcher: Some((orders, thread)) };
        readiness.watch();
        Ok(readiness)
    }

    pub(super) fn watch(&self) {
        // If the channel is full, the order is there already.
        let _ = self.watcher.as_ref().map(|(orders, _)| orders.try_send(()));
    }
}

impl Drop for Readiness {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        if let Some((orders, thread)) = self.watcher.take() {
            drop(orders);
            let _ = thread.join();
        }
    }
}

impl Task {
    /// A descriptor for `poll`. It becomes readable when something has arrived since the last
    /// receive or probe, so receive until nothing is left before waiting on it. Do not read it.
    ///
    /// From the first call on, every receive costs a system call.
    pub fn readiness(&mut self) -> Result<BorrowedFd<'_>> {
        let readiness = match self.readiness.take() {
            Some(readiness) => readiness,
            None => Readiness::start(self.endpoint.clone())?,
        };
        Ok(self.readiness.insert(readiness).event.as_fd())
    }
}
