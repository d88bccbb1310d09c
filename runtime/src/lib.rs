//! Who is in a job: joining it, its groups, news of failures, its hosts, and what the checker and
//! the meter see of a rank. Every programming model stands on this. Programs use the `farside` crate.

pub mod check;
pub mod control;
pub mod error;
mod group;
#[cfg(feature = "hosts")]
pub mod hosts;
pub mod join;
pub mod meter;
mod name;
pub mod process_table;
mod report;
#[cfg(feature = "hosts")]
pub mod text;
pub mod waits;

pub use error::{Error, Result};
use farside_os::sync::unpoisoned;
pub use group::{Communicator, Group};
pub use name::Name;

/// Runs `body`, in which any call of this thread that still waits for another rank after `limit`
/// gives [`Error::TimedOut`]. Of nested limits, the earlier counts.
///
/// A wait for a signal, a message, a lock, a guard or any of some requests can be tried again. A
/// collective call, a fence, a post or a start that times out is aborted for the other ranks, as
/// they could no longer agree on what it did.
/// A get that times out no longer touches its buffer. A put or an atomic that times out may still
/// take effect. A wait ends at most 50 ms late.
pub fn within<R>(limit: std::time::Duration, body: impl FnOnce() -> R) -> R {
    farside_dsm::Deadline::within(limit, body)
}

/// Starts a thread of the library's, which takes no signals.
fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.into());
    let started = farside_os::signal::with_signals_blocked(|| thread.spawn(body));
    started.map(drop).map_err(|cause| error::failure(&format!("start the thread {name}"), cause))
}
