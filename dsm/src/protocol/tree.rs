//! A barrier on a tree, whose messages can carry data.
//!
//! The roots exchange messages with each other; every other member reports to a parent and is
//! released by it.
//!
//! Each direction of an edge has two slots, used in turn. A member sends message `k + 2` only after
//! it has the neighbour's `k + 1`, which the neighbour sent after reading `k`: so a slot is never
//! overwritten while it is read, and nothing is ever reset. A slot's head is signalled last and
//! publishes the payload, along with all that the sender wrote or saw before.
//!
//! A long payload goes in one of two *spill* buffers, which the ends swap every round. So where they
//! share the edge's memory, each writes the lines that it has just read, and a line moves between
//! their caches once a round. A member has read the neighbour's message `k` before it sends `k + 1`,
//! and the neighbour next writes there only after it has heard that one.

use super::event_count::Look;

/// The most bytes that one message carries, unless a barrier is made with another capacity.
pub(crate) const CAPACITY: usize = 1024;
/// Payload bytes that share the head's cache line: four in the head, eight in the next word.
pub(crate) const INLINE: usize = 12;

// An edge's memory, for both directions: a line of four slots, one of alarms and notices, and
// longer payloads.
const SLOT_BYTES: usize = 16;
const ALARMS: usize = 64;
const NOTICES: usize = ALARMS + 16;
const SPILLS: usize = 128;
pub(crate) const EDGE_BYTES: usize = edge_bytes(CAPACITY);

/// The size of an edge whose messages carry at most `capacity` bytes.
pub(crate) const fn edge_bytes(capacity: usize) -> usize {
    SPILLS + 2 * capacity
}

/// Where an edge has one of the three words that `from` posts to `to` outside rounds.
pub(crate) fn notice(from: usize, to: usize, index: usize) -> usize {
    NOTICES + 16 * index + 8 * side(from, to)
}

/// Where a member stands in the tree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(crate) member: usize,
    pub(crate) children: usize,
    pub(crate) is_root: bool,
}

/// The memory of one edge, as one of its ends reaches it. Offsets count bytes.
pub(crate) trait Edge {
    fn neighbour(&self) -> usize;
    /// Writes where the neighbour reads. A loss shows up when waiting for that neighbour.
    fn write(&self, offset: usize, bytes: &[u8]);
    /// Sets a word after all earlier writes, and wakes the neighbour.
    fn signal(&self, offset: usize, value: u64);
    fn read(&self, offset: usize, bytes: &mut [u8]);
    /// Reads a word that the neighbour signals.
    fn observe(&self, offset: usize) -> u64;
    /// Waits on a word until `ready` answers. It must also be asked now and then without a signal.
    fn wait<R>(&self, offset: usize, ready: impl FnMut(Look) -> Option<R>) -> R;
    /// Whether the neighbour is gone. Whatever it signalled before that is visible afterwards.
    fn is_gone(&self) -> bool;
    /// Whether the neighbour, which has left the barrier, has had `EXIT_GRACE` to exit.
    fn has_outstayed(&self) -> bool {
        true
    }
}

/// Why a barrier cannot complete. It stays broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    /// This member is gone.
    Lost(usize),
    /// This member gave up.
    Aborted(usize),
    /// This member's tag or data did not match its neighbour's.
    Mismatched(usize),
}

/// Where a message goes to or comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    /// From a child to its parent.
    Up,
    /// Between two roots. A root hears the others in rising order.
    Across,
    /// From a parent to its child.
    Down,
}

/// Data that is piggybacked on a barrier's messages.
pub trait Payload {
    /// What to send to a neighbour: at most the barrier's capacity.
    fn load(&mut self, hop: Hop, to: usize) -> &[u8];
    /// Takes what a neighbour sent. Returns false if it is not what this member expects.
    fn unload(&mut self, hop: Hop, from: usize, bytes: &[u8]) -> bool;
    /// May give room for the `len` bytes that a neighbour sent, to spare a copy. They then go there
    /// and are not unloaded. It is not asked for every message.
    #[inline]
    fn room(&mut self, _hop: Hop, _from: usize, _len: usize) -> Option<&mut [u8]> {
        None
    }
}

impl Payload for () {
    #[inline]
    fn load(&mut self, _: Hop, _: usize) -> &[u8] {
        &[]
    }

    #[inline]
    fn unload(&mut self, _: Hop, _: usize, bytes: &[u8]) -> bool {
        bytes.is_empty()
    }
}

/// What a group knows about failures beyond a member's own neighbours.
pub trait Failures {
    /// The member to name when `member` is gone: itself, or one whose loss made it leave.
    fn culprit(&self, member: usize) -> usize {
        member
    }

    /// A reason to end the wait that no neighbour has reported: a distant loss, or a time limit.
    fn overdue(&self) -> Option<Broken> {
        None
    }
}

impl Failures for () {}

/// What all members must agree on in a round, and two flags that are or-ed over them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RoundHeader {
    /// Names the operation. A neighbour with another tag breaks the barrier.
    pub tag: u16,
    /// Each comes back set if any member set it.
    pub flags: [bool; 2],
}

