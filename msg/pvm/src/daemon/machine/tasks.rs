//! The life of a task, as the first host's daemon sees it.
//!
//! A task lasts while the process that was spawned for it runs, or a process is enrolled as it.
//! The two differ when a script starts the program.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    mem,
    rc::Rc,
    time::{Duration, Instant},
};

use serde_bytes::ByteBuf;

use super::{
    Machine,
    clients::{Caller, ClientId},
    groups::Departure,
    wait_contexts::{Part, WaitContextId},
};
use crate::{
    Buffer, Error, Result, Sink, TaskInfo, Tid,
    daemon::protocol::Action,
    protocol::{Inherited, Lookup, News, Welcome},
};

/// How long after a spawn a sender waits for the task to enrol, before it parks its messages.
const GRACE: Duration = Duration::from_millis(250);
/// The most bytes that are kept for one task that has not enrolled.
const MAX_PARKED: usize = 1 << 30;

#[derive(Debug)]
pub(super) struct TaskEntry {
    pub(super) inherited: Inherited,
    pub(super) program: OsString,
    pub(super) siblings: Rc<[Tid]>,
    /// The spawn that it is part of.
    pub(super) wait_context: Option<WaitContextId>,
    pub(super) survives_reset: bool,
    pub(super) process: Option<Process>,
    /// Who is to be told of its end.
    pub(super) watchers: Vec<Sink>,
    /// Its parent, if that waits for its process to end.
    pub(super) awaiting_exit: Option<Caller>,
    /// It has not replied to the last ping.
    pub(super) awaits_pong: bool,
    /// The cost of the daemon's messages to it for which it has returned no credit.
    pub(super) uncredited: usize,
    member: Option<Member>,
    stage: Stage,
    /// Tasks on other hosts that it has looked for, or that have looked for it.
    remote_peers: BTreeSet<Tid>,
}

/// The process that is spawned for a task.
#[derive(Debug)]
pub(super) enum Process {
    Ordered { spawner: Tid, part: Part },
    Running { pid: u32 },
}

#[derive(Clone, Copy, Debug)]
struct Member {
    client: ClientId,
    pid: u32,
}

#[derive(Debug)]
enum Stage {
    Starting { parked: Vec<Buffer>, bytes: usize, senders: Vec<Caller>, until: Option<Instant> },
    Enrolled { address: ByteBuf },
    Left,
}

impl TaskEntry {
    pub(super) fn new(inherited: Inherited, program: OsString) -> Self {
        let until = Some(Instant::now() + GRACE);
        Self {
            inherited,
            program,
            siblings: Rc::default(),
            wait_context: None,
            survives_reset: false,
            process: None,
            watchers: Vec::new(),
            awaiting_exit: None,
            awaits_pong: false,
            uncredited: 0,
            member: None,
            stage: Stage::Starting { parked: Vec::new(), bytes: 0, senders: Vec::new(), until },
            remote_peers: BTreeSet::new(),
        }
    }

    pub(super) fn start(&mut self, pid: u32) {
        self.process = Some(Process::Running { pid });
        if let Stage::Starting { until, .. } = &mut self.stage {
            *until = Some(Instant::now() + GRACE);
        }
    }

    pub(super) fn signal(&self, tid: Tid, signal: i32) -> (Tid, Action) {
        let client = self.member.map(|member| member.client.number);
        (tid.host(), Action::Signal { tid, client, signal })
    }

    /// `None` until it has a process.
    pub(super) fn describe(&self, tid: Tid) -> Option<TaskInfo> {
        let pid = match (self.member, &self.process) {
            (Some(Member { pid, .. }), _) | (_, &Some(Process::Running { pid })) => pid,
            _ => return None,
        };
        Some(TaskInfo {
            tid,
            parent: self.inherited.parent.tid().ok(),
            pid,
            program: self.program.clone(),
            enrolled: matches!(self.stage, Stage::Enrolled { .. }),
            survives_reset: self.survives_reset,
        })
    }

    /// Its connection, once that takes news.
    pub(super) fn listener(&self) -> Option<ClientId> {
        self.member.filter(|_| matches!(self.stage, Stage::Enrolled { .. })).map(|it| it.client)
    }
}

