//! Counts of datagrams.

use super::stream::Rejected;

/// Counts of a node's datagrams, on all transports. Every datagram that is refused is counted and dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Datagrams sent, of all kinds.
    pub sent: u64,
    /// Those of them that repeated earlier data.
    pub retransmitted: u64,
    /// Those of them that carried no data: acknowledgements and heartbeats.
    pub acknowledgements: u64,
    /// Authentic datagrams received.
    pub received: u64,
    /// Refused: not farside's, cut short, or asking for what no correct peer asks.
    pub malformed: u64,
    /// Refused: of another protocol version.
    pub wrong_version: u64,
    /// Refused: altered, or not made with this key for this node.
    pub wrong_key: u64,
    /// Refused: seen before, or from a peer that is lost.
    pub replayed: u64,
}

impl Statistics {
    pub(super) fn count(&mut self, rejected: Rejected) {
        *match rejected {
            Rejected::Unproven => return,
            Rejected::Malformed => &mut self.malformed,
            Rejected::WrongVersion => &mut self.wrong_version,
            Rejected::WrongKey => &mut self.wrong_key,
            Rejected::Replayed => &mut self.replayed,
        } += 1;
        tracing::trace!(?rejected, "datagram dropped");
    }
}
