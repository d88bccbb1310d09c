//! Jobs on three hosts through real launchers. `.ci/launchers` gets those.

mod mpi;
mod slurm;
mod ssh;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, ffi::OsString};

use farside::{Job, Result};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::cluster::transports_suit_the_hosts;
use crate::commands::{Done, Guard, spawn, wait_until};
use crate::support::lan;

/// Where the packages put `path`.
fn unpacked(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("launchers");
    assert!(root.join("complete").exists(), "run .ci/launchers first");
    root.join(path)
}

fn libraries() -> PathBuf {
    unpacked(&format!("usr/lib/{}-linux-gnu", env::consts::ARCH))
}

fn library_path() -> OsString {
    env::join_paths([libraries(), libraries().join("slurm-wlm")]).unwrap()
}

/// Runs `script` on `host`, with mounts and processes of its own, all of which end with the guard.
fn server(host: &str, script: &str) -> Guard {
    let mut command = lan::command_on(host, "unshare");
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", script]);
    command.env("LD_LIBRARY_PATH", library_path()).stdin(Stdio::null());
    // SAFETY: the closure makes only a system call.
    spawn(unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) })
}

/// Waits until something on `host` listens on that TCP port.
fn await_port(host: &str, port: u16) {
    wait_until(&format!("{host} listens on port {port}"), || {
        let sockets =
            lan::command_on(host, "ss").args(["-Hltn", &format!("sport = {port}")]).output();
        !sockets.unwrap().stdout.is_empty()
    });
}

fn command(program: &str, options: &str) -> Command {
    let mut command = Command::new(unpacked(program));
    command.args(options.split_whitespace()).env("LD_LIBRARY_PATH", library_path());
    command
}

fn meet(job: &Job) -> Result<()> {
    transports_suit_the_hosts(job)?;
    // Its segments must not take the names of those that joining made.
    for _ in 0..3 {
        assert_eq!(job.shrink()?.size(), job.size());
    }
    println!("met as {} of {}", job.rank(), job.size());
    Ok(())
}

/// With `MISTAKE`, makes that one. Otherwise the ranks meet.
fn meet_or_err(job: &Job) -> Result<()> {
    match env::var("MISTAKE").as_deref() {
        Ok("race") => job.window::<u8>(1)?.fence(|epoch| epoch.put(0, 0, &[1])),
        Ok(_) => job.window::<u8>(1)?.wait_signal(0, None, |value| value > 0).map(drop),
        Err(_) => meet(job),
    }
}

/// `launch` runs [`meet_or_err`] on five ranks, with these words for `env`.
fn the_checker_works(launch: impl Fn(&str) -> Done) {
    all_met(launch("FARSIDE_CHECK=1"), 5);
    for mistake in ["race", "deadlock"] {
        let done = launch(&format!("FARSIDE_CHECK=1 RUST_TEST_THREADS=1 MISTAKE={mistake}"));
        let is_told =
            done.err.contains(&format!("farside: {mistake}")) && done.err.contains(file!());
        assert!(is_told && done.code != Some(0), "{done:?}");
    }
}

#[track_caller]
fn all_met(done: Done, size: usize) {
    let has_met = |rank| done.out.contains(&format!("met as {rank} of {size}"));
    assert!(done.code == Some(0) && (0..size).all(has_met), "{}\n{}", done.out, done.err);
}
