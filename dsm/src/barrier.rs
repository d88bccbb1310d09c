//! A barrier among a fixed group of nodes, made of puts and signals.

mod notices;
mod topology;

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use farside_os::cpu::CACHE_LINE;

pub use self::{notices::Notices, topology::Topology};
use crate::{
    Broken, Error, Failures, Op, Payload, Remote, Result, RoundHeader, Segment,
    memory::{Memory, backoff::Backoff},
    protocol::{
        event_count::{Look, observe},
        tree::{self, EDGE_BYTES, Edge, Tree},
    },
    shim::AtomicU64,
};

/// How much of a payload is prefetched. The processor follows a longer copy by itself.
const PREFETCHED: usize = 1 << 10;

/// One member's end of a barrier. Only [`Barrier::wait`] is collective.
///
/// Every member sets aside [`Barrier::footprint`] zeroed bytes at the same offset of a segment of
/// its own. A member talks only to its [neighbours](Topology::neighbours) in a tree.
/// After a round, it sees what any member had flushed before that round, and what its
/// neighbours had put through the imports that the barrier uses.
///
/// ```
/// # use farside_dsm::{Barrier, Broken, Config, Key, Node};
/// # let node = Node::new(Config::new(Key::random()?))?;
/// // The members would normally be in two processes.
/// let segments = [node.export(Barrier::footprint(2))?, node.export(Barrier::footprint(2))?];
/// let import = |member: usize| node.import(&segments[member].handle());
/// let mut first = Barrier::new(0, 2, &segments[0], 0, import)?;
/// let mut second = Barrier::new(1, 2, &segments[1], 0, import)?;
///
/// std::thread::scope(|scope| {
///     scope.spawn(|| assert_eq!(second.wait(), Ok(())));
///     assert_eq!(first.wait(), Ok(()));
/// });
/// second.abort(Broken::Aborted(1));
/// assert_eq!(first.wait(), Err(Broken::Aborted(1)));
/// # Ok::<(), farside_dsm::Error>(())
/// ```
#[derive(Debug)]
pub struct Barrier {
    tree: Tree<Mailbox>,
    member: usize,
    /// A neighbour that was gone before its segment could be imported.
    missing: Option<usize>,
}

impl Barrier {
    /// A barrier's offset is a multiple of this.
    pub const ALIGNMENT: usize = 128;
    /// How long a member that has [left](Barrier::leave) may take to exit, and still count as lost.
    pub const EXIT_GRACE: Duration = Duration::from_secs(1);
    /// The most payload on one message, in bytes, unless [another](Barrier::with_capacity) is chosen.
    pub const CAPACITY: usize = tree::CAPACITY;
    /// The most that can be chosen.
    pub const MAX_CAPACITY: usize = 32 << 10;

    /// The bytes that each member sets aside: a multiple of [`Barrier::ALIGNMENT`].
    pub fn footprint(members: usize) -> usize {
        Topology::most_neighbours(members) * EDGE_BYTES
    }

    /// The bytes that are enough for a member with so many neighbours, in a barrier of `capacity`.
    pub fn footprint_for(neighbours: usize, capacity: usize) -> usize {
        neighbours * tree::edge_bytes(round_capacity(capacity))
    }

    /// Like [`Barrier::on`], for members whose hosts are not known or do not matter.
    pub fn new(
        member: usize,
        members: usize,
        own: &Segment,
        offset: usize,
        import: impl FnMut(usize) -> Result<Remote>,
    ) -> Result<Self> {
        check(member, members)?;
        Self::on(&Topology::new((0..members).map(drop)), member, own, offset, import)
    }

    /// Connects `member` to its neighbours, whose segments `import` gives. All members must give
    /// the same topology. A neighbour that is gone already is no error here: it breaks the first
    /// round.
    pub fn on(
        topology: &Topology,
        member: usize,
        own: &Segment,
        offset: usize,
        import: impl FnMut(usize) -> Result<Remote>,
    ) -> Result<Self> {
        Self::with_capacity(Self::CAPACITY, topology, member, own, offset, import)
    }

