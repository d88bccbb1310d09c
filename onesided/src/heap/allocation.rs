//! Allocating and freeing blocks, alone or with all ranks.

use farside_dsm::MemoryKind;
use farside_runtime::{Error, Result, check::Verb, error::argument};

use super::{
    GlobalAddress, UntypedHeap,
    address::start_of,
    allocator::{Backing, LARGEST_BLOCK, Shape},
    untyped::{ORDINARY, SYMMETRIC},
};
use crate::{
    element::Element,
    team::{Call, Collective, Tag},
    timed_lock::lock_in_time,
    unpoisoned,
};

const ZEROS: &[u8] = &[0; 16 << 10];

/// What a new block holds.
#[derive(Clone, Copy)]
pub(super) enum Contents<'a> {
    Unspecified,
    Zeros,
    Bytes(&'a [u8]),
}

/// Allocation. A block has at most 32 GiB. Its alignment is a power of two of at most 4,096, and
/// holds for its offset and in every process that maps it.
impl UntypedHeap {
    /// Allocates `size` bytes of unspecified values in this rank's memory.
    #[inline]
    #[track_caller]
    pub fn alloc(&self, size: usize, alignment: usize) -> Result<GlobalAddress> {
        self.alloc_with(size, alignment, Contents::Unspecified)
    }

    /// The same, but zeroed.
    #[inline]
    #[track_caller]
    pub fn alloc_zeroed(&self, size: usize, alignment: usize) -> Result<GlobalAddress> {
        self.alloc_with(size, alignment, Contents::Zeros)
    }

    #[track_caller]
    pub(super) fn alloc_with(
        &self,
        size: usize,
        alignment: usize,
        contents: Contents<'_>,
    ) -> Result<GlobalAddress> {
        let shape = Shape::new(size, alignment)?;
        let offset = lock_in_time(&self.own)?.allocate(shape, &mut Alone(self))?;
        self.initialise(offset, size, contents)
    }

    /// Frees a block that this rank has from [`UntypedHeap::alloc`]. Null is ignored.
    #[track_caller]
    pub fn free(&self, block: GlobalAddress) -> Result<()> {
        if block.is_null() {
            return Ok(());
        } else if block.rank() != self.team().rank() {
            return Err(block.refused("is another rank's; only its owner frees a block"));
        } else if SYMMETRIC.contains(&block.serial()) {
            return Err(block.refused("is symmetric; all ranks free it with `free_symmetric`"));
        }
        self.window.complete_own_writes()?;
        // The checker hears of it under the lock, and so before it hears of the block's next life.
        let mut allocator = lock_in_time(&self.own)?;
        let size = allocator.free(block.offset()).ok_or_else(|| block.refused(NO_BLOCK))?;
        self.window.note_block(block.offset()..block.offset() + size, Verb::Free);
        Ok(())
    }

    /// Allocates `size` bytes of unspecified values at the same offset on every rank, and returns
    /// this rank's. Collective: all give the same arguments.
    #[track_caller]
    pub fn alloc_symmetric(&self, size: usize, alignment: usize) -> Result<GlobalAddress> {
        self.alloc_symmetric_with(size, alignment, Contents::Unspecified)
    }

    /// The same, but zeroed.
    #[track_caller]
    pub fn alloc_symmetric_zeroed(&self, size: usize, alignment: usize) -> Result<GlobalAddress> {
        self.alloc_symmetric_with(size, alignment, Contents::Zeros)
    }

    #[track_caller]
    fn alloc_symmetric_with(
        &self,
        size: usize,
        alignment: usize,
        contents: Contents<'_>,
    ) -> Result<GlobalAddress> {
        let call = Call { element_size: size, ..Call::new(Tag::AllocSymmetric) };
        let mut collective = self.team().begin(call)?;
        collective.round(Tag::AllocSymmetric, &mut ())?;
        // Every change to this allocator is made under the collective's lock.
        let mut allocator = unpoisoned(self.symmetric.lock());
        let shape = Shape::new(size, alignment);
        let code = shape.as_ref().map_or(0, |_| Element::untyped(size, alignment).code());
        let shape = (collective.agree("allocate a symmetric block", code, shape))
            .map_err(disputing("the size or the alignment of a symmetric block"))?;
        let offset = allocator.allocate(shape, &mut Together(self, &mut collective))?;
        drop((allocator, collective));
        let block = self.initialise(offset, size, contents);
        // No rank may write to another's copy before that is initialised.
        self.team().barrier().and(block)
    }

