//! Accesses that nothing orders.

use farside::{Job, Layout, Op, Result};

use super::get_one;

fn two_ranks_put_to_one_place(job: &Job, fixed: bool) -> Result<()> {
    let index = job.rank() * if fixed { 4 } else { 3 };
    job.window::<u64>(8)?.fence(|epoch| {
        epoch.put(0, index, &[1; 4]) // here
    })
}

fn a_get_meets_a_put_in_one_fence(job: &Job, fixed: bool) -> Result<()> {
    let (mut window, other) = (job.window::<u64>(2)?, 1 - job.rank());
    window.fence(|epoch| {
        epoch.put(other, 0, &[1])?; // here
        get_one(epoch, job.rank(), usize::from(fixed)).map(drop) // here
    })
}

fn a_barrier_is_taken_for_a_flush(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1000)?.lock_all(|epoch| {
        epoch.put(1 - job.rank(), 0, &[1; 1000])?; // here
        if fixed {
            epoch.flush_all()?;
        }
        job.barrier()?;
        get_one(epoch, job.rank(), 7)?; // here
        job.barrier()
    })
}

fn a_flush_is_taken_for_a_barrier(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(2)?;
    window.lock_shared(1 - job.rank(), |epoch| {
        epoch.put(1 - job.rank(), 0, &[1, 2]) // here
    })?;
    if fixed {
        job.barrier()?;
    }
    window.read_local(0, &mut [0; 2]) // here
}

fn a_staged_put_is_read_under_a_guard(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    if job.rank() == 1 {
        job.barrier()?;
        return window.local().map(drop); // here
    }
    window.lock(1, |epoch| {
        epoch.put(1, 0, &[1])?; // here
        if fixed {
            epoch.flush(1)?;
        }
        job.barrier()
    })
}

fn a_staged_put_is_read_between_barriers(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        if job.rank() == 0 {
            epoch.put(2, 0, &[1])?; // here
        }
        if fixed {
            epoch.flush_all()?;
        }
        job.barrier()?;
        if job.rank() == 1 {
            get_one(epoch, 2, 0)?; // here
        }
        job.barrier()
    })
}

fn a_rank_gets_its_own_unflushed_put(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock(0, |epoch| {
        epoch.put(0, 0, &[1])?; // here
        if fixed {
            epoch.flush(0)?;
        }
        get_one(epoch, 0, 0).map(drop) // here
    })
}

fn a_rank_puts_twice_to_one_place(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(4)?.lock(0, |epoch| {
        epoch.put(0, 0, &[0; 4])?; // here
        if fixed { epoch.flush(0) } else { epoch.flush_local(0) }?;
        epoch.put(0, 2, &[1]) // here
    })
}

fn the_wrong_rank_is_flushed(job: &Job, fixed: bool) -> Result<()> {
    let other = 1 - job.rank();
    job.window::<u64>(1)?.lock_all(|epoch| {
        epoch.put(other, 0, &[1])?; // here
        epoch.flush(if fixed { other } else { job.rank() })?;
        get_one(epoch, other, 0).map(drop) // here
    })
}

fn a_shared_lock_guards_a_write(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    let write = |epoch: &farside::Epoch<u64>| {
        epoch.put(0, 0, &[1]) // here
    };
    if fixed { window.lock(0, |it| write(it)) } else { window.lock_shared(0, |it| write(it)) }
}

fn an_accumulate_is_polled_with_read_local(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    match job.rank() {
        0 if fixed => _ = window.wait_until(0, None, |sum| sum == 1)?,
        0 => window.read_local(0, &mut [0])?, // here
        _ => window.lock_all(|epoch| epoch.accumulate(0, 0, Op::Sum, &[1]))?, // here
    }
    job.barrier()
}

fn a_counter_is_reset_by_a_put(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.fence(|epoch| match job.rank() {
        0 if fixed => epoch.swap(0, 0, 0).map(drop),
        0 => epoch.put(0, 0, &[0]),              // here
        _ => epoch.fetch_add(0, 0, 1).map(drop), // here
    })
}

fn a_flag_is_polled_with_a_get(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        let read = || match fixed {
            true => epoch.fetch_op(0, 0, Op::Keep, 0),
            false => get_one(epoch, 0, 0), // here
        };
        if job.rank() == 1 {
            epoch.swap(0, 0, 1)?; // here
        }
        while job.rank() == 0 && read()? == 0 {}
        Ok(())
    })
}

fn an_atomic_flag_overtakes_its_data(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(3)?;
    if job.rank() == 1 {
        window.wait_until(0, Some(0), |flag| flag == 1)?;
        return window.read_local(1, &mut [0; 2]); // here
    }
    window.lock_all(|epoch| {
        epoch.put(1, 1, &[5, 6])?; // here
        if fixed {
            epoch.flush(1)?;
        }
        epoch.swap(1, 0, 1).map(drop)
    })
}

