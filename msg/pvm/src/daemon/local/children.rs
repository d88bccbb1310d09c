//! The processes that are started for new tasks, and what they print.

use std::{
    io::{self, ErrorKind},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use farside_os::{
    daemon,
    error::is_out_of_descriptors,
    fd,
    poll::Interest,
    process::{KillSwitch, ProcessHandle, signal_when_orphaned},
    signal::Signal,
};

use super::{Child, LocalDaemon};
use crate::{
    Error, Result, Tid,
    daemon::{event_loop::Source, protocol::Event},
    protocol::{SpawnRequest, TASK_VARIABLE},
};

/// How much output is read at once.
const CHUNK: usize = 4000;
/// How much of it explains a failure. A panic's message may have a backtrace after it.
const LAST_WORDS: usize = 8 << 10;

/// How a process has failed, unless it succeeded or somebody ended it.
fn failure(status: ExitStatus) -> Option<String> {
    match Signal::that_ended(status) {
        Some(Signal::TERM | Signal::KILL | Signal::INT | Signal::HUP) => None,
        Some(signal) => Some(format!("was killed by {signal}")),
        None => {
            status.code().filter(|&code| code != 0).map(|it| format!("exited with status {it}"))
        }
    }
}

impl LocalDaemon {
    /// Returns the process's id.
    pub(super) fn spawn(&mut self, tid: Tid, order: &SpawnRequest) -> Result<u32> {
        let directory = self.settings.directory.join(order.directory.clone().unwrap_or_default());
        let program = self.find(Path::new(&order.program), &directory).ok_or(Error::NoFile)?;
        let mut command = if order.under_debugger {
            let mut command = Command::new(&self.settings.debugger);
            command.arg(program);
            command
        } else {
            Command::new(program)
        };
        command
            .args(&order.arguments)
            .current_dir(directory)
            .envs(order.environment.iter().map(|(name, value)| (name, value)))
            .envs(self.settings.variables())
            .env("PVM_TMP", self.location.directory())
            .env(TASK_VARIABLE, tid.raw().to_string());
        match self.location.vmid() {
            Some(vmid) => command.env("PVM_VMID", vmid),
            None => command.env_remove("PVM_VMID"),
        };
        if self.kills_tasks_on_death {
            signal_when_orphaned(command.process_group(0), Signal::KILL);
        }
        self.launch(tid, command, order.reports_failure).map_err(|cause| {
            let note = format!("could not spawn {}: {cause}", order.program.display());
            self.events.push_back(Event::Note(note));
            match cause.kind() {
                ErrorKind::WouldBlock | ErrorKind::StorageFull => Error::OutOfRes,
                ErrorKind::OutOfMemory => Error::NoMem,
                _ if is_out_of_descriptors(&cause) => Error::OutOfRes,
                _ => Error::NoFile,
            }
        })
    }

    fn launch(&mut self, tid: Tid, mut command: Command, reports_failure: bool) -> io::Result<u32> {
        let (output, writer) = io::pipe()?;
        fd::set_nonblocking(&output)?;
        let output = self.poller.watch(output, Source::Output(tid), Interest::Read)?;
        let mut handle =
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
        // Frees two descriptors, so that there is one for the process.
        drop(command);
        let pid = handle.id();
        let watch = || -> io::Result<_> {
            let switch =
                self.kills_tasks_on_death.then(|| KillSwitch::for_group(pid)).transpose()?;
            let process = ProcessHandle::open(pid)?;
            Ok((self.poller.watch(process, Source::Child(tid), Interest::Read)?.into(), switch))
        };
        let (process, _kill_switch) =
            watch().inspect_err(|_| drop(handle.kill().and_then(|()| handle.wait())))?;
        let last_words = reports_failure.then(Vec::new);
        self.children.insert(tid, Child { handle, process, last_words, _kill_switch });
        self.outputs.insert(tid, output);
        Ok(pid)
    }

    fn find(&self, program: &Path, directory: &Path) -> Option<PathBuf> {
        let searched =
            self.settings.search_path.iter().map(|base| directory.join(base).join(program));
        let has_slash = program.as_os_str().as_bytes().contains(&b'/');
        searched
            .chain(has_slash.then(|| directory.join(program)))
            .find(|path| daemon::is_program(path))
            .and_then(|path| std::path::absolute(path).ok())
    }

    pub(super) fn reap(&mut self, tid: Tid) {
        let Some(child) = self.children.get_mut(&tid) else { return };
        let ending =
            child.handle.wait().ok().and_then(failure).filter(|_| child.last_words.is_some());
        // No more than the pipe holds, as the task's children may write for ever.
        let unread = self.outputs.get(&tid).filter(|_| ending.is_some()).map_or(0, fd::unread);
        (0..unread.div_ceil(CHUNK)).for_each(|_| self.read_output(tid));
        let Some(child) = self.children.remove(&tid) else { return };
        if let (Some(ending), Some(last_words)) = (ending, &child.last_words) {
            let reason = match String::from_utf8_lossy(last_words).trim() {
                "" => ending,
                text => format!("{ending}. Its last output was:\n{text}"),
            };
            self.events.push_back(Event::Failed { tid, reason });
        }
        for (client, _) in self.clients.extract_if(|_, it| it.pid == child.handle.id()) {
            self.events.push_back(Event::Hangup(client));
        }
        self.events.push_back(Event::Ended(tid));
    }

    pub(super) fn throttle_output(&mut self, tid: Tid, is_paused: bool) {
        let Some(pipe) = self.outputs.get_mut(&tid) else { return };
        if let Err(cause) = pipe.set_interest((!is_paused).then_some(Interest::Read)) {
            self.outputs.remove(&tid);
            self.events.push_back(Event::Note(format!("lost the output of {tid}: {cause}")));
            self.events.push_back(Event::Output { tid, bytes: Default::default() });
        }
    }

    pub(super) fn read_output(&mut self, tid: Tid) {
        let Some(pipe) = self.outputs.get(&tid) else { return };
        let mut bytes = [0; CHUNK];
        let len = match fd::read(pipe, &mut bytes) {
            // `reap` has emptied it since it was found ready.
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return,
            read => read.unwrap_or(0),
        };
        if let Some(kept) = self.children.get_mut(&tid).and_then(|it| it.last_words.as_mut()) {
            kept.extend_from_slice(&bytes[..len]);
            kept.drain(..kept.len().saturating_sub(LAST_WORDS));
        }
        if len == 0 {
            self.outputs.remove(&tid);
        }
        self.events.push_back(Event::Output { tid, bytes: bytes[..len].to_vec().into() });
    }
}
