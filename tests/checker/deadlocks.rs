//! Ranks that wait for each other.

use std::thread;

use farside::{Job, Op, Result};

use super::get_one;

fn locks_are_taken_in_different_orders(job: &Job, fixed: bool) -> Result<()> {
    let (mut outer, mut inner) = (job.window::<u64>(1)?, job.window::<u64>(1)?);
    if job.rank() == 1 && !fixed {
        std::mem::swap(&mut outer, &mut inner);
    }
    let mut nested = |epoch: &farside::Epoch<u64>| {
        epoch.flush(0)?;
        if !fixed {
            job.barrier()?;
        }
        inner.lock(0, |inner| inner.put(0, 0, &[1])) // here
    };
    outer.lock(0, |epoch| nested(epoch)) // here
}

fn a_guard_is_held_across_a_barrier(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    if job.rank() == 0 {
        let guard = window.local()?; // here
        job.barrier()?;
        let _kept = (!fixed).then_some(guard);
        return job.barrier(); // here
    }
    job.barrier()?;
    window.lock_all(|epoch| {
        get_one(epoch, 0, 0) // here
    })?;
    job.barrier()
}

fn a_guard_waits_for_an_open_epoch(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(2)?;
    if job.rank() == 0 {
        job.barrier()?;
        if fixed { window.read_local(0, &mut [0; 2]) } else { window.local().map(drop) }?; // here
        return job.barrier();
    }
    let meet = || job.barrier().and_then(|()| job.barrier()); // here
    window.lock_all(|epoch| epoch.flush(0).and_then(|()| meet())) // here
}

/// Rank 2 asks until it finds itself in line behind rank 1.
fn a_reader_queues_behind_a_writer(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    let pair = job.subset(&[0, 2])?;
    let meet = || pair.iter().try_for_each(|pair| pair.barrier()); // here
    if job.rank() == 0 {
        let hold = || job.barrier().and_then(|()| meet());
        return window.lock_shared(0, |epoch| epoch.flush(0).and_then(|()| hold())); // here
    }
    job.barrier()?;
    if job.rank() == 1 {
        return window.lock(0, |epoch| epoch.put(0, 0, &[1])); // here
    }
    window.lock_all(|epoch| get_one(epoch, 0, 0))?;
    while !fixed && window.lock_shared(0, |epoch| get_one(epoch, 0, 0))? == 0 {} // here
    meet()
}

fn all_start_before_they_post(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    let (left, right) = ((job.rank() + 2) % 3, (job.rank() + 1) % 3);
    if fixed {
        return window.post(&[left], |it| it.start(&[right], |epoch| epoch.put(right, 0, &[1])));
    }
    window.start(&[right], |epoch| epoch.put(right, 0, &[1]))?; // here
    window.post(&[left], |_| Ok(()))
}

fn a_post_names_a_rank_that_never_starts(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    match job.rank() {
        0 => window.post(if fixed { &[1] } else { &[1, 2] }, |_| Ok(()))?, // here
        1 => window.start(&[0], |_| Ok(()))?,
        _ => {}
    }
    job.barrier() // here
}

fn both_wait_before_they_signal(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        if fixed {
            epoch.signal(1 - job.rank(), 0, Op::Replace, 1)?;
        }
        epoch.wait_signal(0, Some(1 - job.rank()), |value| value == 1).map(drop) // here
    })
}

fn a_count_falls_one_short(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    if job.rank() == 0 {
        window.wait_signal(3, None, |count| count == 3 - u64::from(fixed))?; // here
    } else {
        window.lock_all(|epoch| epoch.signal(0, 3, Op::Sum, 1))?;
    }
    job.barrier() // here
}

fn an_update_is_never_flushed(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        if job.rank() == 0 {
            epoch.wait_until(0, Some(1), |count| count == 1)?; // here
        } else {
            epoch.add(0, 0, 1)?;
        }
        if fixed {
            epoch.flush_all()?;
        }
        job.barrier() // here
    })
}

fn every_thread_waits(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        let wait = |signal| epoch.wait_signal(signal, None, |value| fixed || value > 0); // here
        thread::scope(|scope| {
            let threads = [0, 1].map(|signal| scope.spawn(move || wait(signal)));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap().map(drop))
        })
    })
}

fn a_mutable_guard_waits_for_a_reader(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    if job.rank() == 0 {
        job.barrier()?;
        if fixed { window.local().map(drop) } else { window.local_mut().map(drop) }?; // here
        return job.barrier();
    }
    let meet = || job.barrier().and_then(|()| job.barrier()); // here
    window.read_only(|epoch| epoch.flush(0).and_then(|()| meet())) // here
}

fn parts_are_locked_in_different_orders(job: &Job, fixed: bool) -> Result<()> {
    let locks = job.window::<u64>(1)?.into_locks()?;
    let first = if fixed { 0 } else { job.rank() };
    let nested = || {
        if !fixed {
            job.barrier()?;
        }
        locks.lock(1 - first, |_| Ok(())) // here
    };
    locks.lock(first, |_| nested()) // here
}

fn nested_locks_meet_lock_all(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    let meet = || if fixed { Ok(()) } else { job.barrier() };
    if job.rank() == 0 {
        let locks = window.into_locks()?;
        locks.lock(0, |_| meet().and_then(|()| locks.lock(1, |_| Ok(()))))?; // here
    } else {
        let [first, second] = if fixed { [0, 1] } else { [1, 0] };
        window.lock_all(|all| all.flush(first).and(meet()).and_then(|()| all.flush(second)))?; // here
    }
    job.barrier()
}

caught_as! { Deadlock in "deadlocks.rs":
    locks_are_taken_in_different_orders, 2, "rank 1 holds the exclusive lock";
    a_guard_is_held_across_a_barrier, 2, "rank 0 holds a guard";
    a_guard_waits_for_an_open_epoch, 2, "waits for a guard on rank 0's part";
    a_reader_queues_behind_a_writer, 3, "behind rank 1";
    all_start_before_they_post, 3, "for rank 2 to post";
    a_post_names_a_rank_that_never_starts, 3, "for rank 2 to complete";
    both_wait_before_they_signal, 2, "for signal 0 from rank 1";
    a_count_falls_one_short, 3, "for signal 3";
    an_update_is_never_flushed, 2, "for an update from rank 1 of element 0";
    every_thread_waits, 1, "for signal 1";
    a_mutable_guard_waits_for_a_reader, 2, "rank 1 holds a read-only lock";
    parts_are_locked_in_different_orders, 2, "rank 1 holds the exclusive lock";
    nested_locks_meet_lock_all, 2, "rank 0 holds the exclusive lock";
}