fn a_buffer_is_refilled_before_it_is_read(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        if job.rank() == 1 {
            epoch.wait_signal(0, Some(0), |step| step == 1)?;
            get_one(epoch, 1, 0)?; // here
            return epoch.signal(0, 0, Op::Replace, 1);
        }
        epoch.put_signal(1, 0, &[1], 0, 1)?;
        if fixed {
            epoch.wait_signal(0, Some(1), |step| step == 1)?;
        }
        epoch.put_signal(1, 0, &[2], 1, 1) // here
    })
}

fn a_signal_to_one_rank_vouches_for_another(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| match job.rank() {
        0 => {
            epoch.put(2, 0, &[1])?; // here
            if fixed {
                epoch.flush(2)?;
            }
            epoch.signal(1, 0, Op::Replace, 1)
        }
        1 => {
            epoch.wait_signal(0, Some(0), |value| value == 1)?;
            get_one(epoch, 2, 0).map(drop) // here
        }
        _ => Ok(()),
    })
}

fn a_signal_is_never_waited_for(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock_all(|epoch| {
        epoch.put_signal(1 - job.rank(), 0, &[1], 0, 1)?; // here
        job.barrier()?;
        if fixed {
            epoch.wait_signal(0, None, |value| value == 1)?;
        }
        get_one(epoch, job.rank(), 0).map(drop) // here
    })
}

fn a_put_overtakes_a_request(job: &Job, fixed: bool) -> Result<()> {
    let mut old = [0; 4];
    job.window::<u64>(4)?.lock(0, |epoch| {
        let request = epoch.start_get(0, 0, &mut old)?; // here
        if fixed {
            request.wait()?;
        }
        epoch.put(0, 3, &[1]) // here
    })
}

fn a_started_flush_is_not_waited_for(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(1)?.lock(0, |epoch| {
        epoch.accumulate(0, 0, Op::Sum, &[1])?; // here
        let flush = epoch.start_flush(0)?;
        if fixed {
            flush.wait()?;
        }
        get_one(epoch, 0, 0).map(drop) // here
    })
}

/// The corrected twin interleaves the two: only exact layouts let it pass.
fn a_row_crosses_a_column(job: &Job, fixed: bool) -> Result<()> {
    let at = match job.rank() {
        0 => Layout::strided(1, 4, 1, 4),
        _ if fixed => Layout::indexed([14, 0, 6, 8]),
        _ => Layout::from(8..12),
    };
    job.window::<u64>(16)?.fence(|epoch| {
        epoch.put_layout(0, 0, &at, &[1; 4], &Layout::from(0..4)) // here
    })
}

fn a_layout_names_an_element_twice(job: &Job, fixed: bool) -> Result<()> {
    let at = Layout::indexed([5, 2, if fixed { 7 } else { 5 }]);
    job.window::<u64>(8)?.fence(|epoch| {
        epoch.put_layout(0, 0, &at, &[1, 2, 3], &Layout::from(0..3)) // here
    })
}

fn a_target_writes_while_it_is_exposed(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    if job.rank() == 1 {
        return window.start(&[0], |epoch| get_one(epoch, 0, 0).map(drop)); // here
    }
    if fixed {
        window.write_local(0, &[1])?;
    }
    window.post(&[1], |exposed| match fixed {
        true => Ok(()),
        false => exposed.write_local(0, &[1]), // here
    })
}

fn a_window_is_filled_with_no_barrier_after(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(2)?;
    if job.rank() == 0 {
        window.write_local(0, &[1, 2])?; // here
    }
    if fixed {
        job.barrier()?;
    }
    window.lock_shared(0, |epoch| get_one(epoch, 0, 1).map(drop)) // here
}

fn the_barrier_is_of_too_small_a_team(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    let team = job.subset(if fixed { &[0, 2] } else { &[0, 1] })?;
    if job.rank() == 0 {
        window.lock(2, |epoch| epoch.put(2, 0, &[1]))?; // here
    }
    team.iter().try_for_each(|team| team.barrier())?;
    window.read_local(0, &mut [0]) // here
}

fn a_home_made_lock_is_left_without_a_flush(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(2)?.lock_all(|epoch| {
        while epoch.compare_swap(0, 0, 0, 1)? != 0 {}
        let count = get_one(epoch, 0, 1)?; // here
        epoch.put(0, 1, &[count + 1])?; // here
        if fixed {
            epoch.flush(0)?;
        }
        epoch.swap(0, 0, 0)?;
        job.barrier()
    })
}

fn two_ranks_put_to_one_region(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(0)?;
    let mut start = [window.attach(2)?.start];
    job.broadcast(0, &mut start)?;
    window.fence(|epoch| {
        epoch.put(0, start[0] + if fixed { job.rank() } else { 0 }, &[1]) // here
    })
}

