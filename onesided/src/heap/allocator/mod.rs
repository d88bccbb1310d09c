//! Which offsets of a heap are in use.
//!
//! It never touches the heap's bytes, so no write to them can corrupt it. It is deterministic: ranks
//! that make the same calls get the same offsets.
//!
//! Small blocks are slots in [`slabs`]. Large ones, and the slabs, are cut from [`extents`] by best
//! fit. When none fits, the segments that are wholly free are given back, and a new one makes the
//! total a quarter larger. So a few dozen segments serve any size.

mod extents;
mod slabs;
#[cfg(test)]
mod tests;

use std::ops::Range;

use farside_dsm::Segment;
use farside_runtime::{Error, Result, error::argument};
use rustc_hash::FxHashMap;

use self::{
    extents::Extents,
    slabs::{LARGEST_SLOT, SLAB, SLOT_STEP, Slabs},
};
use super::address::start_of;

const SMALLEST_SEGMENT: usize = 256 << 10;
pub(super) const LARGEST_BLOCK: usize = 32 << 30;
/// Extents begin and end at multiples of this, a cache line.
const GRAIN: usize = 64;
/// Once only this many serial numbers are left, free segments are kept. A refused block can cost
/// one each time otherwise, as the segment that was given back for it must be made again. Growth by
/// quarters reaches hundreds of GiB with these.
const LAST_SERIALS: usize = 64;

/// What supplies the memory.
pub(super) trait Backing {
    fn attach(&mut self, serial: usize, len: usize) -> Result<()>;
    fn detach(&mut self, serial: usize);
}

/// The size and the alignment of a block, rounded up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    size: usize,
    alignment: usize,
}

impl Shape {
    const SLAB: Self = Self { size: SLAB, alignment: SLAB };

    #[inline]
    pub(super) fn new(size: usize, alignment: usize) -> Result<Self> {
        if size > LARGEST_BLOCK || !alignment.is_power_of_two() || alignment > Segment::ALIGNMENT {
            return Err(argument(format!(
                "cannot allocate {size} bytes aligned to {alignment}; a block has at most \
                 {LARGEST_BLOCK} bytes, and is aligned to a power of two of at most {}",
                Segment::ALIGNMENT
            )));
        }
        // A slot is aligned as far as its size is.
        let slot = round_up(size.max(1), alignment.max(SLOT_STEP));
        let size = if slot <= LARGEST_SLOT { slot } else { round_up(slot, GRAIN) };
        Ok(Self { size, alignment: alignment.max(GRAIN) })
    }

    /// The length of a free extent that holds it wherever that begins.
    fn with_padding(self) -> usize {
        self.size + self.alignment - GRAIN
    }
}

#[derive(Debug)]
pub(super) struct Allocator {
    slabs: Slabs,
    /// The sizes of the blocks that are in no slab, by offset.
    large: FxHashMap<usize, usize>,
    free: Extents,
    /// Each one's serial number and length.
    segments: Vec<(usize, usize)>,
    unused_serials: Range<usize>,
}

impl Allocator {
    pub(super) fn new(serials: Range<usize>) -> Self {
        let (large, free, segments) = Default::default();
        Self { slabs: Slabs::new(), large, free, segments, unused_serials: serials }
    }

    /// Returns the block's offset.
    #[inline]
    pub(super) fn allocate(&mut self, shape: Shape, backing: &mut impl Backing) -> Result<usize> {
        if shape.size > LARGEST_SLOT {
            let offset = self.take(shape, backing)?;
            self.large.insert(offset, shape.size);
            return Ok(offset);
        }
        loop {
            if let Some(offset) = self.slabs.allocate(shape.size) {
                return Ok(offset);
            }
            let slab = self.take(Shape::SLAB, backing)?;
            self.slabs.add(slab, shape.size);
        }
    }

    /// Returns the block's size, or `None` if none begins at `offset`.
    #[inline]
    pub(super) fn free(&mut self, offset: usize) -> Option<usize> {
        let free = &mut self.free;
        self.slabs
            .free(offset, |slab| free.give(slab, SLAB))
            .or_else(|| self.large.remove(&offset).inspect(|&size| self.free.give(offset, size)))
    }

    pub(super) fn size_of(&self, offset: usize) -> Option<usize> {
        self.slabs.size_of(offset).or_else(|| self.large.get(&offset).copied())
    }

    pub(super) fn reserved(&self) -> usize {
        self.segments.iter().map(|&(_, len)| len).sum()
    }

    fn take(&mut self, shape: Shape, backing: &mut dyn Backing) -> Result<usize> {
        if let Some(offset) = self.free.take(shape) {
            return Ok(offset);
        }
        self.slabs.remove_empty(|slab| self.free.give(slab, SLAB));
        self.free.take(shape).map_or_else(|| self.grow(shape, backing), Ok)
    }

    /// Makes a segment, and returns its start, where the block now lies.
    #[cold]
    fn grow(&mut self, shape: Shape, backing: &mut dyn Backing) -> Result<usize> {
        let Some(serial) = self.unused_serials.clone().next() else {
            return Err(Error::Library("the heap has as many segments as it can have".into()));
        };
        let before = self.reserved();
        if self.unused_serials.len() > LAST_SERIALS {
            self.segments.retain(|&(serial, len)| {
                let is_free = self.free.take_exactly(start_of(serial), len);
                is_free.then(|| backing.detach(serial)).is_none()
            });
        }
        let least = round_up(shape.size, Segment::ALIGNMENT);
        let wanted = (before + before / 4 - self.reserved()).clamp(SMALLEST_SEGMENT, LARGEST_BLOCK);
        let mut len = round_up(wanted, SLAB).max(least);
        // Short of memory, it asks for less.
        while let Err(error) = backing.attach(serial, len) {
            if len == least || !matches!(error, Error::Dsm(_) | Error::Refused { .. }) {
                return Err(error);
            }
            len = round_up(len / 2, Segment::ALIGNMENT).max(least);
        }
        self.unused_serials.start += 1;
        self.segments.push((serial, len));
        self.free.give(start_of(serial) + shape.size, len - shape.size);
        Ok(start_of(serial))
    }
}

/// `step` is a power of two, so this needs no division.
#[inline(always)]
fn round_up(size: usize, step: usize) -> usize {
    (size + step - 1) & !(step - 1)
}
