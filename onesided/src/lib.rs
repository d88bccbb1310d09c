//! Jobs, windows and epochs on `farside-dsm`. Programs use them through the `farside` crate.

#[cfg(feature = "arrays")]
pub mod array;
#[cfg(feature = "arrays")]
pub mod cache;
mod element;
mod job;
mod team;
mod timed_lock;
mod window;

use farside_os::sync as shim;
pub use farside_runtime::{Error, Result, deadline::within};
pub use job::Job;
pub use team::Team;
pub use window::{Direct, Epoch, Exposure, Local, LocalMut, Request, Window};

/// A panic under one of this crate's mutexes is reported to peers in its own way.
#[inline(always)]
fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}
