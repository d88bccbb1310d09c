//! Collects the pieces of a record, bare or from packets, and opens it.

use std::time::{Duration, Instant};

use farside_os::cpu::copy;

use super::super::MAX_BATCH_BYTES;
use super::super::envelope::Envelope;
use super::super::number::ChunkSpan;
use super::*;

/// How long bare pieces wait for the next. A record that takes longer is sent again.
const PATIENCE: Duration = Duration::from_millis(100);

/// Consecutive bare pieces of one record, end to end. None of it is known to be authentic.
#[derive(Clone, Copy)]
pub struct BareRun<'a> {
    first: BareHeader,
    pub bytes: &'a [u8],
}

impl<'a> BareRun<'a> {
    /// The run that `bytes` begin with.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let first = BareHeader::parse(bytes)?;
        let follows = |&(nth, datagram): &(usize, &[u8])| {
            BareHeader::parse(datagram).is_some_and(|header| Some(header) == first.after(nth))
        };
        let count =
            bytes.chunks_exact(first.datagram_len()).enumerate().take_while(follows).count();
        (count > 0).then(|| Self { first, bytes: &bytes[..count * first.datagram_len()] })
    }

    /// Splits off the run that `bytes` begin with.
    #[inline]
    pub fn split(bytes: &'a mut [u8]) -> (Option<Self>, &'a mut [u8]) {
        let Some((first, len)) = BareRun::parse(bytes).map(|it| (it.first, it.bytes.len())) else {
            return (None, bytes);
        };
        let (bytes, rest) = bytes.split_at_mut(len);
        (Some(Self { first, bytes }), rest)
    }

    pub fn sender(self) -> NodeId {
        self.first.sender
    }

    pub fn cookie(self) -> Tag {
        self.first.cookie
    }

    pub fn first_chunk(self) -> ChunkNumber {
        self.first.chunk
    }

    pub fn len(self) -> usize {
        self.bytes.len() / self.first.datagram_len()
    }

    /// Whether these are all the pieces that precede `last`.
    pub fn is_completed_by(self, last: ChunkNumber) -> bool {
        self.first.index == 0 && self.first.after(self.len()).is_some_and(|it| it.chunk == last)
    }

    /// Each piece, as a packet would carry it.
    pub fn chunks(self) -> impl Iterator<Item = &'a [u8]> {
        self.bytes.chunks_exact(self.first.datagram_len()).map(|datagram| &datagram[OVERHEAD..])
    }

    /// Opens the record of a run that is complete.
    pub fn open<'o>(
        self,
        envelope: &mut Envelope,
        (tail, tag): (&[u8], &Tag),
        out: &'o mut [u8],
    ) -> Option<&'o [u8]> {
        let span = ChunkSpan { first: self.first.chunk, last: self.first.chunk + self.len() };
        let pieces = self.chunks().map(|chunk| &chunk[PIECE_FIELDS..]);
        envelope.open_record(span, pieces.chain([tail]), tag, out)
    }
}

/// The bare pieces of one record that did not arrive all at once. They must come in order.
pub struct Assembly {
    first: BareHeader,
    bytes: Vec<u8>,
    expires: Instant,
}

impl Assembly {
    /// Keeps `run` if it begins a record, or continues the one in `slot`.
    pub fn add(slot: &mut Option<Box<Self>>, now: Instant, run: BareRun<'_>) {
        if run.first.index == 0 && slot.as_ref().is_none_or(|it| it.first != run.first) {
            let bytes = Vec::with_capacity(MAX_BATCH_BYTES);
            *slot = Some(Box::new(Self { first: run.first, bytes, expires: now }));
        }
        if let Some(assembly) = slot
            && assembly.first.after(assembly.run().len()) == Some(run.first)
            && assembly.bytes.len() + run.bytes.len() <= MAX_BATCH_BYTES
        {
            copy::append(&mut assembly.bytes, run.bytes);
            assembly.expires = now + PATIENCE;
        }
    }

    pub fn run(&self) -> BareRun<'_> {
        BareRun { first: self.first, bytes: &self.bytes }
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        now > self.expires
    }
}

/// Turns the chunks that come in order back into what was written: pieces become their record.
#[derive(Default)]
pub struct Joiner {
    sealed: Vec<u8>,
    pieces: usize,
    /// The records that a faulty peer has sent, which did not open.
    pub malformed: u64,
}

impl Joiner {
    /// Returns false if `deliver` does. The same chunk must then be the next one given.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn pass(
        &mut self,
        (number, chunk): (ChunkNumber, &[u8]),
        envelope: &mut Envelope,
        scratch: &mut [u8],
        deliver: &mut impl FnMut(&[u8]) -> bool,
    ) -> bool {
        let whole = match *chunk {
            [PIECE, blocks, ref sealed @ ..] => {
                self.add(sealed.get(..usize::from(blocks) * RECORD_BLOCK).unwrap_or(sealed));
                return true;
            }
            [LAST_PIECE, ..] => self.open(number, chunk, envelope, scratch),
            _ => chunk,
        };
        let is_taken = deliver(whole);
        if is_taken && self.pieces > 0 {
            (self.sealed, self.pieces) = Default::default();
        }
        is_taken
    }

    #[inline(never)]
    fn add(&mut self, sealed: &[u8]) {
        let room = MAX_BATCH_BYTES - self.sealed.len();
        self.sealed.reserve_exact(room);
        copy::append(&mut self.sealed, &sealed[..sealed.len().min(room)]);
        self.pieces += 1;
    }

    #[inline(never)]
    fn open<'o>(
        &mut self,
        last: ChunkNumber,
        chunk: &[u8],
        envelope: &mut Envelope,
        out: &'o mut [u8],
    ) -> &'o [u8] {
        let span = ChunkSpan { first: ChunkNumber(last.0 - self.pieces as u64), last };
        let record = last_piece(chunk).and_then(|(tail, tag)| {
            envelope.open_record(span, [&self.sealed[..], tail].into_iter(), tag, out)
        });
        self.malformed += u64::from(record.is_none());
        record.unwrap_or_default()
    }
}
