//! Collective calls that differ from rank to rank.

use farside::{Job, Op, Result};

fn a_barrier_meets_a_broadcast(job: &Job, fixed: bool) -> Result<()> {
    if job.rank() == 0 || fixed {
        return job.broadcast(0, &mut [1_u8]); // here
    }
    job.barrier() // here
}

fn the_roots_differ(job: &Job, fixed: bool) -> Result<()> {
    job.broadcast(if fixed { 0 } else { job.rank() }, &mut [1_u8]) // here
}

fn a_sum_meets_a_maximum(job: &Job, fixed: bool) -> Result<()> {
    job.allreduce(&mut [1.0], if job.rank() == 0 || fixed { Op::Sum } else { Op::Max }) // here
}

fn the_lengths_differ(job: &Job, fixed: bool) -> Result<()> {
    job.allreduce(&mut vec![1; if fixed { 5 } else { 5 + job.rank() }], Op::Sum) // here
}

fn the_element_types_differ(job: &Job, fixed: bool) -> Result<()> {
    if job.rank() == 0 || fixed {
        return job.allreduce(&mut [1_u64], Op::Sum); // here
    }
    job.allreduce(&mut [1_f64], Op::Sum) // here
}

fn one_rank_makes_no_window(job: &Job, fixed: bool) -> Result<()> {
    if job.rank() == 0 || fixed {
        job.window::<u8>(1)?; // here
    }
    job.barrier() // here
}

fn windows_are_made_in_different_orders(job: &Job, fixed: bool) -> Result<()> {
    if job.rank() == 0 || fixed {
        return job.window::<u8>(1).and_then(|_| job.window::<u64>(1)).map(drop); // here
    }
    job.window::<u64>(1).and_then(|_| job.window::<u8>(1)).map(drop) // here
}

fn one_rank_allocates_what_another_exposes(job: &Job, fixed: bool) -> Result<()> {
    if job.rank() == 0 || fixed {
        return job.expose(&mut [0_u8], |_| Ok(())); // here
    }
    job.window::<u8>(1).map(drop) // here
}

fn one_rank_skips_a_fence(job: &Job, fixed: bool) -> Result<()> {
    let mut window = job.window::<u8>(1)?;
    if job.rank() != 1 || fixed {
        window.fence(|_| Ok(()))?; // here
    }
    job.barrier() // here
}

fn fences_are_on_different_windows(job: &Job, fixed: bool) -> Result<()> {
    let (mut first, mut second) = (job.window::<u8>(1)?, job.window::<u8>(1)?);
    if job.rank() == 0 || fixed {
        return first.fence(|epoch| epoch.put(1 - job.rank(), 0, &[1])); // here
    }
    second.fence(|_| Ok(())) // here
}

fn barriers_are_on_different_teams(job: &Job, fixed: bool) -> Result<()> {
    let team = job.split(Some(0), job.rank())?.unwrap();
    if job.rank() == 0 || fixed {
        team.barrier()?; // here
    }
    job.barrier() // here
}

caught_as! { Mismatch in "mismatches.rs":
    a_barrier_meets_a_broadcast, 2, "rank 1: Barrier at";
    the_roots_differ, 2, "with root 1";
    a_sum_meets_a_maximum, 3, "by Max";
    the_lengths_differ, 2, "of 6 elements";
    the_element_types_differ, 2, "(f64) by Sum";
    one_rank_makes_no_window, 2, "rank 0: Window";
    windows_are_made_in_different_orders, 2, "8-byte elements";
    one_rank_allocates_what_another_exposes, 2, "rank 0: Expose";
    one_rank_skips_a_fence, 2, "for rank 1 to close a fence";
    fences_are_on_different_windows, 2, "for rank 1 to enter a fence";
    barriers_are_on_different_teams, 2, "in Barrier for rank 1";
}
