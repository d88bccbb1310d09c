//! Requests and futures, from their start until the program has seen them end or has let go of them.

use std::sync::Arc;

use super::{Awaited, Caller, Ending, MessageStep, Probe, Purpose, event::Wait};
use crate::Name;

/// Names a request in a wait.
#[derive(Clone, Copy, Debug)]
pub struct RequestId {
    pub(super) group: Name,
    pub(super) number: u64,
}

/// A request that the analyser knows of. Dropping it says that the request has failed, and leaking
/// it leaves the request to be reported.
#[derive(Debug)]
pub struct Started {
    probe: Arc<Probe>,
    id: RequestId,
    caller: Caller,
    ending: Ending,
    polled: Option<Polled>,
}

impl Started {
    /// Call it before the request can have any effect. `group` is its channel or its team.
    pub fn new(probe: &Arc<Probe>, group: Name, purpose: Purpose, caller: Caller) -> Self {
        let (number, site) = (probe.next_number(), probe.site(caller));
        let lets_others_go_on = matches!(purpose, Purpose::Collective { .. });
        probe.note_message(group, MessageStep::Start { number, purpose, site });
        if lets_others_go_on {
            probe.confirm();
        }
        let id = RequestId { group, number };
        Self { probe: probe.clone(), id, caller, ending: Ending::Failed, polled: None }
    }

    /// For [`Probe::waiting_for_any`].
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The probe that was told of it.
    pub fn probe(&self) -> &Arc<Probe> {
        &self.probe
    }

    /// It is a future, and has a waker from now on.
    pub fn polled(&mut self) {
        let RequestId { group, number } = self.id;
        let new = || Polled::new(&self.probe, group, Awaited::Request { number }, self.caller);
        self.polled.get_or_insert_with(new);
    }

    /// Says how it has ended.
    pub fn end(mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let RequestId { group, number } = self.id;
        self.probe.note_message(group, MessageStep::End { number, ending: self.ending });
    }
}

/// A future that has a waker, so it may wake a thread that seems to sleep for good. It counts as one
/// of its rank's waits until this is dropped.
#[derive(Debug)]
pub struct Polled {
    probe: Arc<Probe>,
    key: u64,
}

impl Polled {
    /// Call it before the future is given its waker.
    pub fn new(probe: &Arc<Probe>, group: Name, awaited: Awaited, caller: Caller) -> Self {
        let (key, site) = (probe.next_number(), probe.site(caller));
        probe.log().futures.insert(key, Wait { group: group.0, awaited, site });
        Self { probe: probe.clone(), key }
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        let mut log = self.probe.log();
        log.futures.remove(&self.key);
        log.resume();
    }
}
