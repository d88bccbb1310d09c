//! The tasks' connections as the first host sees them, and what is waiting to go to each local
//! daemon.

use std::collections::HashMap;

use farside_runtime::control::codec;
use serde::Serialize;

use crate::{
    Result, Tid,
    daemon::protocol::Action,
    protocol::{News, ToTask},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClientId {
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
    pub(super) actions: Vec<(Tid, Action)>,
}

impl Clients {
    pub(super) fn close(&mut self, id: ClientId) {
        self.tasks.remove(&id);
        self.actions.push((id.host, Action::Close(id.number)));
    }

    pub(super) fn answer<T: Serialize>(&mut self, caller: Caller, answer: Result<T>) {
        self.send(caller.client, &ToTask::answer(caller.serial, &answer));
    }

    pub(super) fn tell(&mut self, id: ClientId, news: News) {
        self.send(id, &ToTask::News(news));
    }

    pub(super) fn tell_all(&mut self, news: &News) {
        for id in self.tasks.keys().copied().collect::<Vec<_>>() {
            self.tell(id, news.clone());
        }
    }

    fn send(&mut self, id: ClientId, message: &ToTask) {
        let frame = codec::frame(message).into();
        self.actions.push((id.host, Action::Forward { client: id.number, frame }));
    }
}