    /// Like [`Barrier::on`], for messages of at most `capacity` bytes. All members must give the
    /// same. It is rounded up to a multiple of 64, and limited to [`Barrier::MAX_CAPACITY`].
    pub fn with_capacity(
        capacity: usize,
        topology: &Topology,
        member: usize,
        own: &Segment,
        offset: usize,
        mut import: impl FnMut(usize) -> Result<Remote>,
    ) -> Result<Self> {
        check(member, topology.members())?;
        let place = |segment: &Remote, owner, other| {
            let len = Self::footprint_for(topology.neighbours(owner).count(), capacity);
            let room = segment.local_memory().map_or(segment.len(), |it| it.reserved_len());
            if !offset.is_multiple_of(Self::ALIGNMENT) || room.checked_sub(len) < Some(offset) {
                return Err(segment.out_of_bounds(offset, len));
            }
            let edge = topology.neighbours(owner).take_while(|&it| it != other).count();
            Ok(Location {
                segment: segment.clone(),
                offset: offset + Self::footprint_for(edge, capacity),
            })
        };
        let (mut edges, mut missing) = (Vec::new(), None);
        for neighbour in topology.neighbours(member) {
            match import(neighbour) {
                Ok(theirs) => {
                    let (here, there) =
                        (place(own, member, neighbour)?, place(&theirs, neighbour, member)?);
                    edges.extend(Mailbox::new(member, neighbour, here, there));
                }
                Err(Error::PeerLost { .. }) => missing = missing.or(Some(neighbour)),
                Err(error) => return Err(error),
            }
        }
        let tree = Tree::new(topology.position(member), edges, round_capacity(capacity));
        Ok(Self { tree, member, missing })
    }

    /// The most payload on one of its messages, in bytes.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.tree.capacity()
    }

    /// Whether this member shares coherent memory with all its neighbours.
    pub fn is_in_shared_memory(&self) -> bool {
        self.tree.edges().iter().all(|edge| edge.outbox.segment.memory().is_some())
    }

    /// This member's notices, which any thread may use while another is in a round.
    pub fn notices(&self) -> Notices {
        Notices::new(self.member, self.tree.edges())
    }

    /// Returns once every member has called it. Collective.
    pub fn wait(&mut self) -> Result<(), Broken> {
        self.exchange(RoundHeader::default(), &mut (), &()).map(drop)
    }

    /// Like [`Barrier::wait`], with payload. Returns the flags of all round headers or-ed together.
    ///
    /// # Panics
    /// If `payload` loads more than [`Barrier::capacity`] bytes. Any panic breaks the barrier.
    #[inline]
    pub fn exchange(
        &mut self,
        round_header: RoundHeader,
        payload: &mut impl Payload,
        failures: &impl Failures,
    ) -> Result<[bool; 2], Broken> {
        if let Some(missing) = self.missing {
            return Err(self.abort(Broken::Lost(failures.culprit(missing))));
        }
        self.tree.pass(round_header, payload, failures)
    }

    /// Why the next round cannot complete, if that is known already.
    pub fn interruption(&self, failures: &impl Failures) -> Option<Broken> {
        let missing = || self.missing.map(|missing| Broken::Lost(failures.culprit(missing)));
        self.tree.interruption(failures).or_else(missing)
    }

    /// Whether this member has broken it, or found it broken.
    pub fn is_broken(&self) -> bool {
        self.tree.is_broken()
    }

    /// Breaks the barrier for all members, and returns the first reason it was broken for.
    pub fn abort(&mut self, reason: Broken) -> Broken {
        self.tree.abort(reason)
    }

    /// Says that this member makes no more rounds. Those that it has completed are not affected.
    ///
    /// A program often leaves on its way to exiting. So a later round gives [`Broken::Lost`] if the
    /// member goes within [`Barrier::EXIT_GRACE`], and only otherwise [`Broken::Aborted`] with `name`.
    pub fn leave(&mut self, name: usize) {
        self.tree.leave(name);
    }

    /// Whether `member` is a neighbour.
    #[inline]
    pub fn is_neighbour(&self, member: usize) -> bool {
        self.tree.edges().iter().any(|edge| edge.neighbour == member)
    }
}

/// Whole cache lines, so that each has one writer and every edge is aligned.
fn round_capacity(capacity: usize) -> usize {
    capacity.clamp(1, Barrier::MAX_CAPACITY).next_multiple_of(64)
}

