//! For libraries whose users load and store in their own share of a heap, as OpenSHMEM's do.

use std::{ptr::NonNull, time::Duration};

use farside_dsm::{Op, Remote};
use farside_runtime::{Result, check::Verb};

use super::{GlobalAddress, UntypedHeap, address::start_of};

/// A rank that waits for a put must poll. To sleep, it [waits](UntypedHeap::wait_until) on one word
/// of its own, a *doorbell*, and looks at its data whenever the closure is called.
impl UntypedHeap {
    /// The first byte and the mapping of the segment that holds `at`, if [`UntypedHeap::as_ptr`]
    /// reaches it. No other segment will have either while the heap lasts.
    #[track_caller]
    pub fn segment_of(&self, at: GlobalAddress) -> Result<Option<(GlobalAddress, NonNull<[u8]>)>> {
        let (remote, start) =
            (self.remote(at)?, GlobalAddress::new(at.rank(), start_of(at.serial())));
        Ok(remote
            .mapping()
            .map(|first| (start, NonNull::slice_from_raw_parts(first, remote.len()))))
    }

    /// Adds 1 to a doorbell. It is an [`UntypedHeap::update`] that statistics do not count.
    #[track_caller]
    pub fn ring(&self, doorbell: GlobalAddress) -> Result<()> {
        if self.is_checked() {
            return self.update(doorbell, Op::Sum, 1_u64);
        }
        let remote = self.remote(doorbell)?;
        remote.update(doorbell.position(), Op::Sum, 1_u64).map_err(self.failed_at(doorbell))
    }

    /// The same, but it is sent at once, and with it the writes to that rank that a network holds
    /// back to fill a packet. No tool sees it.
    #[track_caller]
    pub fn ring_now(&self, doorbell: GlobalAddress) -> Result<()> {
        let remote = self.remote(doorbell)?;
        self.imports.unmapped(doorbell.rank()).for_each(Remote::release_puts);
        remote.signal(doorbell.position(), Op::Sum, 1).map_err(self.failed_at(doorbell))
    }

    /// [`Segment::sleep_until_set`](farside_dsm::Segment::sleep_until_set) on a word of this rank's,
    /// for a background thread. No tool sees it.
    pub fn sleep_until_set(&self, word: GlobalAddress, limit: Duration) -> Result<u64> {
        Ok(self.window.own_segment(word.serial())?.sleep_until_set(word.position(), limit)?)
    }

    /// Whether the checker or the meter sees the accesses.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.window.is_observed()
    }

    /// Whether the checker does. It holds writes back until they are flushed or delivered.
    #[inline]
    pub fn is_checked(&self) -> bool {
        self.team().processes().probe.is_some()
    }

    /// Makes the writes that the checker holds back, which still counts them as not flushed.
    pub fn deliver(&self) -> Result<()> {
        self.window.deliver()
    }

    /// Tells the checker that this rank reads or writes `len` bytes of its own with plain accesses.
    #[track_caller]
    pub fn note_local(&self, at: GlobalAddress, len: usize, writes: bool) {
        let verb = if writes { Verb::WriteLocal } else { Verb::ReadLocal };
        self.window.note_block(at.offset()..at.offset().saturating_add(len), verb);
    }

    /// Tells the checker that this rank has found what it waited for in `len` bytes of its own. The
    /// writes to them so far, puts included, then count as complete for it.
    pub fn note_seen(&self, at: GlobalAddress, len: usize) {
        self.window.note_seen(at.offset(), len);
    }
}
