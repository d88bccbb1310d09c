//! Active messages.

use std::thread;

use farside::{Error, Job, Messages, Result, messages::Active};

use super::block_on;
use crate::{Fabric, LONG, checked, get_one};

fn a_call_overtakes_a_put(job: &Job, fixed: bool) -> Result<()> {
    let (mut window, mut active) = (job.window::<u64>(1)?, Active::new(job, false)?);
    let ready = active.register(|is_ready, _, (): ()| Ok(std::mem::replace(is_ready, true)));
    window.lock_all(|epoch| {
        if job.rank() == 1 {
            active.wait_until(|&is_ready| is_ready)?;
            return get_one(epoch, 1, 0).map(drop); // here
        }
        epoch.put(1, 0, &[7])?; // here
        if fixed {
            epoch.flush(1)?;
        }
        active.send(1, ready, &())
    })
}

caught_as! { Race in "active.rs":
    a_call_overtakes_a_put, 2, "race on elements 0..1";
}

fn both_wait_for_a_call(job: &Job, fixed: bool) -> Result<()> {
    let mut active = Active::new(job, false)?;
    let ready = active.register(|is_ready, _, (): ()| Ok(std::mem::replace(is_ready, true)));
    if fixed {
        active.send(1 - job.rank(), ready, &())?;
    }
    active.wait_until(|&is_ready| is_ready) // here
}

fn the_callee_does_not_serve(job: &Job, fixed: bool) -> Result<()> {
    let mut active = Active::new(job, ())?;
    let nothing = active.register(|(), _, (): ()| Ok(()));
    if job.rank() == 0 {
        block_on(async { active.call(1, nothing, &())?.await })?; // here
    }
    if fixed { active.quiesce() } else { job.barrier() } // here
}

caught_as! { Deadlock in "active.rs":
    both_wait_for_a_call, 2, "waits for active messages from any rank";
    the_callee_does_not_serve, 2, "waits for active messages from any rank";
}

fn a_call_is_never_handled(job: &Job, fixed: bool) -> Result<()> {
    let mut active = Active::new(job, ())?;
    let nothing = active.register(|(), _, (): ()| Ok(()));
    active.send(1 - job.rank(), nothing, &())?; // here
    if fixed { active.quiesce() } else { job.barrier() }
}

caught_as! { Unreceived in "active.rs":
    a_call_is_never_handled, 2, "active messages were never handled";
}

fn a_reply_may_be_dropped(job: &Job) -> Result<()> {
    let mut active = Active::new(job, false)?;
    let ready = active.register(|is_ready, _, (): ()| Ok(std::mem::replace(is_ready, true)));
    match job.rank() {
        0 => active.call(1, ready, &()).map(drop),
        _ => active.wait_until(|&is_ready| is_ready),
    }
}

passes!(a_reply_may_be_dropped);

/// Rank 0's first thread sleeps for good as far as the kernel knows, until rank 2 serves.
#[test]
fn a_reply_may_yet_wake_a_thread() -> Result<()> {
    checked(Fabric::Shm, 3).run(|job| {
        let (messages, mut active) = (Messages::new(job)?, Active::new(job, ())?);
        let nothing = active.register(|(), _, (): ()| Ok(()));
        match job.rank() {
            0 => thread::scope(|threads| {
                let waiter = threads.spawn(|| messages.receive::<u8>(1, 0));
                block_on(active.call(2, nothing, &())?)?;
                messages.send(1, 0, &[0_u8]).and_then(|()| waiter.join().unwrap().map(drop))
            })?,
            1 => messages.receive::<u8>(0, 0).and_then(|_| messages.send(0, 0, &[0_u8]))?,
            _ => thread::sleep(LONG),
        }
        active.quiesce()
    })
}

#[test]
fn a_member_that_exits_ends_the_wait_for_termination() -> Result<()> {
    checked(Fabric::Shm, 3).run(|job| {
        let (messages, active) = (Messages::new(job)?, Active::new(job, ())?);
        match job.rank() {
            0 => {
                assert!(matches!(active.quiesce(), Err(Error::PeerLost { .. })));
                messages.send(1, 0, &[0_u8])
            }
            1 => messages.receive::<u8>(0, 0).map(drop),
            _ => {
                thread::sleep(LONG);
                Ok(())
            }
        }
    })
}
