//! Delivering what a node has sent before it goes.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use super::{
    Engine, Urgency,
    frame::Frame,
    link::{Link, SharedLink},
};
use crate::{Deadline, NodeId, unpoisoned};

/// How long a leaving node waits for peers that have everything but its goodbye. They may have
/// left too.
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(160);

impl Engine {
    /// Returns once each peer has all that was sent to it or is lost, or at the thread's deadline.
    pub(crate) fn say_goodbye(&self, note: u64) {
        self.drivers.iter().for_each(|driver| driver.retire());
        let loans = unpoisoned(self.loans.lock()).take();
        loans.iter().flatten().filter_map(Weak::upgrade).for_each(|loan| loan.close());
        // A peer that keeps asking for data must not keep this node here.
        Deadline::within(self.config.peer_timeout, || {
            let is_answered = || self.worker().links.iter().all(|link| link.replies.is_empty());
            let _ = self.wait_in_time(|| is_answered().then_some(()));
        });
        for link in self.deliver(|_| {}) {
            link.lock().has_undelivered = true;
        }
        Deadline::within(GOODBYE_TIMEOUT, || {
            self.deliver(|link| link.write(Frame::Goodbye(note)));
        });
    }

    /// Lets `write` add to every link, and waits until all that they hold by then has arrived.
    /// Returns those for which the deadline came first.
    fn deliver(&self, write: impl Fn(&mut Link)) -> Vec<Arc<SharedLink>> {
        let mut owed = Vec::new();
        let links = self.worker().links.to_vec();
        for shared in links {
            let mut link = shared.lock();
            // A peer that has only ever refused the link was sent nothing but a request to import.
            if link.peer.is_gone() || link.refusals > 0 && !link.stream.is_established() {
                continue;
            }
            write(&mut link);
            link.stream.acknowledge_now();
            owed.push((shared.clone(), link.stream.written_chunks()));
            self.send(link, Urgency::Now);
        }
        let _ = self.wait_in_time(|| {
            owed.retain(|(link, end)| {
                let link = link.lock();
                !link.peer.is_gone() && link.stream.delivered_chunks() < *end
            });
            owed.is_empty().then_some(())
        });
        owed.into_iter().map(|(link, _)| link).collect()
    }

    /// For a node that has left.
    pub(crate) fn disconnect(&self) {
        self.interfaces.for_each(|interface| interface.close());
    }

    pub(crate) fn undelivered(&self) -> Vec<NodeId> {
        let worker = self.worker();
        worker.links.iter().filter(|link| link.has_undelivered).map(|it| it.peer.node()).collect()
    }
}
