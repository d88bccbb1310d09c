//! The window under a heap: an empty part, a region for each of the heap's segments, and one epoch
//! that lasts as long as it does.
//!
//! No rank can make a guard on it, so that epoch takes no lock. Hence a rank's death poisons nothing.

use std::{ops::Range, sync::Arc};

use farside_dsm::{MemoryKind, Remote, Segment};
use farside_runtime::{Error, Result};

use super::{
    Epoch,
    access::{Access, EpochKind},
    delayed::Which,
    observer::{Step, Verb},
    raw::RawWindow,
    regions::MARK,
};
use crate::{element::Element, team::Team};

/// An *offset* here is a region's serial number above [`INDEX_BITS`](super::INDEX_BITS) bits of
/// position in it.
#[derive(Debug)]
pub(crate) struct HeapWindow(RawWindow);

impl HeapWindow {
    #[track_caller]
    pub(crate) fn new(team: &Team) -> Result<Self> {
        // No type is smaller than its alignment, so a rank that makes a `Window` gets a mismatch.
        let mut raw = RawWindow::new(team, 0, Element::untyped(1, Segment::ALIGNMENT), true)?;
        raw.own().observer.step(|| Step::Heap { base: MARK });
        raw.origin.deferred.forgives_detached = true;
        raw.open(EpochKind::Unlocked)?;
        raw.own_epoch();
        Ok(Self(raw))
    }

    /// The epoch's index for an offset.
    #[inline(always)]
    pub(crate) fn index(offset: usize) -> usize {
        MARK | offset
    }

    #[inline(always)]
    pub(crate) fn epoch(&self) -> Epoch<'_, 'static, u8> {
        Epoch::unscoped(&self.0, EpochKind::Unlocked)
    }

    #[inline(always)]
    pub(crate) fn team(&self) -> &Team {
        &self.0.own().team
    }

    /// Whether a tool must see every access, which it does of those made through the epoch.
    #[inline(always)]
    pub(crate) fn is_observed(&self) -> bool {
        self.0.own().observer.is_on()
    }

    pub(crate) fn attach(&self, serial: usize, len: usize, kind: MemoryKind) -> Result<()> {
        self.0.own().regions.attach_as(self.0.own().members(), serial, len, kind)
    }

    pub(crate) fn own_segment(&self, serial: usize) -> Result<Arc<Segment>> {
        self.0.own().regions.own(self.0.own().members(), serial)
    }

    pub(crate) fn detach(&self, serial: usize) {
        self.0.own().regions.detach(self.0.own().rank, serial);
    }

    /// From then on [`Epoch::flush_all`] covers the rank, though not what bypasses the epoch.
    #[track_caller]
    pub(crate) fn import(&self, rank: usize, serial: usize) -> Result<Remote> {
        let (own, origin) = (self.0.own(), &self.0.origin);
        origin.acquire(origin.covered(rank)?)?;
        own.regions.import(own.members(), rank, serial).map_err(own.failed_at(rank))
    }

    #[cold]
    pub(crate) fn failure_at(&self, rank: usize, error: farside_dsm::Error) -> Error {
        self.0.own().failed_at(rank)(error)
    }

    /// Makes this rank's writes to itself, if the checker delays them. Otherwise they are made.
    #[inline]
    #[track_caller]
    pub(crate) fn complete_own_writes(&self) -> Result<()> {
        let origin = &self.0.origin;
        if origin.delays_writes() { origin.flush(origin.own.rank) } else { Ok(()) }
    }

    /// Makes the writes that the checker delays. It does not count them as complete.
    pub(crate) fn deliver(&self) -> Result<()> {
        self.0.origin.apply_delayed(None, Which::All)
    }

    /// Tells the checker that this rank has seen what was written to these bytes of its own.
    pub(crate) fn note_seen(&self, offset: usize, len: usize) {
        let (own, layout) = (self.0.own(), &(0..len).into());
        let access = Access { rank: own.rank, index: Self::index(offset), layout };
        own.observer.fetched(access, Verb::Watch);
    }

    /// Tells the checker that a block of this rank is allocated, freed or accessed in place.
    #[inline]
    #[track_caller]
    pub(crate) fn note_block(&self, block: Range<usize>, verb: Verb) {
        self.0.own().observer.local_access(Self::index(block.start)..Self::index(block.end), verb);
    }
}
