//! Work that would hold up a daemon's one thread, such as trying addresses.

use std::sync::{
    Arc,
    mpsc::{self, Receiver, Sender},
};

use farside_os::{
    poll::{Event, Interest, Watched},
    thread,
};

use crate::{
    Error, Result,
    daemon::event_loop::{Poller, Source, cannot_watch},
};

#[derive(Debug)]
pub(super) struct Background<T> {
    /// Raised while there may be results.
    event: Watched<Arc<Event>>,
    sender: Sender<T>,
    results: Receiver<T>,
}

impl<T: Send + 'static> Background<T> {
    pub(super) fn new(poller: &Poller) -> Result<Self> {
        let watch = |event| poller.watch(Arc::new(event), Source::Background, Interest::Read);
        let (sender, results) = mpsc::channel();
        Ok(Self { event: Event::new().and_then(watch).map_err(cannot_watch)?, sender, results })
    }

    pub(super) fn start(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<()> {
        let (event, sender) = (self.event.clone(), self.sender.clone());
        // The send fails only once the daemon has ended.
        let body = move || sender.send(work()).map(|()| event.raise());
        thread::spawn("pvmd", body).map(drop).map_err(|it| Error::os("start a thread", it))
    }

    pub(super) fn take(&self) -> Vec<T> {
        self.event.clear();
        self.results.try_iter().collect()
    }
}
