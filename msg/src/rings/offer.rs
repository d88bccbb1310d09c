//! A long message that the receiver copies straight out of the sender's process.
//!
//! [`OfferState`](super::format::OfferState) has the protocol. A process id may be another
//! namespace's, or be reused. So each read also fetches a random word that only the sender has.

use std::{
    hash::{BuildHasher, RandomState},
    io, process,
};

use bytemuck::{Pod, Zeroable};
use farside_os::process::read_memory;

/// The most that is copied at a time, while other threads may be waiting for the endpoint.
pub(super) const MOST_PULLED: usize = 1 << 20;

/// Where the message is. It follows the length in the offer's cell.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Offer {
    address: usize,
    process: u64,
    proof_address: usize,
    proof: u64,
}

impl Offer {
    /// Fills `out` with the message's bytes from `position` on.
    pub(super) fn pull(&self, position: usize, out: &mut [u8]) -> io::Result<()> {
        let (source, mut proof) = (self.address.wrapping_add(position), [0; 8]);
        read_memory(self.process as u32, (source, out), (self.proof_address, &mut proof))?;
        if proof == self.proof.to_ne_bytes() { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }
}

/// Makes one ring's offers.
#[derive(Debug)]
pub(super) struct Offerer {
    process: u32,
    proof: Box<u64>,
}

impl Offerer {
    pub(super) fn new() -> Self {
        let process = process::id();
        Self { process, proof: RandomState::new().hash_one(process).into() }
    }

    pub(super) fn offer(&self, bytes: &[u8]) -> Offer {
        Offer {
            address: bytes.as_ptr().expose_provenance(),
            process: self.process.into(),
            proof_address: (&raw const *self.proof).expose_provenance(),
            proof: *self.proof,
        }
    }
}
