//! A domain. Reading any of its queues or counters makes progress on all of its endpoints.

use std::{
    ffi::c_int,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::RwLock;

use crate::{
    endpoint::Endpoint,
    region::Regions,
    waiting::{Backoff, Sleepers},
};

/// How long a blocking call polls before it sleeps.
const POLLING: Duration = Duration::from_micros(200);

pub(crate) struct Domain {
    /// Those that are enabled.
    pub(crate) endpoints: RwLock<Vec<Arc<Endpoint>>>,
    pub(crate) regions: Arc<Regions>,
    pub(crate) backoff: Backoff,
    pub(crate) sleepers: Sleepers,
    /// That of the interface which the program has asked for.
    pub(crate) api_version: u32,
}

impl Domain {
    pub(crate) fn new(registration_mode: c_int, api_version: u32) -> Self {
        let (endpoints, backoff, sleepers) = Default::default();
        Self {
            endpoints,
            regions: Regions::new(registration_mode).into(),
            backoff,
            sleepers,
            api_version,
        }
    }

    /// Returns whether anything happened.
    #[inline]
    pub(crate) fn poll(&self) -> bool {
        self.endpoints.read().iter().fold(false, |happened, it| it.poll() | happened)
    }

    /// For a thread that is about to sleep.
    pub(crate) fn hand_over(&self) {
        self.endpoints.read().iter().for_each(|endpoint| endpoint.attendant.hand_over());
    }

    /// Makes progress until `ready` answers, or gives `None` after `timeout` milliseconds. A
    /// negative one never ends.
    pub(crate) fn wait<R>(
        &self,
        timeout: c_int,
        mut ready: impl FnMut() -> Option<R>,
    ) -> Option<R> {
        let began = Instant::now();
        let deadline = timeout.try_into().ok().map(|it| began + Duration::from_millis(it));
        loop {
            let (happened, answer, now) = (self.poll(), ready(), Instant::now());
            self.backoff.note_poll(happened || answer.is_some());
            if answer.is_some() || deadline.is_some_and(|deadline| now >= deadline) {
                return answer;
            } else if now >= began + POLLING {
                self.hand_over();
                return self.sleepers.sleep(deadline, ready);
            }
        }
    }

    /// Once it returns, nothing touches the region's memory.
    pub(crate) fn deregister(&self, key: u64) {
        if self.regions.remove(key) {
            self.endpoints.read().iter().for_each(|it| it.worker().release_region(key));
        }
    }
}