/// From the low bits: round (2), flags (2), length (12), tag (16), first payload bytes (32). A spilled
/// payload has its length in place of those bytes.
#[derive(Clone, Copy)]
struct Head(u64);

impl Head {
    #[inline]
    fn new(round: u64, round_header: RoundHeader, len: usize, first: [u8; 4]) -> Self {
        let flags = u64::from(round_header.flags[0]) | u64::from(round_header.flags[1]) << 1;
        let (len, first) =
            if len > INLINE { (INLINE + 1, (len as u32).to_le_bytes()) } else { (len, first) };
        let fields = round & 3 | flags << 2 | (len as u64) << 4 | u64::from(round_header.tag) << 16;
        Self(fields | u64::from(u32::from_le_bytes(first)) << 32)
    }

    #[inline]
    fn is_of(self, round: u64) -> bool {
        self.0 & 3 == round & 3
    }

    #[inline]
    fn round_header(self) -> RoundHeader {
        RoundHeader { tag: (self.0 >> 16) as u16, flags: [self.0 & 4 != 0, self.0 & 8 != 0] }
    }

    #[inline]
    fn len(self) -> usize {
        match self.0 as usize >> 4 & 0xfff {
            len @ 0..=INLINE => len,
            _ => (self.0 >> 32) as usize,
        }
    }
}

/// From the low bits: kind (2), member (22), the first round that cannot complete (40). Kind 0
/// is a member that has left, or no alarm if the whole word is 0.
#[derive(Clone, Copy)]
struct Alarm(u64);

impl Alarm {
    fn new(round: u64, broken: Broken) -> Self {
        let (kind, member) = match broken {
            Broken::Lost(member) => (1, member),
            Broken::Aborted(member) => (2, member),
            Broken::Mismatched(member) => (3, member),
        };
        Self(kind | Self::leaving(round, member).0)
    }

    fn leaving(round: u64, member: usize) -> Self {
        Self((member as u64 & 0x3f_ffff) << 2 | round << 24)
    }

    fn in_round(self, round: u64, from: &impl Edge) -> Option<Broken> {
        let member = self.0 as usize >> 2 & 0x3f_ffff;
        let is_for_later = self.0 >> 24 == (round + 1) << 24 >> 24;
        match self.0 & 3 {
            _ if is_for_later => None,
            1 => Some(Broken::Lost(member)),
            2 => Some(Broken::Aborted(member)),
            3 => Some(Broken::Mismatched(member)),
            _ => (self.0 != 0 && from.has_outstayed()).then_some(Broken::Aborted(member)),
        }
    }
}

/// One member's end of the barrier.
#[derive(Debug)]
pub(crate) struct Tree<E> {
    position: Position,
    /// To the children, then to the parent or to the other roots in rising order.
    edges: Vec<E>,
    /// The round in progress, or the next one. The first is 1, so zeroed memory holds no message.
    round: u64,
    broken: Option<Broken>,
    /// As long as the longest message.
    inbox: Box<[u8]>,
}

impl<E: Edge> Tree<E> {
    pub(crate) fn new(position: Position, edges: Vec<E>, capacity: usize) -> Self {
        Self { position, edges, round: 1, broken: None, inbox: vec![0; capacity].into() }
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.inbox.len()
    }

    pub(crate) fn edges(&self) -> &[E] {
        &self.edges
    }

    /// Completes one round, and returns the flags of all members or-ed together.
    #[inline]
    pub(crate) fn pass(
        &mut self,
        mut round_header: RoundHeader,
        payload: &mut impl Payload,
        failures: &impl Failures,
    ) -> Result<[bool; 2], Broken> {
        if let Some(broken) = self.broken {
            return Err(broken);
        }
        let unwinding = Unwinding { tree: self, failures };
        let ran = unwinding.tree.run(&mut round_header, payload, failures);
        std::mem::forget(unwinding);
        ran.map_err(|broken| self.abort(broken))?;
        self.round += 1;
        Ok(round_header.flags)
    }

