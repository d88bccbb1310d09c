//! What a launcher offers its ranks to find each other.

use std::{env, io, time::Duration};

use farside_dsm::settings::JOIN_TIMEOUT;

/// Sizes come from outside, and size allocations.
const MAX_SIZE: usize = 1 << 20;

/// A store of keys and values, with a barrier. A key is put once, by one rank.
pub(super) trait Store {
    fn put(&mut self, key: &str, value: &[u8]) -> io::Result<()>;

    /// Waits for all ranks, and makes what they have put visible.
    fn fence(&mut self) -> io::Result<()>;

    fn get(&mut self, owner: usize, key: &str) -> io::Result<Vec<u8>>;

    /// Tells the launcher that this rank needs it no more.
    fn finish(&mut self) -> io::Result<()>;

    /// Whether every rank gets a copy of every value, so that reading them all costs nothing more.
    /// Such a store takes one put from each rank before each fence, and keeps it until the next.
    fn is_replicated(&self) -> bool {
        false
    }
}

/// A rank's connection to a store, and its place in the job.
pub(super) struct Client<'a> {
    pub store: Box<dyn Store + 'a>,
    pub rank: usize,
    pub size: usize,
}

impl<'a> Client<'a> {
    pub fn new(store: impl Store + 'a, rank: usize, size: usize) -> io::Result<Self> {
        if rank < size && size <= MAX_SIZE {
            return Ok(Self { store: Box::new(store), rank, size });
        }
        Err(io::Error::other(format!(
            "it cannot be rank {rank} of {size}; the limit is {MAX_SIZE}"
        )))
    }
}

/// One of a launcher's variables.
pub(super) fn variable(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// The error of a wait for the store.
pub(super) fn late(timeout: Duration) -> io::Error {
    let problem = format!(
        "not all ranks came within {timeout:?}; see whether one has ended, or raise {JOIN_TIMEOUT}"
    );
    io::Error::new(io::ErrorKind::TimedOut, problem)
}
