//! More messages, output or peers than a task is ready for.

use std::{
    env,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use farside_pvm::{Error, Filter, Output, Result, Sink, Task, Tid};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    support::{configure, eventually, number, number_from, role},
    worker::LINES,
};

scenarios!(
    a_sender_that_never_pauses_does_not_hold_up_a_probe,
    output_that_never_pauses_does_not_hold_up_a_probe,
    a_handler_that_feeds_itself_does_not_hold_up_a_probe,
    probed_messages_count_against_the_limit,
    output_waits_for_a_task_that_has_no_room,
    output_that_is_only_probed_counts_against_the_limit,
    output_does_not_wait_for_a_task_that_is_only_busy,
    more_workers_than_the_soft_limit_of_files_allows,
);

fn every_look_returns(task: &mut Task) -> Result<()> {
    let absent = Filter::ANY.tag(2);
    for _ in 0..3 {
        assert_eq!(task.probe(absent)?, None);
        assert!(task.receive_timeout(absent, Duration::ZERO)?.is_none());
        assert!(task.receive_timeout(absent, Duration::from_millis(2))?.is_none());
    }
    Ok(())
}

fn a_sender_that_never_pauses_does_not_hold_up_a_probe() -> Result<()> {
    configure("FARSIDE_MESSAGE_LIMIT", "16");
    let mut task = Task::enrol()?;
    let senders = [task.spawn(&role("ceaseless"))?, task.spawn(&role("ceaseless"))?];
    // The first may fill the task before the second begins, which then can still fill its ring.
    for sender in senders {
        task.receive(Filter::from(sender))?;
    }
    every_look_returns(&mut task)?;
    senders.into_iter().try_for_each(|sender| task.kill(sender))
}

fn output_that_never_pauses_does_not_hold_up_a_probe() -> Result<()> {
    let mut task = Task::enrol()?;
    let (lines, caught) = mpsc::sync_channel(1);
    task.catch_output(move |_, output| {
        if output == Output::Line(b"more\n") {
            let _ = lines.try_send(());
        }
    })?;
    let talker = task.spawn(&role("ceaseless talker"))?;
    while caught.try_recv().is_err() {
        task.await_more(None)?;
        task.arrived()?;
    }
    every_look_returns(&mut task)?;
    task.kill(talker)
}

fn a_handler_that_feeds_itself_does_not_hold_up_a_probe() -> Result<()> {
    let mut task = Task::enrol()?;
    task.add_handler(Filter::ANY.tag(1), None, |task, message| {
        task.send(task.tid(), 1, &message).unwrap();
        task.probe(Filter::ANY).unwrap();
    })?;
    task.send(task.tid(), 1, &number(0))?;
    every_look_returns(&mut task)
}

fn probed_messages_count_against_the_limit() -> Result<()> {
    configure("FARSIDE_MESSAGE_LIMIT", "1");
    let (mut sender, mut receiver) = (Task::enrol()?, Task::enrol()?);
    let (to, data, mut sent) = (receiver.tid(), [0_u8; 10_000], 0);
    let refusal = loop {
        match sender.send_slice(to, 1, &data) {
            Ok(()) => sent += 1,
            Err(error) => break error,
        }
        assert!(sent < 400, "more were accepted than the limit and a ring hold");
        assert_eq!(receiver.probe(Filter::ANY.tag(2))?, None);
    };
    assert_eq!(refusal.code(), Error::OutOfRes.code());

    // A full task still hears from its daemon.
    let brief = Task::enrol()?;
    receiver.notify(&[brief.tid()], 3)?;
    thread::spawn(|| brief.exit());
    receiver.receive(Filter::ANY.tag(3))?;

    (0..sent).try_for_each(|_| receiver.receive(Filter::ANY.tag(1)).map(drop))?;
    receiver.send(sender.tid(), 1, &number(0))?;
    sender.receive(Filter::ANY)?;
    sender.send_slice(to, 1, &data)
}

/// Starts a worker that prints [`LINES`], and then makes the file that this returns.
fn start_talker(task: &mut Task) -> Result<(PathBuf, mpsc::Receiver<Tid>)> {
    let (lines, caught) = mpsc::channel();
    task.catch_output(move |tid, output| {
        if matches!(output, Output::Line(line) if line.len() == 1024) {
            lines.send(tid).unwrap();
        }
    })?;
    let talker = task.spawn(&role("long talker"))?;
    task.send(talker, 1, &number(0))?;
    Ok((Path::new(&env::var_os("PVM_WD").unwrap()).join("printed"), caught))
}

fn output_waits_for_a_task_that_has_no_room() -> Result<()> {
    configure("FARSIDE_MESSAGE_LIMIT", "1");
    let mut task = Task::enrol()?;
    let (printed, caught) = start_talker(&mut task)?;
    thread::sleep(Duration::from_secs(1));
    assert!(!printed.exists(), "the task took in more than its limit");
    task.exit()?;
    assert_eq!(caught.try_iter().count(), LINES);
    Ok(())
}

fn output_that_is_only_probed_counts_against_the_limit() -> Result<()> {
    configure("FARSIDE_MESSAGE_LIMIT", "1");
    let mut task = Task::enrol()?;
    task.set_children_output(Some(Sink { tid: task.tid(), context: task.context(), tag: 5 }))?;
    let talker = task.spawn(&role("long talker"))?;
    task.send(talker, 1, &number(0))?;
    let printed = Path::new(&env::var_os("PVM_WD").unwrap()).join("printed");
    for _ in 0..200 {
        assert!(task.receive_timeout(Filter::ANY.tag(2), Duration::from_millis(5))?.is_none());
    }
    assert!(!printed.exists(), "the task took in more than its limit");
    while !printed.exists() {
        task.receive_timeout(Filter::ANY.tag(5), Duration::from_millis(5))?;
    }
    Ok(())
}

fn output_does_not_wait_for_a_task_that_is_only_busy() -> Result<()> {
    let mut task = Task::enrol()?;
    let (printed, caught) = start_talker(&mut task)?;
    eventually(|| printed.exists());
    task.exit()?;
    assert_eq!(caught.try_iter().count(), LINES);
    Ok(())
}

fn more_workers_than_the_soft_limit_of_files_allows() -> Result<()> {
    setrlimit(Resource::Nofile, Rlimit { current: Some(48), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let mut task = Task::enrol()?;
    for worker in task.spawn_many(&role("tells lengths"), 30)? {
        let worker = worker?;
        task.send_slice(worker, 2, &[0_u8; 5])?;
        assert_eq!(number_from(&mut task, worker, 2)?, 5);
    }
    Ok(())
}
