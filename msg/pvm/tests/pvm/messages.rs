//! Order, loss, and the ways to receive.

use std::{
    env, fs,
    path::PathBuf,
    sync::{Barrier, mpsc},
    thread,
    time::Duration,
};

use farside_pvm::{Buffer, Encoding, Error, Filter, InPlace, Output, Result, Task, Tid};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{
    support::{await_end, number, number_from, role},
    worker::{BURST, LARGE},
};

scenarios!(
    two_hundred_senders_lose_nothing,
    a_killed_sender_delivers_whole_messages_or_none,
    a_dead_sender_is_an_error_after_its_last_message,
    a_notice_follows_the_last_message,
    order_holds_while_both_routes_open,
    messages_wait_for_a_task_that_is_slow_to_enrol,
    a_slice_is_received_from_every_encoding,
    a_probe_leaves_the_order_as_it_was,
    a_handler_answers_while_its_task_waits_for_something_else,
    the_descriptor_tells_of_messages_and_notices,
    caught_output_comes_in_lines_before_exit_returns,
);

fn two_hundred_senders_lose_nothing() -> Result<()> {
    let mut task = Task::enrol()?;
    let senders: Vec<_> =
        task.spawn_many(&role("burst"), 200)?.into_iter().collect::<Result<_>>()?;
    let mut counts = [0; 200];
    for _ in 0..200 * BURST {
        let mut message = task.receive(Filter::ANY)?;
        let count = &mut counts[senders.binary_search(&message.header().source).unwrap()];
        assert_eq!(message.unpack_one::<i32>()?, *count);
        *count += 1;
    }
    assert_eq!(counts, [BURST; 200]);
    Ok(())
}

fn a_killed_sender_delivers_whole_messages_or_none() -> Result<()> {
    let mut task = Task::enrol()?;
    let sender = task.spawn(&role("flood"))?;
    let mut values = vec![-1; LARGE];
    for round in 0.. {
        match task.receive_slice(sender.into(), &mut values) {
            Err(Error::NoTask) if round > 2 => break,
            received => assert_eq!(received?.1, size_of_val(&*values)),
        }
        assert!(values.iter().all(|value| *value == round));
        if round == 2 {
            task.signal(sender, libc::SIGKILL)?;
        }
    }
    Ok(())
}

fn a_dead_sender_is_an_error_after_its_last_message() -> Result<()> {
    let mut task = Task::enrol()?;
    let [sender, stranger] = [task.spawn(&role("burst"))?, task.spawn(&role("never enrols"))?];
    assert!(matches!(task.receive(Filter::from(sender).tag(2)), Err(Error::NoTask)));
    for value in 0..BURST {
        assert_eq!(number_from(&mut task, sender, 1)?, value);
    }
    for gone in [sender, stranger, Tid::from_raw(sender.raw() + 500)] {
        assert!(matches!(task.receive(gone.into()), Err(Error::NoTask)));
        assert!(task.receive_timeout(gone.into(), Duration::from_millis(1))?.is_none());
        task.send(gone, 1, &number(0))?;
    }
    Ok(())
}

fn a_notice_follows_the_last_message() -> Result<()> {
    let mut task = Task::enrol()?;
    let sender = task.spawn(&role("burst"))?;
    task.notify(&[sender], 2)?;
    let tags = (0..=BURST).map(|_| Ok(task.receive(Filter::ANY)?.header().tag));
    assert_eq!(tags.collect::<Result<Vec<_>>>()?, [&[1; BURST as usize][..], &[2]].concat());
    Ok(())
}

fn order_holds_while_both_routes_open() -> Result<()> {
    let (pair, start) = ([Task::enrol()?, Task::enrol()?], &Barrier::new(2));
    let others = [pair[1].tid(), pair[0].tid()];
    thread::scope(|scope| {
        for (mut task, other) in pair.into_iter().zip(others) {
            scope.spawn(move || {
                start.wait();
                (0..2000).for_each(|value| task.send(other, 1, &number(value)).unwrap());
                (0..2000)
                    .for_each(|value| assert_eq!(number_from(&mut task, other, 1).unwrap(), value));
            });
        }
    });
    Ok(())
}

fn messages_wait_for_a_task_that_is_slow_to_enrol() -> Result<()> {
    let (mut task, mut passer_by) = (Task::enrol()?, Task::enrol()?);
    let echo = task.spawn(&role("late echo"))?;
    passer_by.send(echo, 1, &number(10))?;
    passer_by.exit()?;
    task.send(echo, 2, &number(20))?;
    fs::write(PathBuf::from(env::var_os("PVM_WD").unwrap()).join("go"), "").unwrap();
    task.send(echo, 3, &number(30))?;
    for tag in 1..=3 {
        let mut message = task.receive(echo.into())?;
        assert_eq!((message.header().tag, message.unpack_one::<u32>()?), (tag, 10 * tag));
    }
    Ok(())
}

