//! The memory between a barrier's members. It assumes nothing about the layout of an edge.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use loom::cell::Cell;

use crate::{
    models::wait,
    protocol::{
        event_count::{EventCount, Look, observe},
        tree::{CAPACITY, EDGE_BYTES, Edge, Position, Tree},
    },
    shim::{AtomicU64, Ordering},
};

/// A group of which only some members run. The others answer every message at once, which keeps a
/// tree with more than one level within loom's reach.
pub(super) struct Network {
    size: usize,
    members: BTreeMap<usize, Member>,
    /// By lower and higher member. Both directions share it, as they do on one host.
    wires: BTreeMap<(usize, usize), Wire>,
}

#[derive(Default)]
pub(super) struct Member {
    /// Notified for all that a member may wait for. That stands in for the naps of a real one, which
    /// is woken only by the edge that it waits on.
    event_count: EventCount,
    gone: AtomicU64,
    /// Written before one round and read by the others after it. There are two, used in turn.
    pub(super) data: [Cell<u8>; 2],
}

#[derive(Default)]
struct Wire {
    words: Sparse<AtomicU64>,
    payloads: Sparse<Cell<Option<Rc<[u8]>>>>,
}

/// Hands out cells to offsets as they are first used. Loom counts making a cell as a write, so all
/// are made beforehand, and one for every word would be slow.
#[derive(Default)]
struct Sparse<T> {
    cells: [T; 8],
    offsets: RefCell<Vec<usize>>,
}

impl<T> Sparse<T> {
    fn at(&self, offset: usize) -> &T {
        assert!(offset < EDGE_BYTES);
        let mut offsets = self.offsets.borrow_mut();
        let index = offsets.iter().position(|&used| used == offset).unwrap_or_else(|| {
            offsets.push(offset);
            offsets.len() - 1
        });
        &self.cells[index]
    }
}

impl Network {
    pub(super) fn new(size: usize, running: &[usize]) -> Rc<Self> {
        let pairs = running.iter().flat_map(|&a| running.iter().map(move |&b| (a, b)));
        Rc::new(Self {
            size,
            members: running.iter().map(|&member| (member, Member::default())).collect(),
            wires: pairs.filter(|(a, b)| a < b).map(|pair| (pair, Wire::default())).collect(),
        })
    }

    pub(super) fn running(&self) -> &BTreeMap<usize, Member> {
        &self.members
    }

    pub(super) fn tree(&self, member: usize) -> Tree<End<'_>> {
        // Up to four roots, with any other members below the first.
        let roots = 0..self.size.min(4);
        let is_root = roots.contains(&member);
        let children = if member == 0 { roots.end..self.size } else { 0..0 };
        let elders = if is_root { roots } else { 0..1 }.filter(|&elder| elder != member);
        let position = Position { member, children: children.len(), is_root };
        let end = |neighbour: usize| End {
            network: self,
            member,
            neighbour,
            wire: self.wires.get(&(member.min(neighbour), member.max(neighbour))),
            sent: Default::default(),
            echo: Default::default(),
        };
        Tree::new(position, children.chain(elders).map(end).collect(), CAPACITY)
    }

    /// Ends a member, with the ordering that a `Peer` has.
    pub(super) fn depart(&self, member: usize) {
        self.members[&member].gone.swap(1, Ordering::Release);
        self.members.values().for_each(|other| _ = other.event_count.notify());
    }
}

pub(super) struct End<'a> {
    network: &'a Network,
    member: usize,
    neighbour: usize,
    /// `None` if the neighbour does not run. It must then be a fellow root, and be sent no payload.
    wire: Option<&'a Wire>,
    /// The last signal. Such a neighbour sends it back once it is waited for.
    sent: std::cell::Cell<u64>,
    echo: std::cell::Cell<u64>,
}

impl End<'_> {
    fn payload(&self, offset: usize) -> &Cell<Option<Rc<[u8]>>> {
        self.wire.expect("cargo for a member that runs").payloads.at(offset)
    }
}

impl Edge for End<'_> {
    fn neighbour(&self) -> usize {
        self.neighbour
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.payload(offset).set(Some(bytes.into()));
    }

    fn signal(&self, offset: usize, value: u64) {
        let Some(wire) = self.wire else { return self.sent.set(value) };
        let _ =
            self.network.members[&self.neighbour].event_count.publish(wire.words.at(offset), value);
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.payload(offset).take().expect("a payload was written here"));
    }

    fn observe(&self, offset: usize) -> u64 {
        self.wire.map_or_else(|| self.echo.take(), |wire| observe(wire.words.at(offset)))
    }

    fn wait<R>(&self, _: usize, ready: impl FnMut(Look) -> Option<R>) -> R {
        self.echo.set(self.sent.take());
        wait(&self.network.members[&self.member].event_count, ready)
    }

    fn is_gone(&self) -> bool {
        let neighbour = self.network.members.get(&self.neighbour);
        neighbour.is_some_and(|it| it.gone.load(Ordering::Acquire) != 0)
    }
}
