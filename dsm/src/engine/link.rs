//! Everything that this node keeps about one peer on the network.

use std::{
    collections::VecDeque,
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use farside_os::opaque::{Opaque, opaque};
use rustc_hash::FxHashMap;

use super::{
    calls::{CallId, Calls, Outcome, Status},
    frame::{Frame, PIECE_FIELDS, Posted},
    streak::Streak,
    stream::{Bulk, Settings, Stream},
};
use crate::{
    Departure, Peer, Placement, Transport,
    codec::MAX_VARINT,
    host::Pings,
    layout::Described,
    memory::{Accumulation, Memory},
    table::Serial,
    transport::driver::{LinkId, Sender},
    unpoisoned,
};

/// A large put or get starts in the open chunk only if that has room for this much of it.
pub(super) const LEAST_PIECE: usize = 64;

#[derive(Debug)]
pub(super) enum Reply {
    Done(CallId, Outcome),
    /// Read from the segment as the stream makes room, so a large get needs no buffer.
    Data(Reading),
    /// Data that fits one chunk.
    Bytes(CallId, Vec<u8>),
}

/// What is left of a get.
#[derive(Debug)]
pub(super) struct Reading {
    pub(super) call: CallId,
    pub(super) memory: Arc<Memory>,
    pub(super) place: Described,
    pub(super) left: usize,
}

/// The segments that a peer accesses natively, and how many times each.
pub(super) type Loans = FxHashMap<Serial, (Arc<Memory>, usize)>;

/// How much has been applied of a link's chunk that waits for a stripe.
#[derive(Debug, Default)]
pub(super) struct Deferred {
    /// Where in the chunk the frame starts that met the busy stripe.
    pub(super) start: usize,
    /// Set if that frame is an accumulate.
    pub(super) partial: Option<Partial>,
}

/// The part of an accumulate that has been applied.
#[derive(Debug)]
pub(super) struct Partial {
    /// Tells it from the next accumulate, should its segment be withdrawn meanwhile.
    pub(super) serial: Serial,
    pub(super) done: usize,
    pub(super) old: Vec<u8>,
}

/// A link under its own lock. No two share a pair of cache lines.
#[repr(align(128))]
pub(super) struct SharedLink {
    pub(super) id: LinkId,
    pub(super) peer: Peer,
    link: Opaque<Mutex<Link>>,
}

impl SharedLink {
    pub(super) fn new(link: Link) -> Self {
        Self { id: link.id, peer: link.peer.clone(), link: opaque(Mutex::new(link)) }
    }

    /// Neither the worker's lock nor another link's may be taken while this one is held.
    #[inline(always)]
    pub(super) fn lock(&self) -> MutexGuard<'_, Link> {
        unpoisoned(self.link.lock())
    }
}

impl fmt::Debug for SharedLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

pub(super) struct Link {
    pub(super) id: LinkId,
    pub(super) stream: Stream,
    pub(super) peer: Peer,
    /// The number of the interface that carries its datagrams, and of the one that would take over.
    pub(super) interface: Option<usize>,
    pub(super) fallback: Option<usize>,
    /// Spares it the lock of its interface.
    pub(super) sender: Option<Arc<dyn Sender>>,
    /// That of the last interface which carried them while the peer was there.
    pub(super) transport: Option<Transport>,
    /// One of its ends chose the first interface, and nothing has come through another yet.
    pub(super) may_fall_back: bool,
    /// How often the peer has answered that it has no room for the link.
    pub(super) refusals: u64,
    pub(super) loans: Loans,
    pub(super) calls: Calls,
    pub(super) replies: VecDeque<Reply>,
    pub(super) deferred: Deferred,
    pub(super) streak: Streak,
    /// This node has the peer's address, and so knows whether it is on this host.
    pub(super) introduced: bool,
    /// Goes before its datagrams until the peer is heard from, if this node has a key pair.
    pub(super) introduction: Option<Box<[u8]>>,
    /// The peer is known to be on another host.
    pub(super) is_far: bool,
    /// While a peer that may be on this host is silent past the time-out.
    pub(super) pings: Option<Box<Pings>>,
    /// Chunks were dropped that the peer had not acknowledged, and it had not left.
    pub(super) has_undelivered: bool,
}

