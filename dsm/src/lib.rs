#![doc = include_str!("../README.md")]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("farside needs Linux on a 64-bit little-endian processor");

mod address;
mod barrier;
mod batch;
mod codec;
mod compound;
mod config;
mod deadline;
mod engine;
mod error;
mod fork;
mod host;
mod identity;
mod interfaces;
mod layout;
mod memory;
mod node;
mod os;
mod peer;
#[doc(hidden)]
pub mod probing;
mod protocol;
mod refusal;
mod remote;
mod scalar;
mod segment;
mod service;
pub mod settings;
mod shim;
mod table;
mod transport;
mod transport_name;
mod waker;
mod warning;

pub use address::{Address, Handle};
pub use barrier::{Barrier, Topology};
#[doc(hidden)]
pub use batch::Batch;
#[doc(hidden)]
pub use compound::{Compound, CompoundStatus, Gate, LockSite};
pub use config::{Aperture, Config};
pub use deadline::Deadline;
pub use engine::Statistics;
#[cfg(feature = "fuzzing")]
pub use engine::fuzz_datagrams;
pub use error::{Error, Result};
pub(crate) use fork::CloseOnFork;
pub use identity::{Key, NodeId};
pub use layout::{Layout, Placement};
pub use memory::available_memory;
#[doc(hidden)]
pub use memory::{backoff::Backoff, copy::prefetch_to_write};
pub use node::Node;
pub use peer::{Departure, Peer};
pub use protocol::tree::Broken;
#[doc(hidden)]
pub use protocol::{
    lock::LockMode,
    tree::{Failures, Hop, Payload, RoundHeader},
};
pub use refusal::Refusal;
#[doc(hidden)]
pub use remote::Shortcut;
pub use remote::{Pending, Remote};
pub use scalar::{Op, Scalar};
pub use segment::Segment;
pub use transport::aperture::Meeting;
pub use transport_name::Transport;
pub use waker::with_signals_blocked;

/// No user code runs under this crate's mutexes, so a poisoned one guards nothing half-done that
/// a second panic would mend.
#[inline(always)]
fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}
