//! What a cache needs, so that the observer sees the program's accesses in place of the cache's.
//!
//! A cache fetches elements that nobody asked for, which would be reported as races.

use bytemuck::Pod;
use farside_dsm::Layout;
use farside_runtime::Result;

use super::Epoch;
use crate::window::{
    access::Access,
    observer::{Caller, Step, Verb},
};

impl<T: Pod + Send + Sync> Epoch<'_, '_, T> {
    /// Whether [`Epoch::record`] has any effect.
    pub(crate) fn is_recording(&self) -> bool {
        self.origin().delays_writes()
    }

    /// Tells the observer of a get or a put of one element, without making it.
    #[cold]
    pub(crate) fn record(&self, rank: usize, index: usize, verb: Verb, at: Caller) -> Result<()> {
        let access = Access { rank, index, layout: &Layout::contiguous(0, 1) };
        self.origin().resolve(access)?;
        self.origin().own.observer.access(access, verb, None, at);
        Ok(())
    }

    /// Tells it that the cache holds no copy which is stale by what the rank knows now.
    pub(crate) fn record_acquire(&self) {
        self.origin().own.observer.step(|| Step::Acquire);
    }

    pub(crate) fn get_unrecorded(&self, rank: usize, index: usize, out: &mut [T]) -> Result<()> {
        let (origin, layout) = (self.origin(), &Layout::contiguous(0, out.len()));
        let resolved = origin.resolve(Access { rank, index, layout })?;
        let out = bytemuck::cast_slice_mut(out);
        resolved.remote().get(resolved.place.base, out).map_err(origin.own.failed_at(rank))
    }

    /// It is still delayed until a flush.
    pub(crate) fn put_unrecorded(&self, rank: usize, index: usize, data: &[T]) -> Result<()> {
        if !self.is_recording() {
            return self.put(rank, index, data);
        }
        let access = Access { rank, index, layout: &Layout::contiguous(0, data.len()) };
        self.origin().resolve(access)?;
        self.origin().delay(access, Verb::Put, data, |to, place, data| {
            to.put(place.base, bytemuck::cast_slice(data))
        })
    }
}
