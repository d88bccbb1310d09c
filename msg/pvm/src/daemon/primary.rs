//! The first host's daemon: the machine and a local daemon in one event loop.

use std::{
    fs,
    io::{self, Read, Write},
    os::unix::net::UnixListener,
    path::PathBuf,
    time::{Duration, Instant},
};

use farside_os::{daemon, poll::Watched, signal::Signals};

use super::{
    Settings,
    event_loop::{Poller, Source, cannot_watch, prepare_process},
    local::LocalDaemon,
    machine::{Lifetime, Machine},
};
use crate::{Error, Result, Tid, location::Location};

/// How long a daemon that started by itself waits for the next task.
const LINGER: Duration = Duration::from_secs(2);

/// The daemon of this user, host, `PVM_TMP` and `PVM_VMID`. A task starts one when it needs it, so
/// this is only for giving it [`Settings`] or running it in the foreground.
///
/// ```
/// # use farside_pvm::{Daemon, Error, Settings, Spawn, Task};
/// # let _site = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/site.in"));
/// # let host_file = _site.0.join("hosts");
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
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Daemon {
    machine: Machine,
    local: LocalDaemon,
    poller: Poller,
    /// Since when it could have left.
    idle_since: Option<Instant>,
}

impl Daemon {
    /// Binds the daemon's socket, or gives [`Error::DupHost`] if another daemon has it.
    pub fn bind(settings: Settings) -> Result<Self> {
        let location = Location::from_env()?;
        let listener = location.listen()?.ok_or(Error::DupHost)?;
        Self::new(location, listener, settings, Lifetime::UntilHalted)
    }

    pub(super) fn new(
        location: Location,
        listener: UnixListener,
        settings: Settings,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let poller = Poller::new().map_err(cannot_watch)?;
        let machine = Machine::new(&location, &settings, lifetime, poller.clone())?;
        let local = LocalDaemon::new(location, listener, settings, poller.clone())?;
        Ok(Self { machine, local, poller, idle_since: None })
    }

    /// The socket's name, with `@` for the abstract namespace.
    pub fn address(&self) -> String {
        self.local.address()
    }

    /// Adds the hosts of its host file, and then serves tasks until one halts the virtual machine,
    /// or the process gets `SIGTERM` or `SIGINT`. It installs handlers for those two, ignores
    /// `SIGPIPE`, and raises the process's limit on descriptors.
    ///
    /// A host that cannot be added is named on standard error, and the rest go on without it.
    pub fn run(mut self) -> Result<()> {
        let signals = prepare_process(&self.poller)?;
        self.machine.add_listed_hosts()?;
        while self.machine.is_starting {
            self.turn(&signals);
        }
        for problem in &self.machine.host_errors {
            let _ = writeln!(io::stderr(), "pvmd: {problem}");
        }
        self.local.open()?;
        let stays = self.machine.lifetime == Lifetime::UntilHalted;
        let address_file = stays.then(|| self.write_address_file()).flatten();
        while !self.local.is_ending || self.machine.has_other_hosts() {
            self.turn(&signals);
        }
        let _ = address_file.map(fs::remove_file);
        Ok(())
    }

    fn turn(&mut self, signals: &Watched<Signals>) {
        let now = Instant::now();
        let due = [self.leave_if_idle(now), self.machine.run_timers(now), self.local.deadline(now)];
        for source in self.poller.wait(due.into_iter().flatten().min()).unwrap_or_default() {
            match source {
                Source::Termination if signals.take().is_empty() => {}
                Source::Termination => self.machine.halt(None),
                Source::Background => self.machine.take_join_results(),
                Source::Host(host) => self.machine.receive_from(host),
                _ => self.local.handle(source),
            }
        }
        for event in self.local.events.drain(..) {
            self.machine.handle(Tid::FIRST_HOST, event);
        }
        self.local.actions.extend(self.machine.dispatch());
        self.local.work();
    }

    /// Halts a daemon that started by itself and has been idle for long enough. Returns when that
    /// will be.
    fn leave_if_idle(&mut self, now: Instant) -> Option<Instant> {
        let may_leave = self.machine.may_leave() && !self.local.has_connections();
        self.idle_since = may_leave.then(|| self.idle_since.unwrap_or(now));
        let leaving = self.idle_since? + LINGER;
        if leaving <= now {
            self.machine.halt(None);
        }
        Some(leaving)
    }

    /// Writes `pvmd.<uid>`, which scripts wait for. Nothing reads it, so a stale one does no harm.
    /// That of a running PVM 3.4 daemon, which holds a path, is left alone.
    fn write_address_file(&self) -> Option<PathBuf> {
        let path = self.local.location.file("pvmd");
        let (mut file, mut first) = (daemon::open_own_file(&path)?, *b"@");
        if file.read(&mut first).is_err() || first != *b"@" {
            return None;
        }
        file.set_len(0).and_then(|()| file.write_all(self.address().as_bytes())).ok().map(|()| path)
    }
}
