//! How large a ring is on each transport, and where its parts lie in its segment.

use std::{
    ptr::{self, NonNull},
    sync::atomic::AtomicU64,
    time::Duration,
};

use farside_dsm::Remote;
use farside_os::{
    bulk_copy,
    cpu::{prefetch_to_read, prefetch_to_write},
};

use super::{
    costs::Way,
    format::{Cell, Cursor, Fragment, Geometry, LINE, OfferState, PollFlag},
};
use crate::Result;

/// A message of this length fits every ring, so it is never refused.
pub(crate) const MAX_URGENT: usize = 32 << 10;
/// The first rings of an endpoint are sized for speed, and the rest for their number.
const LARGE_RINGS: usize = 16;
/// From these lengths on, a write and a read gain from [`bulk_copy`].
const LONG_WRITE: usize = 4 << 10;
const LONG_READ: usize = 2 << 10;
/// How much of a fragment is prefetched. The processor follows a longer copy by itself.
const PREFETCHED: usize = 2 << 10;
/// The receiver's poll flag comes first. It has a pair of lines, as processors fetch those together.
const SENDER_FLAG_AT: usize = 2 * LINE;
const OFFER_AT: usize = SENDER_FLAG_AT + 8;
const COPYING_COST_AT: usize = OFFER_AT + 8;
/// Holds the id of the last message that the sender gave up halfway.
pub(crate) const RETRACTION_AT: usize = 3 * LINE;
const CELLS_AT: usize = 4 * LINE;

/// The receiver chooses, and tells the sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// Fits in a core's second-level cache, with fragments short enough for both copies to overlap.
    Memory,
    /// Covers what a fast network has in flight. A fragment and its cell fit two batches of datagrams.
    Network,
    Compact,
}

impl Shape {
    pub(crate) const ALL: [Self; 3] = [Self::Memory, Self::Network, Self::Compact];

    pub(crate) fn choose(sender: &Remote, rings: usize) -> Self {
        match sender.is_distant() {
            _ if rings >= LARGE_RINGS => Self::Compact,
            true => Self::Network,
            false => Self::Memory,
        }
    }

    fn geometry(self) -> Geometry {
        match self {
            Self::Memory => Geometry { cells: 256, bulk: 256 << 10, fragment: 32 << 10 },
            Self::Network => Geometry { cells: 1024, bulk: 2 << 20, fragment: 120 << 10 },
            Self::Compact => Geometry { cells: 128, bulk: 64 << 10, fragment: 16 << 10 },
        }
    }

    pub(crate) fn segment_len(self) -> usize {
        let Geometry { cells, bulk, .. } = self.geometry();
        CELLS_AT + cells as usize * LINE + bulk as usize
    }
}

/// A ring's segment, as either side sees it.
#[derive(Debug)]
pub(crate) struct RingMemory {
    pub(crate) remote: Remote,
    pub(crate) geometry: Geometry,
    /// Set if both sides have it in coherent memory.
    base: Option<Base>,
}

#[derive(Clone, Copy, Debug)]
struct Base(NonNull<u8>);

// SAFETY: only atomics and the assembly in `bulk_copy` reach memory through it, and the mapping
// belongs to no thread.
unsafe impl Send for Base {}

impl RingMemory {
    /// `None` if the segment is not as described.
    pub(crate) fn new(remote: Remote, shape: Shape, coherent: bool) -> Option<Self> {
        let base = if coherent { Some(Base(remote.mapping()?)) } else { None };
        let fits = remote.len() >= shape.segment_len();
        fits.then(|| Self { remote, geometry: shape.geometry(), base })
    }

    #[inline(always)]
    pub(crate) fn is_coherent(&self) -> bool {
        self.base.is_some()
    }

    /// How long one side gives the other for its next step, before it takes it to be away.
    pub(crate) fn grace(&self) -> Duration {
        Duration::from_micros(if self.is_coherent() { 200 } else { 2000 })
    }

    #[inline(always)]
    pub(crate) fn cell_offset(&self, at: Cursor) -> usize {
        CELLS_AT + at.cell(self.geometry) * LINE
    }

