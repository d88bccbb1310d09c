//! Locks on several parts of one window at once.

use std::{sync::Barrier, thread, time::Duration};

use farside::{Epoch, Error, Job, Result, within};

use super::{get_one, last, right};

/// Not atomic, so only a lock keeps it from being lost.
fn add(epoch: &Epoch<i64>, rank: usize, amount: i64) -> Result<()> {
    epoch.put(rank, 0, &[get_one(epoch, rank, 0)? + amount])
}

fn nested_locks_make_a_transfer_atomic(job: &Job) -> Result<()> {
    let (accounts, last) = (job.window::<i64>(1)?.into_locks()?, last(job));
    for _ in 0..20 {
        accounts.lock(0, |payer| {
            accounts.lock(last, |payee| add(payee, last, 3))?;
            add(payer, 0, -3)
        })?;
        let total = accounts.lock_shared(0, |payer| {
            accounts.lock_shared(last, |payee| Ok(get_one(payer, 0, 0)? + get_one(payee, last, 0)?))
        })?;
        assert_eq!(total, 0);
    }
    job.barrier()?;
    let paid = accounts.into_window().lock(last, |epoch| get_one(epoch, last, 0))?;
    assert_eq!(paid, 60 * job.size() as i64);
    job.barrier()
}

fn threads_lose_no_increment(job: &Job) -> Result<()> {
    let mut window = job.window::<i64>(1)?;
    window.fence(|epoch| epoch.put(right(job), 0, &[100]))?;
    let (locks, size) = (window.into_locks()?, job.size());
    thread::scope(|scope| {
        for first in 0..3 {
            let locks = &locks;
            scope.spawn(move || {
                for rank in (first..).map(|nth| nth % size).take(5 * size) {
                    locks.lock(rank, |epoch| add(epoch, rank, 1)).unwrap();
                }
            });
        }
    });
    let mut window = locks.into_window();
    window.fence(|_| Ok(()))?;
    assert_eq!(*window.local()?, [100 + 15 * size as i64]);
    job.barrier()
}

fn threads_hold_different_parts_side_by_side(job: &Job) -> Result<()> {
    let locks = job.window::<i64>(1)?.into_locks()?;
    if job.rank() == 0 {
        let (all_hold, size) = (Barrier::new(job.size()), job.size());
        thread::scope(|scope| {
            for rank in 0..size {
                let (locks, all_hold) = (&locks, &all_hold);
                scope.spawn(move || {
                    let held = locks.lock(rank, |epoch| {
                        add(epoch, rank, 1)?;
                        all_hold.wait();
                        let astray = epoch.put((rank + 1) % size, 0, &[9]);
                        assert!(matches!(astray, Err(Error::NotInEpoch { .. })), "{astray:?}");
                        all_hold.wait();
                        Ok(())
                    });
                    held.unwrap();
                });
            }
        });
    }
    job.barrier()?;
    assert_eq!(*locks.into_window().local()?, [1]);
    job.barrier()
}

fn a_held_lock_refuses_its_thread_and_times_another_out(job: &Job) -> Result<()> {
    let (locks, rank) = (job.window::<i64>(1)?.into_locks()?, right(job));
    locks.lock(rank, |_| {
        assert!(matches!(locks.lock_shared(rank, |_| Ok(())), Err(Error::Argument { .. })));
        assert!(matches!(locks.lock(usize::MAX, |_| Ok(())), Err(Error::NoSuchRank { .. })));
        let hurried = || within(Duration::from_millis(20), || locks.lock(rank, |_| Ok(())));
        let waited = thread::scope(|scope| scope.spawn(hurried).join().unwrap());
        assert!(matches!(waited, Err(Error::TimedOut { .. })), "{waited:?}");
        Ok(())
    })?;
    locks.lock(rank, |epoch| add(epoch, rank, 1))?;
    job.barrier()
}

fn a_region_attached_under_a_lock_stays_with_the_window(job: &Job) -> Result<()> {
    let (locks, rank) = (job.window::<i64>(0)?.into_locks()?, job.rank());
    let region = locks.lock(rank, |epoch| {
        let region = epoch.attach(1)?;
        epoch.put(rank, region.start, &[4]).map(|()| region)
    })?;
    let mut window = locks.into_window();
    assert_eq!(*window.local_range(region.clone())?, [4]);
    window.detach(region.start)?;
    job.barrier()
}

on_every_fabric!(
    threads_lose_no_increment,
    a_held_lock_refuses_its_thread_and_times_another_out,
    a_region_attached_under_a_lock_stays_with_the_window,
);
on_every_fabric!(
    sizes [2, 5];
    nested_locks_make_a_transfer_atomic,
    threads_hold_different_parts_side_by_side,
);
