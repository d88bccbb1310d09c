//! Memory that a driver supplies for a segment.

use std::{fmt::Debug, ptr::NonNull, sync::Arc};

use super::{Keeper, SharedFile};

/// Where a block is, in terms that only the driver understands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub(crate) space: u64,
    pub(crate) offset: u64,
}

/// The space may be all that keeps others from the block.
impl Debug for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Place").field("offset", &self.offset).finish_non_exhaustive()
    }
}

/// Memory of this node that peers can map.
#[derive(Debug)]
pub(crate) struct Block {
    /// Page-aligned, and valid for the pages that were asked for while `keeper` lives.
    pub(crate) data: NonNull<u8>,
    pub(crate) place: Place,
    /// Dropping it frees the block. While the node runs, that happens only once no peer on the
    /// interconnect can write there any more.
    pub(crate) keeper: Keeper,
    /// Set if this host's caches do not notice peers' accesses.
    pub(crate) cache: Option<Arc<dyn Cache>>,
    /// Set if peers on this host may map the block too. The zeroed page before `data` then belongs
    /// to the block, and is where the file's offset points.
    pub(crate) file: Option<SharedFile>,
}

/// The owner's view of its blocks. Other threads may be using the same lines during either call,
/// and must lose nothing that they wrote.
pub(crate) trait Cache: Debug + Send + Sync {
    /// Makes later reads of the bytes see what peers have written. It writes changed lines back.
    ///
    /// # Safety
    /// The bytes must lie in a live block.
    unsafe fn refresh(&self, start: NonNull<u8>, len: usize);

    /// Returns once peers can see this host's changes to the bytes. It leaves other lines alone.
    ///
    /// # Safety
    /// The bytes must lie in a live block.
    unsafe fn write_back(&self, start: NonNull<u8>, len: usize);
}
