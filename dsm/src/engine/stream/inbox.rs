//! Puts arriving chunks in order, and decides when they are acknowledged.
//!
//! A chunk that arrives in order is delivered straight from its datagram. A chunk that is held is
//! never dropped, so the sender may believe every report. A chunk that `deliver` refuses is held
//! too, and pauses delivery: the sender stops a few windows later.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use farside_os::cpu::copy;

use super::cipher::Suite;
use super::number::{ChunkNumber, PacketNumber};
use super::pool::Buffers;
use super::wire::{Ack, BitmapWord, Report};

/// How long an acknowledgement waits for data to ride on.
pub(super) const ACK_DELAY: Duration = Duration::from_micros(250);
/// A packet counts as lost once one that was sent this much later has arrived.
pub(super) const REORDERING_PACKETS: u64 = 3;
pub(super) const MAX_WINDOW: usize = 2048;
/// Bounds the memory held for a peer whose datagrams are far larger than usual.
const MAX_HELD_BYTES: usize = 8 << 20;

/// How far past the first missing chunk a sender may run. Held chunks have left the socket's
/// buffer, so this exceeds the window, and the pipe stays full while a loss is repaired.
pub(super) fn reorder_span(window: usize) -> usize {
    (4 * window).min(MAX_WINDOW)
}

pub(super) struct Inbox {
    window: u16,
    /// The part of the window that the peer is told of.
    offered: u16,
    suite: Suite,
    next_chunk: ChunkNumber,
    /// Slot `i` is for `next_chunk + i`. The last slot is always full.
    held: VecDeque<Option<Vec<u8>>>,
    held_bytes: usize,
    /// Mirrors `held` in the form that a [`Report`] carries.
    bitmap: Vec<BitmapWord>,
    newest_packet: PacketNumber,
    newest_arrival: Instant,
    /// Chunks still to come before the sender will count the latest gap as a loss.
    gap_countdown: u64,
    ack_at: Option<Instant>,
}

impl Inbox {
    pub fn new(window: usize, suite: Suite, now: Instant) -> Self {
        let window = window.clamp(1, MAX_WINDOW) as u16;
        Self {
            window,
            offered: window,
            suite,
            next_chunk: ChunkNumber::default(),
            held: VecDeque::new(),
            held_bytes: 0,
            bitmap: Vec::new(),
            newest_packet: PacketNumber::default(),
            newest_arrival: now,
            gap_countdown: 0,
            ack_at: None,
        }
    }

    #[inline]
    pub fn next_chunk(&self) -> ChunkNumber {
        self.next_chunk
    }

    pub fn offer(&mut self, window: usize) {
        self.offered = window.min(self.window.into()) as u16;
    }

    /// Notes a packet that the peer awaits word of, and schedules the acknowledgement.
    #[inline]
    pub fn note_packet(&mut self, now: Instant, packet: PacketNumber, is_urgent: bool) {
        if packet > self.newest_packet {
            (self.newest_packet, self.newest_arrival) = (packet, now);
        }
        if is_urgent {
            self.acknowledge_by(now);
        } else if self.ack_at.is_none() {
            self.ack_at = Some(now + ACK_DELAY);
        }
    }

    /// Hastens the acknowledgement if `chunk` shows a loss or repairs one. Precedes `accept`.
    #[inline]
    pub fn note_chunk(&mut self, now: Instant, chunk: ChunkNumber) {
        let expected = self.next_chunk + self.held.len();
        if chunk != expected || self.gap_countdown == 1 {
            self.acknowledge_by(now);
        }
        self.gap_countdown = if chunk > expected {
            REORDERING_PACKETS - 1
        } else {
            self.gap_countdown.saturating_sub(1)
        };
    }

    #[inline]
    pub fn accept(
        &mut self,
        chunk: ChunkNumber,
        bytes: &[u8],
        pool: &mut Buffers,
        mut deliver: impl FnMut(ChunkNumber, &[u8]) -> bool,
    ) {
        if self.is_next(chunk) && deliver(chunk, bytes) {
            self.advance();
            self.deliver_held(pool, deliver);
        } else if chunk >= self.next_chunk {
            self.hold(chunk, bytes, pool);
        }
    }

    /// Whether `chunk` may be delivered as it arrives.
    #[inline]
    pub fn is_next(&self, chunk: ChunkNumber) -> bool {
        chunk == self.next_chunk && !self.is_paused()
    }

    /// Passes over the next chunks, which the caller has delivered.
    pub fn skip(&mut self, count: usize) {
        if self.held.is_empty() {
            self.next_chunk = self.next_chunk + count;
            return;
        }
        for _ in 0..count {
            self.held_bytes -= self.held.front().and_then(Option::as_ref).map_or(0, Vec::len);
            self.advance();
        }
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.held.front().is_some_and(Option::is_some)
    }

    /// Delivers the held chunks that are next in order.
    #[inline]
    pub fn deliver_held(
        &mut self,
        pool: &mut Buffers,
        mut deliver: impl FnMut(ChunkNumber, &[u8]) -> bool,
    ) {
        while let Some(buffer) =
            self.held.front_mut().and_then(|it| it.take_if(|it| deliver(self.next_chunk, it)))
        {
            self.held_bytes -= buffer.len();
            pool.give(buffer);
            self.advance();
        }
    }

    fn hold(&mut self, chunk: ChunkNumber, bytes: &[u8], pool: &mut Buffers) {
        let slot = chunk - self.next_chunk;
        if slot >= reorder_span(self.window.into())
            || slot > 0 && self.held_bytes + bytes.len() > MAX_HELD_BYTES
            || matches!(self.held.get(slot), Some(Some(_)))
        {
            return;
        }
        let bit = (self.next_chunk.0 % 64) as usize + slot;
        if slot >= self.held.len() {
            self.held.resize(slot + 1, None);
            self.bitmap.resize(bit / 64 + 1, BitmapWord::default());
        }
        self.bitmap.as_flattened_mut()[bit / 8] |= 1 << (bit % 8);
        copy::append(self.held[slot].insert(pool.take()), bytes);
        self.held_bytes += bytes.len();
    }

    #[inline]
    fn advance(&mut self) {
        self.next_chunk = self.next_chunk + 1;
        self.held.pop_front();
        if self.held.is_empty() {
            self.bitmap.clear();
        } else if self.next_chunk.0.is_multiple_of(64) {
            self.bitmap.remove(0);
        }
    }

    #[inline]
    pub fn ack(&self, now: Instant) -> Ack<'_> {
        let delay = now.saturating_duration_since(self.newest_arrival);
        let report = Report {
            newest_packet: self.newest_packet,
            delay_micros: delay.as_micros().try_into().unwrap_or(u16::MAX),
            bitmap: &self.bitmap,
        };
        let next_chunk = self.next_chunk.truncate();
        Ack { window: self.offered, suite: self.suite, next_chunk, report: Some(report) }
    }

    #[inline]
    pub fn acknowledge_by(&mut self, latest: Instant) {
        self.ack_at = Some(self.ack_at.map_or(latest, |ack_at| ack_at.min(latest)));
    }

    pub fn on_report_sent(&mut self) {
        self.ack_at = None;
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.ack_at
    }

    #[cfg(test)]
    pub fn held_slots(&self) -> usize {
        self.held.len()
    }
}
