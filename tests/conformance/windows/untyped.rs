//! The window of bytes whose epochs are opened and closed by calls.

use std::{fmt::Debug, time::Duration};

use farside::{Error, Job, Op, Result, UntypedWindow, num_complex::Complex64, within};

use super::{left, right};

fn own_bytes<const N: usize>(window: &UntypedWindow) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    window.read_local(0, &mut bytes).map(|()| bytes)
}

#[track_caller]
fn assert_misplaced<T: Debug, const N: usize>(results: [Result<T>; N]) {
    assert!(results.iter().all(|it| matches!(it, Err(Error::Argument { .. }))), "{results:?}");
}

fn every_kind_of_epoch_opens_and_closes(job: &Job) -> Result<()> {
    let (mut window, to) = (job.untyped_window(4)?, right(job));
    assert_eq!(window.len_of(to)?, 4);
    for round in 1..3 {
        window.open_fence()?;
        window.epoch(to)?.put(to, 0, &[round])?;
        window.close()?;

        window.open_post(&[left(job)])?;
        window.open_start(&[to])?;
        window.epoch(to)?.put(to, 1, &[round + 1])?;
        window.close()?;
        while !window.test_post()? {
            std::thread::yield_now();
        }
        window.close_post()?;

        window.open_lock_all()?;
        window.epoch(to)?.put(to, 2, &[round + 2])?;
        window.close()?;

        window.lock(to)?;
        window.epoch(to)?.put(to, 3, &[round + 3])?;
        window.unlock(to)?;
        job.barrier()?;
        assert_eq!(own_bytes(&window)?, [0, 1, 2, 3].map(|nth| round + nth));
        job.barrier()?;
    }
    Ok(())
}

fn each_target_is_locked_and_unlocked_by_itself(job: &Job) -> Result<()> {
    let mut window = job.untyped_window(1)?;
    for _ in 0..3 {
        (0..job.size()).try_for_each(|rank| window.lock(rank))?;
        for rank in 0..job.size() {
            let mut count = [0];
            window.epoch(rank)?.get(rank, 0, &mut count)?;
            window.epoch(rank)?.put(rank, 0, &[count[0] + 1])?;
            window.flush_all()?;
            window.unlock(rank)?;
            assert!(matches!(window.epoch(rank), Err(Error::NotInEpoch { .. })));
        }
    }
    job.barrier()?;
    assert_eq!(own_bytes(&window)?, [3 * job.size() as u8]);
    job.barrier()
}

fn scalars_of_any_type_lie_among_the_bytes(job: &Job) -> Result<()> {
    let (mut window, size) = (job.untyped_window(32)?, job.size());
    window.open_lock_all()?;
    let epoch = window.epoch(0)?;
    epoch.accumulate_as(0, 8, Op::Sum, &[0.5, 2.0])?;
    epoch.start_fetch_op_as(0, 2, Op::Sum, 3_u16)?.wait()?;
    epoch.update_as(0, 4, Op::Sum, 1_u32)?;
    assert_misplaced([epoch.fetch_op_as(0, 2, Op::Sum, 1_u32)]);
    assert!(matches!(epoch.update_as(0, 32, Op::Sum, 1_u64), Err(Error::OutOfBounds { .. })));
    epoch.flush(0)?;
    if job.rank() == 0 {
        epoch.wait_until_as(4, None, |count: u32| count == size as u32)?;
    }
    job.barrier()?;
    let mut sums = [0.0; 2];
    epoch.get_accumulate_as(0, 8, Op::Keep, &[0.0; 2], &mut sums)?;
    assert_eq!(sums, [0.5, 2.0].map(|it| it * size as f64));
    assert_eq!(epoch.start_get_as(0, 0, vec![9_u16; 2])?.wait()?, [0, 3 * size as u16]);
    assert_eq!(epoch.compare_swap_as(0, 24, 1_i64, 2)?, 0);
    window.close()?;
    job.barrier()
}

