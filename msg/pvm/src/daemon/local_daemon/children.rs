//! The processes that are started for new tasks, and what they print.

use std::{
    io::{self, ErrorKind, Read},
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    rc::Rc,
};

use rustix::{
    fs::Access,
    io::Errno,
    process::{Pid, PidfdFlags, Signal, pidfd_open},
};

use super::LocalDaemon;
use crate::{
    Error, Result, Tid,
    daemon::{
        dialogue::Event,
        poller::Source,
        termination::{self, KillSwitch},
    },
    protocol::{Order, TASK_VARIABLE},
};

#[derive(Debug)]
pub(super) struct Child {
    handle: process::Child,
    pub(super) process: Rc<OwnedFd>,
    /// For the programs that a script starts.
    _kill_switch: Option<KillSwitch>,
}

impl Child {
    pub(super) fn pid(&self) -> Pid {
        Pid::from_child(&self.handle)
    }

    /// PVM tells nobody the status.
    pub(super) fn reap_if_ended(&mut self) {
        let _ = self.handle.try_wait();
    }
}

impl LocalDaemon {
    /// Returns the process's id.
    pub(super) fn spawn(&mut self, tid: Tid, order: &Order) -> Result<u32> {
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
            .env("PVM_TMP", self.site.directory())
            .env(TASK_VARIABLE, tid.raw().to_string());
        match self.site.vmid() {
            Some(vmid) => command.env("PVM_VMID", vmid),
            None => command.env_remove("PVM_VMID"),
        };
        if self.takes_tasks_along {
            termination::tie(command.process_group(0), Signal::KILL);
        }
        self.launch(tid, command).map_err(|cause| {
            let note = format!("could not spawn {}: {cause}", order.program.display());
            self.events.push_back(Event::Note(note));
            match cause.raw_os_error() {
                Some(libc::EAGAIN | libc::EMFILE | libc::ENFILE | libc::ENOSPC) => Error::OutOfRes,
                Some(libc::ENOMEM) => Error::NoMem,
                _ => Error::NoFile,
            }
        })
    }

    fn launch(&mut self, tid: Tid, mut command: Command) -> io::Result<u32> {
        let (output, writer) = io::pipe()?;
        self.poller.watch(&output, Source::Output(tid)).map_err(|_| Errno::NOSPC)?;
        let mut handle =
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
        // Frees two descriptors, so that there is one for the process.
        drop(command);
        let leader = Pid::from_child(&handle);
        let watch = || -> io::Result<_> {
            let switch =
                self.takes_tasks_along.then(|| KillSwitch::for_group(leader)).transpose()?;
            let process = pidfd_open(leader, PidfdFlags::empty())?;
            self.poller.watch(&process, Source::Child(tid)).map_err(|_| Errno::NOSPC)?;
            Ok((process.into(), switch))
        };
        let (process, _kill_switch) =
            watch().inspect_err(|_| drop(handle.kill().and_then(|()| handle.wait())))?;
        let pid = handle.id();
        self.children.insert(tid, Child { handle, process, _kill_switch });
        self.outputs.insert(tid, output);
        Ok(pid)
    }

    fn find(&self, program: &Path, directory: &Path) -> Option<PathBuf> {
        let searched =
            self.settings.search_path.iter().map(|base| directory.join(base).join(program));
        let has_slash = program.as_os_str().as_bytes().contains(&b'/');
        searched
            .chain(has_slash.then(|| directory.join(program)))
            .find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
            .and_then(|path| std::path::absolute(path).ok())
    }

    pub(super) fn reap(&mut self, tid: Tid) {
        let Some(mut child) = self.children.remove(&tid) else { return };
        // Only to reap it.
        let _ = child.handle.wait();
        for (client, _) in self.connections.extract_if(|_, it| it.pid == child.pid()) {
            self.events.push_back(Event::Hangup(client));
        }
        self.events.push_back(Event::Ended(tid));
    }

    pub(super) fn throttle_output(&self, tid: Tid, is_paused: bool) {
        match self.outputs.get(&tid) {
            Some(pipe) if is_paused => self.poller.mute(pipe, Source::Output(tid)),
            Some(pipe) => self.poller.remind(pipe, Source::Output(tid)),
            None => {}
        }
    }

    pub(super) fn read_output(&mut self, tid: Tid) {
        let Some(pipe) = self.outputs.get_mut(&tid) else { return };
        let mut bytes = [0; 4000];
        let len = match pipe.read(&mut bytes) {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => return,
            read => read.unwrap_or(0),
        };
        if len == 0 {
            self.outputs.remove(&tid);
        }
        self.events.push_back(Event::Output(tid, bytes[..len].to_vec()));
    }
}