    fn bulk_offset(&self, offset: usize) -> usize {
        CELLS_AT + self.geometry.cells as usize * LINE + offset
    }

    /// The address of `len` bytes of the bulk area, if they are in coherent memory.
    fn locate(&self, offset: usize, len: usize) -> Option<*mut u8> {
        let base = self.base.filter(|_| offset + len <= self.geometry.bulk as usize)?;
        Some(base.0.as_ptr().wrapping_add(self.bulk_offset(offset)))
    }

    pub(crate) fn write_bulk(&self, offset: usize, data: &[u8], way: Way) -> Result<()> {
        // SAFETY: `locate` checked that the bytes lie in the segment.
        let write = |target| unsafe { bulk_copy::write_through(target, data) };
        let done = self
            .locate(offset, data.len())
            .filter(|_| data.len() >= LONG_WRITE && way == Way::Streamed)
            .map_or(0, write);
        Ok(self.remote.put_unthrottled(self.bulk_offset(offset + done), &data[done..])?)
    }

    pub(crate) fn read_bulk(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let source = self.locate(offset, out.len()).filter(|_| out.len() >= LONG_READ);
        // SAFETY: as for a write.
        let done = source.map_or(0, |source| unsafe { bulk_copy::read_ahead(source, out) });
        Ok(self.remote.get(self.bulk_offset(offset + done), &mut out[done..])?)
    }

    /// Starts to take a fragment's lines from the receiver, so that writing them need not wait.
    #[inline]
    pub(crate) fn prefetch_to_write(&self, fragment: Fragment) {
        self.first_lines(fragment).for_each(prefetch_to_write);
    }

    #[inline]
    pub(crate) fn prefetch_to_read(&self, fragment: Fragment) {
        self.first_lines(fragment).for_each(prefetch_to_read);
    }

    #[inline(always)]
    fn first_lines(
        &self,
        Fragment { offset, len, .. }: Fragment,
    ) -> impl Iterator<Item = *const u8> {
        let (start, len) = self.locate(offset, len).map_or((ptr::null_mut(), 0), |it| (it, len));
        (0..len.min(PREFETCHED)).step_by(LINE).map(move |at| start.wrapping_add(at).cast_const())
    }

    #[inline(always)]
    pub(crate) fn cell(&self, at: Cursor) -> Option<&Cell> {
        // SAFETY: `new` checked that the segment has all cells, `remote` keeps it mapped, and it is
        // page-aligned. A cell is all atomics, valid for any bits that a peer may write.
        self.base.map(|base| unsafe { base.0.add(self.cell_offset(at)).cast().as_ref() })
    }

    /// The address of a later cell, to be prefetched.
    #[inline(always)]
    pub(crate) fn cell_ahead(&self, mut at: Cursor, ahead: u64) -> Option<*const u8> {
        at.cells += ahead;
        self.cell(at).map(|cell| std::ptr::from_ref(cell).cast())
    }

    #[inline(always)]
    pub(crate) fn poll_flag(&self) -> Option<&PollFlag> {
        // SAFETY: as for a cell.
        self.base.map(|base| unsafe { base.0.cast().as_ref() })
    }

    #[inline(always)]
    pub(crate) fn sender_flag(&self) -> Option<&PollFlag> {
        // SAFETY: as for a cell.
        self.base.map(|base| unsafe { base.0.add(SENDER_FLAG_AT).cast().as_ref() })
    }

    /// The receiver's [cost](super::costs::Cost) for the last long message. It only steers a choice, so
    /// it needs no ordering.
    pub(crate) fn copying_cost(&self) -> Option<&AtomicU64> {
        // SAFETY: as for a cell.
        self.base.map(|base| unsafe { base.0.add(COPYING_COST_AT).cast().as_ref() })
    }

    pub(crate) fn offer_state(&self) -> Option<&OfferState> {
        // SAFETY: as for a cell.
        self.base.map(|base| unsafe { base.0.add(OFFER_AT).cast().as_ref() })
    }
}
