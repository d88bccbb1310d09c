//! All that the first host's daemon knows, and its answer to each request.
//!
//! Every host's local daemon reports here, so all tasks see one order of events.

mod background;
mod clients;
mod groups;
mod hosts;
mod joining;
mod log;
mod mailbox;
mod notices;
mod numbers;
mod output;
mod shell;
mod spawn;
mod tasks;
mod wait_contexts;

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    time::Instant,
};

use farside_dsm::{Config, Key};
use farside_os::{signal::Signal, socket};

use self::{
    background::Background,
    clients::{Caller, ClientId, Clients},
    groups::{Departure, Groups},
    hosts::Host,
    joining::JoinResult,
    log::Log,
    mailbox::Mailbox,
    notices::Subscription,
    numbers::Numbers,
    output::Stream,
    tasks::TaskEntry,
    wait_contexts::{Purpose, WaitContexts},
};
use super::{
    Settings,
    event_loop::Poller,
    network::{Network, beat_period},
    protocol::{Action, Event},
};
use crate::{
    Context, Error, Result, Sink, TaskInfo, Tid, host_file::HostTable, location::Location,
    protocol::Request,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifetime {
    UntilIdle,
    UntilHalted,
    /// It only waits for the other hosts to end.
    Halting,
}

#[derive(Debug)]
pub(super) struct Machine {
    /// The transports' key, the time-out and the ports.
    config: Config,
    vmid: Option<String>,
    pub(super) lifetime: Lifetime,
    /// The hosts of the host file are being added, and tasks must wait.
    pub(super) is_starting: bool,
    /// Why some of them could not be.
    pub(super) host_errors: Vec<String>,
    poller: Poller,
    /// Where remote shells start.
    shell_directory: PathBuf,
    next_beat: Instant,
    log: Log,
    clients: Clients,
    wait_contexts: WaitContexts,
    host_file: HostTable,
    hosts: BTreeMap<Tid, Host>,
    last_host: Tid,
    last_placed: Tid,
    /// There from the first attempt to add a host.
    network: Option<Network>,
    background: Background<(Tid, JoinResult)>,
    subscriptions: Vec<Subscription>,
    tasks: BTreeMap<Tid, TaskEntry>,
    /// When the next sender stops waiting for a task to enrol.
    alarm: Option<Instant>,
    outputs: HashMap<Tid, Stream>,
    /// Each context that is in use, and the task that asked for it.
    contexts: HashMap<Context, Tid>,
    context_numbers: Numbers,
    groups: Groups,
    mailbox: Mailbox,
}

impl Machine {
    pub(super) fn new(
        location: &Location,
        settings: &Settings,
        lifetime: Lifetime,
        poller: Poller,
    ) -> Result<Self> {
        Ok(Self {
            config: Config::from_env(Key::random()?)?,
            vmid: location.vmid().map(String::from),
            lifetime,
            is_starting: false,
            host_errors: Vec::new(),
            log: Log::open(&location.file("pvml")),
            clients: Clients::default(),
            wait_contexts: WaitContexts::default(),
            host_file: settings.host_file.clone(),
            hosts: [(Tid::FIRST_HOST, Host::new(settings.host(), socket::is_dual_stack(), None))]
                .into(),
            last_host: Tid::FIRST_HOST,
            last_placed: Tid::FIRST_HOST,
            network: None,
            background: Background::new(&poller)?,
            poller,
            shell_directory: settings.start_directory.clone(),
            next_beat: Instant::now(),
            subscriptions: Vec::new(),
            tasks: BTreeMap::new(),
            alarm: None,
            outputs: HashMap::new(),
            contexts: HashMap::new(),
            context_numbers: Numbers::default(),
            groups: Groups::default(),
            mailbox: Mailbox::default(),
        })
    }

    /// Starts to add the hosts of the host file.
    pub(super) fn add_listed_hosts(&mut self) -> Result<()> {
        let listed = self.host_file.hosts.iter().filter(|host| !host.is_spare);
        let lines: Vec<_> = listed.cloned().map(Some).collect();
        self.is_starting = !lines.is_empty();
        if self.is_starting {
            self.add_hosts(Purpose::Start, Tid::FIRST_HOST, lines)?;
        }
        Ok(())
    }

    pub(super) fn has_other_hosts(&self) -> bool {
        self.hosts.len() > 1
    }

    /// Whether the daemon started by itself, and nothing would be lost if it left.
    pub(super) fn may_leave(&self) -> bool {
        let is_idle = self.tasks.is_empty() && self.outputs.is_empty() && self.mailbox.is_empty();
        is_idle && self.lifetime == Lifetime::UntilIdle && !self.is_starting
    }

    /// Does what is due, and says when there is more to do.
    pub(super) fn run_timers(&mut self, now: Instant) -> Option<Instant> {
        if self.alarm.is_some_and(|alarm| alarm <= now) {
            self.end_grace(now);
        }
        if self.has_other_hosts() && self.next_beat <= now {
            self.next_beat = now + beat_period(self.config.peer_timeout);
            self.beat(now);
            self.ping_tasks();
        }
        let beat = self.has_other_hosts().then_some(self.next_beat);
        let dispatch = (!self.clients.actions.is_empty()).then_some(now);
        [self.alarm, beat, dispatch].into_iter().flatten().min()
    }

    /// Takes in what a host's local daemon has seen. Events about other hosts are ignored.
    pub(super) fn handle(&mut self, host: Tid, event: Event) {
        match event {
            Event::Started { tid, .. }
            | Event::Ended(tid)
            | Event::Failed { tid, .. }
            | Event::Output { tid, .. }
                if tid.host() != host => {}
            Event::Request { .. } if self.lifetime == Lifetime::Halting => {}
            Event::Request { client: number, pid, serial, request } => {
                let caller = Caller { client: ClientId { host, number }, serial };
                if let Err(error) = self.serve(caller, pid, request) {
                    self.clients.answer::<()>(caller, Err(error));
                }
            }
            Event::Hangup(number) => {
                if let Some(&tid) = self.clients.tasks.get(&ClientId { host, number }) {
                    self.lose_member(tid, Departure::Died);
                }
            }
            Event::Started { tid, pid } => self.note_start(tid, pid),
            Event::Failed { tid, reason } => self.report_failure(tid, reason),
            Event::Ended(tid) => self.lose_child(tid),
            Event::Output { tid, bytes } => self.forward_output(tid, &bytes),
            Event::Time(now) => {
                let asker =
                    self.hosts.get_mut(&host).and_then(|host| host.clock_askers.pop_front());
                asker.into_iter().for_each(|asker| self.clients.answer(asker, Ok(now)));
            }
            Event::Note(text) => self.log.note(format_args!("host {host}: {text}")),
        }
    }

    /// Answers now, or arranges to answer later. An error is for the caller to pass on.
    fn serve(&mut self, caller: Caller, pid: u32, request: Request) -> Result<()> {
        macro_rules! answer {
            ($value:expr) => {{
                let value = $value;
                self.clients.answer(caller, Ok(value))
            }};
        }
        let me = match (&request, self.clients.tasks.get(&caller.client)) {
            (Request::Hello(_), _) => Tid::DAEMON,
            (_, me) => *me.ok_or(Error::BadParam)?,
        };
        match request {
            Request::Hello(claim) => {
                answer!(self.welcome((caller.client, pid), claim)?)
            }
            Request::Ready(address) => answer!(self.enrol(me, address)),
            Request::Pong => self.entry(me)?.awaits_pong = false,
            Request::Credit(cost) => self.credit(me, cost),
            Request::Leave => {
                answer!(());
                self.lose_member(me, Departure::Left);
            }
            Request::AwaitExit(tid) => match self.tasks.get_mut(&tid) {
                Some(entry)
                    if entry.process.is_some() && entry.inherited.parent.tid().ok() == Some(me) =>
                {
                    entry.awaiting_exit = Some(caller);
                }
                _ => answer!(()),
            },
            Request::Locate { tid, waits } => self.locate(tid, waits, caller),
            Request::Park(message) => {
                let destination = message.header().destination;
                self.park(message)?;
                self.locate(destination, false, caller);
            }
            Request::Spawn(order) => self.spawn((me, caller), order)?,
            Request::Signal { tid, signal } => answer!(self.signal(tid, signal)?),
            Request::Tasks(scope) => answer!(self.list_tasks(scope)?),
            Request::Hosts => answer!(self.list_hosts()),
            Request::AddHosts(lines) => {
                let lines = lines.iter().map(|line| self.host_file.complete(line).ok()).collect();
                self.add_hosts(Purpose::Add(caller), me.host(), lines)?;
            }
            Request::DeleteHosts(names) => self.delete_hosts(caller, &names)?,
            Request::HostErrors => answer!(self.host_errors.clone()),
            Request::Clock(host) => self.ask_time(host.host(), caller)?,
            Request::Siblings => {
                let wait_context = self.entry(me)?.wait_context;
                if !wait_context.is_some_and(|id| self.wait_contexts.await_siblings(id, caller)) {
                    answer!(self.entry(me)?.siblings.to_vec());
                }
            }
            Request::Notify { subjects, tag, context, cancel } => {
                for subject in subjects {
                    self.notify(subject, Sink { tid: me, tag, context }, cancel);
                }
                answer!(());
            }
            Request::NotifyAdditions { times, tag, context, cancel } => {
                answer!(self.subscribe(Sink { tid: me, tag, context }, times, cancel));
            }
            Request::NewContext => answer!(self.new_context(me)?),
            Request::FreeContext(context) => {
                answer!(self.contexts.remove(&context).map(drop).ok_or(Error::NotFound)?);
            }
            Request::RedirectOutput(sink) => answer!(self.redirect_output(me, sink)),
            Request::SurviveReset(survives) => answer!(self.entry(me)?.survives_reset = survives),
            Request::Stay => answer!(self.lifetime = Lifetime::UntilHalted),
            Request::Reset => answer!(self.reset(me)),
            Request::Halt => {
                answer!(());
                self.halt(Some(caller.client));
            }
            Request::Group { name, request } => {
                self.groups.serve((me, caller), name, request, &mut self.clients)?;
            }
            Request::Mailbox { name, request } => {
                self.mailbox.serve((me, caller), name, request, &mut self.clients);
            }
        }
        Ok(())
    }

    fn entry(&mut self, tid: Tid) -> Result<&mut TaskEntry> {
        self.tasks.get_mut(&tid).ok_or(Error::NoTask)
    }

    fn signal(&mut self, tid: Tid, number: i32) -> Result<()> {
        if number != 0 && Signal::from_number(number).is_none() {
            return Err(Error::BadParam);
        }
        self.clients.actions.extend(self.tasks.get(&tid).map(|entry| entry.signal(tid, number)));
        Ok(())
    }

    fn list_tasks(&self, scope: Option<Tid>) -> Result<Vec<TaskInfo>> {
        let range = match scope {
            Some(scope) if !self.hosts.contains_key(&scope.host()) => return Err(Error::NoHost),
            Some(tid) if tid.is_task() => self.tasks.range(tid..=tid),
            Some(host) => self.tasks.range(host.tasks_of_host()),
            None => self.tasks.range(..),
        };
        Ok(range.filter_map(|(tid, entry)| entry.describe(*tid)).collect())
    }

    fn ask_time(&mut self, host: Tid, caller: Caller) -> Result<()> {
        let known = self.hosts.get_mut(&host).filter(|host| host.is_up());
        known.ok_or(Error::NoHost)?.clock_askers.push_back(caller);
        self.clients.actions.push((host, Action::Clock));
        Ok(())
    }

    fn new_context(&mut self, owner: Tid) -> Result<Context> {
        let is_taken = |raw| self.contexts.contains_key(&Context::from_raw(raw));
        let context = Context::from_raw(self.context_numbers.next(owner.host(), is_taken)?);
        self.contexts.insert(context, owner);
        Ok(context)
    }

    fn reset(&mut self, caller: Tid) {
        let spared =
            |tid| tid == caller || self.tasks.get(&tid).is_some_and(|it| it.survives_reset);
        for (tid, entry) in self.tasks.iter().filter(|(tid, _)| !spared(**tid)) {
            self.clients.actions.push(entry.signal(*tid, Signal::TERM.number()));
            self.groups.remove_from_all(*tid, Departure::Left, &mut self.clients);
        }
        self.mailbox.reset(spared);
    }

    pub(super) fn halt(&mut self, spared: Option<ClientId>) {
        self.lifetime = Lifetime::Halting;
        for host in self.hosts.keys().copied().collect::<Vec<_>>() {
            self.end_host(host, spared.filter(|it| it.host == host).map(|it| it.number));
        }
    }
}
