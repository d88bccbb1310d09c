//! The owner's access to memory whose caches do not notice peers.
//!
//! Each access refreshes its lines first and writes them back afterwards, so no line stays dirty
//! and a write to part of one keeps the rest. On coherent memory these calls cost a few branches.
//! They also reach the [user's bytes](super::user).

use std::ptr::NonNull;

use super::{Backing, Memory};
use crate::{
    compound::Bytes, layout::Placement, protocol::event_count::WakeResult, scalar::Update,
};

impl Memory {
    #[inline(always)]
    pub(crate) fn is_coherent(&self) -> bool {
        !matches!(self.backing, Backing::Cached(_))
    }

    /// Makes peers' writes to the bytes visible. Bytes outside the segment are ignored.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn refresh(&self, offset: usize, len: usize) {
        if let Backing::Cached(cache) = &self.backing
            && let Some(start) = self.start_of(offset, len)
        {
            // SAFETY: the bytes lie in the block, which `self` keeps.
            unsafe { cache.refresh(start, len) };
        }
    }

    /// Makes this host's writes to the bytes visible to peers.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write_back(&self, offset: usize, len: usize) {
        if let Backing::Cached(cache) = &self.backing
            && let Some(start) = self.start_of(offset, len)
        {
            // SAFETY: as in `refresh`.
            unsafe { cache.write_back(start, len) };
        }
    }

    fn start_of(&self, offset: usize, len: usize) -> Option<NonNull<u8>> {
        NonNull::new(self.locate(offset, len).filter(|_| len > 0)?)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn read_fresh(&self, offset: usize, out: &mut [u8]) -> Option<()> {
        if let Some(held) = self.hold() {
            return held.read(offset, out);
        }
        self.refresh(offset, out.len());
        self.read(offset, out)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write_through(&self, offset: usize, data: &[u8]) -> Option<()> {
        if let Some(held) = self.hold() {
            return held.write(offset, data);
        }
        self.refresh(offset, data.len());
        self.write(offset, data)?;
        self.write_back(offset, data.len());
        Some(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn update_through(
        &self,
        offset: usize,
        update: Update,
    ) -> Option<(u64, WakeResult)> {
        if let Some(held) = self.hold() {
            return held.update(offset, update);
        }
        self.refresh(offset, update.kind.size());
        let updated = self.update(offset, update);
        self.write_back(offset, update.kind.size());
        updated
    }

    /// Calls [`Memory::refresh`] or [`Memory::write_back`] for `len` bytes along a layout.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn along(
        &self,
        (place, position): (Placement<'_>, usize),
        len: usize,
        action: fn(&Self, usize, usize),
    ) {
        if !self.is_coherent() {
            place.for_each_row(position..position.saturating_add(len), |row| {
                row.starts().for_each(|offset| action(self, offset, row.block));
                Some(())
            });
        }
    }
}
