//! Whether other nodes are still there.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use atomic::Atomic;
use bytemuck::NoUninit;

use crate::{Error, NodeId, Result, unpoisoned};

/// How a node went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Departure {
    /// It left in good order, with the note given to [`Node::leave`](crate::Node::leave).
    Left {
        /// Whatever the node wanted its peers to know.
        note: u64,
    },
    /// Its process ended without leaving.
    Died,
    /// It fell silent, was reported lost, or was gone before this node first looked.
    Vanished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
#[repr(u8)]
enum Presence {
    Present,
    Left,
    Died,
    Vanished,
}

/// Watches another node. Looking costs one load.
///
/// ```
/// # use farside_dsm::{Config, Departure, Error, Key, Node};
/// # let config = Config::new(Key::random()?);
/// # let (owner, importer) = (Node::new(config.clone())?, Node::new(config)?);
/// let peer = importer.peer(owner.address())?;
/// assert_eq!(peer.departure(), None);
///
/// owner.leave(42);
/// let inbox = importer.export(8)?;
/// let result = inbox.wait(0, |word| word == 1, &[peer.clone()], None);
/// assert!(matches!(result, Err(Error::PeerLost { .. })));
/// assert_eq!(peer.departure(), Some(Departure::Left { note: 42 }));
/// # Ok::<(), farside_dsm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Peer(Arc<State>);

#[derive(Debug)]
struct State {
    node: NodeId,
    /// Stored with `Release`, after the note and after the node's last requests were applied.
    status: Atomic<Presence>,
    note: AtomicU64,
    departures: Departures,
}

/// Counts the peers of a node that have gone, so that one load tells whether any has since.
#[derive(Clone, Debug, Default)]
pub struct Departures(Arc<AtomicU64>);

impl Departures {
    /// Each peer that is counted says that it [is gone](Peer::is_gone).
    #[inline(always)]
    pub fn count(&self) -> u64 {
        // Pairs with the increment, which follows the change of a status.
        self.0.load(Ordering::Acquire)
    }
}

impl Peer {
    fn new(node: NodeId, departures: Departures) -> Self {
        let status = Atomic::new(Presence::Present);
        Self(Arc::new(State { node, status, note: 0.into(), departures }))
    }

    /// The node that is watched.
    pub fn node(&self) -> NodeId {
        self.0.node
    }

    /// How the node went, if it is gone. All that it sent before is visible by then.
    #[inline]
    pub fn departure(&self) -> Option<Departure> {
        match self.status() {
            Presence::Present => None,
            Presence::Left => Some(Departure::Left { note: self.0.note.load(Ordering::Relaxed) }),
            Presence::Died => Some(Departure::Died),
            Presence::Vanished => Some(Departure::Vanished),
        }
    }

    /// Whether the node is gone, in any way.
    #[inline(always)]
    pub fn is_gone(&self) -> bool {
        self.status() != Presence::Present
    }

    /// Whether the node went without leaving.
    #[inline(always)]
    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.status(), Presence::Died | Presence::Vanished)
    }

    #[inline(always)]
    pub(crate) fn require(&self) -> Result<()> {
        if self.is_gone() { Err(self.lost()) } else { Ok(()) }
    }

    #[cold]
    pub(crate) fn lost(&self) -> Error {
        Error::PeerLost { node: self.0.node }
    }

    /// Records the departure, unless one is known already.
    pub(crate) fn depart(&self, departure: Departure) {
        let status = match departure {
            Departure::Left { note } => {
                self.0.note.store(note, Ordering::Relaxed);
                Presence::Left
            }
            Departure::Died => Presence::Died,
            Departure::Vanished => Presence::Vanished,
        };
        let (success, failure) = (Ordering::Release, Ordering::Relaxed);
        if self.0.status.compare_exchange(Presence::Present, status, success, failure).is_ok() {
            self.0.departures.0.fetch_add(1, Ordering::Release);
            tracing::debug!(node = %self.0.node, ?departure, "peer is gone");
        }
    }

    #[inline(always)]
    fn status(&self) -> Presence {
        self.0.status.load(Ordering::Acquire)
    }
}

/// Every node that this one has dealt with. Those that are gone stay listed, so they stay gone.
#[derive(Debug, Default)]
pub(crate) struct Peers {
    all: Mutex<HashMap<NodeId, Peer>>,
    pub(crate) departures: Departures,
}

impl Peers {
    pub(crate) fn get(&self, node: NodeId) -> Peer {
        let new = || Peer::new(node, self.departures.clone());
        unpoisoned(self.all.lock()).entry(node).or_insert_with(new).clone()
    }

    pub(crate) fn all_depart(&self, departure: Departure) {
        unpoisoned(self.all.lock()).values().for_each(|peer| peer.depart(departure));
    }
}