    #[inline]
    fn run(
        &mut self,
        round_header: &mut RoundHeader,
        payload: &mut impl Payload,
        failures: &impl Failures,
    ) -> Result<(), Broken> {
        let children = 0..self.position.children;
        let elders = children.end..self.edges.len();
        let is_root = self.position.is_root;
        let (out, back) = if is_root { (Hop::Across, Hop::Across) } else { (Hop::Up, Hop::Down) };
        for child in children.clone() {
            self.receive(child, Hop::Up, round_header, payload, failures)?;
        }
        for elder in elders.clone() {
            self.send(elder, out, *round_header, payload);
        }
        for elder in elders {
            self.receive(elder, back, round_header, payload, failures)?;
        }
        for child in children {
            self.send(child, Hop::Down, *round_header, payload);
        }
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn send(&self, edge: usize, hop: Hop, round_header: RoundHeader, payload: &mut impl Payload) {
        let edge = &self.edges[edge];
        let slot = self.slot(self.position.member, edge.neighbour());
        let bytes = payload.load(hop, edge.neighbour());
        let capacity = self.capacity();
        assert!(bytes.len() <= capacity, "this barrier carries at most {capacity} bytes");
        let mut first = [0; 4];
        if bytes.len() > INLINE {
            edge.write(self.spill(self.position.member, edge.neighbour()), bytes);
        } else if let Some(last) = bytes.last_chunk::<8>() {
            // The two may overlap, so that neither copy needs a length.
            first.copy_from_slice(&bytes[..4]);
            edge.write(slot * SLOT_BYTES + 8, last);
        } else if !bytes.is_empty() {
            let mut padded = [0; 8];
            padded[..bytes.len()].copy_from_slice(bytes);
            edge.write(slot * SLOT_BYTES + 8, &padded);
        }
        edge.signal(slot * SLOT_BYTES, Head::new(self.round, round_header, bytes.len(), first).0);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn receive(
        &mut self,
        edge: usize,
        hop: Hop,
        round_header: &mut RoundHeader,
        payload: &mut impl Payload,
        failures: &impl Failures,
    ) -> Result<(), Broken> {
        let edge = &self.edges[edge];
        let slot = self.slot(edge.neighbour(), self.position.member);
        let head = edge.wait(slot * SLOT_BYTES, |look| match self.arrived(edge) {
            Some(head) => Some(Ok(head)),
            None if look == Look::Glance => None,
            None => self.interruption(failures).map(Err),
        })?;
        let (from, theirs, len) =
            (edge.neighbour(), head.round_header(), head.len().min(self.capacity()));
        if theirs.tag != round_header.tag {
            return Err(Broken::Mismatched(from));
        }
        round_header.flags =
            [round_header.flags[0] | theirs.flags[0], round_header.flags[1] | theirs.flags[1]];
        if len > INLINE {
            let spill = self.spill(from, self.position.member);
            if let Some(room) = payload.room(hop, from, len) {
                edge.read(spill, &mut room[..len]);
                return Ok(());
            }
            edge.read(spill, &mut self.inbox[..len]);
        } else if len > 0 {
            self.inbox[..4].copy_from_slice(&head.0.to_le_bytes()[4..]);
            edge.read(slot * SLOT_BYTES + 8, &mut self.inbox[len.saturating_sub(8)..][..8]);
        }
        if payload.unload(hop, from, &self.inbox[..len]) {
            Ok(())
        } else {
            Err(Broken::Mismatched(from))
        }
    }

    #[inline(always)]
    fn arrived(&self, edge: &E) -> Option<Head> {
        let slot = self.slot(edge.neighbour(), self.position.member);
        Some(Head(edge.observe(slot * SLOT_BYTES))).filter(|head| head.is_of(self.round))
    }

    /// Why the round in progress, or the next one, cannot complete.
    #[inline(never)]
    pub(crate) fn interruption(&self, failures: &impl Failures) -> Option<Broken> {
        // A neighbour raises its alarm, and sends its message, before it goes: so look for the
        // loss first and for those afterwards.
        let lost = self.edges.iter().find(|edge| edge.is_gone() && self.arrived(edge).is_none());
        let alarm = |edge: &E| {
            let side = side(edge.neighbour(), self.position.member);
            Alarm(edge.observe(ALARMS + 8 * side)).in_round(self.round, edge)
        };
        self.broken
            .or_else(|| self.edges.iter().find_map(alarm))
            .or_else(|| lost.map(|edge| Broken::Lost(failures.culprit(edge.neighbour()))))
            .or_else(|| failures.overdue())
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.broken.is_some()
    }

    /// Breaks the barrier and tells the neighbours. Returns the first reason it was broken for.
    #[cold]
    pub(crate) fn abort(&mut self, broken: Broken) -> Broken {
        self.stop(broken, Alarm::new(self.round, broken))
    }

    /// Tells the neighbours that this member, which errors call `name`, makes no more rounds.
    pub(crate) fn leave(&mut self, name: usize) {
        self.stop(Broken::Aborted(name), Alarm::leaving(self.round, name));
    }

    fn stop(&mut self, broken: Broken, alarm: Alarm) -> Broken {
        if self.broken.is_none() {
            for edge in &self.edges {
                edge.signal(ALARMS + 8 * side(self.position.member, edge.neighbour()), alarm.0);
            }
        }
        *self.broken.get_or_insert(broken)
    }

    #[inline]
    fn slot(&self, from: usize, to: usize) -> usize {
        2 * side(from, to) + (self.round & 1) as usize
    }

    #[inline]
    fn spill(&self, from: usize, to: usize) -> usize {
        SPILLS + (side(from, to) ^ (self.round & 1) as usize) * self.capacity()
    }
}

/// Breaks the barrier if the payload panics, as half a round can be neither finished nor repeated.
struct Unwinding<'a, E: Edge, F: Failures> {
    tree: &'a mut Tree<E>,
    failures: &'a F,
}

impl<E: Edge, F: Failures> Drop for Unwinding<'_, E, F> {
    fn drop(&mut self) {
        self.tree.abort(Broken::Aborted(self.failures.culprit(self.tree.position.member)));
    }
}

#[inline]
fn side(from: usize, to: usize) -> usize {
    usize::from(from > to)
}
