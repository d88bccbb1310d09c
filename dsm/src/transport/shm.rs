//! The `shm` transport: a peer on this host maps a segment's file, which [`host`] fetches.

use std::sync::Arc;

use super::driver::Driver;
use crate::{Address, Config, Handle, Key, Result, Transport, host, memory::Memory};

pub(super) fn open(config: &Config) -> Arc<dyn Driver> {
    Arc::new(Shm(config.key.clone()))
}

#[derive(Debug)]
struct Shm(Key);

impl Driver for Shm {
    fn transport(&self) -> Transport {
        Transport::Shm
    }

    fn advertise(&self, own: &mut Address) {
        own.shares_memory = true;
    }

    fn can_map(&self, own: &Address, other: &Address) -> bool {
        other.shares_memory && own.shares_host_with(other)
    }

    fn map(&self, handle: &Handle) -> Result<Memory> {
        let (file, len) = host::fetch_segment(handle.owner.node, &self.0, handle.name)?;
        Memory::map(&file, usize::try_from(len).unwrap_or(usize::MAX))
    }
}
