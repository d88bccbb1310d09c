//! Records: up to a whole batch of frames, sealed once, straight from the writer's buffer.
//!
//! The sealed bytes are cut into *pieces*, each of which is a chunk. The last has the tag, and
//! always travels in a packet. While the link loses nothing, the others go ahead of it *bare*: with
//! a header, but no packet around them.
//!
//! Nothing vouches for a bare piece until its record opens, so until then it is not acknowledged
//! and changes nothing in the stream. If one is lost or forged, the sender finds them all missing.
//! It then sends the same sealed bytes in packets, each of which stands alone.
//!
//! ```text
//! bare piece   magic 1 | version 1 | sender 16 | chunk number 8 | index 1 | cookie 16 | zeros 19
//!              | piece
//! piece        0xfe | length in blocks 1 | sealed bytes
//! last piece   0xff | length 2 | sealed bytes | tag 16
//! ```

mod receive;
mod send;

pub(super) use self::receive::{Assembly, BareRun, Joiner};
pub(crate) use self::send::Bulk;
pub(super) use self::send::{Image, Plain, Record};
use super::WIRE_VERSION;
use super::cipher::{RECORD_BLOCK, TAG_LEN, Tag};
use super::number::ChunkNumber;
use super::wire::{FieldReader, FieldWriter, MAGIC_BARE, OVERHEAD};
use crate::NodeId;

const PIECE: u8 = 0xfe;
const LAST_PIECE: u8 = 0xff;
const PIECE_FIELDS: usize = 2;
const LAST_PIECE_FIELDS: usize = 3;

/// What precedes the sealed bytes. A piece takes as much room bare as in a packet.
const BARE_HEADER_LEN: usize = OVERHEAD + PIECE_FIELDS;
/// How many fewer sealed bytes the last piece holds than the others.
const LAST_PIECE_SHORTFALL: usize = 2 * TAG_LEN;

const _: () = assert!(BARE_HEADER_LEN.is_multiple_of(RECORD_BLOCK));

/// The sealed bytes that a piece has, in datagrams of this size.
pub(super) fn piece_len(datagram_size: usize) -> usize {
    (datagram_size - BARE_HEADER_LEN) / RECORD_BLOCK * RECORD_BLOCK
}

/// The most that a record of so many pieces holds.
pub(super) fn capacity(pieces: usize, piece_len: usize) -> usize {
    (pieces * piece_len).saturating_sub(LAST_PIECE_SHORTFALL)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct BareHeader {
    sender: NodeId,
    chunk: ChunkNumber,
    /// Its place in the record.
    index: u8,
    cookie: Tag,
    blocks: u8,
}

impl BareHeader {
    #[inline]
    fn parse(datagram: &[u8]) -> Option<Self> {
        let header: &[u8; BARE_HEADER_LEN] = datagram.first_chunk()?;
        let [MAGIC_BARE, WIRE_VERSION, .., PIECE, blocks @ 1..=u8::MAX] = *header else {
            return None;
        };
        let mut reader = FieldReader(&header[2..]);
        let (sender, chunk) = (NodeId(reader.bytes().ok()?), reader.bytes().ok()?);
        let ([index], cookie) = (reader.bytes().ok()?, reader.bytes().ok()?);
        Some(Self { sender, chunk: ChunkNumber(u64::from_le_bytes(chunk)), index, cookie, blocks })
    }

    #[inline]
    fn to_bytes(self) -> [u8; BARE_HEADER_LEN] {
        let mut header = [0; BARE_HEADER_LEN];
        let mut writer = FieldWriter(&mut header);
        writer.bytes(&[MAGIC_BARE, WIRE_VERSION]);
        writer.bytes(&self.sender.0);
        writer.bytes(&self.chunk.0.to_le_bytes());
        writer.bytes(&[self.index]);
        writer.bytes(&self.cookie);
        header[OVERHEAD..].copy_from_slice(&[PIECE, self.blocks]);
        header
    }

    fn datagram_len(self) -> usize {
        BARE_HEADER_LEN + usize::from(self.blocks) * RECORD_BLOCK
    }

    /// That of the piece which comes `count` later.
    #[inline]
    fn after(self, count: usize) -> Option<Self> {
        let index = self.index.checked_add(count.try_into().ok()?)?;
        Some(Self { chunk: ChunkNumber(self.chunk.0.checked_add(count as u64)?), index, ..self })
    }
}

/// The sealed bytes and the tag, if the chunk is a last piece.
#[inline]
pub(super) fn last_piece(chunk: &[u8]) -> Option<(&[u8], &Tag)> {
    let (&[LAST_PIECE, low, high], rest) = chunk.split_first_chunk()? else { return None };
    let (sealed, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
    Some((sealed, rest.first_chunk()?))
}
