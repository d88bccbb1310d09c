//! What a forked child drops is still its parent's.

use std::thread;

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
