//! Holds chunks from when they are written until the peer has delivered them.
//!
//! In order: chunks already sent, closed chunks that wait their turn, and the open chunk. A pushed
//! chunk stays open until it is really sent, so writes coalesce while the window is full.
//! The pieces of a record are closed chunks too, but all save the last lie in the record.

use std::collections::VecDeque;
use std::mem;

use super::envelope::Envelope;
use super::number::ChunkNumber;
use super::pool::Buffers;
use super::record::{Bulk, Plain, Record};
use super::wire::{MAX_DATAGRAM, OVERHEAD};

pub(super) struct Outbox {
    chunk_capacity: usize,
    /// The number of `closed[0]`.
    first_undelivered: ChunkNumber,
    first_unsent: ChunkNumber,
    /// Empty for a piece that lies in a record.
    closed: VecDeque<Vec<u8>>,
    /// Those whose last piece is not yet delivered, in order.
    records: VecDeque<Record>,
    /// All the pieces that they were cut into.
    pieces: usize,
    open: Vec<u8>,
    open_is_pushed: bool,
    is_corked: bool,
    is_abandoned: bool,
}

impl Outbox {
    pub fn new(chunk_capacity: usize) -> Self {
        Self {
            chunk_capacity,
            first_undelivered: ChunkNumber::default(),
            first_unsent: ChunkNumber::default(),
            closed: VecDeque::new(),
            records: VecDeque::new(),
            pieces: 0,
            open: Vec::new(),
            open_is_pushed: false,
            is_corked: false,
            is_abandoned: false,
        }
    }

    /// Chunks that are written already keep their length.
    pub fn set_chunk_capacity(&mut self, chunk_capacity: usize) {
        self.chunk_capacity = chunk_capacity;
    }

    #[inline]
    pub fn chunk(&mut self, at_least: usize, pool: &mut Buffers) -> &mut Vec<u8> {
        if self.open.len() + at_least > self.chunk_capacity || self.open.capacity() == 0 {
            self.open_another(pool);
        }
        &mut self.open
    }

    #[inline(always)]
    pub fn begun_chunk(&mut self, at_least: usize) -> Option<&mut Vec<u8>> {
        let fits = !self.open.is_empty() && self.open.len() + at_least <= self.chunk_capacity;
        fits.then_some(&mut self.open)
    }

    #[inline(never)]
    fn open_another(&mut self, pool: &mut Buffers) {
        if self.has_open() {
            self.close();
        }
        self.open.clear();
        if self.open.capacity() == 0 {
            self.open = pool.take();
        }
    }

    #[inline]
    fn close(&mut self) {
        assert!(self.open.len() <= MAX_DATAGRAM - OVERHEAD, "a chunk grew past any capacity");
        self.closed.push_back(mem::take(&mut self.open));
        self.open_is_pushed = false;
    }

    pub fn open_len(&self) -> usize {
        self.open.len()
    }

    /// Makes a record of the open chunk, whatever its length, and `bulk`.
    pub fn seal_record(
        &mut self,
        bulk: Bulk<'_>,
        piece_len: usize,
        envelope: &mut Envelope,
        pool: &mut Buffers,
    ) {
        let (first, mut last) = (self.first_undelivered + self.closed.len(), pool.take());
        let (head, image) = (mem::take(&mut self.open), pool.take_image());
        let record = Record::seal(
            envelope,
            (first, piece_len),
            Plain { head: &head, bulk },
            image,
            &mut last,
        );
        pool.give(head);
        self.closed.extend((1..record.span.len()).map(|_| Vec::new()));
        self.closed.push_back(last);
        self.open_is_pushed = false;
        self.pieces += record.span.len();
        self.records.push_back(record);
    }

    pub fn records(&self) -> usize {
        self.records.len()
    }

    /// The memory that it holds, in chunks, if each record takes that of `record_weight`.
    #[inline]
    pub fn backlog(&self, record_weight: usize) -> usize {
        (self.undelivered() + self.records.len() * record_weight).saturating_sub(self.pieces)
    }

    #[inline]
    pub fn has_unsent_record(&self) -> bool {
        self.records.back().is_some_and(|record| record.span.last >= self.first_unsent)
    }

    /// The record that begins with the first unsent chunk.
    #[inline]
    pub fn next_record(&self) -> Option<&Record> {
        let record = self.has_unsent_record().then(|| self.record_of(self.first_unsent))?;
        (record.span.first == self.first_unsent).then_some(record)
    }

    /// The first record that does not end before `chunk`.
    pub fn record_of(&self, chunk: ChunkNumber) -> &Record {
        &self.records[self.records.partition_point(|record| record.span.last < chunk)]
    }

    /// The record that ends with `last`, and that piece.
    pub fn record_ending(&mut self, last: ChunkNumber) -> (&mut Record, &[u8]) {
        let at = self.records.partition_point(|record| record.span.last < last);
        (&mut self.records[at], &self.closed[last - self.first_undelivered])
    }

    #[inline]
    fn has_open(&self) -> bool {
        !self.open.is_empty() && !self.is_abandoned
    }

    #[inline]
    pub fn push(&mut self) {
        self.open_is_pushed = self.has_open();
    }

    #[inline]
    pub fn undelivered(&self) -> usize {
        self.closed.len() + usize::from(self.has_open())
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.undelivered() - self.sent()
    }

    /// How many new chunks may go, if the peer takes `span` beyond the last that it delivered.
    #[inline]
    pub fn sendable(&self, span: usize) -> usize {
        let released = self.closed.len() + usize::from(self.open_is_pushed);
        if self.is_corked { 0 } else { released.min(span).saturating_sub(self.sent()) }
    }

    pub fn set_corked(&mut self, is_corked: bool) {
        self.is_corked = is_corked;
    }

    #[inline]
    fn sent(&self) -> usize {
        self.first_unsent - self.first_undelivered
    }

    pub fn first_undelivered(&self) -> ChunkNumber {
        self.first_undelivered
    }

    pub fn first_unsent(&self) -> ChunkNumber {
        self.first_unsent
    }

    /// Marks the next sendable chunk as sent.
    #[inline]
    pub fn send_next(&mut self) -> ChunkNumber {
        if self.sent() == self.closed.len() {
            self.close();
        }
        let chunk = self.first_unsent;
        self.first_unsent = chunk + 1;
        chunk
    }

    /// The contents of a chunk that is not yet released.
    #[inline]
    pub fn bytes(&self, chunk: ChunkNumber) -> &[u8] {
        match self.closed.get(chunk - self.first_undelivered) {
            Some(bytes) if bytes.is_empty() => self.record_of(chunk).piece(chunk),
            Some(bytes) => bytes,
            None => &self.open,
        }
    }

    #[inline]
    pub fn release_before(&mut self, end: ChunkNumber, pool: &mut Buffers) {
        while self.first_undelivered < end
            && let Some(buffer) = self.closed.pop_front()
        {
            pool.give(buffer);
            self.first_undelivered = self.first_undelivered + 1;
        }
        while self.records.front().is_some_and(|record| record.span.last < end)
            && let Some(record) = self.records.pop_front()
        {
            self.pieces -= record.span.len();
            pool.give_image(record.image);
        }
    }

    /// Frees every chunk, and discards whatever is written from now on.
    pub fn abandon(&mut self) {
        *self = Self {
            first_undelivered: self.first_unsent,
            first_unsent: self.first_unsent,
            is_abandoned: true,
            ..Self::new(self.chunk_capacity)
        };
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }
}
