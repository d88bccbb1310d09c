//! Non-blocking atomics, and gets into a vector.

use std::{mem, thread};

use farside::{Error, Fetch, Job, Op, Result, num_complex::Complex};

use super::{pattern, right_of};

fn atomics_in_flight_each_count_once(job: &Job) -> Result<()> {
    const EACH: usize = 300;
    let mut window = job.window::<usize>(1)?;
    let tickets = window.lock_all(|epoch| {
        let started: Result<Vec<_>> = (0..EACH).map(|_| epoch.start_fetch_add(0, 0, 1)).collect();
        started?.into_iter().rev().map(Fetch::wait).collect::<Result<Vec<_>>>()
    })?;
    assert!(tickets.is_sorted_by(|later, earlier| later > earlier));
    let mut taken = job.window::<u8>(EACH * job.size())?;
    taken.fence(|epoch| tickets.iter().try_for_each(|&ticket| epoch.add(0, ticket, 1)))?;
    assert!(job.rank() != 0 || taken.local()?.iter().all(|&times| times == 1));
    job.barrier()
}

fn started_atomics_keep_their_order_with_the_others(job: &Job) -> Result<()> {
    let (mut window, right) = (job.window::<i16>(3)?, right_of(job));
    window.fence(|epoch| {
        epoch.add(right, 1, 2)?;
        let swapped = epoch.start_swap(right, 1, -5)?;
        let missed = epoch.start_compare_swap(right, 1, 2, 100)?;
        let hit = epoch.start_compare_swap(right, 1, -5, 7)?;
        epoch.accumulate(right, 1, Op::Product, &[3])?;
        let most = epoch.start_fetch_op(right, 1, Op::Max, 30)?;
        assert_eq!(epoch.fetch_add(right, 1, 1)?, 30);
        while !most.test() {
            thread::yield_now();
        }
        assert_eq!([swapped.wait()?, missed.wait()?, hit.wait()?, most.wait()?], [2, -5, -5, 21]);
        Ok(())
    })?;
    assert_eq!(*window.local()?, [0, 31, 0]);
    job.barrier()
}

fn a_flush_completes_dropped_and_forgotten_fetches(job: &Job) -> Result<()> {
    let (mut window, right) = (job.window::<u64>(10_000)?, right_of(job));
    window.lock_all(|epoch| {
        for _ in 0..50 {
            epoch.start_fetch_add(right, 0, 1)?;
        }
        mem::forget(epoch.start_fetch_add(right, 0, 1)?);
        epoch.start_get_owned(right, 1, vec![0; 9_999])?;
        mem::forget(epoch.start_get_owned(right, 1, vec![0; 9_999])?);
        epoch.flush(right)?;
        job.barrier()?;
        let mut count = [0];
        epoch.get(job.rank(), 0, &mut count).map(|()| assert_eq!(count, [51]))
    })?;
    job.barrier()
}

fn finished_gets_give_their_buffers_back_for_reuse(job: &Job) -> Result<()> {
    let (mut window, right) = (job.window::<u64>(4_000)?, right_of(job));
    window.write_local(0, &pattern(job.rank(), 4_000))?;
    let mut outside = [0; 1_000];
    let lent = &mut outside[..];
    window.fence(move |epoch| {
        let (mut lent, mut owned) = (lent, vec![0; 1_000]);
        for (nth, block) in pattern(right, 4_000).chunks(1_000).enumerate() {
            let fetch = epoch.start_get_owned(right, nth * 1_000, owned)?;
            lent = epoch.start_get(right, nth * 1_000, lent)?.wait()?;
            owned = fetch.wait()?;
            assert!(*lent == *block && owned == block);
        }
        Ok(())
    })
}

fn fetches_are_checked_at_their_start_and_reach_regions(job: &Job) -> Result<()> {
    let mut window = job.window::<f64>(1)?;
    let (region, right) = (window.attach(2)?, right_of(job));
    job.barrier()?;
    window.lock(right, |epoch| {
        assert!(matches!(epoch.start_swap(right, 1, 1.0), Err(Error::OutOfBounds { .. })));
        assert!(matches!(epoch.start_swap(job.size(), 0, 1.0), Err(Error::NoSuchRank { .. })));
        let too_long = epoch.start_get_owned(right, 0, vec![0.0; 2]);
        assert!(matches!(too_long, Err(Error::OutOfBounds { .. })));
        assert!(epoch.start_get_owned(right, 1, Vec::new())?.wait()?.is_empty());
        assert_eq!(epoch.start_fetch_add(right, region.start + 1, 0.5)?.wait()?, 0.0);
        assert_eq!(epoch.start_get_owned(right, region.start, vec![9.0; 2])?.wait()?, [0.0, 0.5]);
        Ok(())
    })?;
    job.barrier()
}

fn a_complex_double_has_the_atomics_that_need_no_word(job: &Job) -> Result<()> {
    let (mut window, right) = (job.window::<Complex<f64>>(2)?, right_of(job));
    let (zero, value) = (Complex::default(), Complex::new(1.0, 2.0));
    let is_too_wide = |result| matches!(result, Err(Error::Dsm(farside::dsm::Error::TooWide)));
    window.fence_with(..1, |epoch, _| {
        assert_eq!(epoch.start_fetch_add(right, 1, value)?.wait()?, zero);
        assert_eq!(epoch.start_swap(right, 1, zero)?.wait()?, value);
        assert!(is_too_wide(epoch.start_compare_swap(right, 1, zero, value).and_then(Fetch::wait)));
        assert!(is_too_wide(epoch.wait_until(1, None, |_| true)));
        Ok(())
    })
}

on_every_fabric!(
    a_complex_double_has_the_atomics_that_need_no_word,
    atomics_in_flight_each_count_once,
    started_atomics_keep_their_order_with_the_others,
    a_flush_completes_dropped_and_forgotten_fetches,
    finished_gets_give_their_buffers_back_for_reuse,
    fetches_are_checked_at_their_start_and_reach_regions,
);
