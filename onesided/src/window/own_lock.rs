//! This rank's exclusive lock on its own part, which it holds while any guard lives.

use std::{mem, ops::Range, panic::Location, sync::Mutex};

use farside_dsm::{Batch, Compound, LockMode, Segment};
use farside_runtime::Result;

use super::{observer::Step, offsets::lock_of, origin::Origin, own_part::OwnPart};
use crate::{timed_lock::lock_in_time, unpoisoned};

#[derive(Default)]
pub(super) struct OwnLock {
    guards: Mutex<usize>,
    /// The elements that a guard may have changed in caches that are not coherent with peers.
    dirty: Mutex<Range<usize>>,
}

impl OwnLock {
    #[track_caller]
    pub(super) fn add_guard(&self, origin: &Origin) -> Result<()> {
        let own = &origin.own;
        own.check_usable()?;
        let mut guards = lock_in_time(&self.guards)?;
        if *guards == 0 {
            let lock = Some((lock_of(own.rank), LockMode::Exclusive));
            own.observer.granting(own.rank, None, Location::caller(), || {
                let target = origin.target(own.rank)?;
                target.execute(own, &Compound { lock, ..Compound::new(&Batch::new()) })
            })?;
        }
        *guards += 1;
        Ok(())
    }

    pub(super) fn remove_guard(&self, own: &OwnPart) {
        let mut guards = unpoisoned(self.guards.lock());
        *guards -= 1;
        if *guards == 0 {
            self.unlock(own);
        }
    }

    /// With the window borrowed mutably, a guard that still counts was leaked or is the window's own.
    #[inline(always)]
    pub(super) fn remove_all_guards(&mut self, own: &OwnPart) {
        if mem::take(unpoisoned(self.guards.get_mut())) > 0 {
            self.unlock(own);
        }
    }

    /// Makes what peers have put visible to a reference, once the lock is held.
    pub(super) fn invalidate(&self, own: &OwnPart, range: Range<usize>) {
        if own.segment.mapping().is_none() {
            maintain_cache(own, range, Segment::acquire);
        }
    }

    /// Has the elements written back at the unlock, even if their guard is leaked.
    pub(super) fn mark_dirty(&self, own: &OwnPart, range: Range<usize>) {
        if own.segment.mapping().is_none() {
            *unpoisoned(self.dirty.lock()) = range;
        }
    }

    fn unlock(&self, own: &OwnPart) {
        if own.segment.mapping().is_none() {
            maintain_cache(own, mem::take(&mut *unpoisoned(self.dirty.lock())), Segment::release);
        }
        own.observer.step(|| Step::Unguard);
        // It cannot fail: the lock is mapped and aligned.
        let _ = own.segment.unlock(lock_of(own.rank), LockMode::Exclusive);
    }
}

#[cold]
fn maintain_cache(own: &OwnPart, range: Range<usize>, action: fn(&Segment, Range<usize>)) {
    if let Ok((segment, offset)) = own.locate(range.start, range.len()) {
        action(&segment, offset..offset + range.len() * own.element_size);
    }
}
