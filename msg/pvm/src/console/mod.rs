//! The console: PVM's commands, from a terminal with line editing or from a pipe.

mod commands;
mod input;
mod jobs;
mod machine;
mod options;
mod tasks;
mod words;

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    io::{self, Write},
    path::Path,
    process::ExitCode,
    time::Duration,
};

use farside_runtime::text;

use self::{
    commands::COMMANDS,
    input::{Input, Screen},
    jobs::Jobs,
    options::Options,
};
use super::{Daemon, Error, Filter, Task};

const EXPORTS: &str = "PVM_EXPORT";
/// How late the output of tasks may be shown.
const TICK: Duration = Duration::from_millis(20);

/// Runs the console until it quits or its input ends. The arguments are those of `pvmd`, and count
/// if it has to start one. It first runs the commands in `$HOME/.pvmrc`.
pub fn console(arguments: &[String]) -> ExitCode {
    match Console::open(arguments).and_then(Console::run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "pvm: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Why a command failed. The console says so and carries on.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("wrong arguments")]
    Usage,
    #[error("{0}")]
    Said(String),
    #[error(transparent)]
    Pvm(#[from] Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

type Outcome = Result<(), Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    Quit,
    Halt,
}

struct Console {
    task: Task,
    /// What the command in hand has printed.
    said: Vec<String>,
    aliases: BTreeMap<String, Vec<String>>,
    /// What `setenv` has set. The process's own cannot change while it has threads.
    variables: BTreeMap<String, String>,
    options: Options,
    jobs: Jobs,
    screen: Screen,
    ending: Option<Ending>,
}

impl Console {
    fn open(arguments: &[String]) -> Result<Self, Failure> {
        let mut said = match Daemon::start(arguments) {
            Err(Error::DupHost) => vec!["pvmd already running.".into()],
            started => started.map(|()| Vec::new())?,
        };
        let mut task = Task::enrol()?;
        if said.is_empty() {
            said = task.host_errors()?;
        }
        task.keep_daemon()?;
        task.survive_reset(true)?;
        let (aliases, variables, options, jobs, screen) = Default::default();
        Ok(Self { task, said, aliases, variables, options, jobs, screen, ending: None })
    }

    fn run(mut self) -> Outcome {
        let profile = env::var_os("HOME").map(|home| Path::new(&home).join(".pvmrc"));
        let profile =
            profile.and_then(|path| text::read(&path, usize::MAX >> 1).ok()).unwrap_or_default();
        for line in text::lines(&profile) {
            if self.ending.is_none() {
                self.execute(line);
            }
        }
        self.show();
        let mut input = Input::open(&self.screen)?;
        while self.ending.is_none() {
            match input.next(TICK) {
                Ok(Some(line)) => self.execute(&line),
                Ok(None) => {}
                Err(input::Ended) => self.ending = Some(Ending::Quit),
            }
            self.show();
            // Receiving is what prints the output of jobs. Nothing else is meant for a console.
            while self.task.receive_timeout(Filter::ANY, Duration::ZERO)?.is_some() {}
        }
        self.task.set_children_output(None)?;
        if self.ending == Some(Ending::Halt) {
            return Ok(self.task.halt()?);
        }
        self.screen.write(b"pvmd still running.\n");
        Ok(self.task.exit()?)
    }

    fn execute(&mut self, line: &str) {
        let Some(mut words) = words::split(line, |name| self.variable(name)) else {
            return self.say("unmatched quote");
        };
        if let Some(meaning) = words.first().and_then(|name| self.aliases.get(name)) {
            words.splice(..1, meaning.iter().cloned());
        }
        let Some((name, arguments)) = words.split_first() else { return };
        let Some(command) = COMMANDS.iter().find(|command| command.name == name) else {
            return self.say(format!("{name}: not found"));
        };
        match (command.run)(self, arguments) {
            Ok(()) => {}
            Err(Failure::Usage) => self.say(format!("usage: {name} {}", command.syntax)),
            Err(failure) => self.say(format!("{name}: {failure}")),
        }
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        self.variables.get(name).map(OsString::from).or_else(|| env::var_os(name))
    }

    /// The variables that `PVM_EXPORT` names.
    fn exports(&self) -> Vec<String> {
        let list = self.variable(EXPORTS).unwrap_or_default();
        list.to_string_lossy().split(':').filter(|it| !it.is_empty()).map(String::from).collect()
    }

    fn say(&mut self, line: impl Into<String>) {
        self.said.push(line.into());
    }

    fn show(&mut self) {
        if !self.said.is_empty() {
            self.screen.write((self.said.join("\n") + "\n").as_bytes());
            self.said.clear();
        }
    }
}
