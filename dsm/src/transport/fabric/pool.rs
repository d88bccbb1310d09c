//! The registered buffers that every operation goes through.
//!
//! An operation on a dead peer may never complete, and cannot be cancelled. So the provider is
//! never given the program's own memory: only a buffer is lost with such an operation.

use std::{
    ptr::NonNull,
    sync::{Arc, Weak},
};

use super::{
    abi::{FI_READ, FI_RECV, FI_SEND, FI_WRITE, fi_context2, iovec},
    domain::Domain,
    endpoint::{Endpoint, Local},
    registration::Registration,
};
use crate::{Result, memory::Memory};

/// Holds any message.
pub(super) const SMALLEST: usize = 2 << 10;
pub(super) const LARGEST: usize = 128 << 10;
const CAPACITIES: [usize; 3] = [SMALLEST, 16 << 10, LARGEST];
/// What the pool grows by, not counting contexts.
const SLAB_BYTES: usize = 512 << 10;
/// The provider's scratch space for an operation, which comes before the buffer's bytes.
const CONTEXT_BYTES: usize = size_of::<fi_context2>();

#[derive(Debug)]
struct Slab {
    memory: Arc<Memory>,
    registration: Registration,
}

#[derive(Debug)]
pub(super) struct Buffer {
    slab: Arc<Slab>,
    /// Where its bytes start in the slab.
    start: usize,
    class: usize,
    len: usize,
}

impl Buffer {
    /// Names it among the endpoint's completions.
    pub(super) fn id(&self) -> usize {
        self.local().context.addr()
    }

    pub(super) fn local(&self) -> Local {
        let iov_base = self.slab.memory.as_ptr().as_ptr().wrapping_add(self.start);
        Local {
            bytes: iovec { iov_base, iov_len: self.len },
            descriptor: self.slab.registration.descriptor(),
            context: iov_base.wrapping_sub(CONTEXT_BYTES).cast(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn capacity(&self) -> usize {
        CAPACITIES[self.class]
    }

    /// Makes it `len` bytes long, or as long as it can be, for the provider to fill.
    pub(super) fn resize(&mut self, len: usize) {
        self.len = len.min(self.capacity());
    }

    /// Appends `data`, if all of it fits.
    pub(super) fn append(&mut self, data: &[u8]) -> Option<()> {
        let len = Some(self.len + data.len()).filter(|&len| len <= self.capacity())?;
        self.slab.memory.write(self.start + self.len, data)?;
        self.len = len;
        Some(())
    }

    /// Fills `out` from its start, if it is that long.
    pub(super) fn read(&self, out: &mut [u8]) -> Option<()> {
        (out.len() <= self.len).then(|| self.slab.memory.read(self.start, out))?
    }
}

/// It grows with the operations that are under way at once, and never shrinks.
#[derive(Debug)]
pub(super) struct Pool {
    free: [Vec<Buffer>; CAPACITIES.len()],
    domain: Arc<Domain>,
    endpoint: Weak<Endpoint>,
}

impl Pool {
    /// Starts with buffers of each size, so that work goes on if no more can be registered.
    pub(super) fn new(domain: Arc<Domain>, endpoint: &Arc<Endpoint>) -> Result<Self> {
        let mut pool =
            Self { free: Default::default(), domain, endpoint: Arc::downgrade(endpoint) };
        (0..CAPACITIES.len()).try_for_each(|class| pool.grow(class))?;
        Ok(pool)
    }

    /// An empty buffer with room for `len` bytes.
    pub(super) fn take(&mut self, len: usize) -> Option<Buffer> {
        let class = CAPACITIES.iter().position(|&capacity| len <= capacity)?;
        if self.free[class].is_empty() {
            self.grow(class).ok()?;
        }
        self.free[class].pop()
    }

    pub(super) fn give_back(&mut self, buffer: Buffer) {
        self.free[buffer.class].push(Buffer { len: 0, ..buffer });
    }

    #[cold]
    fn grow(&mut self, class: usize) -> Result<()> {
        let (count, stride) = (SLAB_BYTES / CAPACITIES[class], CONTEXT_BYTES + CAPACITIES[class]);
        let memory = Arc::new(Memory::create(count * stride)?.0);
        let bytes = NonNull::slice_from_raw_parts(memory.as_ptr(), memory.len());
        let (access, keeper) = (FI_SEND | FI_RECV | FI_READ | FI_WRITE, Box::new(memory.clone()));
        // SAFETY: a segment's pages are reserved, and `keeper` keeps them mapped.
        let registration = unsafe { self.domain.register(&self.endpoint, bytes, access, keeper) }?;
        let slab = Arc::new(Slab { memory, registration });
        match self.endpoint.upgrade() {
            Some(endpoint) if endpoint.binds_memory() => {
                endpoint.keep(Box::new(slab.memory.clone()))
            }
            Some(endpoint) => endpoint.keep(Box::new(slab.clone())),
            None => {}
        }
        self.free[class].extend((0..count).map(|nth| {
            let start = nth * stride + CONTEXT_BYTES;
            Buffer { slab: slab.clone(), start, class, len: 0 }
        }));
        Ok(())
    }
}