fn check(member: usize, members: usize) -> Result<()> {
    if member >= members || members > crate::LockSite::MAX_PARTIES {
        let (name, expected) = ("a barrier's member", "a number below the count of members");
        return Err(Error::Setting { name, value: format!("{member} of {members}"), expected });
    }
    Ok(())
}

#[derive(Clone, Debug)]
struct Location {
    segment: Remote,
    offset: usize,
}

/// An edge of the tree. Over a network each end writes remotely and polls locally. On coherent
/// memory both ends use the lower member's copy: one cache line then carries both directions.
/// Against a line for each, that saves half on Zen 3, and on Zen 5 a third between cores that share
/// no cache. Between Zen 5 cores that do, it costs a fifth.
#[derive(Debug)]
struct Mailbox {
    neighbour: usize,
    peer: crate::Peer,
    outbox: Location,
    inbox: Arc<Memory>,
    inbox_offset: usize,
    /// Only while the two ends spin on one line.
    backoff: Option<Backoff<4>>,
    /// When a round first found that the neighbour has left.
    left_since: OnceLock<Instant>,
}

impl Mailbox {
    fn new(member: usize, neighbour: usize, here: Location, there: Location) -> Option<Self> {
        let peer = there.segment.owner().clone();
        let spins = there.segment.memory().is_some() && !there.segment.engine().config.crowded;
        let backoff = spins.then(Backoff::default);
        let (inbox, outbox) = match there.segment.memory() {
            None => (here, there),
            Some(_) if member < neighbour => (here.clone(), here),
            Some(_) => (there.clone(), there),
        };
        let inbox_offset = inbox.offset;
        Some(Self {
            neighbour,
            peer,
            outbox,
            inbox: inbox.segment.local_memory()?.clone(),
            inbox_offset,
            backoff,
            left_since: OnceLock::new(),
        })
    }

    #[inline(always)]
    fn word(&self, offset: usize) -> Option<&AtomicU64> {
        self.inbox.word(self.inbox_offset + offset)
    }
}

// The bounds were checked when the barrier was made, so the only error left is the neighbour's
// loss, which `is_gone` reports.
impl Edge for Mailbox {
    #[inline(always)]
    fn neighbour(&self) -> usize {
        self.neighbour
    }

    #[inline(always)]
    fn write(&self, offset: usize, bytes: &[u8]) {
        let _ = self.outbox.segment.put_unthrottled(self.outbox.offset + offset, bytes);
    }

    #[inline(always)]
    fn signal(&self, offset: usize, value: u64) {
        let _ =
            self.outbox.segment.signal_unthrottled(self.outbox.offset + offset, Op::Replace, value);
    }

    #[inline(always)]
    fn read(&self, offset: usize, bytes: &mut [u8]) {
        if bytes.len() > tree::INLINE && self.backoff.is_some() {
            // This end writes these lines in the next round, which then need not ask for them again.
            let lines = (0..bytes.len().min(PREFETCHED)).step_by(CACHE_LINE);
            lines.for_each(|at| self.inbox.prefetch_to_write(self.inbox_offset + offset + at));
        }
        self.inbox.read_fresh(self.inbox_offset + offset, bytes);
    }

    #[inline(always)]
    fn observe(&self, offset: usize) -> u64 {
        self.word(offset).map_or(0, observe)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn wait<R>(&self, offset: usize, mut ready: impl FnMut(Look) -> Option<R>) -> R {
        if let Some(answer) = ready(Look::Glance) {
            return answer;
        }
        let (offset, mut looks) = (self.inbox_offset + offset, 0_u32);
        self.backoff.iter().for_each(Backoff::pause);
        let answer =
            self.outbox.segment.engine().wait_for(self.inbox.event_count(offset), |look| {
                // The next round writes this line. Fetched for that, it moves once a round, not twice.
                self.inbox.prefetch_to_write(offset);
                looks = looks.saturating_add(1);
                ready(look)
            });
        self.backoff.iter().for_each(|backoff| backoff.learn(looks));
        answer
    }

    fn is_gone(&self) -> bool {
        self.peer.is_gone()
    }

    fn has_outstayed(&self) -> bool {
        !self.is_gone() && self.left_since.get_or_init(Instant::now).elapsed() > Barrier::EXIT_GRACE
    }
}
