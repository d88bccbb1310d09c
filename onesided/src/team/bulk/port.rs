//! Transfers between two ranks, through a few receive buffers.
//!
//! Each rank has a cache line for every other, which only that one writes. It holds two counts,
//! which only grow: the chunks that the writer has delivered, and those that it has granted. A
//! sender puts chunk `k` into buffer `k % BUFFERS` once it is granted, and then signals it. A rank
//! receives from one sender at a time and grants a chunk only when its buffer has been read, so a
//! buffer has one writer at a time and is never overwritten early. Nothing is read remotely.

use std::{
    collections::{HashMap, hash_map::Entry},
    ops::Range,
    slice,
    time::Duration,
};

use farside_dsm::{Barrier, Deadline, Op, Remote, Segment};
use farside_os::cpu::CACHE_LINE;
use farside_runtime::{Error, Name, Result};

use crate::team::{
    fold::{self, Fold},
    members::Members,
};

/// The bytes of a receive buffer. An element must fit, to be folded on arrival.
const CHUNK: usize = fold::MAX_ELEMENT;
const BUFFERS: u64 = 4;
/// Chunks that a rank sends before it first receives. With more than `BUFFERS`, ranks that send in
/// a ring would all wait for grants; with none, a chunk could be overwritten before it is sent.
const HEAD_START: usize = 2;

const DELIVERED: usize = 0;
const GRANTED: usize = 8;

/// How often a waiting rank looks for failures other than its partner's loss.
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// What a rank keeps between transfers.
#[derive(Debug)]
pub(crate) struct Port {
    lines: usize,
    buffers: usize,
    /// By rank, made on first use.
    partners: HashMap<usize, Partner>,
    /// Where a chunk is copied to be folded.
    operand: Vec<u8>,
}

#[derive(Debug)]
struct Partner {
    remote: Remote,
    sent: u64,
    received: u64,
}

impl Port {
    pub(crate) fn footprint(size: usize) -> usize {
        if size > 1 { size * CACHE_LINE + BUFFERS as usize * CHUNK } else { 0 }
    }

    /// Every member has the footprint, zeroed, at the same aligned `offset` of its segment.
    pub(crate) fn new(offset: usize, size: usize) -> Self {
        Self {
            lines: offset,
            buffers: offset + size * CACHE_LINE,
            partners: HashMap::new(),
            operand: Vec::new(),
        }
    }

    pub(crate) fn open<'a>(
        &'a mut self,
        members: &'a Members,
        name: Name,
        segment: &'a Segment,
        barrier: &'a Barrier,
        element_size: usize,
    ) -> Transfer<'a> {
        // Whole elements where they fit, so that each chunk can be folded on arrival.
        let chunk = CHUNK - CHUNK % element_size.clamp(1, CHUNK);
        Transfer { members, port: self, name, segment, barrier, chunk }
    }

    fn buffer(&self, chunk: u64) -> usize {
        self.buffers + (chunk % BUFFERS) as usize * CHUNK
    }
}

/// Bytes that go to or come from one rank. Both ends must give pieces of the same lengths.
#[derive(Default)]
pub(super) struct Leg {
    pub(super) rank: usize,
    pub(super) pieces: [Range<usize>; 2],
}

impl Leg {
    pub(super) fn new(rank: usize, bytes: Range<usize>) -> Self {
        Self { rank, pieces: [bytes, 0..0] }
    }

    fn chunks(&self, len: usize) -> impl Iterator<Item = Range<usize>> {
        self.pieces.iter().flat_map(move |piece| {
            piece.clone().step_by(len).map(move |start| start..piece.end.min(start + len))
        })
    }
}

/// What the legs of an exchange index.
pub(super) enum Buffers<'a> {
    /// The legs are disjoint or equal. If equal, each byte is sent before it is changed.
    Same(&'a mut [u8]),
    Apart(&'a [u8], &'a mut [u8]),
}

/// What becomes of bytes that arrive.
#[derive(Clone, Copy)]
pub(super) enum Arrival<'a> {
    Replaces,
    /// They are the left operand.
    Precedes(Fold<'a>),
    /// They are the right operand.
    Follows(Fold<'a>),
}

/// A port while one collective call uses it.
pub(crate) struct Transfer<'a> {
    pub(super) members: &'a Members,
    port: &'a mut Port,
    name: Name,
    segment: &'a Segment,
    barrier: &'a Barrier,
    chunk: usize,
}

