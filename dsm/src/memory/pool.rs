//! Small segments that share one file, so that making, importing and freeing one need not involve the
//! kernel's memory management or the owner's service thread.
//!
//! The file has a row of [slots](crate::protocol::slot) and then their directory. A peer on the host
//! maps it once, and looks names up there. A slot's pages are reserved as it first needs them, and kept.

use std::{
    process,
    ptr::NonNull,
    sync::{Arc, Mutex, OnceLock},
};

use farside_os::{
    fork,
    memory::{Mapping, SharedMemory},
};

use super::{ALIGNMENT, Backing, Memory, SharedFile, Span, budget, file, file_len};
use crate::{
    Peer, Result,
    protocol::slot::Slot,
    shim::{AtomicU64, Ordering},
    unpoisoned,
};

const SLOTS: usize = 16;
/// With a segment's header. In a larger one, the pages cost more than the file.
const SLOT_BYTES: usize = 128 << 10;
const DIRECTORY: usize = SLOTS * SLOT_BYTES;
const FILE_BYTES: usize = DIRECTORY + ALIGNMENT;

#[repr(C)]
struct Entry {
    slot: Slot,
    /// How many of its bytes have pages. A claim of the slot guards it.
    reserved: AtomicU64,
}

const _: () = assert!(size_of::<[Entry; SLOTS]>() <= FILE_BYTES - DIRECTORY);

/// The file of this node's pool or of a peer's, mapped.
#[derive(Debug)]
struct Pool(Mapping);

impl Pool {
    fn map(file: &SharedMemory) -> Result<Arc<Self>> {
        file::map(file, 0, FILE_BYTES).map(|mapping| Arc::new(Self(mapping)))
    }

    fn directory(&self) -> &[Entry; SLOTS] {
        // SAFETY: it is aligned, and lies in the mapping. It is all atomics, valid for any bits, and no
        // segment reaches it.
        unsafe { &*self.0.as_ptr().add(DIRECTORY).cast() }
    }

    /// The segment that is listed under `name`.
    fn find(self: &Arc<Self>, name: u64) -> Option<Memory> {
        self.directory().iter().enumerate().find_map(|(index, entry)| {
            let len = entry.slot.join(name)?;
            let lease = Lease::new(self, index, false);
            // An earlier segment of that name stays listed while its owner still refers to it.
            lease.into_memory(len.try_into().ok()?).filter(|memory| !memory.is_withdrawn())
        })
    }
}

/// One hold on a slot.
#[derive(Debug)]
struct Lease {
    pool: Arc<Pool>,
    index: usize,
    is_owners: bool,
    process: u32,
    generation: u64,
}

impl Lease {
    /// The caller has claimed or joined the slot.
    fn new(pool: &Arc<Pool>, index: usize, is_owners: bool) -> Self {
        let (process, generation) = (process::id(), fork::generation());
        Self { pool: pool.clone(), index, is_owners, process, generation }
    }

    fn start(&self) -> *mut u8 {
        self.pool.0.as_ptr().wrapping_add(self.index * SLOT_BYTES)
    }

    /// `None` if a segment of `len` bytes does not fit.
    fn into_memory(self, len: usize) -> Option<Memory> {
        footprint(len)?;
        let header = NonNull::new(self.start())?;
        // SAFETY: the slot has the header and `len` bytes.
        let span = Span { data: unsafe { header.add(ALIGNMENT) }, len, header: header.cast() };
        Some(Memory { is_pooled: true, ..Memory::new(span, Backing::Plain, Box::new(self)) })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // In a forked child the hold is still the parent's.
        if process::id() == self.process {
            let slot = &self.pool.directory()[self.index].slot;
            if self.is_owners {
                slot.unlist();
            }
            // A child that was forked meanwhile can still reach the slot, so it is never used again.
            if fork::generation() == self.generation {
                slot.release();
            }
        }
    }
}

/// What a segment of `len` bytes takes of a slot, if it fits.
fn footprint(len: usize) -> Option<usize> {
    file_len(len).filter(|&bytes| bytes <= SLOT_BYTES)
}

/// This node's pool. It is made on first use.
#[derive(Debug, Default)]
pub(crate) struct OwnPool(OnceLock<(Arc<Pool>, Arc<SharedFile>)>);

impl OwnPool {
    /// Gives `len` zeroed bytes and the pool's file to `export`. If that succeeds, peers find them under
    /// `name` for as long as its result keeps the memory. `None` if the pool cannot supply them.
    pub(crate) fn export<R>(
        &self,
        name: u64,
        len: usize,
        export: impl FnOnce(Memory, Arc<SharedFile>) -> Result<R>,
    ) -> Option<Result<R>> {
        let bytes = footprint(len)?;
        let (pool, file) = self.get()?;
        let (index, entry) = pool.directory().iter().enumerate().find(|(_, it)| it.slot.claim())?;
        let lease = Lease::new(pool, index, true);
        let used = bytes.min(entry.reserved.load(Ordering::Relaxed) as usize);
        if used < bytes {
            let start = index * SLOT_BYTES;
            budget::admits(bytes as u64, (bytes - used) as u64).then_some(())?;
            file.file.reserve(start + used..start + bytes).ok()?;
            entry.reserved.store(bytes as u64, Ordering::Relaxed);
        }
        // SAFETY: the bytes lie in the slot, and nobody reaches that before it is listed.
        unsafe { lease.start().write_bytes(0, used) };
        let exported = export(lease.into_memory(len)?, file.clone());
        Some(exported.inspect(|_| entry.slot.list(name, len as u64)))
    }

    fn get(&self) -> Option<&(Arc<Pool>, Arc<SharedFile>)> {
        if self.0.get().is_none() {
            let file = SharedMemory::new(FILE_BYTES).ok()?;
            file.reserve(DIRECTORY..FILE_BYTES).and_then(|()| file.seal()).ok()?;
            // Another thread may have been faster.
            let _ = self.0.set((Pool::map(&file).ok()?, Arc::new(SharedFile { file, offset: 0 })));
        }
        self.0.get()
    }
}

/// The pools of peers on this host.
#[derive(Debug, Default)]
pub(crate) struct PeerPools(Mutex<Vec<(Peer, Arc<Pool>)>>);

impl PeerPools {
    /// The segment with this name, if it lies in a pool that is mapped already. It also lets go of the
    /// pools of peers that are gone.
    pub(crate) fn find(&self, owner: &Peer, name: u64) -> Option<Memory> {
        let mut pools = unpoisoned(self.0.lock());
        pools.retain(|(peer, _)| !peer.is_gone());
        pools.iter().find(|(peer, _)| peer.node() == owner.node())?.1.find(name)
    }

    pub(crate) fn add(&self, owner: &Peer, file: &SharedMemory) -> Result<()> {
        let mut pools = unpoisoned(self.0.lock());
        if pools.iter().all(|(peer, _)| peer.node() != owner.node()) {
            pools.push((owner.clone(), Pool::map(file)?));
        }
        Ok(())
    }
}
