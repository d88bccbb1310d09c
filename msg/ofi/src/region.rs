//! A domain's registered memory.
//!
//! It is no segment: a node serves any request for one, with neither a key nor rights.

use std::{
    collections::hash_map::Entry,
    ffi::c_int,
    ptr::{self, NonNull},
    sync::Arc,
};

use farside_dsm::Key;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use crate::{
    abi::*,
    counter::Counter,
    error::{Errno, Result, require},
};

pub(crate) struct Regions {
    /// An `mr_mode`.
    mode: c_int,
    table: Mutex<Table>,
}

#[derive(Default)]
pub(crate) struct Table(FxHashMap<u64, Region>);

struct Region {
    /// It may be 0, for the whole address space.
    start: usize,
    len: usize,
    /// What peers call its first byte.
    base: u64,
    access: u64,
    /// Of remote writes.
    counter: Option<Arc<Counter>>,
}

impl Regions {
    pub(crate) fn new(mode: c_int) -> Self {
        Self { mode, table: Mutex::default() }
    }

    /// Returns the key: a random one, unless the program cannot take the provider's.
    pub(crate) fn insert(&self, bytes: iovec, access: u64, requested_key: u64) -> Result<u64> {
        let (start, len) = (bytes.iov_base.expose_provenance(), bytes.iov_len);
        require(start.checked_add(len).is_some(), FI_EINVAL)?;
        let key = if self.mode & (FI_MR_PROV_KEY | FI_MR_BASIC) != 0 {
            bytemuck::pod_read_unaligned::<u64>(&Key::random()?.as_bytes()[..8])
        } else if access & (FI_REMOTE_READ | FI_REMOTE_WRITE) == 0 {
            // No peer needs its key, so a program may give all such regions the same.
            return Ok(FI_KEY_NOTAVAIL);
        } else {
            requested_key
        };
        let is_virtual = self.mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC) != 0;
        let base = if is_virtual { start as u64 } else { 0 };
        match self.lock().0.entry(key) {
            Entry::Vacant(place) if key != FI_KEY_NOTAVAIL => {
                place.insert(Region { start, len, base, access, counter: None });
                Ok(key)
            }
            _ => Err(Errno(FI_ENOKEY)),
        }
    }

    /// Returns whether peers could access it.
    pub(crate) fn remove(&self, key: u64) -> bool {
        let region = self.lock().0.remove(&key);
        region.is_some_and(|it| it.access & (FI_REMOTE_READ | FI_REMOTE_WRITE) != 0)
    }

    pub(crate) fn bind(&self, key: u64, counter: Arc<Counter>) -> Result {
        self.lock().0.get_mut(&key).ok_or(Errno(FI_EINVAL))?.counter = Some(counter);
        Ok(())
    }

    /// Atomic operations are atomic because they hold it.
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }
}

impl Table {
    /// The bytes that a peer names, if they lie in a region that grants all of `access`.
    ///
    /// They stay valid while the caller holds this table's lock, a worker's or a core endpoint's:
    /// [`Domain::deregister`](crate::domain::Domain::deregister) takes each of those in turn.
    #[inline]
    pub(crate) fn find(&self, at: Place, len: usize, access: u64) -> Result<NonNull<[u8]>> {
        let locate = |region: &Region| {
            let offset = at.address.checked_sub(region.base)? as usize;
            (offset.checked_add(len)? <= region.len && len <= isize::MAX as usize).then_some(())?;
            let first = NonNull::new(ptr::with_exposed_provenance_mut(region.start + offset));
            let first = if len == 0 { NonNull::dangling() } else { first? };
            Some(NonNull::slice_from_raw_parts(first, len))
        };
        let region = self.0.get(&at.key).filter(|region| region.access & access == access);
        region.and_then(locate).ok_or(Errno(FI_EACCES))
    }

    #[inline]
    pub(crate) fn counter(&self, key: u64) -> Option<Arc<Counter>> {
        self.0.get(&key)?.counter.clone()
    }
}

/// A byte of a peer's region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) key: u64,
    pub(crate) address: u64,
}
