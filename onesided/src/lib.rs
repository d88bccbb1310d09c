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
use farside_os::sync::unpoisoned;
pub use farside_runtime::{Error, Result, within};
pub use job::Job;
pub use team::{Located, Team};
pub use window::{
    Allocated, Borrowed, Direct, Epoch, Exposure, Fetch, Local, LocalMut, Locks, OpenWindow,
    ReadEpoch, Request, Window,
};
