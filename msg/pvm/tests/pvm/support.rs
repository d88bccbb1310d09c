//! Runs a scenario in a process of its own, since the environment chooses the virtual machine.

use std::{
    env, fs,
    process::{self, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use farside_pvm::{Buffer, Filter, Result, Spawn, Tag, Task, Tid};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, retry_on_intr},
    process::{Pid, PidfdFlags, Signal, getpid, kill_process, pidfd_open},
};

use crate::worker;

const SCENARIO: &str = "TEST_SCENARIO";
const ROLE: &str = "TEST_ROLE";
/// The process ids of the test, and of the scenario that it runs.
const TEST_PROCESS: &str = "TEST_PROCESS";
const SCENARIO_PROCESS: &str = "TEST_SCENARIO_PROCESS";
const LIMIT: Duration = Duration::from_secs(120);

/// Makes a test on each transport of each `fn() -> Result<()>`.
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn shm() {
                crate::support::isolate(module_path!(), "shm", super::$name);
            }

            #[test]
            fn udp() {
                crate::support::isolate(module_path!(), "udp", super::$name);
            }
        }
    )*};
}

pub fn isolate(module: &str, transport: &str, scenario: fn() -> Result<()>) {
    if env::var_os(SCENARIO).is_some() {
        die_with(if env::var_os(ROLE).is_some() { SCENARIO_PROCESS } else { TEST_PROCESS });
        return env::var(ROLE).map_or_else(|_| scenario(), |role| worker::play(&role)).unwrap();
    }
    let test = format!("{}::{transport}", module.trim_start_matches("pvm::"));
    let directory =
        env::temp_dir().join(format!("farside-{}-{test}", process::id()).replace(':', "-"));
    fs::create_dir(&directory).unwrap();
    let shell = directory.join("rsh");
    // Hosts of different aliases share no memory.
    let alias = if transport == "shm" { "" } else { "$1" };
    fs::write(&shell, format!("export FARSIDE_HOST_ALIAS={alias}; shift; exec /bin/sh -c \"$*\""))
        .unwrap();
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", &test, "--nocapture"])
        .envs([(SCENARIO, &*test), ("FARSIDE_TRANSPORT", transport)])
        .env(TEST_PROCESS, process::id().to_string())
        .envs([("PVM_TMP", &directory), ("PVM_WD", &directory)])
        .envs([("PVM_RSH", &*format!("/bin/sh {}", shell.display())), ("FARSIDE_INTERFACE", "lo")])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() && start.elapsed() < LIMIT {
        thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    let report = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    fs::remove_dir_all(directory).unwrap();
    assert!(report.contains("1 passed"), "failed or hung after {:?}: {report}", start.elapsed());
}

/// Kills this process once the one that `variable` names has ended, however it ends. The daemon
/// then has no task left, and leaves.
fn die_with(variable: &str) {
    let other = Pid::from_raw(env::var(variable).unwrap().parse().unwrap()).unwrap();
    let other = pidfd_open(other, PidfdFlags::empty());
    thread::spawn(move || {
        match other {
            Err(Errno::SRCH) => {}
            other => drop(retry_on_intr(|| {
                poll(&mut [PollFd::new(other.as_ref().unwrap(), PollFlags::IN)], None)
            })),
        }
        kill_process(getpid(), Signal::KILL)
    });
}

/// Sets a variable for the tasks that the scenario is about to enrol.
pub fn configure(name: &str, value: &str) {
    // SAFETY: no task has started a thread yet, and the others only wait.
    unsafe { env::set_var(name, value) };
}

/// The letter for a process's state in `/proc`, if it has not ended.
pub fn state_of(pid: i32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !matches!(state, 'Z' | 'X'))
}

pub fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// A task that plays a role of [`worker`].
pub fn role(name: &str) -> Spawn {
    playing(Spawn::this_program().unwrap(), name)
}

/// The same, started by a shell that runs `script` with the task's command as its arguments.
pub fn scripted_role(script: &str, name: &str) -> Spawn {
    let shell = Spawn::new("/bin/sh").args(["-c", script, "sh"]);
    playing(shell.args([env::current_exe().unwrap()]), name)
}

fn playing(program: Spawn, name: &str) -> Spawn {
    let test = env::var(SCENARIO).unwrap();
    let program = program.args(["--exact", &test, "--nocapture"]).env(SCENARIO, &test);
    program.env(ROLE, name).env(SCENARIO_PROCESS, process::id().to_string())
}

pub fn number(value: i32) -> Buffer {
    let mut message = Buffer::default();
    message.pack(&[value]).unwrap();
    message
}

pub fn number_from(task: &mut Task, source: Tid, tag: Tag) -> Result<i32> {
    task.receive(Filter::from(source).tag(tag))?.unpack_one()
}

pub fn await_end(task: &mut Task, tid: Tid) -> Result<()> {
    task.notify(&[tid], 999)?;
    assert_eq!(number_from(task, Tid::DAEMON, 999)?, tid.raw());
    Ok(())
}

/// The scenario's own time limit ends a wait that never succeeds.
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    while !is_so() {
        thread::sleep(Duration::from_millis(5));
    }
}
