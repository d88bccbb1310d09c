//! The process's limits on memory and descriptors.

use farside_os::system::{self, DescriptorLimit};

/// A peer on this host takes two descriptors. This leaves most to the program.
const LIMIT_PER_PEER: u64 = 8;

/// Bytes by which the heap can grow, given the host, control groups, `ulimit -v` and `ulimit -d`.
pub(crate) fn free_memory() -> usize {
    farside_dsm::available_memory().min(system::heap_room().unwrap_or(u64::MAX)) as usize
}

/// Raises the soft limit on descriptors, as far as the hard one allows, if `peers` need that.
///
/// Not sooner: programs pass the limit to `select`, or close every descriptor up to it.
pub(crate) fn allow_descriptors_for(peers: usize) {
    let needed = peers as u64 * LIMIT_PER_PEER;
    if DescriptorLimit::get().soft < needed {
        // If it fails, so does the call that finds no descriptor.
        let _ = DescriptorLimit::raise_to(2 * needed);
    }
}
