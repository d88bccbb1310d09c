//! All that the first host's daemon knows, and its answer to each request.
//!
//! Every host's local daemon reports here, so all tasks see one order of events.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    time::Instant,
};

use farside_dsm::{Config, Key};

use super::{
    Settings,
    clients::{Caller, ClientId, Clients},
    dialogue::{Duty, Event},
    groups::{Groups, Parting},
    hosts::Host,
    jobs::Jobs,
    joining::Finding,
    log::Log,
    mailbox::Mailbox,
    network::{self, Network},
    notices::Subscription,
    numbers::Numbers,
    output::Stream,
    poller::Poller,
    tasks::Entry,
    wait_contexts::{Purpose, WaitContexts},
};
use crate::{
    Context, Error, Result, Sink, TaskInfo, Tid, host_file::HostFile, protocol::Request, site::Site,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tenure {
    UntilIdle,
    UntilHalted,
    /// It only waits for the other hosts to end.
    Over,
}

#[derive(Debug)]
pub(super) struct Machine {
    /// The transports' key, the time-out and the ports.
    pub(super) config: Config,
    pub(super) vmid: Option<String>,
    pub(super) tenure: Tenure,
    /// The hosts of the host file are being added, and tasks must wait.
    pub(super) is_beginning: bool,
    /// Why some of them could not be.
    pub(super) troubles: Vec<String>,
    pub(super) poller: Rc<Poller>,
    pub(super) log: Log,
    pub(super) clients: Clients,
    pub(super) wait_contexts: WaitContexts,
    pub(super) host_file: HostFile,
    pub(super) hosts: BTreeMap<Tid, Host>,
    pub(super) last_host: Tid,
    pub(super) last_placed: Tid,
    /// There from the first attempt to add a host.
    pub(super) network: Option<Network>,
    pub(super) jobs: Jobs<(Tid, Finding)>,
    pub(super) subscriptions: Vec<Subscription>,
    pub(super) tasks: BTreeMap<Tid, Entry>,
    /// When the next sender stops waiting for a task to enrol.
    pub(super) alarm: Option<Instant>,
    pub(super) outputs: HashMap<Tid, Stream>,
    /// Each context that is in use, and the task that asked for it.
    pub(super) contexts: HashMap<Context, Tid>,
    context_numbers: Numbers,
    pub(super) groups: Groups,
    pub(super) mailbox: Mailbox,
}

impl Machine {
    pub(super) fn new(site: &Site, settings: &Settings, tenure: Tenure) -> Result<Self> {
        let poller = Rc::new(Poller::new()?);
        Ok(Self {
            config: Config::from_env(Key::random()?)?,
            vmid: site.vmid().map(String::from),
            tenure,
            is_beginning: false,
            troubles: Vec::new(),
            log: Log::open(&site.file("pvml")),
            clients: Clients::default(),
            wait_contexts: WaitContexts::default(),
            host_file: settings.host_file.clone(),
            hosts: [(Tid::FIRST_HOST, Host::new(settings.host(), network::has_ipv6(), None))]
                .into(),
            last_host: Tid::FIRST_HOST,
            last_placed: Tid::FIRST_HOST,
            network: None,
            jobs: Jobs::new(&poller)?,
            poller,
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

    /// Whether nothing would be lost if the daemon left.
    pub(super) fn is_idle(&self) -> bool {
        self.tasks.is_empty() && self.outputs.is_empty() && self.mailbox.is_empty()
    }

    /// Takes in what a host's local daemon has seen. It is believed only about that host.
    pub(super) fn note(&mut self, host: Tid, event: Event) {
        match event {
            Event::Started(tid, _) | Event::Ended(tid) | Event::Output(tid, _)
                if tid.host() != host => {}
            Event::Request(..) if self.tenure == Tenure::Over => {}
            Event::Request(number, pid, serial, request) => {
                let caller = Caller { client: ClientId { host, number }, serial };
                if let Err(error) = self.serve(caller, pid, request) {
                    self.clients.answer::<()>(caller, Err(error));
                }
            }
            Event::Hangup(number) => {
                if let Some(&tid) = self.clients.tasks.get(&ClientId { host, number }) {
                    self.lose_member(tid, Parting::Died);
                }
            }
            Event::Started(tid, pid) => self.note_start(tid, pid),
            Event::Ended(tid) => self.lose_child(tid),
            Event::Output(tid, bytes) => self.forward_output(tid, &bytes),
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
            (Request::Hello(..), _) => Tid::DAEMON,
            (_, me) => *me.ok_or(Error::BadParam)?,
        };
        match request {
            Request::Hello(version, claim) => {
                answer!(self.welcome((caller.client, pid), version, claim)?)
            }
            Request::Ready(address) => answer!(self.enrol(me, address)),
            Request::Pong => self.entry(me)?.owes_pong = false,
            Request::Credit(cost) => self.credit(me, cost),
            Request::Leave => {
                answer!(());
                self.lose_member(me, Parting::Left);
            }
            Request::Locate(tid, patient) => self.locate(tid, patient, caller),
            Request::Park(message) => {
                let destination = message.header().destination;
                self.park(message)?;
                self.locate(destination, false, caller);
            }
            Request::Spawn(order) => self.spawn((me, caller), order)?,
            Request::Signal(tid, signal) => answer!(self.signal(tid, signal)?),
            Request::Tasks(scope) => answer!(self.list_tasks(scope)?),
            Request::Hosts => answer!(self.list_hosts()),
            Request::AddHosts(lines) => {
                let lines = lines.iter().map(|line| self.host_file.complete(line).ok()).collect();
                self.add_hosts(Purpose::Add(caller), me.host(), lines)?;
            }
            Request::DeleteHosts(names) => self.delete_hosts(caller, &names)?,
            Request::Troubles => answer!(self.troubles.clone()),
            Request::Clock(host) => self.ask_time(host.host(), caller)?,
            Request::Siblings => {
                let wait_context = self.entry(me)?.wait_context;
                if !wait_context.is_some_and(|wait_context| {
                    self.wait_contexts.await_siblings(wait_context, caller)
                }) {
                    answer!(self.entry(me)?.siblings.to_vec());
                }
            }
            Request::Notify(subjects, tag, context, cancel) => {
                for subject in subjects {
                    self.notify(subject, Sink { tid: me, tag, context }, cancel);
                }
                answer!(());
            }
            Request::NotifyAdditions(times, tag, context, cancel) => {
                answer!(self.subscribe(Sink { tid: me, tag, context }, times, cancel));
            }
            Request::NewContext => answer!(self.new_context(me)?),
            Request::FreeContext(context) => {
                answer!(self.contexts.remove(&context).map(drop).ok_or(Error::NotFound)?);
            }
            Request::RedirectOutput(sink) => answer!(self.redirect_output(me, sink)),
            Request::SurviveReset(survives) => answer!(self.entry(me)?.survives_reset = survives),
            Request::Stay => answer!(self.tenure = Tenure::UntilHalted),
            Request::Reset => answer!(self.reset(me)),
            Request::Halt => {
                answer!(());
                self.halt(Some(caller.client));
            }
            Request::Group(name, request) => {
                self.groups.serve((me, caller), name, request, &mut self.clients)?;
            }
            Request::Mailbox(name, request) => {
                self.mailbox.serve((me, caller), name, request, &mut self.clients);
            }
        }
        Ok(())
    }

    fn entry(&mut self, tid: Tid) -> Result<&mut Entry> {
        self.tasks.get_mut(&tid).ok_or(Error::NoTask)
    }

    fn signal(&mut self, tid: Tid, number: i32) -> Result<()> {
        if !(0..=libc::SIGRTMAX()).contains(&number) {
            return Err(Error::BadParam);
        }
        self.clients.duties.extend(self.tasks.get(&tid).map(|entry| entry.signal(tid, number)));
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
        self.clients.duties.push((host, Duty::Clock));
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
            self.clients.duties.push(entry.signal(*tid, libc::SIGTERM));
            self.groups.part_from_all(*tid, Parting::Left, &mut self.clients);
        }
        self.mailbox.reset(spared);
    }

    pub(super) fn halt(&mut self, spared: Option<ClientId>) {
        self.tenure = Tenure::Over;
        for host in self.hosts.keys().copied().collect::<Vec<_>>() {
            self.dismiss(host, spared.filter(|it| it.host == host).map(|it| it.number));
        }
    }
}
