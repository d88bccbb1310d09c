//! One rank's place in a schedule, and what carries the steps.

use farside_dsm::Topology;
use farside_runtime::Result;

use super::exchange::{Arrival, Buffers, Leg};
use crate::team::transfer::Transfer;

/// What carries the steps of a schedule.
pub(in crate::team) trait Exchange {
    /// Sends and receives at once, so that ranks may do it in a ring.
    async fn exchange(
        &self,
        buffers: Buffers<'_>,
        outgoing: Leg,
        incoming: Leg,
        arrival: Arrival<'_>,
    ) -> Result<()>;
}

/// Its methods are this rank's share of each collective.
pub(in crate::team) struct Schedule<'a, E> {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) topology: &'a Topology,
    pub(super) link: &'a E,
}

impl<'a> Schedule<'a, Transfer> {
    pub(in crate::team) fn of(transfer: &'a Transfer) -> Self {
        let members = transfer.members();
        Self {
            rank: members.rank,
            size: members.size(),
            topology: &members.topology,
            link: transfer,
        }
    }
}

impl<E: Exchange> Schedule<'_, E> {
    pub(super) async fn send(&self, to: usize, bytes: &[u8], arrival: Arrival<'_>) -> Result<()> {
        let outgoing = Leg::new(to, 0..bytes.len());
        self.link.exchange(Buffers::Apart(bytes, &mut []), outgoing, Leg::default(), arrival).await
    }

    pub(super) async fn receive(
        &self,
        from: usize,
        bytes: &mut [u8],
        arrival: Arrival<'_>,
    ) -> Result<()> {
        self.pass(from, false, bytes, arrival).await
    }

    /// Sends `bytes` if they are outgoing, and otherwise receives them.
    pub(super) async fn pass(
        &self,
        rank: usize,
        is_outgoing: bool,
        bytes: &mut [u8],
        arrival: Arrival<'_>,
    ) -> Result<()> {
        let (leg, none) = (Leg::new(rank, 0..bytes.len()), Leg::default());
        let (outgoing, incoming) = if is_outgoing { (leg, none) } else { (none, leg) };
        self.link.exchange(Buffers::Same(bytes), outgoing, incoming, arrival).await
    }
}
