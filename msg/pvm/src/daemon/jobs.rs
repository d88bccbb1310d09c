//! Work that would hold up a daemon's one thread, such as trying addresses.

use std::{
    os::fd::OwnedFd,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
};

use rustix::event::{EventfdFlags, eventfd};

use super::poller::{Poller, Source};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Jobs<T> {
    /// Readable while there may be results.
    event: Arc<OwnedFd>,
    sender: Sender<T>,
    results: Receiver<T>,
}

impl<T: Send + 'static> Jobs<T> {
    pub(super) fn new(poller: &Poller) -> Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let event = event.map_err(|cause| Error::os("create an event", cause))?;
        poller.watch(&event, Source::Jobs)?;
        let (sender, results) = mpsc::channel();
        Ok(Self { event: event.into(), sender, results })
    }

    pub(super) fn start(&self, job: impl FnOnce() -> T + Send + 'static) -> Result<()> {
        let (event, sender) = (self.event.clone(), self.sender.clone());
        let body = move || {
            // Both fail only once the daemon has stopped caring.
            let _ = sender.send(job());
            let _ = rustix::io::write(&event, &1_u64.to_ne_bytes());
        };
        thread::Builder::new().spawn(body).map(drop).map_err(|it| Error::os("start a thread", it))
    }

    pub(super) fn take(&self) -> Vec<T> {
        let _ = rustix::io::read(&self.event, &mut [0; 8]);
        self.results.try_iter().collect()
    }
}
