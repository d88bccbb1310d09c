#![doc = include_str!("../README.md")]

mod contact;
mod control;
mod delivery;
mod endpoint;
mod endpoint_more;
mod envelope;
mod error;
mod fastbox;
mod inbox;
mod limits;
pub mod messages;
mod progress;
mod receive_ring;
mod ring;
mod send_ring;
mod shape;
mod shared;
mod shim;
mod stores;
mod unexpected;

pub use contact::Contact;
pub use endpoint::Endpoint;
pub use envelope::{Choice, Destination, Envelope, Wait};
pub use error::{Error, Result};
pub use unexpected::{Message, cost};

/// A caller's closure may panic under a lock, but only between two steps that are each whole.
#[inline(always)]
fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}
