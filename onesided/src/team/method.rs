//! How a collective moves its data, by its size and the shape of the team.
//!
//! A team is *flat* if all its members are neighbours in the barrier's tree. A call's *load* is the
//! most that one message of its opening round would carry: in a flat team the longest block, and in
//! any other all blocks together.

use farside_dsm::{Barrier, Topology};
use farside_runtime::Name;

/// What the barrier of any team but the job's carries. Such teams are many.
const TEAM_CAPACITY: usize = 512;
/// What a round of messages carries in a team of any size.
const LEAST_OPENING_LOAD: usize = 8 << 10;
/// Leaves room for the headers of a round and of a call.
const HEADERS: usize = 64;

/// A schedule makes three more hops than its data needs, so this many rounds never cost more.
const FEW_PIECES: usize = 3;
/// In shared memory, a round costs little beside the copies of this many bytes.
const LONG_PIECE: usize = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// The opening round takes all ranks' data to each of them.
    Pooled,
    /// The opening round of a flat team takes each block to the rank that needs it.
    Direct,
    /// So do further rounds of the barrier, a piece at a time.
    Pieces,
    /// A schedule of messages, between the opening round and a closing one.
    Schedule,
}

impl Method {
    /// `None` if the load is too much for the opening round.
    pub(super) fn in_opening(topology: &Topology, size: usize, load: usize) -> Option<Self> {
        let method = if topology.is_flat() { Self::Direct } else { Self::Pooled };
        Self::fits_opening(size, load).then_some(method)
    }

    /// Whether an opening round carries `load`. It is the same for blocking and started calls.
    #[inline]
    pub(super) fn fits_opening(size: usize, load: usize) -> bool {
        load <= LEAST_OPENING_LOAD || load <= share(size) - HEADERS
    }

    /// For a blocking call of a flat team, whose rounds carry `piece` bytes. Each piece waits for the
    /// one before, which a network's latency forbids for many.
    pub(super) fn after_opening(load: usize, piece: usize, is_in_shared_memory: bool) -> Self {
        match load <= FEW_PIECES * piece || is_in_shared_memory && piece >= LONG_PIECE {
            true => Self::Pieces,
            false => Self::Schedule,
        }
    }
}

/// What one message may carry, so that all of a member's in a round stay within a fixed total.
fn share(size: usize) -> usize {
    Barrier::MAX_CAPACITY / Topology::most_neighbours(size).max(1) / HEADERS * HEADERS
}

/// The most bytes on one message of a team's barrier.
pub(super) fn barrier_capacity(name: Name, size: usize) -> usize {
    if name == Name::WORLD { share(size) } else { TEAM_CAPACITY }
}
