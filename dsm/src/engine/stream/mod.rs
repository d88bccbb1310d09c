//! A reliable, ordered, exactly-once sequence of chunks in each direction between two nodes.
//!
//! The protocol owns no socket and no clock: datagrams and the time go in, datagrams and a deadline
//! come out. A chunk is the payload of one datagram, and may arrive with zeros appended. Bulk data
//! is written as a [`record`], which is delivered like one long chunk. There is no handshake, since
//! node ids are never reused and both ends can derive the keys from them.
//!
//! For the same reason, **a node must never replace a stream that has sent or accepted a
//! datagram**: a second one for that peer would repeat nonces and accept replays. Use
//! [`Stream::abandon_sending`] and keep it.

mod cipher;
mod congestion;
mod envelope;
#[cfg(any(test, feature = "fuzzing"))]
mod forgery;
mod fragments;
mod inbox;
mod keys;
mod liveness;
mod number;
mod outbox;
mod path;
mod pool;
mod record;
mod recovery;
mod replay;
mod round_trip;
mod share;
#[cfg(test)]
mod tests;
mod wire;

use std::time::{Duration, Instant};

pub(crate) use self::cipher::Suite;
use self::envelope::Envelope;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::forgery::Forger;
use self::fragments::Fragments;
use self::inbox::Inbox;
use self::liveness::Liveness;
use self::number::{ChunkNumber, PacketNumber};
use self::outbox::Outbox;
use self::path::Path;
use self::pool::Buffers;
pub(crate) use self::record::Bulk;
use self::record::{Assembly, BareRun, Joiner};
use self::recovery::{Burst, Recovery, Sent};
use self::replay::ReplayWindow;
pub(crate) use self::share::Shares;
use self::wire::{
    Ack, BASE_DATAGRAM, BitmapWord, Body, Content, FRAGMENT_OVERHEAD, Fragment, LEAST_DATAGRAM,
    OVERHEAD, PacketHeader, Report,
};
use super::Statistics;
use crate::{Key, NodeId, codec::WIRE_VERSION, transport::driver::Delivery};

/// The most that one [`Stream::transmit`] writes. Linux splits a larger send before GRO sees it.
pub(crate) const MAX_BATCH_BYTES: usize = 65_493;

const MAX_BATCH_DATAGRAMS: usize = 64;
const BACKLOG_BYTES: usize = 2 << 20;
/// A record takes a system call of its own, which pays only from this length on.
const LEAST_RECORD: usize = 12 << 10;
/// A record takes a whole buffer, so short ones are written only while fewer than this are held.
const MAX_SHORT_RECORDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protection {
    Encrypted,
    /// In clear and unauthenticated, with a cookie that tells jobs apart.
    Trusted,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub key: Key,
    pub local: NodeId,
    pub protection: Protection,
    /// The best that this node has.
    pub suite: Suite,
    /// The UDP payload to start with. See [`Stream::set_largest_datagram`].
    pub datagram_size: usize,
    /// How many Ethernet-sized datagrams our socket's buffer holds.
    pub receive_window: usize,
    pub peer_timeout: Duration,
}

/// Why a datagram was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejected {
    Malformed,
    WrongVersion,
    /// Damaged, or made under another key or protection, or for another pair of nodes.
    WrongKey,
    /// Seen before, or too old to tell.
    Replayed,
    /// A bare piece, which counts only once its record has opened.
    Unproven,
}

/// [Datagrams](Stream::datagrams) of `segment_size`, `len` bytes in all; the last may be shorter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transmit {
    pub len: usize,
    pub segment_size: usize,
    pub has_data: bool,
    /// The last chunk of the record that they lie in.
    record: Option<ChunkNumber>,
}

