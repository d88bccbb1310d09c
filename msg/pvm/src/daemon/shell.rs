//! The connection to another host's daemon: a remote shell that runs it, for as long as it lasts.
//!
//! All that daemons tell each other goes through here, so it is as private as the shell makes it.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, PipeReader, Read},
    os::{
        fd::OwnedFd,
        unix::{
            ffi::{OsStrExt, OsStringExt},
            net::UnixStream,
        },
    },
    path::Path,
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use super::{
    dialogue::{Down, GREETING, MAX_FRAME, Up},
    line::Line,
    poller::{self, Poller, Source},
    start::{self, JOIN, ROLE},
    termination,
    variables::{Piece, pieces},
};
use crate::{Error, Result, Tid, host_file::HostLine};

/// How much of the end of its error output is kept.
const COMPLAINT: usize = 400;
/// How long it has between `SIGTERM` and `SIGKILL`. It may be the daemon itself, ending its tasks.
const ENDING: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Shell {
    pub(super) line: Line,
    pub(super) has_greeted: bool,
    /// The cause of its failure is being looked into.
    pub(super) is_diagnosed: bool,
    process: Option<Child>,
    errors: PipeReader,
    complaint: Vec<u8>,
}

impl Shell {
    pub(super) fn start(host: &HostLine, tid: Tid, poller: &Poller) -> Result<Self> {
        let mut command = remote_shell();
        let program = command.get_program().to_owned();
        let failed = |cause| {
            let cause = io::Error::other(format!("{}: {cause}", program.display()));
            Error::os("run the remote shell that PVM_RSH names", cause)
        };
        if let Some(login) = &host.options.login {
            command.args(["-l", login]);
        }
        command.arg(host.target()).arg(remote_command(&daemon_of(host)?));
        termination::tie(&mut command, Signal::TERM);

        let (near, far) = UnixStream::pair().map_err(failed)?;
        let (far, (errors, writer)) = (OwnedFd::from(far), io::pipe().map_err(failed)?);
        let line = Line::open(near.into(), None, Source::Host(tid), poller)?;
        rustix::io::ioctl_fionbio(&errors, true).map_err(|cause| failed(cause.into()))?;
        poller.watch(&errors, Source::Complaint(tid))?;
        command.stdin(far.try_clone().map_err(failed)?).stdout(far).stderr(writer);
        let process = Some(command.spawn().map_err(failed)?);
        let (has_greeted, is_diagnosed, complaint) = Default::default();
        Ok(Self { line, has_greeted, is_diagnosed, process, errors, complaint })
    }

    /// What the daemon has said since the last call.
    pub(super) fn reports(&mut self) -> Vec<Up> {
        self.has_greeted = self.has_greeted || self.line.skip_past(GREETING);
        let frames = if self.has_greeted { self.line.frames(MAX_FRAME) } else { Vec::new() };
        frames.into_iter().map(|(_, report)| report).collect()
    }

    /// Until it has greeted, something other than a daemon may be reading.
    pub(super) fn beat(&mut self) {
        if self.has_greeted {
            self.line.send(&Down::Beat);
        }
    }

    pub(super) fn read_complaint(&mut self) {
        // That is all that a pipe holds.
        let _ = (&self.errors).take(1 << 20).read_to_end(&mut self.complaint);
        self.complaint.drain(..self.complaint.len().saturating_sub(COMPLAINT));
    }

    /// Adds its last words to the description of a fault.
    pub(super) fn explain(&mut self, fault: &str) -> String {
        self.read_complaint();
        let said = String::from_utf8_lossy(&self.complaint);
        let lines: Vec<_> = said.split(char::is_control).filter(|line| !line.is_empty()).collect();
        if lines.is_empty() { fault.into() } else { format!("{fault} ({})", lines.join("; ")) }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        let pid = Pid::from_child(&process);
        // Each of these fails only for a process that has ended.
        let _ = kill_process(pid, Signal::TERM);
        let _ = thread::Builder::new().spawn(move || {
            if let Ok(handle) = pidfd_open(pid, PidfdFlags::empty()) {
                poller::await_input(handle, Instant::now() + ENDING);
            }
            let _ = process.kill().and_then(|()| process.wait());
        });
    }
}

/// `PVM_RSH` is a program, or a program and options with spaces between.
fn remote_shell() -> Command {
    let setting = env::var_os("PVM_RSH").unwrap_or_default();
    // It may name files by relative paths, and the daemon has moved since it started.
    let directory = start::first_directory().filter(|it| it.is_dir()).unwrap_or(Path::new("."));
    let words = setting.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let mut words = words.map(OsStr::from_bytes);
    let mut command = Command::new(&setting);
    if !directory.join(&setting).is_file() {
        command = Command::new(words.next().unwrap_or("ssh".as_ref()));
        command.args(words);
    }
    command.current_dir(directory);
    command
}

/// The daemon's path on a host, as one word for its shell.
fn daemon_of(host: &HostLine) -> Result<Vec<u8>> {
    let setting = env::var("PVM_DPATH").ok().filter(|path| !path.is_empty());
    match host.options.daemon.clone().or(setting) {
        Some(path) => Ok(quote_but_variables(&path)),
        None => {
            let path = start::own_program().map_err(|cause| Error::os("find `pvmd`", cause))?;
            Ok(quote(path.as_os_str().as_bytes()))
        }
    }
}

/// Login shells differ in how they set a variable. PVM's own daemon quits if it is given just `-s`.
fn remote_command(daemon: &[u8]) -> OsString {
    let start = format!("exec /bin/sh -c '{ROLE}={JOIN} exec \"$0\" -s' ");
    OsString::from_vec([start.as_bytes(), daemon].concat())
}

fn quote_but_variables(path: &str) -> Vec<u8> {
    let quoted = pieces(path).into_iter().flat_map(|piece| match piece {
        Piece::Text(text) => quote(text.as_bytes()),
        Piece::Variable { name, .. } => format!("\"${name}\"").into_bytes(),
    });
    quoted.collect()
}

/// In a way that the Bourne and C shells and fish all read alike.
fn quote(text: &[u8]) -> Vec<u8> {
    let inner = text.iter().flat_map(|&byte| match byte {
        b'\'' | b'\\' | b'!' => vec![b'\'', b'\\', byte, b'\''],
        _ => vec![byte],
    });
    [b'\''].into_iter().chain(inner).chain([b'\'']).collect()
}

#[test]
fn only_variables_mean_anything_to_the_remote_shell() {
    let path = "~/$A/${A}b $(echo x) `echo y` ${A:+z} '\";*\\!$";
    let script = [b"printf '[%s]' ", &quote_but_variables(path)[..]].concat();
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(OsStr::from_bytes(&script)).envs([("A", "a $HOME"), ("HOME", "/h")]);
    assert_eq!(
        String::from_utf8(shell.output().unwrap().stdout).unwrap(),
        "[/h/a $HOME/a $HOMEb $(echo x) `echo y` ${A:+z} '\";*\\!$]"
    );
}
