//! The daemon: one thread that spawns and watches tasks, and keeps groups and the mailbox.
//!
//! Tasks ask it where another task is, once, and from then on send straight to that task.
//!
//! Each host has a [local daemon](local_daemon), which holds processes and connections. Only the first has the
//! [machine], which knows and decides everything; the daemon of any other is an [secondary daemon].

mod clients;
pub(super) mod dialogue;
mod groups;
mod host_info;
mod hosts;
mod jobs;
mod joining;
mod line;
mod local_daemon;
mod log;
mod machine;
mod mailbox;
mod network;
mod notices;
mod numbers;
mod output;
mod poller;
mod secondary;
mod settings;
mod shell;
mod spawn;
mod start;
mod tasks;
mod termination;
mod variables;
mod wait_contexts;

use std::{
    fs::{self, OpenOptions},
    io::{self, Read, Write},
    os::unix::{fs::OpenOptionsExt, net::UnixListener},
    path::PathBuf,
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use settings::Settings;
pub(super) use start::reach;

use self::{
    local_daemon::LocalDaemon,
    machine::{Machine, Tenure},
    network::beat_period,
    poller::Source,
    wait_contexts::Purpose,
};
use super::{Error, Result, Tid, site::Site};

/// How long a daemon that started by itself waits for the next task.
const LINGER: Duration = Duration::from_secs(2);

/// The daemon of this user, host, `PVM_TMP` and `PVM_VMID`. A task starts one when it needs it, so
/// this is only for giving it [`Settings`] or running it in the foreground.
///
/// ```
/// # use farside_pvm::{Daemon, Error, Settings, Spawn, Task};
/// # let tmp = std::env::temp_dir().join(format!("farside-pvm-{}", std::process::id()));
/// # std::fs::create_dir_all(&tmp)?;
/// # unsafe { std::env::set_var("PVM_TMP", &tmp) };
/// # let host_file = tmp.join("hosts");
/// # std::fs::write(&host_file, "")?;
/// let mut settings = Settings::from_arguments(&["-nfirst".into()])?;
/// settings.read_host_file(&host_file)?;
/// settings.debugger = "/usr/bin/env".into();
/// let daemon = Daemon::bind(settings)?;
/// assert!(matches!(Daemon::start(&[]), Err(Error::DupHost)));
///
/// let client = std::thread::spawn(|| {
///     let mut task = Task::enrol()?;
///     let name = task.host(".")?.name;
///     task.spawn(&Spawn::new("/bin/true").under_debugger())?;
///     task.keep_daemon()?;
///     task.survive_reset(true)?;
///     task.reset()?;
///     task.halt().map(|()| name)
/// });
/// daemon.run()?;
/// assert_eq!(client.join().unwrap()?, "first");
/// # std::fs::remove_dir_all(tmp)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Daemon {
    machine: Machine,
    local_daemon: LocalDaemon,
    /// Since when it could have left.
    idle_since: Option<Instant>,
    next_beat: Instant,
}

impl Daemon {
    /// Takes the daemon's place, or gives [`Error::DupHost`] if it is taken.
    pub fn bind(settings: Settings) -> Result<Self> {
        let site = Site::from_env()?;
        let listener = site.listen()?.ok_or(Error::DupHost)?;
        Self::new(site, listener, settings, Tenure::UntilHalted)
    }

    fn new(site: Site, listener: UnixListener, settings: Settings, tenure: Tenure) -> Result<Self> {
        let machine = Machine::new(&site, &settings, tenure)?;
        let local_daemon = LocalDaemon::new(site, listener, settings, machine.poller.clone());
        Ok(Self { machine, local_daemon, idle_since: None, next_beat: Instant::now() })
    }

    /// Starts a daemon in the background that stays until it is halted, or gives [`Error::DupHost`]
    /// if one runs. The arguments are those of `pvmd`.
    pub fn start(arguments: &[String]) -> Result<()> {
        let site = Site::from_env()?;
        start::detach(site.listen()?.ok_or(Error::DupHost)?, &site, Some(arguments))
    }

    /// The socket's name, with `@` for the abstract namespace.
    pub fn address(&self) -> String {
        self.local_daemon.address()
    }

