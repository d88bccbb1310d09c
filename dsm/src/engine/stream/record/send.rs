//! Seals a record into the very datagrams that carry it, so that the sender never copies it.

use std::{iter, mem, ops::Range};

use bytemuck::{Pod, Zeroable};
use farside_os::cpu::{CACHE_LINE, prefetch_to_read};

use super::super::MAX_BATCH_BYTES;
use super::super::envelope::{Envelope, RecordWriter};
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

pub struct Record {
    pub span: ChunkSpan,
    /// The length of each bare datagram.
    pub stride: usize,
    pub image: Image,
}

impl Record {
    /// Seals `parts`, end to end, as the chunks from `first` on. The last piece goes into `last`.
    pub fn seal(
        envelope: &mut Envelope,
        (first, piece_len): (ChunkNumber, usize),
        parts: [&[u8]; 2],
        image: Image,
        last: &mut Vec<u8>,
    ) -> Self {
        let len = parts[0].len() + parts[1].len();
        let bare = (len + LAST_PIECE_SHORTFALL - 1) / piece_len;
        let span = ChunkSpan { first, last: first + bare };
        let mut record = Self { span, stride: BARE_HEADER_LEN + piece_len, image };

        let (sender, cookie) = (envelope.sender(), envelope.cookie());
        let blocks = (piece_len / RECORD_BLOCK) as u8;
        // Zeros fill the last bare piece, if what is left for it would not fit beside the tag.
        let rest = [parts[0], parts[1], &[0; LAST_PIECE_SHORTFALL]];
        let mut source = Source { writer: envelope.record_writer(span), rest };
        let stride = record.stride;
        for (index, datagram) in iter::zip(0..bare, record.bytes_mut().chunks_exact_mut(stride)) {
            let (header, piece) = datagram.split_at_mut(BARE_HEADER_LEN);
            let (chunk, index) = (first + index, index as u8);
            header.copy_from_slice(&BareHeader { sender, chunk, index, cookie, blocks }.to_bytes());
            source.prefetch(piece_len..2 * piece_len);
            source.fill(piece);
        }

        let [low, high] = (len.saturating_sub(bare * piece_len) as u16).to_le_bytes();
        last.extend([LAST_PIECE, low, high]);
        last.resize(LAST_PIECE_FIELDS + usize::from(u16::from_le_bytes([low, high])), 0);
        source.fill(&mut last[LAST_PIECE_FIELDS..]);
        last.extend(source.writer.finish());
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

struct Source<'a> {
    writer: RecordWriter,
    rest: [&'a [u8]; 3],
}

impl Source<'_> {
    /// The cipher runs far ahead of what the processor fetches by itself.
    #[inline]
    fn prefetch(&self, ahead: Range<usize>) {
        let lines = self.rest[1].get(ahead).unwrap_or_default().chunks(CACHE_LINE);
        lines.for_each(|line| prefetch_to_read(line.as_ptr()));
    }

    #[inline]
    fn fill(&mut self, mut out: &mut [u8]) {
        for part in &mut self.rest {
            let len = part.len().min(out.len());
            if len > 0 {
                let (plain, sealed);
                (plain, *part) = part.split_at(len);
                (sealed, out) = mem::take(&mut out).split_at_mut(len);
                self.writer.write(plain, sealed);
            }
        }
    }
}