/// Who the first of some datagrams that lie end to end claims to be from, and how much of them
/// [`Stream::receive`] should get: one packet, the bare pieces before it, or both. Only that can
/// tell whether the claims are true.
#[inline]
pub(crate) fn first_unit(bytes: &[u8]) -> Result<(NodeId, usize), Rejected> {
    let packet = |bytes: &[u8]| {
        let PacketHeader { sender, len, .. } = PacketHeader::parse(bytes)?;
        let is_plausible = (OVERHEAD..bytes.len()).contains(&len.into());
        Ok((sender, if is_plausible { len.into() } else { bytes.len() }))
    };
    let Some(run) = BareRun::parse(bytes) else { return packet(bytes) };
    let following = packet(&bytes[run.bytes.len()..]).map_or(0, |(_, len)| len);
    Ok((run.sender(), run.bytes.len() + following))
}

#[inline]
pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

/// The largest frames must fit a chunk, so on a narrower path chunks go in fragments.
#[inline]
fn chunk_capacity(datagram_size: usize) -> usize {
    datagram_size.max(BASE_DATAGRAM) - OVERHEAD
}

fn batch_limit(datagram_size: usize) -> usize {
    (MAX_BATCH_BYTES / datagram_size).min(MAX_BATCH_DATAGRAMS)
}

pub(crate) struct Stream {
    datagram_size: usize,
    batch_limit: usize,
    backlog_limit: usize,
    /// How many chunks take the memory of a record.
    record_weight: usize,
    /// The latest time given. Threads that share a stream may read the clock out of turn.
    now: Instant,
    pool: Buffers,
    liveness: Liveness,

    outbox: Outbox,
    recovery: Recovery,
    next_packet: PacketNumber,
    outgoing: Envelope,

    incoming: Envelope,
    replay: ReplayWindow,
    /// The packet that brought the latest acknowledgement; an older one has nothing to add.
    newest_received: PacketNumber,
    inbox: Inbox,
    fragments: Fragments,
    assembly: Option<Box<Assembly>>,
    joiner: Joiner,
    /// The size of a trial that has yet to be echoed.
    echo: Option<u32>,
    /// The peer has asked for an acknowledgement without sending data.
    is_probed: bool,
    /// For [`Shares`]: when the peer last sent in bulk, and what it has sent since they last looked.
    bulk_period: u64,
    recent_bytes: usize,
    counts: Counts,
}

/// Of datagrams.
#[derive(Default)]
struct Counts {
    sent: u64,
    bare_acks: u64,
    received: u64,
    /// Bare pieces whose record did not open.
    forged: u64,
}

impl Stream {
    /// Allocates nothing and derives no keys.
    pub fn new(settings: &Settings, peer: NodeId, now: Instant) -> Self {
        let path = Path::new(settings.datagram_size);
        let (datagram_size, chunk_capacity) = (path.size(), chunk_capacity(path.size()));
        Self {
            datagram_size,
            batch_limit: batch_limit(datagram_size),
            backlog_limit: BACKLOG_BYTES / chunk_capacity,
            record_weight: MAX_BATCH_BYTES / chunk_capacity + 1,
            now,
            pool: Buffers::new(chunk_capacity),
            liveness: Liveness::new(settings.peer_timeout, now),
            outbox: Outbox::new(chunk_capacity),
            recovery: Recovery::new(settings.receive_window, path, now),
            next_packet: PacketNumber::FIRST,
            outgoing: Envelope::new(settings, settings.local, peer),
            incoming: Envelope::new(settings, peer, settings.local),
            replay: ReplayWindow::default(),
            newest_received: PacketNumber::default(),
            inbox: Inbox::new(settings.receive_window, settings.suite, now),
            fragments: Fragments::default(),
            assembly: None,
            joiner: Joiner::default(),
            echo: None,
            is_probed: false,
            bulk_period: 0,
            recent_bytes: 0,
            counts: Counts::default(),
        }
    }

    /// Says how large a datagram this host would send to the peer whole. A smaller size holds at
    /// once, and a larger one once a trial has got through.
    pub fn set_largest_datagram(&mut self, size: usize) {
        self.recovery.path.set_ceiling(size);
        self.follow_path();
    }

    #[inline]
    fn follow_path(&mut self) {
        if self.recovery.path.size() != self.datagram_size {
            self.resize(self.recovery.path.size());
        }
    }

