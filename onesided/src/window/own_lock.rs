//! This rank's lock on its own part, which it holds while any guard lives.

use std::{mem, ops::Range, panic::Location, sync::Mutex};

use farside_dsm::{Batch, Compound, LockMode, Segment};
use farside_runtime::Result;

use super::{
    observer::{Grantee, Step},
    offsets::lock_of,
    origin::Origin,
    own_part::OwnPart,
};
use crate::{timed_lock::lock_in_time, unpoisoned};

/// The guards that live, and the mode in which the first of them took the lock.
struct Guards {
    count: usize,
    mode: LockMode,
}

#[derive(Default)]
pub(super) struct OwnLock {
    guards: Mutex<Option<Guards>>,
    /// The elements that a guard may have changed in caches that are not coherent with peers.
    dirty: Mutex<Range<usize>>,
}

impl OwnLock {
    /// `mode` is `Frozen` to read. Before an `Exclusive` guard, all others must be removed.
    #[track_caller]
    pub(super) fn add_guard(&self, origin: &Origin, mode: LockMode) -> Result<()> {
        let own = &origin.own;
        own.check_usable()?;
        let mut guards = lock_in_time(&self.guards)?;
        if let Some(guards) = &mut *guards {
            guards.count += 1;
            return Ok(());
        }
        let lock = Some((lock_of(own.rank), mode));
        own.observer.granting(own.rank, Grantee::Guard(mode), Location::caller(), || {
            let target = origin.target(own.rank)?;
            target.execute(own, &Compound { lock, ..Compound::new(&Batch::new()) })
        })?;
        *guards = Some(Guards { count: 1, mode });
        Ok(())
    }

    pub(super) fn remove_guard(&self, own: &OwnPart) {
        let mut guards = unpoisoned(self.guards.lock());
        let last = guards.take_if(|guards| {
            guards.count -= 1;
            guards.count == 0
        });
        if let Some(Guards { mode, .. }) = last {
            self.unlock(own, mode);
        }
    }

    /// With the window borrowed mutably, a guard that still counts was leaked or is the window's own.
    #[inline(always)]
    pub(super) fn remove_all_guards(&mut self, own: &OwnPart) {
        let guards = unpoisoned(self.guards.get_mut());
        if let Some(Guards { mode, .. }) = *guards {
            *guards = None;
            self.unlock(own, mode);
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

    fn unlock(&self, own: &OwnPart, mode: LockMode) {
        if own.segment.mapping().is_none() {
            maintain_cache(own, mem::take(&mut *unpoisoned(self.dirty.lock())), Segment::release);
        }
        own.observer.step(|| Step::Unguard);
        // It cannot fail: the lock is mapped and aligned.
        let _ = own.segment.unlock(lock_of(own.rank), mode);
    }
}

#[cold]
fn maintain_cache(own: &OwnPart, range: Range<usize>, action: fn(&Segment, Range<usize>)) {
    if let Ok((segment, offset)) = own.locate(range.start, range.len()) {
        action(&segment, offset..offset + range.len() * own.element_size);
    }
}