fn a_slice_is_received_from_every_encoding() -> Result<()> {
    let (mut sender, mut receiver) = (Task::enrol()?, Task::enrol()?);
    let to = receiver.tid();
    for (encoding, wait_id) in [(Encoding::Xdr, 0), (Encoding::Raw, 0), (Encoding::Raw, 7)] {
        let mut message = Buffer::new(encoding);
        message.pack(&[-1_i64, 2, 3])?.header_mut().wait_id = wait_id;
        sender.send(to, wait_id as u32, &message)?;
    }
    sender.send_in_place(to, 0, InPlace::new().pack(&[-1_i64]).pack_strided(&[2_i64, 0, 3], 2)?)?;
    for _ in 0..4 {
        let mut values = [0_i64; 2];
        let (header, len) = receiver.receive_slice(sender.tid().into(), &mut values)?;
        assert_eq!((values, len, header.wait_id), ([-1, 2], 24, header.tag as i32));
    }
    Ok(())
}

fn a_probe_leaves_the_order_as_it_was() -> Result<()> {
    let (mut sender, mut receiver) = (Task::enrol()?, Task::enrol()?);
    (1..=3).try_for_each(|tag| sender.send(receiver.tid(), tag, &number(0)))?;
    sender.flush()?;
    let ticket = receiver.probe(Filter::ANY.tag(3))?.unwrap();
    sender.send(receiver.tid(), 4, &number(0))?;
    for tag in 1..=4 {
        assert_eq!(receiver.peek(ticket).is_some(), tag <= 3);
        assert_eq!(receiver.receive(sender.tid().into())?.header().tag, tag);
    }
    Ok(())
}

fn a_handler_answers_while_its_task_waits_for_something_else() -> Result<()> {
    let (mut client, mut server) = (Task::enrol()?, Task::enrol()?);
    let (from, to) = (client.tid(), server.tid());
    server.add_handler(Filter::ANY.tag(1), None, |task, mut request| {
        let reply = number(request.unpack_one::<i32>().unwrap() + 1);
        task.send(request.header().source, 2, &reply).unwrap();
    })?;
    server.group("g").join()?;
    client.group("g").join()?;
    let server = thread::spawn(move || {
        server.receive(Filter::from(from).tag(3))?;
        server.group("g").barrier(Some(2))
    });
    for value in [10, 20] {
        client.send(to, 1, &number(value))?;
        assert_eq!(number_from(&mut client, to, 2)?, value + 1);
        client.send(to, 3, &number(0))?;
    }
    client.group("g").barrier(Some(2))?;
    server.join().unwrap()
}

fn the_descriptor_tells_of_messages_and_notices() -> Result<()> {
    let (mut sender, mut receiver) = (Task::enrol()?, Task::enrol()?);
    let (to, descriptor) = (receiver.tid(), receiver.readiness()?.try_clone_to_owned().unwrap());
    let is_readable = |limit: Option<&_>| {
        poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], limit).unwrap() == 1
    };
    assert!(!is_readable(Some(&Timespec::default())));
    let next = |receiver: &mut Task, expected| loop {
        assert!(is_readable(None));
        if let Some(message) = receiver.receive_timeout(Filter::ANY, Duration::ZERO).unwrap() {
            break assert_eq!(message.header().tag, expected);
        }
    };
    for tag in 0..50 {
        sender.send(to, tag, &number(0))?;
        next(&mut receiver, tag);
    }
    receiver.notify(&[sender.tid()], 7)?;
    sender.exit()?;
    next(&mut receiver, 7);
    Ok(())
}

fn caught_output_comes_in_lines_before_exit_returns() -> Result<()> {
    let (mut task, (lines, caught)) = (Task::enrol()?, mpsc::channel());
    let unheard = task.spawn(&role("talker"))?;
    await_end(&mut task, unheard)?;
    task.catch_output(move |tid, output: Output<'_>| {
        lines.send(output.labelled(&tid.to_string())).unwrap()
    })?;
    let talker = task.spawn(&role("talker"))?;
    task.exit()?;
    let text = String::from_utf8(caught.try_iter().flatten().collect()).unwrap();
    assert!(text.starts_with(&format!("[{talker}] BEGIN\n")), "{text}");
    assert!(text.contains(&format!("[{talker}] one\n[{talker}] two\n")), "{text}");
    assert!(text.ends_with(&format!("[{talker}] EOF\n")), "{text}");
    Ok(())
}
