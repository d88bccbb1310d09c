//! Epochs that only read, and who shares a part with them.

use std::time::Duration;

use farside::{Error, Job, Layout, Result, Window, within};

use super::{Access, dawdle, last, right};

fn read(window: &mut Window<usize>, rank: usize) -> Result<usize> {
    let mut one = [0];
    window.read_only(|epoch| epoch.get(rank, 0, &mut one)).map(|()| one[0])
}

fn it_has_every_kind_of_get(job: &Job) -> Result<()> {
    let (mut window, from) = (job.window::<usize>(3)?, right(job));
    window.write_local(0, &[job.rank(), 1, 2])?;
    job.barrier()?;
    let (mut ends, mut middle) = ([0; 2], [0]);
    let all = window.read_only(|epoch| {
        let requests = [epoch.start_get(from, 1, &mut middle)?];
        epoch.get_layout(from, 0, &Layout::indexed([2, 0]), &mut ends, &Layout::from(0..2))?;
        assert_eq!(epoch.wait_any(&requests)?, Some(0));
        epoch.start_get_owned(from, 0, vec![0; 3])?.wait()
    })?;
    assert_eq!((ends, middle, all), ([2, from], [1], vec![from, 1, 2]));
    job.barrier()
}

/// Each side waits in a barrier for the other, so sharing is the only way through.
fn it_shares_with_a_guard_whichever_comes_first(job: &Job) -> Result<()> {
    let mut window = job.window::<usize>(1)?;
    window.write_local(0, &[7])?;
    if job.rank() == 0 {
        let first = window.local()?;
        job.barrier()?;
        job.barrier()?;
        drop(first);
        assert_eq!(*window.local()?, [7]);
        job.barrier()?;
    } else {
        job.barrier()?;
        window.read_only(|epoch| {
            assert_eq!(epoch.start_get_owned(0, 0, vec![0])?.wait()?, [7]);
            job.barrier()?;
            job.barrier()
        })?;
    }
    job.barrier()
}

fn it_shares_with_shared_epochs_and_a_guard_still_waits_for_those(job: &Job) -> Result<()> {
    let mut window = job.window::<usize>(2)?;
    let meet = || job.barrier().and_then(|()| job.barrier());
    match job.rank() {
        0 => {
            job.barrier()?;
            let guarded = within(Duration::from_millis(50), || window.local().map(drop));
            assert!(matches!(guarded, Err(Error::TimedOut { .. })), "{guarded:?}");
            job.barrier()?;
            assert_eq!(*window.local()?, [0, 5]);
            job.barrier()
        }
        1 => {
            window.lock_all(|epoch| {
                epoch.flush(0)?;
                meet()?;
                dawdle();
                epoch.put(0, 1, &[5])
            })?;
            job.barrier()
        }
        _ => window.read_only(|epoch| {
            epoch.get(0, 0, &mut [0])?;
            meet()?;
            job.barrier()
        }),
    }?;
    job.barrier()
}

fn it_waits_for_a_mutable_guard_and_an_exclusive_lock(job: &Job) -> Result<()> {
    let mut window = job.window::<usize>(1)?;
    for step in [1, 2] {
        if job.rank() != 0 {
            job.barrier()?;
        } else if step == 1 {
            let mut part = window.local_mut()?;
            job.barrier()?;
            dawdle();
            part[0] = step;
        } else {
            Access::Lock.on(&mut window, 0, |epoch| {
                epoch.flush(0)?;
                job.barrier()?;
                dawdle();
                epoch.put(0, 0, &[step])
            })?;
        }
        assert_eq!(read(&mut window, 0)?, step);
        job.barrier()?;
    }
    Ok(())
}

fn a_mutable_guard_waits_for_it(job: &Job) -> Result<()> {
    let mut window = job.window::<usize>(1)?;
    if job.rank() == last(job) {
        window.read_only(|epoch| {
            epoch.flush(0)?;
            job.barrier()?;
            dawdle();
            epoch.start_get_owned(0, 0, vec![9])?.wait().map(|seen| assert_eq!(seen, [0]))
        })?;
    } else {
        job.barrier()?;
    }
    if job.rank() == 0 {
        window.local_mut()?[0] = 1;
    }
    job.barrier()
}

on_every_fabric!(
    it_has_every_kind_of_get,
    it_shares_with_a_guard_whichever_comes_first,
    it_waits_for_a_mutable_guard_and_an_exclusive_lock,
    a_mutable_guard_waits_for_it,
);
on_every_fabric!(sizes [3]; it_shares_with_shared_epochs_and_a_guard_still_waits_for_those);
