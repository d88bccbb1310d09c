//! A [`Driver`](super::driver::Driver) for any memory of other hosts that can be mapped here, but
//! is not coherent. `sci` and `aperture` supply the mapping.
//!
//! Puts and gets go through a [`Port`]. Datagrams travel through a [`ring_pair`].

pub(crate) mod extents;
mod ring_pair;
mod rings;
mod wireup;

use std::fmt::Debug;

pub(crate) use rings::open;

use super::{driver::Miss, rma::Port};
use crate::{
    Result, Transport,
    memory::{Block, Place},
};

/// One node's attachment to an interconnect. Any thread may call it.
pub(crate) trait Interconnect: Debug + Send + Sync {
    fn transport(&self) -> Transport;

    /// Sets aside zeroed memory that peers can map, in whole pages. `len` is not 0.
    ///
    /// The first block is the node's wire-up area, and its place goes into the node's address: it
    /// must have offset 0 and a space below 2^56.
    fn reserve(&self, len: usize) -> Result<Block>;

    /// Maps the first `len` bytes of a peer's block. Both arguments come from the peer.
    fn map(&self, place: Place, len: usize) -> Result<Box<dyn Port>, Miss>;

    /// What peers need to wake this node's service thread. Without it, that thread polls.
    fn interrupt(&self) -> Option<u32> {
        None
    }

    /// Connects to the interrupt of the node that has this wire-up area.
    fn connect_interrupt(&self, _wireup: Place, _number: u32) -> Result<Box<dyn Interrupt>, Miss> {
        Err(Miss::OTHER_MEMORY)
    }

    /// Says that the node is leaving, so that peers may still write to blocks that drop later.
    fn retire(&self) {}

    /// Says that the node has left, and must not connect to any peer again.
    fn close(&self) {}
}

/// Wakes a peer's service thread.
pub(crate) trait Interrupt: Debug + Send {
    fn trigger(&mut self);
}
