//! The daemon's own messages to tasks, and who has asked for them.

use super::Machine;
use crate::{Buffer, Encoding, Header, Sink, Tid, protocol::News};

/// A request to hear of new hosts.
#[derive(Debug)]
pub(super) struct Subscription {
    sink: Sink,
    /// How many more times. `None` is without end.
    left: Option<u32>,
}

impl Machine {
    /// Sends integers, then bytes. Returns whether the task exists.
    pub(super) fn post(&mut self, to: Sink, numbers: &[i32], bytes: &[u8]) -> bool {
        let Sink { tid: destination, tag, context } = to;
        let mut message = Buffer::new(Encoding::Xdr);
        *message.header_mut() =
            Header { source: Tid::DAEMON, destination, tag, context, wait_id: 0 };
        if message.pack(numbers).and_then(|message| message.pack(bytes)).is_err() {
            return false;
        }
        match self.tasks.get_mut(&destination).and_then(|entry| Some((entry.listener()?, entry))) {
            Some((client, entry)) => {
                entry.uncredited += farside_msg::cost(message.as_bytes().len());
                self.clients.tell(client, News::Message(message));
                true
            }
            None => self.park(message).unwrap_or(false),
        }
    }

    /// Promises a notice of a task's or a host's end. Cancelling one sends it at once.
    pub(super) fn notify(&mut self, subject: Tid, watcher: Sink, cancel: bool) {
        let watchers = match self.tasks.get_mut(&subject) {
            Some(entry) => Some(&mut entry.watchers),
            None => self.hosts.get_mut(&subject).map(|host| &mut host.watchers),
        };
        let due = match watchers {
            Some(watchers) if cancel => watchers.extract_if(.., |old| *old == watcher).count(),
            Some(watchers) => return watchers.push(watcher),
            None => usize::from(!cancel),
        };
        for _ in 0..due {
            self.post(watcher, &[subject.raw()], &[]);
        }
    }

    /// Replaces the subscription that has the same task, tag and context. Cancelling one tells of
    /// no hosts.
    pub(super) fn subscribe(&mut self, sink: Sink, left: Option<u32>, cancel: bool) {
        let had_one = self.subscriptions.extract_if(.., |old| old.sink == sink).count() > 0;
        if cancel && had_one {
            self.post(sink, &[0], &[]);
        } else if !cancel && left != Some(0) {
            self.subscriptions.push(Subscription { sink, left });
        }
    }

    pub(super) fn announce_hosts(&mut self, hosts: &[Tid]) {
        if hosts.is_empty() {
            return;
        }
        let numbers: Vec<_> =
            [hosts.len() as i32].into_iter().chain(hosts.iter().map(|host| host.raw())).collect();
        for Subscription { sink, left } in std::mem::take(&mut self.subscriptions) {
            self.post(sink, &numbers, &[]);
            if left != Some(1) {
                self.subscriptions.push(Subscription { sink, left: left.map(|left| left - 1) });
            }
        }
    }

    pub(super) fn forget_watcher(&mut self, tid: Tid) {
        self.subscriptions.retain(|it| it.sink.tid != tid);
        self.hosts.values_mut().for_each(|host| host.watchers.retain(|it| it.tid != tid));
    }
}