    #[cold]
    fn resize(&mut self, datagram_size: usize) {
        self.recovery.rescale(self.datagram_size, datagram_size);
        self.datagram_size = datagram_size;
        self.batch_limit = batch_limit(datagram_size);
        self.backlog_limit = BACKLOG_BYTES / self.chunk_capacity();
        self.record_weight = MAX_BATCH_BYTES / self.chunk_capacity() + 1;
        self.outbox.set_chunk_capacity(self.chunk_capacity());
        self.pool = Buffers::new(self.chunk_capacity());
    }

    /// It changes with the path, but is never under 1138.
    #[inline]
    pub fn chunk_capacity(&self) -> usize {
        chunk_capacity(self.datagram_size)
    }

    /// Whether the peer has been heard from, and is still sent to.
    #[inline]
    pub fn is_established(&self) -> bool {
        self.newest_received >= PacketNumber::FIRST && !self.outbox.is_abandoned()
    }

    /// Whether a record is ready, or a whole batch of chunks besides the open one.
    #[inline]
    pub fn has_full_batch(&self) -> bool {
        self.unsent_chunks() > self.batch_limit || self.outbox.has_unsent_record()
    }

    /// Whether the writer may go on without waiting. Writing succeeds either way.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.backlog() < self.backlog_limit
    }

    /// Whether the backlog is under twice its limit.
    pub fn has_reserve(&self) -> bool {
        self.backlog() < 2 * self.backlog_limit
    }

    #[inline]
    fn backlog(&self) -> usize {
        self.outbox.backlog(self.record_weight)
    }

    /// The most that [`Self::write_record`] may add, if a record suits the next of `len` bytes.
    #[inline]
    pub fn record_room(&self, len: usize) -> Option<usize> {
        if len < LEAST_RECORD || !self.outgoing.can_seal_records() || self.outbox.is_abandoned() {
            return None;
        }
        let piece_len = record::piece_len(self.datagram_size);
        let pieces = self.batch_limit.min(self.recovery.record_limit());
        let room = record::capacity(pieces, piece_len).saturating_sub(self.outbox.open_len());
        let is_full = pieces == self.batch_limit && len >= room;
        let pays = self.datagram_size >= BASE_DATAGRAM
            && len.min(room) >= LEAST_RECORD.max(2 * piece_len)
            && (is_full || self.outbox.records() < MAX_SHORT_RECORDS);
        pays.then_some(room)
    }

    /// Writes what `write_head` appends, and then `bulk`. Together they are whole frames, and no
    /// more than [`Self::record_room`] has just allowed.
    pub fn write_record(&mut self, write_head: impl FnOnce(&mut Vec<u8>), bulk: Bulk<'_>) {
        write_head(self.chunk(0));
        let piece_len = record::piece_len(self.datagram_size);
        self.outbox.seal_record(bulk, piece_len, &mut self.outgoing, &mut self.pool);
    }

    /// The open chunk if it has `at_least` bytes free, else a new one. The caller appends whole
    /// frames and never grows it past what [`Self::chunk_capacity`] is or once was. No frame may
    /// begin with 0xfe or 0xff, which mark the pieces of records.
    #[inline]
    pub fn chunk(&mut self, at_least: usize) -> &mut Vec<u8> {
        self.outbox.chunk(at_least, &mut self.pool)
    }

    /// The open chunk, if it holds something already and has `at_least` bytes free. Appending to it
    /// changes no count of chunks.
    #[inline(always)]
    pub fn begun_chunk(&mut self, at_least: usize) -> Option<&mut Vec<u8>> {
        self.outbox.begun_chunk(at_least)
    }

    /// Chunks that have never been sent, the open one included.
    #[inline]
    pub fn unsent_chunks(&self) -> usize {
        self.outbox.unsent()
    }

    /// Chunks that are queued or in flight.
    #[inline]
    pub fn unacknowledged_chunks(&self) -> usize {
        self.outbox.undelivered()
    }

    /// Lets the open chunk go as soon as the windows allow, instead of staying back to fill.
    #[inline]
    pub fn push(&mut self) {
        self.outbox.push();
    }

    /// Keeps back, or lets go again, the chunks that have not been sent yet.
    pub fn set_corked(&mut self, is_corked: bool) {
        self.outbox.set_corked(is_corked);
    }

    /// Authenticates a [unit](first_unit), and delivers each chunk or record that is now in order.
    /// If `deliver` gives false, that one and the later ones wait for [`Stream::resume`].
    ///
    /// A packet is decrypted in place, and a record into `scratch`, which must hold a batch.
    pub fn receive(
        &mut self,
        now: Instant,
        unit: &mut [u8],
        scratch: &mut [u8],
        mut deliver: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), Rejected> {
        let (run, datagram) = BareRun::split(unit);
        if let Some(run) = run {
            if run.cookie() != self.incoming.cookie() {
                return Err(Rejected::WrongKey);
            } else if datagram.is_empty() {
                Assembly::add(&mut self.assembly, now, run);
                return Err(Rejected::Unproven);
            }
        }
        let size = datagram.len();
        let (packet, body) = self.incoming.open(datagram)?;
        if !self.replay.admit(packet) {
            return Err(Rejected::Replayed);
        }
        let body = Body::parse(body)?;
        let peer_next_chunk = self.check_ack(&body.ack)?;
        let number = match body.payload {
            Content::Chunk(number, _) | Content::Fragment(number, ..) => {
                number.expand(self.inbox.next_chunk()).ok_or(Rejected::Malformed)?
            }
            _ => ChunkNumber::default(),
        };

        let now = self.advance_to(now);
        self.liveness.on_heard(now);
        self.count_received(1, size);
        self.outgoing.agree(body.ack.suite);
        self.incoming.agree(body.ack.suite);
        if let Content::Echo(size) = body.payload {
            self.recovery.path.on_echo(size as usize);
        }
        if packet > self.newest_received {
            self.newest_received = packet;
            self.recovery.on_ack(now, &body.ack, peer_next_chunk, self.next_packet);
            self.outbox.release_before(peer_next_chunk, &mut self.pool);
        }
        self.follow_path();
        if body.wants_ack || matches!(body.payload, Content::Chunk(..) | Content::Fragment(..)) {
            self.inbox.note_packet(now, packet, body.wants_ack);
        }
        match body.payload {
            Content::Chunk(_, bytes) if run.is_some() || self.assembly.is_some() => {
                self.accept_after_pieces(run, number, bytes, scratch, &mut deliver);
            }
            Content::Chunk(_, bytes) => self.accept(number, bytes, scratch, &mut deliver),
            Content::Fragment(_, fragment, bytes) => {
                if let Some(chunk) = self.fragments.add(number, fragment, bytes) {
                    self.accept(number, &chunk, scratch, &mut deliver);
                }
            }
            Content::Trial => self.echo = Some(size as u32),
            Content::Nothing => self.is_probed |= body.wants_ack,
            Content::Echo(_) => {}
        }
        self.assembly.take_if(|assembly| assembly.has_expired(now));
        self.fragments.forget_before(self.inbox.next_chunk());
        if self.outbox.is_abandoned() {
            self.acknowledge_now();
            self.pool.clear();
        }
        self.pool.trim(now);
        Ok(())
    }

    #[inline]
    fn count_received(&mut self, datagrams: usize, bytes: usize) {
        self.counts.received += datagrams as u64;
        self.recent_bytes = self.recent_bytes.saturating_add(bytes);
    }

    #[inline]
    fn accept(
        &mut self,
        number: ChunkNumber,
        bytes: &[u8],
        scratch: &mut [u8],
        deliver: &mut impl FnMut(&[u8]) -> bool,
    ) {
        self.inbox.note_chunk(self.now, number);
        self.inbox.accept(number, bytes, &mut self.pool, |number, chunk| {
            self.joiner.pass((number, chunk), &mut self.incoming, scratch, deliver)
        });
    }

    /// Accepts a chunk that may complete the bare pieces which came with it, or earlier.
    #[inline(never)]
    fn accept_after_pieces(
        &mut self,
        run: Option<BareRun<'_>>,
        number: ChunkNumber,
        bytes: &[u8],
        scratch: &mut [u8],
        deliver: &mut impl FnMut(&[u8]) -> bool,
    ) {
        let mut assembly = None;
        let whole = run.filter(|run| run.is_completed_by(number)).or_else(|| {
            run.inspect(|&run| Assembly::add(&mut self.assembly, self.now, run));
            assembly = self.assembly.take_if(|it| it.run().is_completed_by(number));
            assembly.as_deref().map(Assembly::run)
        });
        if let Some((run, last_piece)) = whole.zip(record::last_piece(bytes)) {
            let first = run.first_chunk();
            let Some(record) = run.open(&mut self.incoming, last_piece, scratch) else {
                self.counts.forged += run.len() as u64;
                return self.accept(number, bytes, scratch, deliver);
            };
            self.count_received(run.len(), run.bytes.len());
            if self.inbox.is_next(first) && deliver(record) {
                self.inbox.note_chunk(self.now, first);
                self.inbox.skip(run.len() + 1);
                return self.resume(scratch, deliver);
            }
            for (nth, piece) in run.chunks().enumerate() {
                self.accept(first + nth, piece, scratch, deliver);
            }
        }
        self.accept(number, bytes, scratch, deliver);
    }

    /// Whether the next chunk in order was refused.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.inbox.is_paused()
    }

    /// Offers a refused chunk again. The sender does not ask whether it may go on, so send it one.
    pub fn resume(&mut self, scratch: &mut [u8], mut deliver: impl FnMut(&[u8]) -> bool) {
        self.inbox.deliver_held(&mut self.pool, |number, chunk| {
            self.joiner.pass((number, chunk), &mut self.incoming, scratch, &mut deliver)
        });
    }

    /// Refuses an acknowledgement of what was never sent, and expands its chunk number.
    #[inline]
    fn check_ack(&self, ack: &Ack) -> Result<ChunkNumber, Rejected> {
        ack.next_chunk
            .expand(self.outbox.first_undelivered())
            .filter(|&next_chunk| next_chunk <= self.outbox.first_unsent())
            .filter(|_| ack.report.is_none_or(|report| report.newest_packet < self.next_packet))
            .ok_or(Rejected::Malformed)
    }

    /// Handles expired timers and writes the next batch. Call it until it gives `None`.
    ///
    /// `out` must hold the largest datagram twice; with less than [`MAX_BATCH_BYTES`], batches are smaller.
    pub fn transmit(&mut self, now: Instant, out: &mut [u8]) -> Option<Transmit> {
        let transmit = self.write_next(now, out)?;
        self.counts.sent += transmit.len.div_ceil(transmit.segment_size) as u64;
        Some(transmit)
    }

    /// What the last [`Self::transmit`] into `out` wrote. A bare record does not lie there.
    #[inline]
    pub fn datagrams<'a>(&'a self, transmit: Transmit, out: &'a [u8]) -> &'a [u8] {
        &transmit.record.map_or(out, |last| self.outbox.record_of(last).bytes())[..transmit.len]
    }

    #[inline]
    fn write_next(&mut self, now: Instant, out: &mut [u8]) -> Option<Transmit> {
        let now = self.advance_to(now);
        if let Some(size) = self.echo.take() {
            return Some(self.write_dataless(Content::Echo(size), false, 0, out));
        }
        if let Some(size) = self.recovery.path.take_trial(self.next_packet) {
            return Some(self.write_dataless(Content::Trial, false, size, out));
        }
        self.recovery.expire(now, self.next_packet);
        self.follow_path();
        let limit = match out.len() {
            MAX_BATCH_BYTES.. => self.batch_limit,
            len => self.batch_limit.min(len / self.datagram_size),
        };
        assert!(limit > 0, "the buffer must hold a datagram");
        let batch = self.recovery.next_batch(now, limit, &mut self.outbox, &mut self.next_packet);
        if let Some(batch) = batch {
            let last = self.recovery.contents(batch).next_back().copied();
            return Some(match last {
                Some(last) if batch.is_bare => self.finish_record(last, batch.wants_ack),
                None => self.write_dataless(Content::Nothing, true, 0, out),
                Some(sent) if sent.datagrams > 1 => self.write_fragments(sent, out),
                Some(_) => self.write_batch(batch, out),
            });
        }
        let is_heartbeat = self.liveness.take_heartbeat(now);
        if is_heartbeat || self.inbox.deadline().is_some_and(|ack_at| ack_at <= now) {
            return Some(self.write_dataless(Content::Nothing, is_heartbeat, 0, out));
        }
        self.pool.trim(now);
        None
    }

    fn write_batch(&mut self, batch: Burst, out: &mut [u8]) -> Transmit {
        let ack = self.inbox.ack(self.now);
        let lengths = self.recovery.contents(batch).map(|sent| self.outbox.bytes(sent.chunk).len());
        let longest = OVERHEAD + ack.bitmap_len() + lengths.max().unwrap_or(0);
        let segment_size = longest.min(self.datagram_size);

        let (mut len, mut has_reported) = (0, false);
        for (index, sent) in self.recovery.contents(batch).enumerate() {
            let is_last = index + 1 == batch.len;
            let payload = Content::Chunk(sent.chunk.truncate(), self.outbox.bytes(sent.chunk));
            let mut body = Body { ack, wants_ack: batch.wants_ack && is_last, payload };
            if body.datagram_len() > segment_size {
                body.ack.report = None;
            }
            has_reported |= body.ack.report.is_some();
            let size = if is_last { body.datagram_len() } else { segment_size };
            self.outgoing.seal(sent.packet, &mut out[len..len + size], |bytes| body.write(bytes));
            len += size;
        }
        if has_reported {
            self.inbox.on_report_sent();
        }
        Transmit { len, segment_size: segment_size.min(len), has_data: true, record: None }
    }

    /// Builds the packet with a record's last piece, after its bare ones.
    fn finish_record(&mut self, last: Sent, wants_ack: bool) -> Transmit {
        let (record, piece) = self.outbox.record_ending(last.chunk);
        let payload = Content::Chunk(last.chunk.truncate(), piece);
        let mut body = Body { ack: self.inbox.ack(self.now), wants_ack, payload };
        if body.datagram_len() > record.stride {
            body.ack.report = None;
        }
        let (start, segment_size) = (record.bare_len(), record.stride);
        let len = start + body.datagram_len();
        self.outgoing.seal(last.packet, &mut record.bytes_mut()[start..len], |it| body.write(it));
        if body.ack.report.is_some() {
            self.inbox.on_report_sent();
        }
        Transmit { len, segment_size, has_data: true, record: Some(last.chunk) }
    }

    #[cold]
    fn write_fragments(&mut self, sent: Sent, out: &mut [u8]) -> Transmit {
        let (ack, count) = (Ack { report: None, ..self.inbox.ack(self.now) }, sent.datagrams);
        let size = usize::from(sent.size);
        let pieces = self.outbox.bytes(sent.chunk).chunks(size - FRAGMENT_OVERHEAD);
        for ((index, piece), datagram) in (0..).zip(pieces).zip(out.chunks_mut(size)) {
            let following = count - 1 - index;
            let payload =
                Content::Fragment(sent.chunk.truncate(), Fragment { index, count }, piece);
            let body = Body { ack, wants_ack: following == 0, payload };
            let packet = PacketNumber(sent.packet.0 - u64::from(following));
            self.outgoing.seal(packet, datagram, |bytes| body.write(bytes));
        }
        Transmit {
            len: usize::from(count) * size,
            segment_size: size,
            has_data: true,
            record: None,
        }
    }

    /// Writes an acknowledgement, padded to `least_len`.
    fn write_dataless(
        &mut self,
        payload: Content<'_>,
        wants_ack: bool,
        least_len: usize,
        out: &mut [u8],
    ) -> Transmit {
        let mut ack = self.inbox.ack(self.now);
        // A peer that probes may have missed acknowledgements for their size. Cutting the bitmap
        // short only makes it send some chunks again.
        let is_probed = wants_ack | std::mem::take(&mut self.is_probed);
        let room = if is_probed { LEAST_DATAGRAM } else { self.datagram_size } - OVERHEAD;
        if let Some(Report { bitmap, .. }) = &mut ack.report {
            *bitmap = &bitmap[..bitmap.len().min(room / size_of::<BitmapWord>())];
        }
        let body = Body { ack, wants_ack, payload };
        let len = body.datagram_len().max(least_len);
        self.outgoing.seal(self.next_packet.take(), &mut out[..len], |bytes| body.write(bytes));
        // A trial may well be lost, so it does not pay what is owed.
        if !matches!(payload, Content::Trial) {
            self.inbox.on_report_sent();
        }
        self.counts.bare_acks += 1;
        Transmit { len, segment_size: len, has_data: false, record: None }
    }

    #[inline]
    fn advance_to(&mut self, now: Instant) -> Instant {
        self.now = self.now.max(now);
        self.now
    }

    /// When [`Self::transmit`] or [`Self::is_timed_out`] next has news. It may be past.
    pub fn deadline(&self) -> Option<Instant> {
        if self.recovery.allowance(&self.outbox, self.batch_limit) > 0
            || self.recovery.path.has_trial_due()
            || self.echo.is_some()
        {
            return Some(self.now);
        }
        let timers = earliest(self.recovery.deadline(), self.inbox.deadline());
        earliest(timers, earliest(self.liveness.deadline(self.now), self.pool.deadline()))
    }

    /// Makes any acknowledgement that is owed due at once.
    pub fn acknowledge_now(&mut self) {
        if self.inbox.deadline().is_some() {
            self.inbox.acknowledge_by(self.now);
        }
    }

    /// Whether the peer has been silent for the time-out, although [`Self::transmit`] was being
    /// called and sent it heartbeats.
    pub fn is_timed_out(&self, now: Instant) -> bool {
        self.liveness.is_timed_out(now)
    }

    /// Whether the peer answers, but has got no data for the time-out although it was sent some.
    pub fn is_stalled(&self) -> bool {
        self.recovery.is_stalled(self.liveness.timeout())
    }

    /// Turns our heartbeats and the time-out on or off. The peer's are answered regardless.
    pub fn set_watching(&mut self, watching: bool) {
        self.liveness.set_watching(watching && !self.outbox.is_abandoned());
    }

    /// Starts the time-out afresh, for a peer that is known to live by other means.
    pub fn excuse_silence(&mut self, now: Instant) {
        self.liveness.on_heard(now);
    }

    /// Frees all queued data, discards later writes and stops the timers. What arrives is still
    /// delivered once, and acknowledged without delay.
    pub fn abandon_sending(&mut self) {
        self.outbox.abandon();
        self.recovery.abandon();
        self.assembly = None;
        self.pool.clear();
        self.set_watching(false);
        self.acknowledge_now();
    }

    #[inline]
    pub fn delivery(&self) -> Delivery {
        Delivery {
            is_established: self.is_established(),
            sent: self.outbox.first_unsent().0,
            delivered: self.delivered_chunks(),
            retransmitted: self.retransmissions(),
        }
    }

    /// How many chunks the peer is known to have delivered.
    pub fn delivered_chunks(&self) -> u64 {
        self.outbox.first_undelivered().0
    }

    /// How many [`Stream::delivered_chunks`] there will be once all that is written has arrived.
    pub fn written_chunks(&self) -> u64 {
        self.delivered_chunks() + self.unacknowledged_chunks() as u64
    }

    /// How many chunks were sent again, as repairs or as probes.
    pub fn retransmissions(&self) -> u64 {
        self.recovery.retransmissions()
    }

    /// Adds this stream's counts.
    pub fn count_into(&self, statistics: &mut Statistics) {
        statistics.sent += self.counts.sent;
        statistics.retransmitted += self.retransmissions();
        statistics.acknowledgements += self.counts.bare_acks;
        statistics.received += self.counts.received;
        statistics.malformed += self.joiner.malformed;
        statistics.wrong_key += self.counts.forged;
    }
}
