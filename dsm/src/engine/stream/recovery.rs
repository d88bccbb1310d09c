//! Chooses which chunks go next, and finds out which were lost.
//!
//! A sent chunk that the peer is not known to hold is either in `in_flight` or in `lost`, once.
//! A packet is lost when the peer reports one sent enough packets or time later, but not it. If the
//! peer says nothing, the last chunk goes again as a probe. A probe is not taken for congestion,
//! since the peer may only be busy. Every other probe is empty instead: if that
//! one is answered, the chunk was lost and the peer is there, which is how a black hole shows.
//!
//! A [record](super::record) goes bare only on a link that has lost nothing for a while, since one
//! loss then costs the whole record.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::congestion::Congestion;
use super::inbox::{ACK_DELAY, MAX_WINDOW, REORDERING_PACKETS, reorder_span};
use super::number::{ChunkNumber, PacketNumber};
use super::outbox::Outbox;
use super::path::{Path, weight};
use super::record::Record;
use super::round_trip::RoundTrip;
use super::wire::{Ack, BASE_DATAGRAM, FRAGMENT_OVERHEAD, OVERHEAD, Report};

/// The threshold on a path that has been seen to reorder: whole batches may swap.
const WIDE_REORDERING_PACKETS: u64 = 128;
/// The wide threshold lapses after this many losses with no further reordering.
const WIDE_REORDERING_LOSSES: u8 = 16;
const LEAST_REORDERING_TIME: Duration = Duration::from_micros(10);
const MAX_PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// Most of a batch, so that each batch of a bulk transfer draws one acknowledgement.
const CHUNKS_PER_ACK: usize = 32;
/// While nothing is lost, acknowledgements only free room, and each costs both ends a system call.
const BARE_PIECES_PER_ACK: usize = 128;
/// What the peer is assumed to hold until it says. Stock Linux holds 92 datagrams.
const FIRST_PEER_WINDOW: usize = 64;
/// Well above the losses that finding the narrowest path takes.
const STALL_LOSSES: u32 = 32;
/// How many chunks go in packets after a loss. The records that the next loss wastes are then
/// under 1% of the traffic.
pub(super) const CAUTIOUS_CHUNKS: usize = 1 << 14;

#[derive(Clone, Copy)]
pub(super) struct Sent {
    /// If the chunk went in fragments, the last of their consecutive packets.
    pub packet: PacketNumber,
    pub chunk: ChunkNumber,
    at: Instant,
    /// More than one if the chunk went in fragments.
    pub datagrams: u8,
    /// Of each datagram, without padding.
    pub size: u16,
    was_declared_lost: bool,
}

/// The chunks that one call of [`Recovery::next_batch`] put in flight. One that goes in fragments
/// has a batch to itself, as has a bare record, and an empty probe has none.
#[derive(Clone, Copy)]
pub(super) struct Burst {
    pub len: usize,
    pub wants_ack: bool,
    pub is_bare: bool,
}

pub(super) struct Recovery {
    /// In order of packet number.
    in_flight: VecDeque<Sent>,
    datagrams_in_flight: usize,
    lost: VecDeque<ChunkNumber>,
    /// What the latest probes replaced. If the probe time-out is too short, only this can be timed.
    probed: Option<Sent>,
    peer: PeerState,
    round_trip: RoundTrip,
    congestion: Congestion,
    pub path: Path,
    /// How much of the peer's window a full datagram takes, as a power of two.
    weight_log: u32,
    /// Chunks in flight since the last one that asked for a prompt acknowledgement.
    unprompted: usize,
    wide_reordering_losses_left: u8,
    cautious_chunks_left: usize,
    probes_unanswered: u32,
    probe_at: Option<Instant>,
    loss_at: Option<Instant>,
    retransmissions: u64,
    stall: Option<Stall>,
}

/// The losses of the chunk that the peer needs next.
struct Stall {
    chunk: ChunkNumber,
    losses: u32,
    first: Instant,
    last: Instant,
}

