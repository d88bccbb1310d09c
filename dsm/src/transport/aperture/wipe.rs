//! Zeroing what a job has used, when it ends.
//!
//! A peer may be reading a node's blocks even as that node leaves, and must not get zeros. So the
//! last node to leave wipes for all. Each announces [`Slot::IS_DONE`] and then reads the other
//! slots. Accesses to the superblock are fully fenced, so of nodes that finish together at least one
//! sees all others done. It keeps the next job out by announcing [`Slot::HAS_LEFT`] only afterwards.
//!
//! If no node gets that far, the next tenant records how much is left, and wipes that too.

use super::superblock::{Slot, Superblock, Tenant};

/// Zeroed between two looks at the lease.
pub(super) const PIECE: usize = 1 << 20;

/// Whether every node of `tenant` has left, and one has wiped.
pub(super) fn is_wiped(superblock: &Superblock, tenant: Tenant) -> bool {
    let slots = || (0..tenant.slots).filter_map(|rank| superblock.slot(tenant.job, rank));
    slots().all(|slot| slot.has(Slot::HAS_LEFT)) && slots().any(|slot| slot.has(Slot::HAS_WIPED))
}

/// For a node that is about to replace `tenant`, whose claims it will overwrite.
pub(super) fn note_residue(superblock: &Superblock, tenant: Tenant) {
    let end = if is_wiped(superblock, tenant) { 0 } else { end_of_use(superblock, tenant) };
    // Never lowered here, as a slower newcomer may see only some of the old slots.
    if end > superblock.residue() {
        superblock.set_residue(end);
    }
}

/// Past this offset, neither `tenant` nor an earlier job has left anything.
pub(super) fn end_of_use(superblock: &Superblock, tenant: Tenant) -> usize {
    let has_claims = |slot: Slot| slot.has(Slot::HAS_CLAIMS);
    (0..tenant.slots)
        .filter(|&rank| superblock.slot(tenant.job, rank).is_some_and(has_claims))
        .filter_map(|rank| superblock.claims(rank).members().next_back())
        .map(|last| superblock.chunk(tenant.slots, last).end)
        .fold(superblock.residue(), usize::max)
        .min(superblock.region.len())
}
