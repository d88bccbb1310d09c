//! Words that a barrier's member posts to its neighbours outside rounds.

use std::sync::Arc;

use super::{Location, Mailbox};
use crate::{
    Op,
    memory::Memory,
    protocol::{event_count::observe, tree},
};

/// A few words that each member of a [`Barrier`](crate::Barrier) can show its neighbours at any
/// time. Each is 0 at first. Nothing here waits, and nobody is woken.
#[derive(Debug)]
pub struct Notices {
    member: usize,
    edges: Box<[Edge]>,
}

#[derive(Debug)]
struct Edge {
    neighbour: usize,
    outbox: Location,
    inbox: Arc<Memory>,
    inbox_offset: usize,
}

impl Notices {
    /// How many words a member has.
    pub const COUNT: usize = 3;

    pub(super) fn new(member: usize, mailboxes: &[Mailbox]) -> Self {
        let edge = |it: &Mailbox| Edge {
            neighbour: it.neighbour,
            outbox: it.outbox.clone(),
            inbox: it.inbox.clone(),
            inbox_offset: it.inbox_offset,
        };
        Self { member, edges: mailboxes.iter().map(edge).collect() }
    }

    /// Sets one of this member's words. Neighbours that are gone are passed over.
    pub fn post<const INDEX: usize>(&self, word: u64) {
        const { assert!(INDEX < Self::COUNT) };
        for Edge { neighbour, outbox, .. } in &self.edges {
            let offset = outbox.offset + tree::notice(self.member, *neighbour, INDEX);
            let _ = outbox.segment.signal_unthrottled(offset, Op::Replace, word);
        }
    }

    /// Each neighbour, with one of its words.
    pub fn read<const INDEX: usize>(&self) -> impl Iterator<Item = (usize, u64)> {
        const { assert!(INDEX < Self::COUNT) };
        self.edges.iter().map(|edge| {
            let offset = edge.inbox_offset + tree::notice(edge.neighbour, self.member, INDEX);
            (edge.neighbour, edge.inbox.word(offset).map_or(0, observe))
        })
    }
}
