//! What a daemon does on its own host: it holds tasks' connections and processes.
//!
//! A local daemon decides nothing. It reports [`Event`]s to the first host's machine and does that
//! machine's [`Duty`]s in order, by a call on the first host and through a connection on the others.

mod children;

use std::{
    collections::{HashMap, VecDeque},
    io::PipeReader,
    os::{
        fd::{AsRawFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::net::UnixListener,
    },
    ptr,
    rc::Rc,
    time::SystemTime,
};

use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};

use self::children::Child;
use super::{
    Settings,
    dialogue::{Duty, Event},
    line::Line,
    poller::{Poller, Source},
    termination::KillSwitch,
};
use crate::{
    Error, Result, Tid,
    protocol::Request,
    site::{self, Site},
    wire::{self, MAX_REQUEST},
};

/// A client that is this many bytes behind is dropped. Output is throttled long before.
const MAX_UNREAD: usize = 1 << 30;

#[derive(Debug)]
pub(super) struct LocalDaemon {
    pub(super) site: Site,
    pub(super) settings: Settings,
    pub(super) duties: VecDeque<Duty>,
    pub(super) events: VecDeque<Event>,
    /// Whether the kernel is to kill the tasks that it spawned if the daemon is killed.
    pub(super) takes_tasks_along: bool,
    /// It has done [`Duty::End`].
    pub(super) is_ending: bool,
    poller: Rc<Poller>,
    listener: UnixListener,
    connections: HashMap<u32, Connection>,
    admitted: u32,
    children: HashMap<Tid, Child>,
    outputs: HashMap<Tid, PipeReader>,
    /// Processes that were asked to end. Each may have closed its connection since.
    doomed: Vec<Rc<OwnedFd>>,
}

#[derive(Debug)]
struct Connection {
    line: Line,
    pid: Pid,
    /// A child's own, if it is one. `None` if descriptors ran out.
    process: Option<Rc<OwnedFd>>,
    /// Until then it is no task, and tries the next daemon if this one ends.
    is_answered: bool,
    /// For a program that a spawned script started, which may have left the script's group.
    kill_switch: Option<KillSwitch>,
}

impl LocalDaemon {
    pub(super) fn new(
        site: Site,
        listener: UnixListener,
        settings: Settings,
        poller: Rc<Poller>,
    ) -> Self {
        let (duties, events, connections, children, outputs, doomed) = Default::default();
        Self {
            site,
            settings,
            duties,
            events,
            takes_tasks_along: false,
            is_ending: false,
            poller,
            listener,
            connections,
            admitted: 0,
            children,
            outputs,
            doomed,
        }
    }

    /// Starts to take tasks. Those that came earlier have waited.
    pub(super) fn open(&self) -> Result<()> {
        self.listener
            .set_nonblocking(true)
            .map_err(|cause| Error::os("listen for tasks", cause))?;
        self.poller.watch(&self.listener, Source::Listener)
    }

    pub(super) fn address(&self) -> String {
        let address = self.listener.local_addr().ok();
        let name = address.as_ref().and_then(|address| address.as_abstract_name());
        format!("@{}", String::from_utf8_lossy(name.unwrap_or_default()))
    }

    pub(super) fn has_connections(&self) -> bool {
        !self.connections.is_empty()
    }

    /// Deals with a descriptor that is ready, if it is one of the local daemon's.
    pub(super) fn attend(&mut self, source: Source) {
        match source {
            Source::Listener => self.admit(),
            Source::Client(client) => self.listen_to(client),
            Source::Member(client) => self.hang_up(client),
            Source::Output(tid) => self.read_output(tid),
            Source::Child(tid) => {
                self.reap(tid);
                // Somebody may be waiting for the descriptors that this has freed.
                self.admit();
            }
            _ => {}
        }
    }

    /// Does its duties, but starts only one process, so that heartbeats go on during a long spawn.
    pub(super) fn work(&mut self) {
        while let Some(duty) = self.duties.pop_front() {
            match duty {
                Duty::Pass(client, serial, body) => self.pass(client, serial, &body),
                Duty::Close(client) => drop(self.connections.remove(&client)),
                Duty::Signal(tid, client, signal) => self.signal(tid, client, signal),
                Duty::End(spared) => self.end(spared),
                Duty::Throttle(tid, is_paused) => self.throttle_output(tid, is_paused),
                Duty::Clock => {
                    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                    self.events.push_back(Event::Time(now.as_micros() as u64));
                }
                Duty::Spawn(mut tids, order) => {
                    let Some(tid) = tids.pop().filter(|_| !self.is_ending) else { continue };
                    let pid = self.spawn(tid, &order);
                    self.events.push_back(Event::Started(tid, pid));
                    return self.duties.push_front(Duty::Spawn(tids, order));
                }
            }
        }
    }

