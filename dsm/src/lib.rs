#![doc = include_str!("../README.md")]

mod address;
mod barrier;
mod batch;
mod codec;
mod compound;
mod config;
mod deadline;
mod engine;
mod error;
mod host;
mod identity;
mod interfaces;
mod layout;
mod memory;
mod node;
mod peer;
pub mod probing;
mod protocol;
mod random;
mod refusal;
mod remote;
mod scalar;
mod segment;
mod service;
pub mod settings;
mod table;
mod transport;
mod transport_name;
mod warning;

pub use address::{Address, Handle};
pub use barrier::{Barrier, Topology};
pub use batch::Batch;
pub use compound::{Compound, CompoundStatus, Gate, LockSite};
pub use config::{Aperture, Config};
pub use deadline::Deadline;
pub use engine::Statistics;
#[cfg(feature = "fuzzing")]
pub use engine::fuzz_datagrams;
pub use error::{Error, Result};
use farside_os::sync as shim;
pub use identity::{Key, NodeId};
pub use layout::{Layout, Placement};
pub use memory::{available_memory, backoff::Backoff};
pub use node::Node;
pub use peer::{Departure, Peer};
pub use protocol::{
    lock::LockMode,
    tree::{Broken, Failures, Hop, Payload, RoundHeader},
};
pub use refusal::Refusal;
pub use remote::{Pending, Remote, Shortcut};
pub use scalar::{Op, Scalar};
pub use segment::Segment;
pub use transport::aperture::Meeting;
pub use transport_name::Transport;

/// No user code runs under this crate's mutexes, so a poisoned one guards nothing half-done that
/// a second panic would mend.
#[inline(always)]
fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}
