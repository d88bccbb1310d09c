//! A slot of shared memory that its owner uses for one segment after another.
//!
//! The slot counts its holders, and the owner takes it only when there is none. An importer joins
//! only those that it finds, and then checks the name. The owner clears the name before it lets go, so
//! a name that an importer sees after joining is that of the use that it has joined.
//!
//! Nobody waits. A holder that dies keeps the slot from being used again.

use crate::shim::{AtomicU64, Ordering};

const UNLISTED: u64 = 0;

/// All zeros is a free one.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Slot {
    /// Every change is an update, so whoever acquires it sees all that earlier holders did.
    holders: AtomicU64,
    /// The complement of the name.
    key: AtomicU64,
    len: AtomicU64,
}

impl Slot {
    /// Makes the owner its only holder, if it has none.
    pub(crate) fn claim(&self) -> bool {
        self.holders.compare_exchange(0, 1, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    /// Lets importers find it, and publishes what the owner has written since its claim.
    pub(crate) fn list(&self, name: u64, len: u64) {
        self.len.store(len, Ordering::Relaxed);
        self.key.store(!name, Ordering::Release);
    }

    /// The owner's [`Slot::release`] must follow, and publishes this.
    pub(crate) fn unlist(&self) {
        self.key.store(UNLISTED, Ordering::Relaxed);
    }

    /// Becomes a holder if the slot is listed under `name`, and then gives the length.
    pub(crate) fn join(&self, name: u64) -> Option<u64> {
        let has_name = || !name != UNLISTED && self.key.load(Ordering::Acquire) == !name;
        if !has_name() {
            return None;
        }
        let one_more = |holders: u64| holders.checked_add(1).filter(|_| holders > 0);
        self.holders.fetch_update(Ordering::Acquire, Ordering::Relaxed, one_more).ok()?;
        if !has_name() {
            self.release();
            return None;
        }
        Some(self.len.load(Ordering::Relaxed))
    }

    /// Ends a claim or a join.
    pub(crate) fn release(&self) {
        self.holders.fetch_sub(1, Ordering::Release);
    }
}
