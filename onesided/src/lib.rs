//! Jobs, windows and epochs on `farside-dsm`. Programs use them through the `farside` crate.

#[cfg(feature = "arrays")]
pub mod array;
mod atomic;
#[cfg(feature = "arrays")]
pub mod cache;
mod element;
mod heap;
mod job;
mod team;
mod timed_lock;
mod window;

pub use atomic::Atomic;
use farside_os::sync as shim;
use farside_os::sync::unpoisoned;
pub use farside_runtime::{Error, Result, within};
pub use heap::{GlobalAddress, GlobalPtr, Heap, UntypedHeap};
pub use job::Job;
pub use team::{Located, Team};
pub use window::{
    Allocated, Borrowed, Direct, Epoch, Exposure, Fetch, Local, LocalMut, Locks, OpenWindow,
    ReadEpoch, Request, UntypedWindow, Window,
};
