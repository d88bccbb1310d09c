//! The tasks' connections as the first host sees them, and what is waiting to go to each local
//! daemon.

use std::collections::HashMap;

use super::dialogue::Duty;
use crate::{
    Result, Tid,
    protocol::News,
    wire::{self, NEWS, Wire},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ClientId {
    pub(super) host: Tid,
    pub(super) number: u32,
}

/// A request that is owed an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Caller {
    pub(super) client: ClientId,
    pub(super) serial: u64,
}

#[derive(Debug, Default)]
pub(super) struct Clients {
    /// Those that have been welcomed.
    pub(super) tasks: HashMap<ClientId, Tid>,
    /// Each with its host.
    pub(super) duties: Vec<(Tid, Duty)>,
}

impl Clients {
    pub(super) fn close(&mut self, id: ClientId) {
        self.tasks.remove(&id);
        self.duties.push((id.host, Duty::Close(id.number)));
    }

    pub(super) fn answer<T: Wire>(&mut self, caller: Caller, answer: Result<T>) {
        self.send(caller.client, caller.serial, &answer);
    }

    pub(super) fn tell(&mut self, id: ClientId, news: &News) {
        self.send(id, NEWS, news);
    }

    pub(super) fn tell_all(&mut self, news: &News) {
        for id in self.tasks.keys().copied().collect::<Vec<_>>() {
            self.tell(id, news);
        }
    }

    fn send(&mut self, id: ClientId, serial: u64, body: &impl Wire) {
        self.duties.push((id.host, Duty::Pass(id.number, serial, wire::to_bytes(body))));
    }
}
