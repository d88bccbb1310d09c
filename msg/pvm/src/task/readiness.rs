//! A descriptor that says when messages have arrived, for programs with an event loop.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, SyncSender},
    },
    thread::{self, JoinHandle},
};

use farside_dsm::with_signals_blocked;
use rustix::event::{EventfdFlags, eventfd};

use super::Task;
use crate::{Error, Result};
use farside_msg::{Choice, Endpoint, Wait};

/// A thread that waits for one arrival each time that the task has emptied its endpoint.
#[derive(Debug)]
pub(super) struct Readiness {
    event: Arc<OwnedFd>,
    /// Needs no ordering: the thread looks at it again and again.
    stopping: Arc<AtomicBool>,
    watcher: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Readiness {
    fn start(endpoint: Arc<Endpoint>) -> Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let event = Arc::new(event.map_err(|cause| Error::os("create an event", cause))?);
        let (stopping, (orders, inbox)) = (Arc::<AtomicBool>::default(), mpsc::sync_channel(1));
        let body = {
            let (event, stopping) = (event.clone(), stopping.clone());
            move || {
                for () in inbox {
                    let wait = Wait::Unless(&|| stopping.load(Ordering::Relaxed));
                    // After an error the task's own receive will meet it too.
                    let _ = endpoint.receive(None, |_| Choice::Leave, &mut [][..], wait);
                    let _ = rustix::io::write(&event, &1_u64.to_ne_bytes());
                }
            }
        };
        let builder = thread::Builder::new().name("farside-ready".into());
        let thread = with_signals_blocked(|| builder.spawn(body));
        let thread = thread.map_err(|cause| Error::os("start a thread", cause))?;
        let readiness = Self { event, stopping, watcher: Some((orders, thread)) };
        readiness.watch();
        Ok(readiness)
    }

    pub(super) fn clear(&self) {
        let _ = rustix::io::read(&self.event, &mut [0; 8]);
    }

    pub(super) fn raise(&self) {
        let _ = rustix::io::write(&self.event, &1_u64.to_ne_bytes());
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
    /// From the first call on, every receive costs a system call. [Example](Self::probe).
    pub fn readiness(&mut self) -> Result<BorrowedFd<'_>> {
        let readiness = match self.readiness.take() {
            Some(readiness) => readiness,
            None => Readiness::start(self.endpoint.clone())?,
        };
        Ok(self.readiness.insert(readiness).event.as_fd())
    }
}
