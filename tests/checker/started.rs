//! Non-blocking collectives.

use std::{mem, thread, time::Duration};

use farside::{Error, Job, Messages, Op, Result, within};

use super::{Fabric, LONG, checked, get_one};

fn a_put_follows_the_start_of_a_barrier(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        if job.rank() == 1 {
            job.start_barrier()?.wait()?;
            return get_one(epoch, 1, 0).map(drop); // here
        }
        let early = (!fixed).then(|| job.start_barrier());
        epoch.put(1, 0, &[7])?; // here
        epoch.flush(1)?;
        early.unwrap_or_else(|| job.start_barrier())?.wait()
    })
}

fn a_get_comes_before_the_reduction_is_seen_complete(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        epoch.put(1 - job.rank(), 0, &[7])?; // here
        epoch.flush_all()?;
        let mut request = job.start_allreduce(vec![1_u64], Op::Sum)?;
        while fixed && !request.test() {}
        get_one(epoch, job.rank(), 0)?; // here
        request.wait().map(drop)
    })
}

caught_as! { Race in "started.rs":
    a_put_follows_the_start_of_a_barrier, 2, "race on elements 0..1";
    a_get_comes_before_the_reduction_is_seen_complete, 2, "race on elements 0..1";
}

fn the_roots_differ(job: &Job, fixed: bool) -> Result<()> {
    let first = job.start_barrier()?;
    let root = if fixed { 0 } else { job.rank() };
    let second = job.start_broadcast(root, vec![0_u8])?; // here
    second.wait().and_then(|_| first.wait())
}

/// A message decides which call the checker hears of first.
fn a_blocking_call_follows_a_started_one(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    if job.rank() == 0 {
        let request = job.start_barrier()?; // here
        return messages.send(1, 0, &[0_u8]).and_then(|()| request.wait());
    }
    messages.receive::<u8>(0, 0)?;
    if fixed { job.start_barrier()?.wait() } else { job.barrier() } // here
}

fn a_started_call_follows_a_blocking_one(job: &Job, fixed: bool) -> Result<()> {
    if job.rank() == 0 || fixed {
        return job.barrier(); // here
    }
    thread::sleep(LONG / 5);
    job.start_barrier()?.wait() // here
}

fn teams_are_waited_for_in_different_orders(job: &Job, fixed: bool) -> Result<()> {
    let mut teams = [job.subset(&[0, 1])?.unwrap(), job.subset(&[0, 1])?.unwrap()];
    teams.rotate_left(if fixed { 0 } else { job.rank() });
    teams.iter().try_for_each(|team| team.start_barrier()?.wait()) // here
}

caught_as! { Mismatch in "started.rs":
    the_roots_differ, 2, "rank 1: non-blocking Broadcast";
    a_blocking_call_follows_a_started_one, 2, "rank 0: non-blocking Barrier";
    a_started_call_follows_a_blocking_one, 2, "rank 1: non-blocking Barrier";
    teams_are_waited_for_in_different_orders, 2, "for rank 1 to start non-blocking Barrier";
}

fn the_send_follows_the_wait(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    if job.rank() == 1 {
        messages.receive::<u8>(0, 0)?; // here
        return job.start_barrier()?.wait();
    }
    let request = job.start_barrier()?; // here
    if fixed {
        messages.send(1, 0, &[0_u8])?;
    }
    request.wait() // here
}

caught_as! { Deadlock in "started.rs":
    the_send_follows_the_wait, 2, "for rank 1 to start non-blocking Barrier";
}

fn a_barrier_is_forgotten(job: &Job, fixed: bool) -> Result<()> {
    let request = job.start_barrier()?; // here
    if job.rank() == 0 && !fixed {
        mem::forget(request);
    } else {
        request.wait()?;
    }
    job.barrier()
}

caught_as! { Unfinished in "started.rs":
    a_barrier_is_forgotten, 2, "rank 0: non-blocking Barrier started at";
}

fn calls_overlap_blocking_ones_and_end_in_any_order(job: &Job) -> Result<()> {
    let first = job.start_allreduce(vec![1_u64; 1 << 16], Op::Sum)?;
    job.barrier()?;
    drop(job.start_barrier()?);
    let last = job.start_barrier()?;
    match job.rank() {
        0 => first.wait().and_then(|_| last.wait()),
        _ => last.wait().and_then(|()| first.wait().map(drop)),
    }
}

/// Rank 0 started the call, which goes on while it waits for the message.
fn a_call_ends_in_the_background(job: &Job) -> Result<()> {
    let messages = Messages::new(job)?;
    let combine = |a, b| {
        thread::sleep(LONG / 3);
        a + b
    };
    let request = job.start_allreduce_with(vec![1_u64], combine)?;
    match job.rank() {
        0 => messages.receive::<u8>(1, 0).and_then(|_| request.wait().map(drop)),
        _ => request.wait().and_then(|_| messages.send(0, 0, &[0_u8])),
    }
}

fn a_call_that_times_out_ends_the_others_wait(job: &Job) -> Result<()> {
    let (team, messages) = (job.subset(&[0, 1])?.unwrap(), Messages::new(job)?);
    if job.rank() == 0 {
        let waited = within(Duration::from_millis(10), || team.start_barrier()?.wait());
        assert!(matches!(waited, Err(Error::TimedOut { .. })));
        messages.send(1, 0, &[0_u8])?;
        return messages.receive::<u8>(1, 0).map(drop);
    }
    messages.receive::<u8>(0, 0)?;
    assert!(team.barrier().is_err());
    messages.send(0, 0, &[0_u8])
}

passes!(
    calls_overlap_blocking_ones_and_end_in_any_order,
    a_call_ends_in_the_background,
    a_call_that_times_out_ends_the_others_wait,
);
