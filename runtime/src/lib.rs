//! Who is in a job: joining it, its groups, news of failures, its hosts, and what the checker and
//! the meter see of a rank. Every programming model stands on this. Programs use the `farside` crate.

pub mod check;
pub mod control;
pub mod deadline;
pub mod error;
mod group;
pub mod hosts;
pub mod join;
pub mod meter;
mod name;
pub mod process_table;
mod report;
pub mod text;

pub use error::{Error, Result};
pub use group::{Communicator, Group};
pub use name::Name;

/// Takes a lock that a panic has poisoned. Peers are told of the panic in another way.
#[inline(always)]
fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Starts a thread of the library's, which takes no signals.
fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.into());
    let started = farside_os::signal::with_signals_blocked(|| thread.spawn(body));
    started.map(drop).map_err(|cause| error::failure(&format!("start the thread {name}"), cause))
}