    /// Adds the hosts of its host file, and then serves tasks until one halts the virtual machine,
    /// or the process gets `SIGTERM` or `SIGINT`. It installs handlers for those two, ignores
    /// `SIGPIPE`, and raises the process's limit on descriptors.
    ///
    /// A host that cannot be added is named on standard error, and the rest go on without it.
    pub fn run(mut self) -> Result<()> {
        allow_many_descriptors();
        self.machine.poller.watch(termination::catch()?, Source::Termination)?;
        self.add_listed_hosts()?;
        self.local_daemon.open()?;
        let sign = (self.machine.tenure == Tenure::UntilHalted).then(|| self.put_up_sign());
        while !self.local_daemon.is_ending || self.machine.hosts.len() > 1 {
            self.turn();
        }
        if let Some(Some(sign)) = sign {
            let _ = fs::remove_file(sign);
        }
        Ok(())
    }

    fn add_listed_hosts(&mut self) -> Result<()> {
        let listed = self.machine.host_file.hosts.iter().filter(|host| !host.is_spare);
        let lines: Vec<_> = listed.cloned().map(Some).collect();
        if !lines.is_empty() {
            self.machine.is_beginning = true;
            self.machine.add_hosts(Purpose::Begin, Tid::FIRST_HOST, lines)?;
        }
        while self.machine.is_beginning {
            self.turn();
        }
        for trouble in &self.machine.troubles {
            let _ = writeln!(io::stderr(), "pvmd: {trouble}");
        }
        Ok(())
    }

    fn turn(&mut self) {
        let now = Instant::now();
        let next = self.keep_time(now);
        let is_busy = !(self.local_daemon.duties.is_empty()
            && self.local_daemon.events.is_empty()
            && self.machine.clients.duties.is_empty());
        let limit = if is_busy { Some(Duration::ZERO) } else { next.map(|next| next - now) };
        for source in self.machine.poller.wait(limit) {
            self.attend(source);
        }
        for event in self.local_daemon.events.drain(..) {
            self.machine.note(Tid::FIRST_HOST, event);
        }
        self.local_daemon.duties.extend(self.machine.dispatch());
        self.local_daemon.work();
    }

    /// Does what is due, and says when more will be.
    fn keep_time(&mut self, now: Instant) -> Option<Instant> {
        let machine = &mut self.machine;
        let may_leave = machine.tenure == Tenure::UntilIdle
            && machine.is_idle()
            && !machine.is_beginning
            && !self.local_daemon.has_connections();
        self.idle_since = may_leave.then(|| self.idle_since.unwrap_or(now));
        let leaving = self.idle_since.map(|since| since + LINGER);
        if leaving.is_some_and(|leaving| leaving <= now) {
            machine.halt(None);
        }
        if machine.alarm.is_some_and(|alarm| alarm <= now) {
            machine.end_grace(now);
        }
        let has_others = machine.hosts.len() > 1;
        if has_others && self.next_beat <= now {
            self.next_beat = now + beat_period(machine.config.peer_timeout);
            machine.beat(now);
            machine.ping_tasks();
        }
        [leaving, machine.alarm, has_others.then_some(self.next_beat)].into_iter().flatten().min()
    }

    fn attend(&mut self, source: Source) {
        let machine = &mut self.machine;
        match source {
            Source::Termination => machine.halt(None),
            Source::Jobs => machine.take_findings(),
            Source::Host(host) => machine.hear(host),
            Source::Complaint(host) => {
                machine.far(host).into_iter().for_each(|far| far.shell.read_complaint());
            }
            _ => self.local_daemon.attend(source),
        }
    }

    /// Writes `pvmd.<uid>`, which scripts wait for. Nothing reads it, so a stale one does no harm.
    /// That of a running PVM 3.4 daemon, which holds a path, is left alone.
    fn put_up_sign(&self) -> Option<PathBuf> {
        let path = self.local_daemon.site.file("pvmd");
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true).mode(0o600);
        let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&path);
        let mut file = file.ok().filter(log::is_own)?;
        let mut first = *b"@";
        if file.read(&mut first).is_err() || first != *b"@" {
            return None;
        }
        file.set_len(0).and_then(|()| file.write_all(self.address().as_bytes())).ok().map(|()| path)
    }
}

/// With the usual soft limit there is room for about 300 tasks.
fn allow_many_descriptors() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
