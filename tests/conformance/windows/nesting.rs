//! Epochs inside epochs on other windows, and collective calls inside epochs.

use std::io::{ErrorKind, Read};

use farside::{Error, Job, Result};

use super::{Access, get_one, left, right};

fn any_epoch_nests_in_any_epoch_on_another_window(job: &Job) -> Result<()> {
    let (mut outer, mut inner) = (job.window::<usize>(1)?, job.window::<usize>(1)?);
    let (to, mut stamp) = (right(job), 0);
    for outside in Access::ALL {
        for inside in Access::ALL {
            stamp += 2;
            outside.on(&mut outer, to, |outer| {
                inside.on(&mut inner, to, |inner| {
                    outer.put(to, 0, &[stamp])?;
                    inner.put(to, 0, &[stamp + 1])
                })
            })?;
            job.barrier()?;
            assert_eq!([outer.local()?[0], inner.local()?[0]], [stamp, stamp + 1]);
            job.barrier()?;
        }
    }
    Ok(())
}

fn each_window_counts_its_own_fences(job: &Job) -> Result<()> {
    let (mut slow, mut fast) = (job.window::<usize>(1)?, job.window::<usize>(1)?);
    for step in 1..5 {
        slow.fence(|slow| {
            for turn in 0..step {
                fast.fence(|fast| fast.put(right(job), 0, &[turn]))?;
                assert_eq!(*fast.local()?, [turn]);
            }
            slow.put(right(job), 0, &[step])
        })?;
        assert_eq!(*slow.local()?, [step]);
    }
    job.barrier()
}

fn a_barrier_inside_a_passive_epoch_publishes_what_was_flushed(job: &Job) -> Result<()> {
    let mut window = job.window::<usize>(job.size())?;
    window.lock_all(|epoch| {
        for step in 1..50 {
            (0..job.size()).try_for_each(|to| epoch.put(to, job.rank(), &[step]))?;
            epoch.flush_all()?;
            job.barrier()?;
            for at in [job.rank(), left(job)] {
                let mut seen = vec![0; job.size()];
                epoch.get(at, 0, &mut seen)?;
                assert_eq!(seen, vec![step; job.size()]);
            }
            job.barrier()?;
        }
        Ok(())
    })?;
    job.barrier()
}

fn a_window_can_be_made_inside_an_epoch(job: &Job) -> Result<()> {
    let (mut outer, to) = (job.window::<u8>(1)?, right(job));
    outer.lock(to, |outer| {
        outer.flush(to)?;
        let mut inner = job.window::<u8>(1)?;
        inner.local_mut()?[0] = 9;
        outer.put(to, 0, &[inner.fence(|inner| get_one(inner, to, 0))?])
    })?;
    job.barrier()?;
    assert_eq!(*outer.local()?, [9]);
    job.barrier()
}

fn an_io_error_inside_an_epoch_closes_it_and_is_returned(job: &Job) -> Result<()> {
    let (mut window, mut input, to) = (job.window::<u8>(2)?, &[1, 2, 3][..], right(job));
    let copied: Result<()> = window.lock(to, |epoch| {
        loop {
            let mut record = [0; 2];
            input.read_exact(&mut record)?;
            epoch.put(to, 0, &record)?;
        }
    });
    assert!(matches!(copied, Err(Error::Io(error)) if error.kind() == ErrorKind::UnexpectedEof));
    job.barrier()?;
    assert_eq!(*window.local()?, [1, 2]);
    job.barrier()
}

on_every_fabric!(
    any_epoch_nests_in_any_epoch_on_another_window,
    each_window_counts_its_own_fences,
    a_barrier_inside_a_passive_epoch_publishes_what_was_flushed,
    a_window_can_be_made_inside_an_epoch,
    an_io_error_inside_an_epoch_closes_it_and_is_returned,
);