/// What the peer's latest acknowledgement said.
#[derive(Default)]
struct PeerState {
    window: usize,
    next_chunk: ChunkNumber,
    /// Whether the fields below are as recent as those above.
    is_fully_reported: bool,
    newest_packet: PacketNumber,
    bitmap_start: ChunkNumber,
    bitmap: Vec<u8>,
}

impl PeerState {
    #[inline]
    fn has(&self, chunk: ChunkNumber) -> bool {
        chunk < self.next_chunk || {
            let bit = chunk - self.bitmap_start;
            self.bitmap.get(bit / 8).is_some_and(|byte| byte & (1 << (bit % 8)) != 0)
        }
    }
}

impl Recovery {
    pub fn new(own_window: usize, path: Path, now: Instant) -> Self {
        let window = own_window.clamp(1, FIRST_PEER_WINDOW);
        Self {
            in_flight: VecDeque::new(),
            datagrams_in_flight: 0,
            lost: VecDeque::new(),
            probed: None,
            peer: PeerState { window, ..PeerState::default() },
            round_trip: RoundTrip::new(),
            congestion: Congestion::new(now),
            weight_log: weight(path.size()).ilog2(),
            path,
            unprompted: 0,
            wide_reordering_losses_left: 0,
            cautious_chunks_left: 0,
            probes_unanswered: 0,
            probe_at: None,
            loss_at: None,
            retransmissions: 0,
            stall: None,
        }
    }

    /// Datagrams have changed from one size to another.
    pub fn rescale(&mut self, from: usize, to: usize) {
        self.congestion.rescale(from, to);
        self.weight_log = weight(to).ilog2();
    }

    /// Declares lost what has run out of time. Precedes [`Self::next_batch`].
    #[inline]
    pub fn expire(&mut self, now: Instant, next_packet: PacketNumber) {
        if self.loss_at.is_some_and(|loss_at| loss_at <= now) {
            self.settle(now, next_packet);
        }
    }

    /// Puts up to `limit` chunks in flight, lost ones first, as the windows and timers allow.
    pub fn next_batch(
        &mut self,
        now: Instant,
        limit: usize,
        outbox: &mut Outbox,
        next_packet: &mut PacketNumber,
    ) -> Option<Burst> {
        let allowance = self.allowance(outbox, limit);
        if allowance == 0 {
            if self.waiting(outbox) > 0 && self.congestion.window() < self.peer_window() {
                self.congestion.on_limited(*next_packet);
            }
            let is_probe_due = self.probe_at.is_some_and(|probe_at| probe_at <= now);
            return if is_probe_due { self.probe(now, outbox, next_packet) } else { None };
        }

        let mut batch = match self.bare_record(outbox).map(|record| record.stride) {
            Some(stride) => self.launch_record(now, (allowance, stride), outbox, next_packet),
            None => self.launch_chunks(now, allowance, outbox, next_packet),
        };
        if batch.len > 1 || outbox.unsent() > 1 {
            self.path.on_bulk(now);
        }
        self.unprompted += batch.len;
        let chunks_per_ack = match batch.is_bare {
            true => BARE_PIECES_PER_ACK.min(self.peer.window / 4),
            false => CHUNKS_PER_ACK,
        };
        let chunks_per_ack = (chunks_per_ack >> self.weight_log).min(self.burst());
        batch.wants_ack |= self.unprompted >= chunks_per_ack;
        if batch.wants_ack {
            self.unprompted = 0;
        }
        self.restart_probe_timer(now);
        Some(batch)
    }

