//! A request, from its start until the program has seen it end or has let go of it.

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
    is_polled: bool,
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
        Self { probe: probe.clone(), id, caller, ending: Ending::Failed, is_polled: false }
    }

    /// For [`Probe::waiting_for_any`].
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The probe that was told of it.
    pub fn probe(&self) -> &Arc<Probe> {
        &self.probe
    }

    /// It is a future that has a waker, so its end may wake a thread that seems to sleep for good.
    pub fn polled(&mut self) {
        if !std::mem::replace(&mut self.is_polled, true) {
            let RequestId { group, number } = self.id;
            let (awaited, site) = (Awaited::Request { number }, self.probe.site(self.caller));
            self.probe.log().futures.insert(number, Wait { group: group.0, awaited, site });
        }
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
        if self.is_polled {
            let mut log = self.probe.log();
            log.futures.remove(&number);
            log.resume();
        }
    }
}