impl Transfer<'_> {
    pub(super) fn send(&mut self, to: usize, bytes: &[u8]) -> Result<()> {
        bytes.chunks(self.chunk).try_for_each(|chunk| self.deliver(to, chunk))
    }

    pub(super) fn receive(
        &mut self,
        from: usize,
        bytes: &mut [u8],
        arrival: Arrival<'_>,
    ) -> Result<()> {
        let incoming = Leg::new(from, 0..bytes.len());
        self.exchange(Buffers::Same(bytes), Leg::default(), incoming, arrival)
    }

    /// Sends and receives at once, so that ranks may do it in a ring.
    pub(super) fn exchange(
        &mut self,
        mut buffers: Buffers<'_>,
        outgoing: Leg,
        incoming: Leg,
        arrival: Arrival<'_>,
    ) -> Result<()> {
        let due = incoming.chunks(self.chunk).count() as u64;
        if due > 0 {
            self.grant(incoming.rank, due.min(BUFFERS))?;
        }
        let mut unsent = outgoing.chunks(self.chunk);
        let mut send = |this: &mut Self, buffers: &Buffers<'_>, most| {
            let source = match buffers {
                Buffers::Same(source) => &**source,
                Buffers::Apart(source, _) => source,
            };
            unsent.by_ref().take(most).try_for_each(|it| this.deliver(outgoing.rank, &source[it]))
        };
        send(self, &buffers, HEAD_START)?;
        for (chunk, left) in incoming.chunks(self.chunk).zip((0..due).rev()) {
            let (Buffers::Same(target) | Buffers::Apart(_, target)) = &mut buffers;
            self.collect(incoming.rank, &mut target[chunk], arrival)?;
            if left >= BUFFERS {
                self.grant(incoming.rank, BUFFERS)?;
            }
            send(self, &buffers, 1)?;
        }
        send(self, &buffers, usize::MAX)
    }

    /// Lets `from` send `chunks` beyond those that have been read.
    fn grant(&mut self, from: usize, chunks: u64) -> Result<()> {
        let word = self.word(self.members.rank, GRANTED);
        let partner = self.partner(from)?;
        let granted = partner.remote.signal(word, Op::Replace, partner.received + chunks);
        granted.map_err(|error| self.failure(from, error))
    }

    fn deliver(&mut self, to: usize, bytes: &[u8]) -> Result<()> {
        let partner = self.partner(to)?;
        let number = partner.sent;
        partner.sent += 1;
        self.wait_past(to, GRANTED, number)?;
        if let Some(meter) = &self.members.processes.meter {
            meter.count_traffic(self.members.in_job(to), bytes.len(), false);
        }
        let (buffer, word) = (self.port.buffer(number), self.word(self.members.rank, DELIVERED));
        let delivered = self.port.partners[&to].remote.put_signal(buffer, bytes, word, number + 1);
        delivered.map_err(|error| self.failure(to, error))
    }

    fn collect(&mut self, from: usize, bytes: &mut [u8], arrival: Arrival<'_>) -> Result<()> {
        let partner = self.partner(from)?;
        let number = partner.received;
        partner.received += 1;
        self.wait_past(from, DELIVERED, number)?;
        let buffer = self.port.buffer(number);
        let (Arrival::Precedes(fold) | Arrival::Follows(fold)) = arrival else {
            return Ok(self.segment.get(buffer, bytes)?);
        };
        if self.port.operand.len() < bytes.len() {
            self.port.operand.resize(bytes.len(), 0);
        }
        let operand = &mut self.port.operand[..bytes.len()];
        self.segment.get(buffer, operand)?;
        if matches!(arrival, Arrival::Follows(_)) {
            (fold.apply)(bytes, operand);
        } else {
            (fold.apply)(operand, bytes);
            bytes.copy_from_slice(operand);
        }
        Ok(())
    }

    /// Waits until one of the counts that `rank` writes here exceeds `number`.
    fn wait_past(&self, rank: usize, count: usize, number: u64) -> Result<()> {
        let partner = slice::from_ref(self.port.partners[&rank].remote.owner());
        loop {
            let until = Deadline::slice(POLL_PERIOD);
            match self.segment.wait(self.word(rank, count), |it| it > number, partner, Some(until))
            {
                Ok(_) => return Ok(()),
                Err(farside_dsm::Error::TimedOut) => {}
                Err(error) => return Err(self.failure(rank, error)),
            }
            if let Some(broken) = self.barrier.interruption(self.members) {
                return Err(self.members.failure(broken));
            }
        }
    }

    fn partner(&mut self, rank: usize) -> Result<&mut Partner> {
        let Self { members, barrier, name, .. } = *self;
        match self.port.partners.entry(rank) {
            Entry::Occupied(partner) => Ok(partner.into_mut()),
            Entry::Vacant(place) => match members.import(rank, name) {
                Ok(remote) => Ok(place.insert(Partner { remote, sent: 0, received: 0 })),
                Err(error) => Err(failure(members, barrier, rank, error)),
            },
        }
    }

    fn word(&self, writer: usize, count: usize) -> usize {
        self.port.lines + writer * CACHE_LINE + count
    }

    fn failure(&self, rank: usize, error: farside_dsm::Error) -> Error {
        failure(self.members, self.barrier, rank, error)
    }
}

/// A partner may have gone because of an earlier failure. If the barrier knows of one, that counts.
#[cold]
fn failure(members: &Members, barrier: &Barrier, rank: usize, error: farside_dsm::Error) -> Error {
    match barrier.interruption(members) {
        Some(broken) => members.failure(broken),
        None => members.failure_at(rank, error),
    }
}

/// Working space.
pub(super) fn zeroed(len: usize) -> Result<Vec<u8>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| {
        Error::Library(
            format!("a collective could not allocate {len} bytes; call it on less at a time")
                .into(),
        )
    })
}