    #[inline]
    fn launch_chunks(
        &mut self,
        now: Instant,
        allowance: usize,
        outbox: &mut Outbox,
        next_packet: &mut PacketNumber,
    ) -> Burst {
        let mut batch = Burst { len: 0, wants_ack: !self.lost.is_empty(), is_bare: false };
        while batch.len < allowance && self.waiting(outbox) > 0 {
            let next = self.lost.front().copied().unwrap_or(outbox.first_unsent());
            let fits = OVERHEAD + outbox.bytes(next).len() <= self.path.size();
            if batch.len > 0 && (!fits || self.bare_record(outbox).is_some()) {
                break;
            }
            let resent = self.lost.pop_front();
            let chunk = resent.unwrap_or_else(|| outbox.send_next());
            self.launch(now, chunk, resent.is_some(), outbox, next_packet);
            self.retransmissions += u64::from(resent.is_some());
            self.forget_late_arrivals();
            batch.len += 1;
            if !fits {
                batch.wants_ack = true;
                self.path.on_bulk(now);
                break;
            }
        }
        self.cautious_chunks_left = self.cautious_chunks_left.saturating_sub(batch.len);
        batch
    }

    /// Bare pieces take packet numbers too, which no datagram shows, so their loss is found and
    /// paid for like any other.
    fn launch_record(
        &mut self,
        at: Instant,
        (len, stride): (usize, usize),
        outbox: &mut Outbox,
        next_packet: &mut PacketNumber,
    ) -> Burst {
        self.in_flight.extend((0..len).map(|_| Sent {
            packet: next_packet.take(),
            chunk: outbox.send_next(),
            at,
            datagrams: 1,
            size: stride as u16,
            was_declared_lost: false,
        }));
        self.datagrams_in_flight += len;
        Burst { len, wants_ack: false, is_bare: true }
    }

    /// The most pieces that a record could have now, and go bare.
    #[inline]
    pub fn record_limit(&self) -> usize {
        if self.cautious_chunks_left > 0 { 0 } else { self.burst() }
    }

