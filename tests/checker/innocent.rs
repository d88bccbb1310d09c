//! Right programs that look wrong, and must draw no report.

use std::thread;

use farside::{Error, Job, Op, Result, within};

use super::{Fabric, LONG, checked, get_one};

fn a_sleeping_thread_may_yet_end_the_waits(job: &Job) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        thread::scope(|scope| {
            if job.rank() == 0 {
                scope.spawn(|| {
                    thread::park_timeout(LONG);
                    (0..2).for_each(|rank| epoch.signal(rank, 0, Op::Replace, 1).unwrap());
                });
            }
            epoch.wait_signal(0, None, |value| value == 1).map(drop)
        })
    })
}

fn a_deadline_ends_a_cycle(job: &Job) -> Result<()> {
    let window = job.window::<u64>(1)?;
    if job.rank() == 0 {
        let waited = within(LONG, || window.wait_signal(0, Some(1), |value| value == 1));
        assert!(matches!(waited, Err(Error::TimedOut { .. })));
    }
    // Dropping the window would end the wait.
    job.barrier()
}

fn a_slow_holder_is_no_deadlock(job: &Job) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    if job.rank() == 0 {
        let _guard = window.local()?;
        return job.barrier().map(|()| thread::sleep(LONG));
    }
    job.barrier()?;
    window.lock(0, |epoch| epoch.put(0, 0, &[1]))
}

fn read_local_polls_a_flag(job: &Job) -> Result<()> {
    let mut window = job.window::<u16>(3)?;
    if job.rank() == 1 {
        return window.lock_all(|epoch| {
            epoch.put(0, 0, &[5, 6])?;
            epoch.flush(0)?;
            epoch.add(0, 2, 1)
        });
    }
    let (mut flag, mut data) = ([0], [0; 2]);
    while flag == [0] {
        window.read_local(2, &mut flag)?;
    }
    window.read_local(0, &mut data).map(|()| assert_eq!(data, [5, 6]))
}

fn an_update_that_was_seen_needs_no_flush(job: &Job) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        if job.rank() == 1 {
            epoch.add(0, 0, 1)?;
            return epoch.wait_signal(0, Some(0), |value| value == 1).map(drop);
        }
        epoch.wait_until(0, Some(1), |flag| flag == 1)?;
        epoch.put(0, 0, &[0])?;
        epoch.signal(1, 0, Op::Replace, 1)
    })
}

/// As programs ported from MPI do it.
fn accumulates_serve_as_a_flag(job: &Job) -> Result<()> {
    job.window::<u64>(2)?.lock_all(|epoch| {
        if job.rank() == 1 {
            epoch.put(0, 1, &[7])?;
            epoch.flush(0)?;
            return epoch.accumulate(0, 0, Op::Replace, &[1]);
        }
        let mut flag = [0];
        while flag == [0] {
            epoch.get_accumulate(0, 0, Op::Keep, &[0], &mut flag)?;
        }
        get_one(epoch, 0, 1).map(|data| assert_eq!(data, 7))
    })
}

fn atomics_and_accumulates_share_a_counter(job: &Job) -> Result<()> {
    let mut window = job.window::<u64>(2)?;
    window.fence(|epoch| match job.rank() {
        0 => epoch.add(0, 1, 1),
        _ => epoch.accumulate(0, 0, Op::Sum, &[1, 1]),
    })?;
    window.fence(|epoch| get_one(epoch, 0, 1)).map(|sum| assert_eq!(sum, 2))
}

/// Rank 1 raises a flag by an accumulate, and rank 0 answers by an atomic.
fn either_family_reads_the_others_flag(job: &Job) -> Result<()> {
    job.window::<u64>(3)?.lock_all(|epoch| {
        if job.rank() == 0 {
            epoch.wait_until(0, Some(1), |flag| flag == 1)?;
            epoch.put(0, 1, &[get_one(epoch, 0, 1)? + 1])?;
            epoch.flush(0)?;
            return epoch.add(0, 2, 1);
        }
        epoch.put(0, 1, &[7])?;
        epoch.flush(0)?;
        epoch.accumulate(0, 0, Op::Replace, &[1])?;
        let mut flag = [0];
        while flag == [0] {
            epoch.get_accumulate(0, 2, Op::Keep, &[0], &mut flag)?;
        }
        get_one(epoch, 0, 1).map(|data| assert_eq!(data, 8))
    })
}

passes!(
    a_sleeping_thread_may_yet_end_the_waits,
    a_deadline_ends_a_cycle,
    a_slow_holder_is_no_deadlock,
    read_local_polls_a_flag,
    an_update_that_was_seen_needs_no_flush,
    accumulates_serve_as_a_flag,
    atomics_and_accumulates_share_a_counter,
    either_family_reads_the_others_flag,
);

#[test]
fn a_rank_that_exits_early_is_lost_and_no_fault() {
    let result = checked(Fabric::Shm, 3).run(|job| match job.rank() {
        0 => Ok(()),
        _ => job.barrier(),
    });
    assert!(matches!(result, Err(Error::RankFailed { .. })), "{result:?}");
}