impl Machine {
    pub(super) fn new_tid(&mut self, host: Tid) -> Result<Tid> {
        // Output can outlast its task.
        let is_taken = |tid| self.tasks.contains_key(&tid) || self.outputs.contains_key(&tid);
        let numbers = &mut self.hosts.get_mut(&host).ok_or(Error::NoHost)?.tids;
        numbers.next(host, |raw| is_taken(Tid::from_raw(raw))).map(Tid::from_raw)
    }

    pub(super) fn welcome(
        &mut self,
        (client, pid): (ClientId, u32),
        claim: Option<Tid>,
    ) -> Result<Welcome> {
        if self.clients.tasks.contains_key(&client) {
            return Err(Error::BadParam);
        }
        let is_unclaimed = |entry: &TaskEntry| {
            entry.member.is_none()
                && matches!(entry.process, Some(Process::Running { .. }))
                && matches!(entry.stage, Stage::Starting { .. })
        };
        let claim = claim.filter(|tid| tid.host() == client.host);
        let tid = match claim.filter(|tid| self.tasks.get(tid).is_some_and(is_unclaimed)) {
            Some(tid) => tid,
            None => self.new_tid(client.host)?,
        };
        let by_hand = || TaskEntry {
            siblings: [tid].into(),
            ..TaskEntry::new(Inherited::default(), "".into())
        };
        let entry = self.tasks.entry(tid).or_insert_with(by_hand);
        entry.member = Some(Member { client, pid });
        self.clients.tasks.insert(client, tid);
        Ok(Welcome {
            key: self.config.key.clone(),
            tid,
            inherited: entry.inherited,
            timeout: self.config.peer_timeout,
            has_ipv6: self.hosts.get(&client.host).is_some_and(|host| host.has_ipv6),
            is_networked: self.network.is_some(),
            ports: self.config.ports.clone(),
        })
    }

    /// Moves a task on from its start, and gives the messages that were parked for it.
    fn advance(&mut self, tid: Tid, stage: Stage) -> Vec<Buffer> {
        let Some(entry) = self.tasks.get_mut(&tid) else { return Vec::new() };
        let Stage::Starting { parked, senders, .. } = mem::replace(&mut entry.stage, stage) else {
            return Vec::new();
        };
        senders.into_iter().for_each(|sender| self.locate(tid, false, sender));
        parked
    }

    pub(super) fn enrol(&mut self, tid: Tid, address: ByteBuf) -> Vec<Buffer> {
        self.advance(tid, Stage::Enrolled { address })
    }

    /// Tells `caller` where a task is, now or in a moment.
    pub(super) fn locate(&mut self, tid: Tid, waits: bool, caller: Caller) {
        let lookup = match self.tasks.get_mut(&tid).map(|entry| &mut entry.stage) {
            Some(Stage::Starting { senders, until: Some(until), .. }) if waits => {
                self.alarm = Some(self.alarm.map_or(*until, |alarm| alarm.min(*until)));
                return senders.push(caller);
            }
            Some(Stage::Starting { .. }) => Lookup::Starting,
            Some(Stage::Enrolled { address }) => Lookup::At {
                address: address.clone(),
                hosts: self.peer_addresses(caller.client.host, tid.host()),
            },
            Some(Stage::Left) | None => Lookup::Gone,
        };
        if let (Lookup::At { hosts: Some(_), .. }, Some(&asker)) =
            (&lookup, self.clients.tasks.get(&caller.client))
        {
            for (one, other) in [(asker, tid), (tid, asker)] {
                self.tasks.entry(one).and_modify(|entry| _ = entry.remote_peers.insert(other));
            }
        }
        self.clients.answer(caller, Ok(lookup));
    }

    /// Answers the senders that have waited long enough for a task to enrol.
    pub(super) fn end_grace(&mut self, now: Instant) {
        self.alarm = None;
        for entry in self.tasks.values_mut() {
            let Stage::Starting { senders, until, .. } = &mut entry.stage else { continue };
            if until.take_if(|until| *until <= now).is_some() {
                senders.drain(..).for_each(|to| self.clients.answer(to, Ok(Lookup::Starting)));
            }
            self.alarm = self.alarm.into_iter().chain(*until).min();
        }
    }

