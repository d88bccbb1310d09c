//! More hosts, each of them a daemon with an id of its own on this machine.

use std::{env, fs, path::Path, thread, time::Duration};

use farside_pvm::{Error, Filter, Hosts, Result, Spawn, Task, Tid};
use rustix::process::Signal;

use crate::{
    support::{
        await_end, configure, eventually, number, number_from, role, scripted_role, signal,
        state_of,
    },
    worker::BURST,
};

scenarios!(
    a_host_comes_works_and_goes,
    a_remote_shell_that_hangs_is_ended_with_its_host,
    what_a_script_starts_dies_with_a_killed_daemon,
    an_exit_waits_for_a_paused_receiver,
    an_exit_does_not_wait_for_a_paused_task_that_has_all_its_messages,
);

fn a_host_comes_works_and_goes() -> Result<()> {
    let mut task = Task::enrol()?;
    task.notify_additions(Some(1), 7)?;
    let added = task.add_hosts(&["two id=2 sp=5", "localhost id=3", "x ip=::1 id=4 dx=/absent"])?;
    let [Ok(host), Err(Error::DupHost), Err(Error::CantStart { reason, .. })] = &added[..] else {
        panic!("{added:?}");
    };
    assert!(reason.contains("/absent"), "{reason}");
    let mut notice = task.receive(Filter::from(Tid::DAEMON).tag(7))?;
    assert_eq!([notice.unpack_one::<i32>()?, notice.unpack_one()?], [1, host.raw()]);
    assert_eq!(task.host("two")?.speed, 5);

    let sender = task.spawn(&role("burst").on(Hosts::NotNamed(".".into())))?;
    assert_eq!(sender.host(), *host);
    await_end(&mut task, sender)?;
    for value in 0..BURST {
        assert_eq!(number_from(&mut task, sender, 1)?, value);
    }

    let member = task.spawn(&role("member").on(Hosts::Named("two".into())))?;
    number_from(&mut task, member, 1)?;
    task.group("g").join()?;
    task.delete_host("two")?;
    assert!(matches!(task.group("g").barrier(Some(2)), Err(Error::NoTask)));
    assert!(matches!(task.receive(member.into()), Err(Error::NoTask)));
    await_end(&mut task, *host)
}

fn a_remote_shell_that_hangs_is_ended_with_its_host() -> Result<()> {
    configure("PVM_RSH", r#"/bin/sh -c 'echo $$ >"$PVM_WD/shell"; exec sleep 150 >&-'"#);
    let mut task = Task::enrol()?;
    assert!(matches!(task.add_host("two ip=::1 id=2"), Err(Error::CantStart { .. })));
    let shell = fs::read_to_string(Path::new(&env::var_os("PVM_WD").unwrap()).join("shell"));
    let shell = shell.unwrap().trim().parse().unwrap();
    eventually(|| state_of(shell).is_none());
    Ok(())
}

fn spawn_on_second_host(task: &mut Task, spawn: Spawn) -> Result<(Tid, i32)> {
    let tid = task.spawn(&spawn.on(Hosts::Named("two".into())))?;
    Ok((tid, number_from(task, tid, 1)?))
}

fn what_a_script_starts_dies_with_a_killed_daemon() -> Result<()> {
    let mut task = Task::enrol()?;
    task.add_hosts(&["two id=2"])?.remove(0)?;
    let (_, daemon) = spawn_on_second_host(&mut task, role("names its daemon"))?;
    let script = r#"sleep 150 & echo $! >"$TEST_FILE"; setsid "$@" & wait"#;
    let file = Path::new(&env::var_os("PVM_WD").unwrap()).join("helper");
    let worker = scripted_role(script, "idler").env("TEST_FILE", &file);
    let (_, worker) = spawn_on_second_host(&mut task, worker)?;
    let helper = fs::read_to_string(file).unwrap().trim().parse().unwrap();
    assert!(state_of(worker).is_some() && state_of(helper).is_some());
    signal(daemon, Signal::KILL);
    eventually(|| state_of(worker).is_none() && state_of(helper).is_none());
    Ok(())
}

fn an_exit_waits_for_a_paused_receiver() -> Result<()> {
    let mut task = Task::enrol()?;
    task.add_hosts(&["two id=2"])?.remove(0)?;
    let (paused, pid) = spawn_on_second_host(&mut task, role("tells lengths"))?;
    let sender = task.spawn(&role("exits unflushed").on(Hosts::Named(".".into())))?;
    task.send(sender, 1, &number(paused.raw()))?;
    assert_eq!(number_from(&mut task, paused, 2)?, 1);

    signal(pid, Signal::STOP);
    eventually(|| state_of(pid) == Some('T'));
    let sent = task.send(sender, 1, &number(0)).and_then(|()| number_from(&mut task, sender, 2));
    thread::sleep(Duration::from_millis(300));
    signal(pid, Signal::CONT);
    sent?;
    assert_eq!(number_from(&mut task, paused, 2)?, 200_000);
    task.send_slice(paused, 1, &[0_u8; 3])?;
    assert_eq!(number_from(&mut task, paused, 2)?, 3);
    await_end(&mut task, sender)
}

/// Receiving the large message leaves credits on their way to the paused task.
fn an_exit_does_not_wait_for_a_paused_task_that_has_all_its_messages() -> Result<()> {
    let mut task = Task::enrol()?;
    task.add_hosts(&["two id=2"])?.remove(0)?;
    let (paused, pid) = spawn_on_second_host(&mut task, role("sends and idles"))?;
    task.send(paused, 1, &number(0))?;
    eventually(|| Path::new(&env::var_os("PVM_WD").unwrap()).join("sent").exists());
    signal(pid, Signal::STOP);
    eventually(|| state_of(pid) == Some('T'));
    let left = task.receive(paused.into()).and_then(|_| task.exit());
    signal(pid, Signal::KILL);
    left
}
