//! Room for a job's descriptors.
//!
//! The soft limit only ever rises, and only as far as needed. Ranks inherit it, which suits them:
//! their own need grows with the job too.

use std::sync::{Mutex, MutexGuard, PoisonError};

use farside_os::system::{DescriptorLimit, open_descriptors};

use super::outcome::LaunchError;

/// The control socket, two output pipes, the process's handle, and both ends of its kill switch.
const PER_RANK: u64 = 6;
/// A remote shell's three streams and its kill switch.
const PER_HOST: u64 = 5;
const PER_JOB: u64 = 28;
/// Left for the rest of the process, if the hard limit allows.
const SPARE: u64 = 256;

/// Makes room for `ranks` and for connections to `hosts`. Hold the guard until they have started,
/// so that a launch on another thread does not count on the same room.
pub(super) fn reserve(ranks: usize, hosts: usize) -> Result<MutexGuard<'static, ()>, LaunchError> {
    static STARTING: Mutex<()> = Mutex::new(());
    let guard = STARTING.lock().unwrap_or_else(PoisonError::into_inner);

    let needed = open_descriptors() + PER_JOB + PER_RANK * ranks as u64 + PER_HOST * hosts as u64;
    let hard = DescriptorLimit::get().hard;
    if needed > hard {
        return Err(LaunchError::refused(format!(
            "{ranks} ranks need {needed} file descriptors in the launcher, and the hard limit is \
             {hard}; start fewer ranks, or raise it with `ulimit -Hn`"
        )));
    }
    DescriptorLimit::raise_to(needed + SPARE)
        .map_err(|cause| LaunchError::os("raise the limit on file descriptors", cause))?;
    Ok(guard)
}
