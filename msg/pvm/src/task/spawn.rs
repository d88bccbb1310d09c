//! Asking for new tasks.

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use farside_dsm::settings;

use super::Task;
use crate::{
    Error, Hosts, Result, Tid,
    protocol::{Inherited, Parent, Request, SpawnRequest},
};

/// Passed on even if `PVM_EXPORT` does not name them, so that a child loads the same library as its
/// parent and can reach it, whoever started the daemon.
const ALWAYS_EXPORTED: [&str; 10] = [
    "PVM_EXPORT",
    "LD_LIBRARY_PATH",
    settings::TRANSPORT.name,
    settings::PORTS.name,
    settings::MESSAGE_LIMIT.name,
    settings::SISCI_LIBRARY.name,
    settings::SCI_ADAPTER.name,
    settings::LIBFABRIC.name,
    settings::FABRIC_PROVIDER.name,
    settings::FABRIC_DOMAIN.name,
];

/// What to spawn, in the manner of [`std::process::Command`].
///
/// The task gets the daemon's environment, the variables that `PVM_EXPORT` names, and those given
/// here. It starts in the daemon's working directory, usually `$HOME`, with no input.
///
/// ```
/// # use farside_pvm::{Hosts, Output, Spawn, Task};
/// # let _site = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/site.in"));
/// let mut task = Task::enrol()?;
/// let (lines, printed) = std::sync::mpsc::channel();
/// task.catch_output(move |_, output| {
///     if let Output::Line(line) = output {
///         lines.send(line.to_vec()).unwrap();
///     }
/// })?;
/// let echo = Spawn::new("/bin/sh").args(["-c", "echo $WORD from $PWD"]).env("WORD", "hello");
/// task.spawn(&echo.directory("/").on(Hosts::Any).without_parent())?;
///
/// task.exit()?;
/// assert_eq!(printed.recv()?, b"hello from /\n");
/// # let task = Task::enrol()?;
/// # task.halt()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Spawn {
    program: OsString,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    directory: Option<PathBuf>,
    hosts: Hosts,
    under_debugger: bool,
    without_parent: bool,
    ignores_exports: bool,
    is_unreported: bool,
}

impl Spawn {
    /// A program by its full path, or by its name on the daemon's search path. `PATH` is not used.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self { program: program.into(), ..Self::default() }
    }

    /// The program that is running.
    pub fn this_program() -> Result<Self> {
        env::current_exe().map(Self::new).map_err(|cause| Error::os("find this program", cause))
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Sets the working directory, which may be relative to the daemon's.
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// Limits the hosts that it may run on.
    pub fn on(self, hosts: Hosts) -> Self {
        Self { hosts, ..self }
    }

    /// Runs it under the daemon's [debugger](crate::Settings::debugger).
    pub fn under_debugger(self) -> Self {
        Self { under_debugger: true, ..self }
    }

    /// Leaves out what this process's `PVM_EXPORT` names, for a caller that has its own list.
    #[cfg(feature = "console")]
    pub(crate) fn only_given_exports(self) -> Self {
        Self { ignores_exports: true, ..self }
    }

    /// Does not tell this task if it fails, as in PVM's C library. Otherwise its status and last
    /// output are printed on this process's stderr, and may give [`Error::TaskFailed`].
    pub fn unreported(self) -> Self {
        Self { is_unreported: true, ..self }
    }

    /// Keeps the task from knowing who spawned it.
    pub fn without_parent(self) -> Self {
        Self { without_parent: true, ..self }
    }
}

/// Spawning. A new task inherits the context, and can be sent to at once.
impl Task {
    /// Starts a task.
    pub fn spawn(&mut self, what: &Spawn) -> Result<Tid> {
        self.spawn_many(what, 1)?.pop().ok_or(Error::SysErr)?
    }

    /// Starts `count` tasks, and gives each one's id or the reason that it could not start.
    pub fn spawn_many(&mut self, what: &Spawn, count: usize) -> Result<Vec<Result<Tid>>> {
        let listed =
            env::var_os("PVM_EXPORT").filter(|_| !what.ignores_exports).unwrap_or_default();
        let listed = listed.as_bytes().split(|byte| *byte == b':').map(OsStr::from_bytes);
        let names = ALWAYS_EXPORTED.into_iter().map(OsStr::new).chain(listed);
        let exported = names.filter_map(|name| Some((name.to_owned(), env::var_os(name)?)));
        let parent = if what.without_parent { Parent::Withheld } else { Parent::Task(self.tid) };
        let reports_failure = !what.is_unreported && !what.without_parent;
        self.has_workers |= reports_failure;
        self.daemon.call(&Request::Spawn(SpawnRequest {
            program: what.program.clone(),
            arguments: what.arguments.clone(),
            environment: exported.chain(what.environment.iter().cloned()).collect(),
            directory: what.directory.clone().map(OsString::from),
            hosts: what.hosts.clone(),
            under_debugger: what.under_debugger,
            reports_failure,
            count: count.try_into().map_err(|_| Error::BadParam)?,
            inherited: Inherited { parent, context: self.context, output: self.children_output },
        }))
    }

    /// The tasks that were spawned in one call with this one, itself included, in that call's order.
    pub fn siblings(&mut self) -> Result<Vec<Tid>> {
        self.daemon.call(&Request::Siblings)
    }
}