fn a_direct_store_meets_a_put(job: &Job, fixed: bool) -> Result<()> {
    job.window::<u64>(2)?.fence(|epoch| match (job.rank(), epoch.direct(0)?) {
        (0, Some(part)) => part.store(usize::from(fixed), 1), // here
        _ => epoch.put(0, 0, &[2]),                           // here
    })
}

fn an_open_window_is_not_flushed(job: &Job, fixed: bool) -> Result<()> {
    let open = job.window::<u64>(1000)?.open()?;
    open.put(1 - job.rank(), 0, &[1; 1000])?; // here
    if fixed {
        open.flush_all()?;
    }
    job.barrier()?;
    open.get(job.rank(), 7, &mut [0])?; // here
    job.barrier()
}

fn a_started_atomic_is_not_waited_for(job: &Job, fixed: bool) -> Result<()> {
    let open = job.window::<u64>(2)?.open()?;
    let add = open.start_fetch_add(1 - job.rank(), 0, 1)?; // here
    if fixed {
        add.wait()?;
    }
    job.barrier()?;
    open.get(job.rank(), 0, &mut [0; 2])?; // here
    job.barrier()
}

fn a_read_only_epoch_meets_a_shared_one(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u64>(1)?;
    match job.rank() {
        0 if fixed => window.lock(0, |epoch| epoch.put(0, 0, &[1])),
        0 => window.lock_shared(0, |epoch| epoch.put(0, 0, &[1])), // here
        _ => window.read_only(|epoch| epoch.get(0, 0, &mut [0])),  // here
    }
}

fn an_inner_unlock_is_taken_for_a_flush(job: &Job, fixed: bool) -> Result<()> {
    let locks = job.window::<u64>(1)?.into_locks()?;
    if job.rank() == 1 {
        return job.barrier();
    }
    locks.lock(0, |outer| {
        outer.put(0, 0, &[1])?; // here
        locks.lock(1, |inner| if fixed { outer.flush_all() } else { inner.flush_all() })?;
        outer.get(0, 0, &mut [0]) // here
    })?;
    job.barrier()
}

fn a_put_to_exposed_memory_meets_its_owner(job: &Job, fixed: bool) -> Result<()> {
    job.expose(&mut [0_u64; 2], |mut window| {
        window.lock_all(|epoch| epoch.put(1 - job.rank(), 0, &[1, 2]))?; // here
        if fixed {
            job.barrier()?;
        }
        window.read_local(0, &mut [0; 2]) // here
    })
}

caught_as! { Race in "races.rs":
    two_ranks_put_to_one_place, 2, "race on elements 3..4 of rank 0's part of the window made at tests/checker/races.rs:9";
    a_get_meets_a_put_in_one_fence, 2, "elements 0..1";
    a_barrier_is_taken_for_a_flush, 2, "not yet flushed";
    a_flush_is_taken_for_a_barrier, 2, "elements 0..2";
    a_staged_put_is_read_under_a_guard, 2, "not yet flushed";
    a_staged_put_is_read_between_barriers, 3, "of rank 2's part";
    a_rank_gets_its_own_unflushed_put, 2, "not yet flushed";
    a_rank_puts_twice_to_one_place, 1, "elements 2..3";
    the_wrong_rank_is_flushed, 2, "not yet flushed";
    a_shared_lock_guards_a_write, 3, "put at";
    an_accumulate_is_polled_with_read_local, 2, "not atomic against accumulates";
    a_counter_is_reset_by_a_put, 2, "rank 1: atomic at";
    a_flag_is_polled_with_a_get, 2, "Make both atomic";
    an_atomic_flag_overtakes_its_data, 2, "elements 1..3";
    a_buffer_is_refilled_before_it_is_read, 2, "rank 1: get at";
    a_signal_to_one_rank_vouches_for_another, 3, "of rank 2's part";
    a_signal_is_never_waited_for, 2, "put at";
    a_put_overtakes_a_request, 2, "not yet waited for";
    a_started_flush_is_not_waited_for, 2, "accumulate at";
    a_row_crosses_a_column, 2, "elements 9..10";
    a_layout_names_an_element_twice, 1, "elements 5..6";
    a_target_writes_while_it_is_exposed, 2, "rank 0: write_local at";
    a_window_is_filled_with_no_barrier_after, 2, "elements 1..2";
    the_barrier_is_of_too_small_a_team, 3, "rank 2: read_local at";
    a_home_made_lock_is_left_without_a_flush, 3, "not yet flushed";
    two_ranks_put_to_one_region, 2, "of rank 0's part";
    a_put_to_exposed_memory_meets_its_owner, 2, "the window made at tests/checker/races.rs";
    a_direct_store_meets_a_put, 2, "elements 0..1";
    an_open_window_is_not_flushed, 2, "not yet flushed";
    a_started_atomic_is_not_waited_for, 2, "not yet waited for";
    a_read_only_epoch_meets_a_shared_one, 2, "elements 0..1";
    an_inner_unlock_is_taken_for_a_flush, 2, "not yet flushed";
}