    /// Completes this rank's accesses, waits for all ranks to have done so, and frees a symmetric
    /// block. Collective: all name the same block, by any rank's copy. Null frees nothing.
    #[track_caller]
    pub fn free_symmetric(&self, block: GlobalAddress) -> Result<()> {
        let flushed = self.flush_all();
        let mut collective = self.team().begin(Call::new(Tag::FreeSymmetric))?;
        collective.round(Tag::FreeSymmetric, &mut ())?;
        let (mut allocator, offset) = (unpoisoned(self.symmetric.lock()), block.offset());
        let is_known = block.is_null() || allocator.size_of(offset).is_some();
        let known = if is_known { flushed } else { Err(block.refused(NO_SYMMETRIC_BLOCK)) };
        (collective.agree("free a symmetric block", offset, known))
            .map_err(disputing("which symmetric block to free"))?;
        if let Some(size) = allocator.free(offset) {
            self.window.note_block(offset..offset + size, Verb::Free);
        }
        Ok(())
    }

    /// Adds `len` zeroed bytes of [ordinary memory](MemoryKind::Ordinary) at the same offset on
    /// every rank, for as long as the heap lasts. Collective, and only once. The lengths may differ.
    #[track_caller]
    pub fn add_ordinary(&self, len: usize) -> Result<GlobalAddress> {
        let mut collective = self.team().begin(Call::new(Tag::AllocSymmetric))?;
        collective.round(Tag::AllocSymmetric, &mut ())?;
        let attached = match len <= LARGEST_BLOCK && self.window.own_segment(ORDINARY).is_err() {
            true => self.window.attach(ORDINARY, len, MemoryKind::Ordinary),
            false => Err(argument("a heap has one ordinary block, of at most 32 GiB".into())),
        };
        collective.agree(&format!("add {len} bytes to its heap"), 0, attached)?;
        Ok(GlobalAddress::new(self.team().rank(), start_of(ORDINARY)))
    }

    /// How many bytes of one of this rank's blocks may be used, which is at least as many as were
    /// asked for. With it, a block can be reallocated.
    pub fn size_of(&self, block: GlobalAddress) -> Result<usize> {
        let is_symmetric = SYMMETRIC.contains(&block.serial());
        let allocator = lock_in_time(if is_symmetric { &self.symmetric } else { &self.own })?;
        let size = allocator.size_of(block.offset()).filter(|_| block.rank() == self.team().rank());
        size.ok_or_else(|| block.refused(NO_BLOCK))
    }

    /// How many bytes of shared memory this rank's share takes, whether they are in use or free.
    pub fn reserved(&self) -> Result<usize> {
        let own = lock_in_time(&self.own)?.reserved();
        Ok(own + lock_in_time(&self.symmetric)?.reserved())
    }

    /// Fills a new block. That is complete when this returns, so its address can be passed on.
    #[inline]
    #[track_caller]
    fn initialise(&self, offset: usize, size: usize, with: Contents<'_>) -> Result<GlobalAddress> {
        let block = GlobalAddress::new(self.team().rank(), offset);
        self.window.note_block(offset..offset + size, Verb::Allocate);
        let (segment, start) = (self.remote(block)?, block.position());
        let written = match with {
            Contents::Unspecified => return Ok(block),
            Contents::Bytes(bytes) => segment.put(start, bytes),
            Contents::Zeros => (0..size).step_by(ZEROS.len()).try_for_each(|done| {
                segment.put(start + done, &ZEROS[..ZEROS.len().min(size - done)])
            }),
        };
        written.and_then(|()| segment.flush()).map(|()| block).map_err(self.failed_at(block))
    }
}

const NO_BLOCK: &str = "is not the start of one of this rank's blocks; it may be freed already";
const NO_SYMMETRIC_BLOCK: &str = "is not the start of a symmetric block; it may be freed already";

/// An agreement words a mismatch as one of element types.
fn disputing(subject: &str) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Mismatch { rank, .. } => Error::Mismatch { rank, subject: subject.into() },
        error => error,
    }
}

/// Segments that this rank makes by itself.
struct Alone<'a>(&'a UntypedHeap);

impl Backing for Alone<'_> {
    fn attach(&mut self, serial: usize, len: usize) -> Result<()> {
        self.0.window.attach(serial, len, self.0.kind)
    }

    fn detach(&mut self, serial: usize) {
        self.0.window.detach(serial);
    }
}

/// Segments that all ranks make, or none.
struct Together<'a, 'team>(&'a UntypedHeap, &'a mut Collective<'team>);

impl Backing for Together<'_, '_> {
    fn attach(&mut self, serial: usize, len: usize) -> Result<()> {
        let what = format!("add {len} bytes to its heap");
        self.1
            .agree(&what, 0, self.0.window.attach(serial, len, self.0.kind))
            .inspect_err(|_| self.detach(serial))
    }

    fn detach(&mut self, serial: usize) {
        self.0.window.detach(serial);
    }
}
