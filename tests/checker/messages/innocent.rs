//! Right programs with messages that look wrong, and must draw no report.

use std::{mem, thread, time::Duration};

use farside::{
    Error, Job, Messages, Result,
    messages::{scope, wait_any},
    within,
};

use super::block_on;
use crate::{Fabric, LONG, checked};

/// Ranks 0 and 1 wait for each other all the while.
#[test]
fn one_busy_rank_may_yet_send_to_a_wildcard() -> Result<()> {
    checked(Fabric::Shm, 3).run(|job| {
        let messages = Messages::new(job)?;
        match job.rank() {
            0 => _ = messages.receive::<u8>(None, None)?,
            1 => {}
            _ => {
                thread::sleep(LONG);
                messages.send(0, 0, &[0_u8])?;
            }
        }
        job.barrier()
    })
}

/// Rank 0's other thread sleeps for good as far as the kernel knows, until rank 2 sends.
#[test]
fn a_future_may_yet_wake_a_thread() -> Result<()> {
    checked(Fabric::Shm, 3).run(|job| {
        let messages = Messages::new(job)?;
        match job.rank() {
            0 => thread::scope(|threads| {
                let relay = threads.spawn(|| {
                    block_on(messages.start_receive(2, 0, vec![0_u8])?)?;
                    messages.send(1, 0, &[0_u8])
                });
                messages.receive::<u8>(1, 0).and(relay.join().unwrap())
            }),
            1 => messages.receive::<u8>(0, 0).and_then(|_| messages.send(0, 0, &[0_u8])),
            _ => {
                thread::sleep(LONG);
                messages.send(0, 0, &[0_u8])
            }
        }?;
        job.barrier()
    })
}

#[test]
fn one_request_of_several_may_yet_complete() -> Result<()> {
    checked(Fabric::Shm, 3).run(|job| {
        let messages = Messages::new(job)?;
        let start = |rank| messages.start_receive(rank, 0, vec![0_u8]);
        match job.rank() {
            0 => assert_eq!(wait_any(&mut [start(1)?, start(2)?])?, Some(1)),
            1 => {}
            _ => {
                thread::sleep(LONG);
                messages.send(0, 0, &[0_u8])?;
            }
        }
        job.barrier()
    })
}

fn a_rank_that_polls_may_give_up(job: &Job) -> Result<()> {
    let messages = Messages::new(job)?;
    if job.rank() == 1 {
        return messages.receive::<u8>(0, 0).map(drop);
    }
    let mut request = messages.start_receive(1, 0, vec![0_u8])?;
    for _ in 0..30 {
        assert!(!request.test() && messages.try_probe(None, None)?.is_none());
        thread::sleep(LONG / 30);
    }
    assert_eq!(request.cancel()?.1, None);
    messages.send(1, 0, &[0_u8])
}

fn a_deadline_ends_a_receive(job: &Job) -> Result<()> {
    let (messages, other) = (Messages::new(job)?, 1 - job.rank());
    let waited = within(LONG, || match job.rank() {
        0 => messages.receive::<u8>(other, 0).map(drop),
        _ => messages.start_receive(other, 0, vec![0_u8])?.wait().map(drop),
    });
    assert!(matches!(waited, Err(Error::TimedOut { .. })));
    job.barrier()
}

fn an_older_request_leaves_a_message_that_is_too_long(job: &Job) -> Result<()> {
    let (messages, other) = (Messages::new(job)?, 1 - job.rank());
    let short = messages.start_receive(other, 0, vec![0_u64])?;
    messages.send(other, 0, &[0.5_f32; 4])?;
    messages.receive::<f32>(other, 0)?;
    assert!(matches!(short.wait(), Err(Error::Argument { .. })));
    Ok(())
}

fn empty_messages_and_bytes_have_no_type(job: &Job) -> Result<()> {
    let (messages, other) = (Messages::new(job)?, 1 - job.rank());
    messages.send::<i64>(other, 0, &[])?;
    messages.send(other, 0, &[0_u8; 8])?;
    (0..2).try_for_each(|_| messages.receive::<f64>(other, 0).map(drop))
}

fn handles_may_be_dropped(job: &Job) -> Result<()> {
    let (messages, other, mut data) = (Messages::new(job)?, 1 - job.rank(), [0_u8]);
    drop(messages.start_receive(other, 9, vec![0_u8])?);
    (0..2).try_for_each(|tag| messages.start_send(other, tag, vec![0_u8]).map(drop))?;
    scope(|it| messages.start_receive(other, 0, it.lend_mut(&mut data)).map(mem::forget))?;
    messages.matched_probe(other, 1).map(drop)
}

fn an_error_ends_a_scope(job: &Job) -> Result<()> {
    let (messages, mut data) = (Messages::new(job)?, [[0_u8]; 2]);
    messages.send(job.rank(), 0, &[0_u8])?;
    let result = scope(|it| {
        for (tag, out) in (0..).zip(&mut data) {
            messages.start_receive(None, tag, it.lend_mut(out))?;
        }
        messages.send(2, 0, &[0_u8])
    });
    assert!(matches!(result, Err(Error::NoSuchRank { .. })));
    Ok(())
}

/// Each send either delivers its message or does not, and says which.
fn sends_are_cancelled_or_time_out(job: &Job) -> Result<()> {
    let (messages, data) = (Messages::new(job)?, vec![0_u8; 8 << 20]);
    if job.rank() == 1 {
        let count = messages.receive::<usize>(0, 1)?.0[0];
        return (0..count).try_for_each(|_| messages.receive::<u8>(0, 0).map(drop));
    }
    let in_time = within(Duration::ZERO, || messages.send(1, 0, &data)).is_ok();
    let too_late = messages.start_send(1, 0, data)?.cancel()?.1.is_some();
    messages.send(1, 1, &[usize::from(in_time) + usize::from(too_late)])
}

passes!(
    a_rank_that_polls_may_give_up,
    a_deadline_ends_a_receive,
    an_older_request_leaves_a_message_that_is_too_long,
    empty_messages_and_bytes_have_no_type,
    handles_may_be_dropped,
    an_error_ends_a_scope,
    sends_are_cancelled_or_time_out,
);

#[test]
fn a_send_that_fails_is_not_missed() -> Result<()> {
    checked(Fabric::Shm, 2).env("FARSIDE_MESSAGE_LIMIT", "1").run(|job| {
        let (messages, data) = (Messages::new(job)?, vec![0_u8; 8 << 20]);
        if job.rank() == 0 {
            assert!(matches!(messages.send(1, 0, &data), Err(Error::Full { .. })));
            assert!(messages.start_send(1, 0, data.clone()).and_then(|it| it.wait()).is_err());
            let dropped = messages.start_send(1, 0, data).map(drop);
            assert!(dropped.and_then(|()| messages.flush()).is_err());
        }
        job.barrier()
    })
}

#[test]
fn a_failure_is_not_hidden_by_what_it_leaves() {
    let result = checked(Fabric::Shm, 2).keep_going(true).run(|job| {
        let messages = Messages::new(job)?;
        messages.send(1 - job.rank(), 0, &[0_u8])?;
        job.barrier()?;
        if job.rank() == 1 {
            mem::forget(messages.start_receive(0, 1, vec![0_u8])?);
            return messages.send(2, 0, &[0_u8]);
        }
        assert!(matches!(messages.receive::<u8>(1, 1), Err(Error::PeerLost { .. })));
        Ok(())
    });
    assert!(matches!(result, Err(Error::RankFailed { .. })), "{result:?}");
}
