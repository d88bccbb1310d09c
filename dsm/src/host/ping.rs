//! Tells a stopped process on this host from one that runs but does not answer on the network.

use std::time::{Duration, Instant};

use super::{client::Query, message::RequestKind};
use crate::{Error, Key, NodeId};

/// Spread over the peer time-out. One answer proves little: the process may just have been
/// continued, and have yet to read its datagrams.
const ANSWERS: u32 = 8;
/// No segment has this name, so the descriptor server answers without a descriptor.
const NO_SEGMENT: u64 = u64::MAX;

/// Pings the descriptor server of a node whose link has timed out.
#[derive(Debug, Default)]
pub(crate) struct Pings {
    open: Option<Query>,
    answers: u32,
    last_answer: Option<Instant>,
}

impl Pings {
    /// Whether the node is not on this host, or has been seen running throughout another
    /// `timeout`. It never waits: call it for as long as the link is silent.
    pub(crate) fn is_lost(
        &mut self,
        now: Instant,
        node: NodeId,
        key: &Key,
        timeout: Duration,
    ) -> bool {
        if self.last_answer.is_some_and(|last| now - last < timeout / ANSWERS) {
            return false;
        }
        let query = self
            .open
            .take()
            .map_or_else(|| Query::new(node, key, RequestKind::SEGMENT, NO_SEGMENT), Ok);
        match query.and_then(|query| query.ask(Duration::ZERO).map(|_| query)) {
            Ok(unanswered) => self.open = Some(unanswered),
            Err(Error::PeerLost { .. }) => return true,
            // This process is short of descriptors, which says nothing of the other.
            Err(Error::Os { .. }) => {}
            Err(_) => (self.answers, self.last_answer) = (self.answers + 1, Some(now)),
        }
        self.answers > ANSWERS
    }
}
