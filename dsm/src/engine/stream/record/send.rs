//! Seals a record into the very datagrams that carry it, so that the sender keeps no other copy.

use std::{iter, mem};

use bytemuck::{Pod, Zeroable};
use farside_os::cpu::{CACHE_LINE, copy, prefetch_to_read};

use super::super::MAX_BATCH_BYTES;
use super::super::cipher::RingKey;
use super::super::envelope::{Envelope, RecordSealer};
use super::super::number::{ChunkNumber, ChunkSpan};
use super::*;

/// Holds a batch of datagrams. It is aligned, so no store of the cipher spans two cache lines.
pub struct Image(Box<[Block]>);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Block([u8; RECORD_BLOCK]);

impl Default for Image {
    fn default() -> Self {
        Self(bytemuck::zeroed_slice_box(MAX_BATCH_BYTES.div_ceil(RECORD_BLOCK)))
    }
}

/// The data that ends a record.
pub enum Bulk<'a> {
    Lent(&'a [u8]),
    /// Bytes that others may be writing, which a cipher must not read. The function copies them
    /// all: into the record if that is sealed in place, and otherwise into the buffer, which is as
    /// long.
    Shared(&'a dyn Fn(&mut [u8]), &'a mut [u8]),
}

impl<'a> Bulk<'a> {
    fn len(&self) -> usize {
        match self {
            Self::Lent(bytes) => bytes.len(),
            Self::Shared(_, buffer) => buffer.len(),
        }
    }

    fn into_bytes(self) -> &'a [u8] {
        match self {
            Self::Lent(bytes) => bytes,
            Self::Shared(read, buffer) => {
                read(buffer);
                buffer
            }
        }
    }

    fn copy_to(self, out: &mut [u8]) {
        match self {
            Self::Lent(bytes) => copy::slice(out, bytes),
            Self::Shared(read, _) => read(out),
        }
    }
}

/// What a record holds. Zeros follow, to fill the last bare piece, if what is left for that would
/// not fit beside the tag.
pub struct Plain<'h, 'b> {
    pub head: &'h [u8],
    pub bulk: Bulk<'b>,
}

pub struct Record {
    pub span: ChunkSpan,
    /// The length of each bare datagram.
    pub stride: usize,
    pub image: Image,
}

impl Record {
    /// Seals a record as the chunks from `first` on. The last piece goes into `last`.
    pub fn seal(
        envelope: &mut Envelope,
        (first, piece_len): (ChunkNumber, usize),
        plain: Plain<'_, '_>,
        image: Image,
        last: &mut Vec<u8>,
    ) -> Self {
        let len = plain.head.len() + plain.bulk.len();
        let bare = (len + LAST_PIECE_SHORTFALL - 1) / piece_len;
        let span = ChunkSpan { first, last: first + bare };
        let mut record = Self { span, stride: BARE_HEADER_LEN + piece_len, image };

        let tail_len = len.saturating_sub(bare * piece_len);
        let [low, high] = (tail_len as u16).to_le_bytes();
        last.extend([LAST_PIECE, low, high]);
        last.resize(LAST_PIECE_FIELDS + tail_len, 0);

        let (sender, cookie, stride) = (envelope.sender(), envelope.cookie(), record.stride);
        let tail = &mut last[LAST_PIECE_FIELDS..];
        let pieces = Pieces { image: record.bytes_mut(), bare, piece_len, tail };
        let tag = match envelope.record_sealer(span) {
            RecordSealer::Clear => {
                pieces.fill(plain, |plain, out| copy::slice(out, plain));
                cookie
            }
            RecordSealer::AesGcm(key, nonce) => pieces.seal_in_place(plain, key, nonce),
            #[cfg(feature = "aegis")]
            RecordSealer::Aegis(mut sealer) => {
                pieces.fill(plain, |plain, out| sealer.update(plain, out));
                sealer.finalize()
            }
        };
        last.extend(tag);

        let blocks = (piece_len / RECORD_BLOCK) as u8;
        for (index, datagram) in iter::zip(0..bare, record.bytes_mut().chunks_exact_mut(stride)) {
            let header =
                BareHeader { sender, chunk: first + index, index: index as u8, cookie, blocks };
            datagram[..BARE_HEADER_LEN].copy_from_slice(&header.to_bytes());
        }
        record
    }

    /// One of the chunks but the last, as a packet carries it.
    pub fn piece(&self, chunk: ChunkNumber) -> &[u8] {
        &self.bytes()[(chunk - self.span.first) * self.stride..][OVERHEAD..self.stride]
    }

    /// Of the bare datagrams. The packet with the last piece is built after them.
    pub fn bare_len(&self) -> usize {
        (self.span.len() - 1) * self.stride
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.image.0)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.image.0)
    }
}

/// Where a record's sealed bytes go: after each bare header in the image, and then in the tail.
struct Pieces<'a> {
    image: &'a mut [u8],
    bare: usize,
    piece_len: usize,
    tail: &'a mut [u8],
}

impl Pieces<'_> {
    /// `write` turns the record's next bytes into as many sealed ones.
    fn fill(self, plain: Plain<'_, '_>, mut write: impl FnMut(&[u8], &mut [u8])) {
        let mut plain = Source([plain.head, plain.bulk.into_bytes(), &[0; LAST_PIECE_SHORTFALL]]);
        let datagrams = self.image.chunks_exact_mut(BARE_HEADER_LEN + self.piece_len);
        for datagram in datagrams.take(self.bare) {
            plain.prefetch(self.piece_len);
            plain.read(&mut datagram[BARE_HEADER_LEN..], &mut write);
        }
        plain.read(self.tail, &mut write);
    }

    /// Seals the record in one run that ends where the pieces will, and then moves each piece down
    /// to its place.
    fn seal_in_place(self, plain: Plain<'_, '_>, key: &RingKey, nonce: u128) -> Tag {
        let Self { image, bare, piece_len, tail } = self;
        let (start, stride) = (bare * BARE_HEADER_LEN, BARE_HEADER_LEN + piece_len);
        let run = &mut image[start..bare * stride + tail.len()];
        let (head, rest) = run.split_at_mut(plain.head.len());
        let (bulk, padding) = rest.split_at_mut(plain.bulk.len());
        copy::slice(head, plain.head);
        plain.bulk.copy_to(bulk);
        padding.fill(0);
        let tag = key.seal(nonce, run);
        copy::slice(tail, &run[bare * piece_len..]);
        for nth in 0..bare {
            let from = start + nth * piece_len;
            image.copy_within(from..from + piece_len, nth * stride + BARE_HEADER_LEN);
        }
        tag
    }
}

/// What is left of a record's head, bulk and padding.
struct Source<'a>([&'a [u8]; 3]);

impl Source<'_> {
    /// Asks for the piece after the next: a cipher outruns what the processor fetches by itself.
    #[inline]
    fn prefetch(&self, piece_len: usize) {
        let lines = self.0[1].get(piece_len..2 * piece_len).unwrap_or_default().chunks(CACHE_LINE);
        lines.for_each(|line| prefetch_to_read(line.as_ptr()));
    }

    #[inline]
    fn read(&mut self, mut out: &mut [u8], write: &mut impl FnMut(&[u8], &mut [u8])) {
        for part in &mut self.0 {
            let len = part.len().min(out.len());
            if len > 0 {
                let (plain, sealed);
                (plain, *part) = part.split_at(len);
                (sealed, out) = mem::take(&mut out).split_at_mut(len);
                write(plain, sealed);
            }
        }
    }
}
