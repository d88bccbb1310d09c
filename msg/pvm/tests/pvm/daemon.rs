//! How the daemon comes and goes.

use std::{
    env, fs,
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    thread,
    time::Duration,
};

use farside_os::{socket, system};
use farside_pvm::{Daemon, Error, Filter, Get, Put, Result, Settings, Task};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use crate::support::{await_end, eventually, number, number_from, role};

scenarios!(
    tasks_that_start_together_share_one_daemon,
    an_idle_daemon_leaves,
    a_task_that_comes_as_the_daemon_leaves_gets_the_next_one,
    a_killed_daemon_fails_its_tasks_and_blocks_no_successor,
    a_persistent_entry_outlives_every_task_until_a_halt,
    a_forked_child_does_not_hide_its_parents_death,
    a_task_of_the_last_release_is_told_that_the_version_differs,
    a_daemon_without_descriptors_sleeps_and_then_accepts_again,
);

fn daemon_of(task: &mut Task) -> Result<i32> {
    let child = task.spawn(&role("names its daemon"))?;
    number_from(task, child, 1)
}

fn tasks_that_start_together_share_one_daemon() -> Result<()> {
    let starters = [(); 8].map(|()| thread::spawn(Task::enrol));
    let mut tasks = starters.map(|starter| starter.join().unwrap().unwrap());
    assert_eq!(tasks[0].tasks(None)?.len(), 8);
    assert!(matches!(Daemon::bind(Settings::from_env()), Err(Error::DupHost)));
    Ok(())
}

fn an_idle_daemon_leaves() -> Result<()> {
    let stat = format!("/proc/{}/stat", daemon_of(&mut Task::enrol()?)?);
    eventually(|| fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z ")));
    assert_eq!(Task::enrol()?.tid().raw(), 0x40001);
    Ok(())
}

/// The daemon wakes to find both that its time is up and that somebody has connected.
fn a_task_that_comes_as_the_daemon_leaves_gets_the_next_one() -> Result<()> {
    let daemon = Pid::from_raw(daemon_of(&mut Task::enrol()?)?).unwrap();
    thread::sleep(Duration::from_millis(200));
    // On a busy machine it may have left already.
    let _ = kill_process(daemon, Signal::STOP);
    let late = thread::spawn(Task::enrol);
    thread::sleep(Duration::from_millis(2100));
    let _ = kill_process(daemon, Signal::CONT);
    assert_eq!(late.join().unwrap()?.tasks(None)?.len(), 1);
    Ok(())
}

fn a_killed_daemon_fails_its_tasks_and_blocks_no_successor() -> Result<()> {
    let mut task = Task::enrol()?;
    let daemon = daemon_of(&mut task)?;
    kill_process(Pid::from_raw(daemon).unwrap(), Signal::KILL).unwrap();
    assert!(matches!(task.receive(Filter::ANY), Err(Error::SysErr)));
    assert!(matches!(task.group("g").join(), Err(Error::SysErr)));
    assert_ne!(daemon_of(&mut Task::enrol()?)?, daemon);
    Ok(())
}

fn a_persistent_entry_outlives_every_task_until_a_halt() -> Result<()> {
    Task::enrol()?.put_entry("kept", &number(7), Put { persistent: true, ..Put::default() })?;
    let mut task = Task::enrol()?;
    assert_eq!(task.get_entry("kept", Get::default())?.1.unpack_one::<i32>()?, 7);
    assert_eq!(task.entries("*")?[0].owner, None);
    task.halt()?;
    assert!(matches!(Task::enrol()?.get_entry("kept", Get::default()), Err(Error::NotFound)));
    Ok(())
}

fn a_forked_child_does_not_hide_its_parents_death() -> Result<()> {
    let mut task = Task::enrol()?;
    let worker = task.spawn(&role("forks and dies"))?;
    number_from(&mut task, worker, 1)?;
    task.send(worker, 1, &number(0))?;
    assert!(matches!(task.receive(worker.into()), Err(Error::NoTask)));
    await_end(&mut task, worker)?;
    task.halt()
}

/// A bare connection to a daemon that was started by hand.
fn connect() -> UnixStream {
    let name = format!("pvmd.{}", system::effective_user_id());
    let address = fs::read_to_string(Path::new(&env::var_os("PVM_TMP").unwrap()).join(name));
    socket::connect_if_own(&address.unwrap()[1..]).unwrap().unwrap()
}

fn a_task_of_the_last_release_is_told_that_the_version_differs() -> Result<()> {
    Daemon::start(&[])?;
    let (task, mut stream) = (Task::enrol()?, connect());
    let frame = |body: &[u8]| [&body.len().to_le_bytes(), &1_u64.to_le_bytes(), body].concat();
    let mut answer = Vec::new();
    let exchanged =
        stream.write_all(&frame(&[0, 4, 0, 0, 0, 0])).and(stream.read_to_end(&mut answer));
    task.halt()?;
    exchanged.unwrap();
    assert_eq!(answer, frame(&[&[0], &Error::BadVersion.code().to_le_bytes()[..]].concat()));
    Ok(())
}

fn a_daemon_without_descriptors_sleeps_and_then_accepts_again() -> Result<()> {
    Daemon::start(&[])?;
    let mut task = Task::enrol()?;
    let daemon = daemon_of(&mut task)?;
    let limit = Rlimit { current: Some(32), maximum: Some(32) };
    prlimit(Pid::from_raw(daemon), Resource::Nofile, limit).unwrap();
    let crowd = [(); 40].map(|()| connect());
    task.hosts()?;
    let stat = format!("/proc/{daemon}/stat");
    eventually(|| fs::read_to_string(&stat).unwrap().contains(") S "));
    drop(crowd);
    eventually(|| Task::enrol().is_ok());
    task.halt()
}