impl Link {
    pub(super) fn new(id: LinkId, stream: Stream, peer: Peer) -> Self {
        Self {
            id,
            stream,
            peer,
            interface: None,
            fallback: None,
            sender: None,
            transport: None,
            may_fall_back: false,
            refusals: 0,
            loans: Loans::default(),
            calls: Calls::default(),
            replies: VecDeque::new(),
            deferred: Deferred::default(),
            streak: Streak::default(),
            introduced: false,
            introduction: None,
            is_far: false,
            pings: None,
            has_undelivered: false,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn write(&mut self, frame: Frame<'_>) {
        frame.write(self.stream.chunk(frame.max_len()));
    }

    /// Writes a put of any length, whether or not the stream has room.
    pub(super) fn put(&mut self, serial: Serial, mut offset: usize, mut data: &[u8]) {
        while !data.is_empty() {
            self.put_batch(serial, &mut offset, &mut data);
        }
    }

    /// Writes the start of a put, until a batch is full, and takes that off `data`.
    #[inline]
    pub(super) fn put_batch(&mut self, serial: Serial, offset: &mut usize, data: &mut &[u8]) {
        loop {
            let record_len = self.next_record(data.len());
            let piece;
            (piece, *data) =
                data.split_at(record_len.unwrap_or_else(|| self.next_piece(data.len())));
            let frame = |data| Frame::Post(serial, Posted::Put { offset: *offset, data });
            match record_len {
                Some(_) => self.write_record(frame(&[]), piece),
                None => self.write(frame(piece)),
            }
            *offset += piece.len();
            if data.is_empty() || self.stream.has_full_batch() {
                return;
            }
        }
    }

    /// Writes the next frame of a put or an accumulate along a layout, and moves `position` on. The
    /// frame describes the places of its own data.
    pub(super) fn scatter(
        &mut self,
        (serial, how): (Serial, Option<Accumulation>),
        (place, position): (Placement<'_>, &mut usize),
        data: &[u8],
        description: &mut Vec<u8>,
    ) {
        let record_room = self.stream.record_room(data.len() - *position);
        let room = record_room.unwrap_or(self.stream.chunk_capacity()) - PIECE_FIELDS - MAX_VARINT;
        let len = place.describe(*position..data.len(), room, true, description);
        let frame = |data| Frame::Post(serial, Posted::Scatter { description, how, data });
        match record_room {
            Some(_) => self.write_record(frame(&[]), &data[*position..][..len]),
            None => self.write(frame(&data[*position..][..len])),
        }
        *position += len;
    }

    /// How much of `len` bytes the next frame should carry, if that goes in a record.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn next_record(&self, len: usize) -> Option<usize> {
        self.stream.record_room(len).map(|room| len.min(room - PIECE_FIELDS))
    }

    /// Writes a frame that is given without its `data`.
    fn write_record(&mut self, frame: Frame<'_>, data: &[u8]) {
        self.stream.write_record(|head| frame.write_head(data.len(), head), Bulk::Lent(data));
    }

    pub(super) fn give_back_unwanted_loans(&mut self) {
        while let Some(serial) = self.calls.unwanted_loans.pop() {
            self.write(Frame::Post(serial, Posted::GiveBack));
            self.stream.push();
        }
    }

    /// Makes sure that the peer hears from this node.
    pub(super) fn nudge(&mut self) {
        self.write(Frame::Nudge);
        self.stream.push();
    }

    /// How much of `len` bytes the next frame should carry, so that chunks come out full.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn next_piece(&mut self, len: usize) -> usize {
        let capacity = self.stream.chunk_capacity();
        let used = self.stream.chunk(PIECE_FIELDS + len.min(LEAST_PIECE)).len();
        len.min(capacity - used - PIECE_FIELDS)
    }

    /// Moves about one batch of replies into the stream. Returns whether it moved any.
    pub(super) fn write_replies(&mut self, scratch: &mut [u8]) -> bool {
        let mut wrote = false;
        while self.stream.has_room() && (!wrote || !self.stream.has_full_batch()) {
            match self.replies.pop_front() {
                None => break,
                Some(Reply::Data(Reading { call, memory, .. })) if memory.is_closed() => {
                    self.write(Frame::Done(call, Outcome::of(Status::Withdrawn)));
                }
                Some(Reply::Done(call, outcome)) => self.write(Frame::Done(call, outcome)),
                Some(Reply::Data(reading)) => self.write_data(reading, scratch),
                Some(Reply::Bytes(call, bytes)) => {
                    let mut rest = &bytes[..];
                    while !rest.is_empty() {
                        let piece;
                        (piece, rest) = rest.split_at(self.next_piece(rest.len()));
                        self.write(Frame::Data(call, piece));
                    }
                    self.write(Frame::Done(call, Outcome::of(Status::Done)));
                }
            }
            wrote = true;
        }
        // While data still follows, the open chunk stays back to be filled.
        if wrote
            && !(self.stream.has_room() && matches!(self.replies.front(), Some(Reply::Data(..))))
        {
            self.stream.push();
        }
        wrote
    }

    fn write_data(&mut self, mut reading: Reading, scratch: &mut [u8]) {
        let Reading { call, memory, place, left } = &mut reading;
        while *left > 0 {
            // The place was checked when the request came.
            let (frame, placement) = (Frame::Data(*call, &[]), place.placement());
            let len = if let Some(len) = self.next_record(*left) {
                let read = |out: &mut _| _ = memory.gather(placement, place.position, out);
                let bulk = Bulk::Shared(&read, &mut scratch[..len]);
                self.stream.write_record(|head| frame.write_head(len, head), bulk);
                len
            } else {
                let len = self.next_piece(*left);
                let chunk = self.stream.chunk(PIECE_FIELDS + len);
                frame.write_head(len, chunk);
                memory.gather_onto(placement, place.position, len, chunk);
                len
            };
            place.position += len;
            *left -= len;
            if self.stream.has_full_batch() || !self.stream.has_room() {
                return self.replies.push_front(Reply::Data(reading));
            }
        }
        self.write(Frame::Done(*call, Outcome::of(Status::Done)));
    }

    /// Whether the peer is lost to silence. One on this host is not, for as long as it is stopped.
    pub(super) fn is_timed_out(&mut self, now: Instant, settings: &Settings) -> bool {
        if !self.stream.is_timed_out(now) {
            self.pings = None;
            return false;
        }
        let (node, Settings { key, peer_timeout, .. }) = (self.peer.node(), settings);
        self.is_far || self.pings.get_or_insert_default().is_lost(now, node, key, *peer_timeout)
    }

    /// Stops sending to a peer that is gone.
    pub(super) fn close(&mut self) {
        self.has_undelivered |= self.peer.has_failed() && self.stream.unacknowledged_chunks() > 0;
        self.pings = None;
        self.stream.abandon_sending();
        self.replies = VecDeque::new();
        // One that merely fell silent may still write, so what it borrowed never serves again.
        if self.peer.departure() != Some(Departure::Vanished) {
            // A provider may still be carrying out the accesses of one that is certainly gone.
            self.loans.retain(|_, (memory, _)| memory.is_registered());
        }
    }
}