fn a_call_that_does_not_fit_what_is_open_changes_nothing(job: &Job) -> Result<()> {
    let (mut window, rank) = (job.untyped_window(1)?, job.rank());
    let region = window.attach(1)?;
    assert!(matches!(window.epoch(0), Err(Error::NotInEpoch { .. })));
    assert!(matches!(window.unlock(0), Err(Error::NotInEpoch { .. })));
    assert!(matches!(window.lock(job.size()), Err(Error::NoSuchRank { .. })));
    assert_misplaced([window.close(), window.close_post(), window.test_post().map(drop)]);

    let assert_busy = |window: &mut UntypedWindow| {
        assert_misplaced([window.open_fence(), window.open_lock_all(), window.open_post(&[])]);
        assert_misplaced([window.lock(rank), window.detach(region.start)]);
    };
    window.lock_shared(rank)?;
    assert_busy(&mut window);
    assert_misplaced([window.close(), window.open_start(&[])]);
    let other = window.epoch(rank)?.put(right(job), 0, &[1]);
    assert!(job.size() == 1 || matches!(other, Err(Error::NotInEpoch { .. })));
    window.unlock(rank)?;

    window.open_post(&[])?;
    assert_busy(&mut window);
    window.open_start(&[])?;
    assert_misplaced([window.close_post()]);
    window.close().and_then(|()| window.close_post())?;

    window.open_fence()?;
    assert_busy(&mut window);
    window.close()?;
    window.detach(region.start)?;
    job.barrier()
}

fn a_fence_that_fails_or_is_dropped_tells_the_others(job: &Job) -> Result<()> {
    let mut window = job.untyped_window(1)?;
    window.open_fence()?;
    if job.rank() == 0 {
        window.close_failed(&Error::other("on purpose")).ok();
        window.open_fence().and_then(|()| window.close())?;
        window.open_fence()?;
        drop(window);
    } else {
        assert!(matches!(window.close(), Err(Error::Aborted { rank: 0 })));
        window.open_fence().and_then(|()| window.close())?;
        let broken = window.open_fence().and_then(|()| window.close());
        assert!(matches!(broken, Err(Error::Aborted { rank: 0 })), "{broken:?}");
    }
    job.barrier()
}

fn its_locks_and_a_typed_windows_guards_exclude_each_other(job: &Job) -> Result<()> {
    let briefly = Duration::from_millis(50);
    if job.rank() == 0 {
        let mut window = job.window::<u8>(1)?;
        let guard = window.local_mut()?;
        job.barrier().and_then(|()| job.barrier())?;
        drop(guard);
        job.barrier()?;
        assert!(matches!(
            within(briefly, || window.local().map(drop)),
            Err(Error::TimedOut { .. })
        ));
        job.barrier()?;
        assert_eq!(*window.local()?, [7]);
    } else {
        let mut window = job.untyped_window(0)?;
        job.barrier()?;
        assert!(matches!(within(briefly, || window.lock(0)), Err(Error::TimedOut { .. })));
        assert!(window.epoch(0).is_err());
        job.barrier()?;
        window.lock(0)?;
        window.epoch(0)?.put(0, 0, &[7])?;
        job.barrier().and_then(|()| job.barrier())?;
        // Dropping it unlocks.
    }
    job.barrier()
}

/// The private byte is the last of its word.
fn its_scalars_stay_out_of_a_typed_windows_private_range(job: &Job) -> Result<()> {
    if job.rank() == 0 {
        let mut window = job.window::<u8>(32)?;
        window.fence_with(15..16, |_, _| job.barrier())?;
        assert_eq!(*window.local()?, [&[0; 8][..], &[1, 0], &[0; 22]].concat());
    } else {
        let mut window = job.untyped_window(0)?;
        window.open_fence()?;
        let epoch = window.epoch(0)?;
        let results = [
            epoch.update_as(0, 8, Op::Sum, 1_u16),
            epoch.update_as(0, 0, Op::Sum, Complex64::ONE),
            epoch.fetch_op_as(0, 8, Op::Sum, 1_u32).map(drop),
            epoch.start_compare_swap_as(0, 8, 0_u64, 1).map(drop),
            epoch.accumulate_as(0, 0, Op::Sum, &[1_u64; 2]),
            epoch.get_accumulate_as(0, 12, Op::Sum, &[1_u32], &mut [0]),
            epoch.start_get_as(0, 8, vec![0_u64]).map(drop),
        ];
        assert!(results.iter().all(|it| matches!(it, Err(Error::Private { .. }))), "{results:?}");
        epoch.accumulate_as(0, 8, Op::Sum, &[1_u16])?;
        job.barrier()?;
        window.close()?;
    }
    job.barrier()
}

on_every_fabric!(
    every_kind_of_epoch_opens_and_closes,
    each_target_is_locked_and_unlocked_by_itself,
    scalars_of_any_type_lie_among_the_bytes,
    a_call_that_does_not_fit_what_is_open_changes_nothing,
);
on_every_fabric!(sizes [2];
    a_fence_that_fails_or_is_dropped_tells_the_others,
    its_locks_and_a_typed_windows_guards_exclude_each_other,
    its_scalars_stay_out_of_a_typed_windows_private_range,
);