    /// Sends `SIGTERM` to the processes of all tasks but one.
    pub(super) fn end(&mut self, spared: Option<u32>) {
        if std::mem::replace(&mut self.is_ending, true) {
            return;
        }
        let children = self.children.values().map(|child| (child.pid(), child.process.clone()));
        let members = self.connections.values().filter(|it| it.is_answered);
        let members = members.filter_map(|it| Some((it.pid, it.process.clone()?)));
        let mut processes: HashMap<_, _> = children.chain(members).collect();
        if let Some(spared) = spared.and_then(|client| self.connections.get(&client)) {
            // A signal handler halts through a second connection, and its process ends with the rest.
            if self.connections.values().filter(|it| it.pid == spared.pid).count() == 1 {
                processes.remove(&spared.pid);
            }
        }
        self.doomed = processes.into_values().collect();
        self.doomed.iter().for_each(|process| send(process, Signal::TERM));
        if !self.takes_tasks_along {
            // Nobody finishes them off, and the poller would report a dead one for ever.
            self.doomed.clear();
        }
    }

    /// Gives the processes that [`LocalDaemon::end`] signalled until `deadline`, and then kills
    /// them.
    pub(super) fn finish_off(&mut self, deadline: std::time::Instant) {
        // A task that handles the signal must not wait for an answer.
        self.connections.clear();
        for process in std::mem::take(&mut self.doomed) {
            super::poller::await_input(&process, deadline);
            send(&process, Signal::KILL);
        }
        // The one that halted the machine has as long. A script's program goes with its group.
        for child in self.children.values_mut() {
            super::poller::await_input(&child.process, deadline);
            let _ = kill_process_group(child.pid(), Signal::KILL);
            child.reap_if_ended();
        }
    }

    fn admit(&mut self) {
        while !self.is_ending
            && let Ok((stream, _)) = self.listener.accept()
        {
            let Some(pid) = site::own_peer(&stream).and_then(|peer| Pid::from_raw(peer.pid)) else {
                continue;
            };
            self.admitted = self.admitted.wrapping_add(1);
            let client = self.admitted;
            if let Ok(line) = Line::open(stream.into(), None, Source::Client(client), &self.poller)
            {
                let process = self.watch_member(client, pid);
                self.connections.insert(
                    client,
                    Connection { line, pid, process, is_answered: false, kill_switch: None },
                );
            }
        }
    }

    /// The connection alone would not show the end of a process that has forked.
    fn watch_member(&self, client: u32, pid: Pid) -> Option<Rc<OwnedFd>> {
        if let Some(child) = self.children.values().find(|child| child.pid() == pid) {
            return Some(child.process.clone());
        }
        let process = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        self.poller.watch(&process, Source::Member(client)).ok().map(|()| process.into())
    }

    fn listen_to(&mut self, client: u32) {
        let Some(connection) = self.connections.get_mut(&client) else { return };
        connection.line.exchange(&self.poller);
        let requests = connection.line.frames(MAX_REQUEST);
        let (pid, mut is_watched) =
            (connection.pid.as_raw_pid() as u32, connection.process.is_some());
        if connection.line.is_closed {
            return self.hang_up(client);
        }
        let claims_a_tid = requests.iter().any(|(_, it)| matches!(it, Request::Hello(_, Some(_))));
        if claims_a_tid
            && self.takes_tasks_along
            && self.children.values().all(|child| child.pid() != connection.pid)
        {
            connection.kill_switch = KillSwitch::for_process(connection.pid).ok();
            is_watched &= connection.kill_switch.is_some();
        }
        for (serial, request) in requests {
            if is_watched {
                self.events.push_back(Event::Request(client, pid, serial, request));
            } else {
                self.pass(client, serial, &wire::to_bytes(&Err::<(), _>(Error::OutOfRes)));
            }
        }
    }

    fn pass(&mut self, client: u32, serial: u64, body: &[u8]) {
        let Some(connection) = self.connections.get_mut(&client) else { return };
        if connection.line.unsent() > MAX_UNREAD {
            let pid = connection.pid.as_raw_pid();
            self.events.push_back(Event::Note(format!("process {pid} has stopped reading")));
            return self.hang_up(client);
        }
        connection.is_answered = true;
        connection.line.send_parts(&[&wire::to_bytes(&(body.len(), serial)), body]);
    }

    fn hang_up(&mut self, client: u32) {
        if self.connections.remove(&client).is_some() {
            self.events.push_back(Event::Hangup(client));
        }
    }

    fn signal(&self, tid: Tid, client: Option<u32>, number: i32) {
        let member = client.and_then(|client| self.connections.get(&client)?.process.as_ref());
        let process = member.or(self.children.get(&tid).map(|child| &child.process));
        if let Some(process) = process.filter(|_| (1..=libc::SIGRTMAX()).contains(&number)) {
            let (process, no_info) = (process.as_raw_fd(), ptr::null::<libc::siginfo_t>());
            // SAFETY: the descriptor is open, and a null `info` is not read. `rustix` has no name
            // for the signals that the C library keeps for itself.
            unsafe { libc::syscall(libc::SYS_pidfd_send_signal, process, number, no_info, 0) };
        }
    }
}

fn send(process: &OwnedFd, signal: Signal) {
    // It fails if the process has just ended.
    let _ = pidfd_send_signal(process, signal);
}
