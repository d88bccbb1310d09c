//! What a forked child drops is still its parent's, and what it keeps is never a later window.

use std::{
    io::{self, Read},
    thread,
};

use farside_dsm::Barrier;
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::support::Fabric;

#[test]
fn a_child_that_drops_a_team_or_a_window_leaves_it_to_its_parent() {
    Fabric::Shm.run(&[2], |job| {
        let (team, mut window) = (job.duplicate()?, job.window::<u8>(1)?);
        if job.rank() == 0 {
            // SAFETY: the child only drops the two and exits.
            let child = unsafe { libc::fork() };
            if child == 0 {
                drop((team, window));
                // SAFETY: it has no preconditions.
                unsafe { libc::_exit(0) };
            }
            let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
            assert_eq!(status.exit_status(), Some(0));
            // Rank 1 waits this long for a member that has left.
            thread::sleep(Barrier::EXIT_GRACE * 3 / 2);
        }
        window.fence(|_| Ok(()))?;
        team.start_barrier()?.wait()?;
        team.barrier()
    });
}

#[test]
fn a_child_cannot_reach_windows_that_are_made_after_its_own_was_dropped() {
    Fabric::Shm.run(&[2], |job| {
        let (mut window, (mut wait, go)) = (job.window::<u8>(64)?, io::pipe()?);
        let mut part = window.local_mut()?;
        // SAFETY: the child only reads a pipe, writes to its part and exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            drop(go);
            let _ = wait.read(&mut [0]);
            part.fill(1);
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(0) };
        }
        drop(part);
        drop(window);
        let later = (0..4).map(|_| job.barrier().and_then(|()| job.window::<u8>(64)));
        let later = later.collect::<farside::Result<Vec<_>>>()?;
        drop(go);
        waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap();
        later.into_iter().try_for_each(|window| {
            assert_eq!(*window.local()?, [0; 64]);
            Ok(())
        })
    });
}