    /// The record that is to go next, bare.
    #[inline]
    fn bare_record<'a>(&self, outbox: &'a Outbox) -> Option<&'a Record> {
        outbox.next_record().filter(|record| {
            self.lost.is_empty()
                && record.span.len() <= self.record_limit()
                && record.stride <= self.path.size()
        })
    }

    #[inline]
    fn launch(
        &mut self,
        at: Instant,
        chunk: ChunkNumber,
        was_declared_lost: bool,
        outbox: &Outbox,
        next_packet: &mut PacketNumber,
    ) {
        let (datagrams, size) = match outbox.bytes(chunk).len() {
            len if OVERHEAD + len <= self.path.size() => (1, (OVERHEAD + len) as u16),
            len => {
                let size = self.path.size().min(BASE_DATAGRAM);
                (len.div_ceil(size - FRAGMENT_OVERHEAD) as u8, size as u16)
            }
        };
        next_packet.0 += u64::from(datagrams - 1);
        let packet = next_packet.take();
        self.in_flight.push_back(Sent { packet, chunk, at, datagrams, size, was_declared_lost });
        self.datagrams_in_flight += usize::from(datagrams);
    }

    pub fn contents(&self, batch: Burst) -> impl DoubleEndedIterator<Item = &Sent> {
        self.in_flight.range(self.in_flight.len() - batch.len..)
    }

    /// How many chunks may go now. New ones wait for room for a whole batch, which costs one
    /// system call like a single chunk does.
    #[inline]
    pub fn allowance(&self, outbox: &Outbox, limit: usize) -> usize {
        let waiting = self.waiting(outbox);
        if waiting == 0 {
            return 0;
        }
        let room = self.window().saturating_sub(self.datagrams_in_flight);
        if let Some(pieces) = self.bare_record(outbox).map(|record| record.span.len()) {
            return if pieces <= waiting.min(room) { pieces } else { 0 };
        }
        let wanted = waiting.min(limit);
        let should_wait = self.lost.is_empty() && room < wanted.min(self.burst());
        if should_wait { 0 } else { wanted.min(room) }
    }

    #[inline]
    fn waiting(&self, outbox: &Outbox) -> usize {
        self.lost.len() + outbox.sendable(reorder_span(self.peer.window))
    }

    #[inline]
    fn window(&self) -> usize {
        self.congestion.window().min(self.peer_window())
    }

    /// In datagrams of the present size.
    #[inline]
    fn peer_window(&self) -> usize {
        (self.peer.window >> self.weight_log).max(1)
    }

    /// How much of the window is worth waiting for. A standing queue keeps the path busy anyway,
    /// and a long burst into it would take more than its share of the losses.
    #[inline]
    fn burst(&self) -> usize {
        let is_congested =
            self.congestion.has_queue() && self.congestion.window() < self.peer_window();
        self.window().div_ceil(if is_congested { 8 } else { 2 })
    }

    fn probe(
        &mut self,
        now: Instant,
        outbox: &Outbox,
        next_packet: &mut PacketNumber,
    ) -> Option<Burst> {
        // Needless copies of delivered chunks, whose bytes are gone, may follow the last real one.
        let at = self.in_flight.iter().rposition(|sent| sent.chunk >= self.peer.next_chunk)?;
        let last = self.in_flight[at];
        // A small chunk is seldom lost for its size, so it gets more tries first.
        let is_suspect = usize::from(last.size) > BASE_DATAGRAM || self.probes_unanswered > 1;
        let is_empty = self.probes_unanswered % 2 == 1 && is_suspect;
        if !is_empty {
            let replaced = self.in_flight.drain(at..).map(|sent| usize::from(sent.datagrams));
            self.datagrams_in_flight -= replaced.sum::<usize>();
            if self.probed.is_none_or(|probed| probed.chunk != last.chunk) {
                self.probed = Some(last);
            }
            self.launch(now, last.chunk, false, outbox, next_packet);
            self.retransmissions += 1;
        }
        self.probes_unanswered = self.probes_unanswered.saturating_add(1);
        self.unprompted = 0;
        self.restart_probe_timer(now);
        Some(Burst { len: usize::from(!is_empty), wants_ack: true, is_bare: false })
    }

    fn restart_probe_timer(&mut self, now: Instant) {
        self.probe_at = (!self.in_flight.is_empty()).then(|| {
            let ack_delay = if self.unprompted == 0 { Duration::ZERO } else { ACK_DELAY };
            let first = self.round_trip.upper_bound() + ack_delay;
            let backed_off = first * (1 << self.probes_unanswered.min(16));
            now + backed_off.min(MAX_PROBE_INTERVAL).max(first)
        });
    }

    /// Takes in an acknowledgement that covers only what was sent. `next_chunk` is its own,
    /// expanded.
    #[inline]
    pub fn on_ack(
        &mut self,
        now: Instant,
        ack: &Ack,
        next_chunk: ChunkNumber,
        next_packet: PacketNumber,
    ) {
        self.peer.window = usize::from(ack.window).min(MAX_WINDOW);
        let mut has_news = next_chunk > self.peer.next_chunk;
        self.peer.next_chunk = self.peer.next_chunk.max(next_chunk);
        self.peer.is_fully_reported = ack.report.is_some();
        if let Some(report) = &ack.report {
            if report.newest_packet > self.peer.newest_packet {
                self.peer.newest_packet = report.newest_packet;
                self.measure_round_trip(now, report);
                self.path.on_reported(now, report.newest_packet);
                has_news = true;
            }
            self.peer.bitmap_start = ChunkNumber(next_chunk.0 / 64 * 64);
            self.peer.bitmap.clear();
            self.peer.bitmap.extend(report.bitmap.iter().flatten());
        }
        if has_news {
            self.probes_unanswered = 0;
            self.settle(now, next_packet);
            self.restart_probe_timer(now);
        } else if ack.bitmap_len() > 0 {
            self.settle(now, next_packet);
        }
    }

    fn measure_round_trip(&mut self, now: Instant, report: &Report) {
        let candidates = self.in_flight.iter().take_while(|s| s.packet <= report.newest_packet);
        let timed = candidates.chain(&self.probed).find(|s| s.packet == report.newest_packet);
        if let (Some(sent), Some(delay)) = (timed, report.delay()) {
            let elapsed = now - sent.at;
            let net = elapsed.saturating_sub(delay);
            self.round_trip.record(net);
            self.congestion.on_round_trip(now, elapsed, net);
        }
    }

    /// Takes out of flight what has arrived and what is lost. It passes over only the few packets
    /// inside the reordering threshold, so each packet costs constant time.
    fn settle(&mut self, now: Instant, next_packet: PacketNumber) {
        self.loss_at = None;
        let mut undecided = 0;
        while let Some(&sent) = self.in_flight.get(undecided) {
            let is_overtaken = sent.packet <= self.peer.newest_packet;
            if self.peer.has(sent.chunk) {
                // The copy has not arrived, so the original must have.
                if sent.was_declared_lost && !is_overtaken && self.peer.is_fully_reported {
                    self.wide_reordering_losses_left = WIDE_REORDERING_LOSSES;
                }
                self.congestion.on_acknowledged(sent.packet);
                self.path.on_acknowledged(sent.size.into());
            } else if !is_overtaken {
                break;
            } else if let Some(loss_at) = self.benefit_of_doubt(&sent).filter(|&at| at > now) {
                self.loss_at.get_or_insert(loss_at);
                undecided += 1;
                continue;
            } else {
                self.lost.push_back(sent.chunk);
                self.cautious_chunks_left = CAUTIOUS_CHUNKS;
                self.note_stall(now, sent.chunk);
                self.congestion.on_lost(sent.packet, next_packet, self.peer_window());
                self.path.on_lost(sent.packet, sent.size.into(), next_packet);
                self.wide_reordering_losses_left =
                    self.wide_reordering_losses_left.saturating_sub(1);
            }
            match undecided {
                0 => self.in_flight.pop_front(),
                _ => self.in_flight.remove(undecided),
            };
            self.datagrams_in_flight -= usize::from(sent.datagrams);
        }
        self.forget_late_arrivals();
        self.unprompted = self.unprompted.min(self.in_flight.len());
        if self.in_flight.is_empty() {
            self.probe_at = None;
        }
    }

    fn note_stall(&mut self, now: Instant, chunk: ChunkNumber) {
        if chunk == self.peer.next_chunk {
            let earlier = self.stall.take().filter(|stall| stall.chunk == chunk);
            let (losses, first) = earlier.map_or((0, now), |stall| (stall.losses, stall.first));
            self.stall = Some(Stall { chunk, losses: losses.saturating_add(1), first, last: now });
        }
    }

    /// Whether the peer has kept reporting one chunk missing for `timeout`.
    pub fn is_stalled(&self, timeout: Duration) -> bool {
        self.stall.as_ref().is_some_and(|Stall { chunk, losses, first, last }| {
            *losses >= STALL_LOSSES && *last - *first >= timeout && !self.peer.has(*chunk)
        })
    }

    /// Until when an overtaken packet may be merely late.
    fn benefit_of_doubt(&self, sent: &Sent) -> Option<Instant> {
        let (packets, eighths) = match self.wide_reordering_losses_left {
            0 => (REORDERING_PACKETS, 1),
            _ => (WIDE_REORDERING_PACKETS, 8),
        };
        (self.peer.newest_packet.0 - sent.packet.0 < packets)
            .then(|| sent.at + self.round_trip.plus_eighths(eighths) + LEAST_REORDERING_TIME)
    }

    /// Ensures that the first of `lost` still needs sending.
    #[inline]
    fn forget_late_arrivals(&mut self) {
        while self.lost.front().is_some_and(|&chunk| self.peer.has(chunk)) {
            self.lost.pop_front();
            self.wide_reordering_losses_left = WIDE_REORDERING_LOSSES;
        }
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        super::earliest(self.loss_at, self.probe_at)
    }

    pub fn retransmissions(&self) -> u64 {
        self.retransmissions
    }

    pub fn abandon(&mut self) {
        (self.in_flight, self.datagrams_in_flight, self.lost) = Default::default();
        (self.probe_at, self.loss_at, self.stall) = (None, None, None);
    }
}
