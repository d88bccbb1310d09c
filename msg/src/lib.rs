#![doc = include_str!("../README.md")]

mod contacts;
mod control;
mod delivery;
mod endpoint;
mod envelope;
mod error;
mod fastbox;
mod hosts;
mod inbox;
mod limits;
pub mod messages;
mod progress;
mod queue;
mod receive_ring;
mod ring;
mod send_ring;
mod shape;
mod shared;
mod stores;
mod unexpected;
mod wireup;

use farside_os::sync as shim;

pub use endpoint::Endpoint;
pub use envelope::{Choice, Contact, Destination, Envelope, Wait};
pub use error::{Error, Result};
pub use queue::{MessageQueue, cost};
pub use unexpected::Message;

/// A caller's closure may panic under a lock, but only between two steps that are each whole.
#[inline(always)]
fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}