    /// Keeps a message if its task has yet to enrol, and returns whether it did.
    pub(super) fn park(&mut self, message: Buffer) -> Result<bool> {
        let stage = self.tasks.get_mut(&message.header().destination).map(|it| &mut it.stage);
        let Some(Stage::Starting { parked, bytes, .. }) = stage else { return Ok(false) };
        let total = *bytes + size_of::<Buffer>() + message.as_bytes().len();
        *bytes = Some(total).filter(|total| *total <= MAX_PARKED).ok_or(Error::OutOfRes)?;
        parked.push(message);
        Ok(true)
    }

    /// The enrolled process has left, hung up or ended.
    pub(super) fn lose_member(&mut self, tid: Tid, departure: Departure) {
        if let Some(member) = self.tasks.get_mut(&tid).and_then(|entry| entry.member.take()) {
            self.clients.close(member.client);
            self.credit(tid, usize::MAX);
            self.report_to_remote_peers(tid);
            self.advance(tid, Stage::Left);
            self.groups.remove_from_all(tid, departure, &mut self.clients);
            self.mailbox.forget(tid);
            self.contexts.retain(|_, owner| *owner != tid);
            self.forget_watcher(tid);
            self.remove_if_ended(tid);
        }
    }

    /// Spares the tasks on other hosts their time-out. It precedes any notice, so that no message
    /// of the task comes after that.
    fn report_to_remote_peers(&mut self, tid: Tid) {
        let Some(entry) = self.tasks.get_mut(&tid) else { return };
        let Stage::Enrolled { address } = &entry.stage else { return };
        let news = News::Lost(address.clone());
        for other in mem::take(&mut entry.remote_peers) {
            let Some(other) = self.tasks.get_mut(&other) else { continue };
            other.remote_peers.remove(&tid);
            other.listener().into_iter().for_each(|client| self.clients.tell(client, news.clone()));
        }
    }

    /// Keeps tasks on other hosts from giving up one that is stopped, frozen or in a debugger. To
    /// them its silence looks like a broken network, but it does not reply to its daemon either.
    pub(super) fn ping_tasks(&mut self) {
        let running = |entry: &TaskEntry| entry.listener().filter(|_| !entry.awaits_pong);
        for entry in self.tasks.values().filter(|entry| entry.awaits_pong) {
            let Stage::Enrolled { address } = &entry.stage else { continue };
            let news = News::Paused(address.clone());
            let others = entry.remote_peers.iter().filter_map(|tid| running(self.tasks.get(tid)?));
            others.for_each(|client| self.clients.tell(client, news.clone()));
        }
        for entry in self.tasks.values_mut().filter(|entry| !entry.remote_peers.is_empty()) {
            if let Some(client) = running(entry) {
                entry.awaits_pong = true;
                self.clients.tell(client, News::Ping);
            }
        }
    }

    pub(super) fn report_failure(&mut self, tid: Tid, reason: String) {
        let Some(entry) = self.tasks.get(&tid) else { return };
        let Ok(parent) = entry.inherited.parent.tid() else { return };
        let is_watched = entry.watchers.iter().any(|watcher| watcher.tid == parent);
        if let Some(client) = self.tasks.get(&parent).and_then(TaskEntry::listener) {
            self.clients.tell(client, News::Failed { tid, reason, is_watched });
        }
    }

    pub(super) fn lose_child(&mut self, tid: Tid) {
        if let Some(parent) = self.tasks.get_mut(&tid).and_then(|it| it.awaiting_exit.take()) {
            self.clients.answer(parent, Ok(()));
        }
        self.note_start(tid, Err(Error::HostFail));
        self.tasks.entry(tid).and_modify(|entry| entry.process = None);
        self.remove_if_ended(tid);
    }

    pub(super) fn remove_if_ended(&mut self, tid: Tid) {
        if self.tasks.get(&tid).is_some_and(|it| it.process.is_none() && it.member.is_none()) {
            self.advance(tid, Stage::Left);
            self.groups.stop_expecting(tid, &mut self.clients);
            for watcher in self.tasks.remove(&tid).into_iter().flat_map(|entry| entry.watchers) {
                self.post(watcher, &[tid.raw()], &[]);
            }
        }
    }
}
