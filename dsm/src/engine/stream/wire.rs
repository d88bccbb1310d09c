//! The layout of a datagram. Integers are little-endian, and parsing checks every length.
//!
//! ```text
//! header   magic 1 | version 1 | sender 16 | packet number 6 | length 2         in clear
//! body     flags 1 | bitmap words 1 | window 2 | next chunk 4 | newest packet 6
//!          | delay 2 | chunk number 4 | bitmap 8 each | payload                 encrypted
//! trailer  tag, or a trusted network's cookie 16
//! ```
//!
//! The magic number gives the [`Seal`], and the flags the sender's best [`Suite`] and the kind of
//! [`Content`]. A fragment begins with its index and their count, a byte each. An echo has its size
//! in place of the chunk number. The bare pieces of a [record](super::record) have their own layout.

use std::time::Duration;

use farside_os::cpu::copy;

use super::cipher::{Suite, TAG_LEN};
use super::number::{PacketNumber, TruncatedChunkNumber};
use super::{Rejected, WIRE_VERSION};
use crate::{NodeId, transport::driver};

pub(super) const HEADER_LEN: usize = 26;
pub(super) const CONTROL_LEN: usize = 20;
pub(super) const TRAILER_LEN: usize = TAG_LEN;
/// What a datagram spends on everything but its bitmap and its chunk.
pub(super) const OVERHEAD: usize = HEADER_LEN + CONTROL_LEN + TRAILER_LEN;

/// Every IPv6 path carries this.
pub(super) const BASE_DATAGRAM: usize = aligned(1200);
pub(super) const LEAST_DATAGRAM: usize = aligned(driver::LEAST_DATAGRAM);
/// Four fill an offloaded send, and one fits a kernel allocation of 16 KiB.
pub(super) const MAX_DATAGRAM: usize = aligned(15_872);

const FRAGMENT_FIELDS: usize = 2;
/// What a fragment's datagram spends on everything but its piece of the chunk.
pub(super) const FRAGMENT_OVERHEAD: usize = OVERHEAD + FRAGMENT_FIELDS;
pub(super) const MAX_FRAGMENTS: usize =
    (MAX_DATAGRAM - OVERHEAD).div_ceil(LEAST_DATAGRAM - FRAGMENT_OVERHEAD);

/// Rounds down to the step in which a path's size is searched for.
pub(super) const fn aligned(size: usize) -> usize {
    size - size % 16
}

pub(super) type BitmapWord = [u8; 8];

const MAGIC_AEGIS: u8 = 0xfa;
const MAGIC_AES_GCM: u8 = 0xfc;
const MAGIC_CHACHA: u8 = 0xf9;
const MAGIC_COOKIE: u8 = 0xf5;
pub(super) const MAGIC_BARE: u8 = 0xf6;

const WANTS_ACK: u8 = 1;
const HAS_REPORT: u8 = 2;
const SUITE_SHIFT: u8 = 2;
const KIND_SHIFT: u8 = 4;

mod kind {
    pub const NOTHING: u8 = 0;
    pub const CHUNK: u8 = 1;
    pub const FRAGMENT: u8 = 2;
    pub const TRIAL: u8 = 3;
    pub const ECHO: u8 = 4;
}

/// What vouches for a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seal {
    Cipher(Suite),
    Cookie,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PacketHeader {
    pub seal: Seal,
    pub sender: NodeId,
    pub packet: PacketNumber,
    /// Of the whole datagram.
    pub len: u16,
}

impl PacketHeader {
    /// Succeeds only for a datagram of at least [`OVERHEAD`] bytes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn parse(datagram: &[u8]) -> Result<Self, Rejected> {
        let mut reader = FieldReader(datagram);
        let [magic, version] = reader.bytes()?;
        let seal = match magic {
            MAGIC_AEGIS => Seal::Cipher(Suite::Aegis),
            MAGIC_AES_GCM => Seal::Cipher(Suite::AesGcm),
            MAGIC_CHACHA => Seal::Cipher(Suite::ChaCha),
            MAGIC_COOKIE => Seal::Cookie,
            _ => return Err(Rejected::Malformed),
        };
        if version != WIRE_VERSION {
            return Err(Rejected::WrongVersion);
        }
        if datagram.len() < OVERHEAD {
            return Err(Rejected::Malformed);
        }
        let (sender, packet) = (NodeId(reader.bytes()?), reader.packet_number()?);
        Ok(Self { seal, sender, packet, len: u16::from_le_bytes(reader.bytes()?) })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn write(&self, out: &mut [u8]) {
        let mut writer = FieldWriter(out);
        let magic = match self.seal {
            Seal::Cipher(Suite::Aegis) => MAGIC_AEGIS,
            Seal::Cipher(Suite::AesGcm) => MAGIC_AES_GCM,
            Seal::Cipher(Suite::ChaCha) => MAGIC_CHACHA,
            Seal::Cookie => MAGIC_COOKIE,
        };
        writer.bytes(&[magic, WIRE_VERSION]);
        writer.bytes(&self.sender.0);
        writer.packet_number(self.packet);
        writer.bytes(&self.len.to_le_bytes());
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Body<'a> {
    pub ack: Ack<'a>,
    /// Asks for an acknowledgement without delay. With no payload, this is a heartbeat.
    pub wants_ack: bool,
    pub payload: Content<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Content<'a> {
    Nothing,
    Chunk(TruncatedChunkNumber, &'a [u8]),
    Fragment(TruncatedChunkNumber, Fragment, &'a [u8]),
    /// Padding, to learn whether a datagram of this size gets through.
    Trial,
    /// A trial of this size did.
    Echo(u32),
}

/// Once parsed, `index < count <= MAX_FRAGMENTS`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fragment {
    pub index: u8,
    pub count: u8,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Ack<'a> {
    /// How many Ethernet-sized datagrams may be on their way at once.
    pub window: u16,
    /// The best that the sender has.
    pub suite: Suite,
    /// Every chunk before this one has been delivered.
    pub next_chunk: TruncatedChunkNumber,
    /// Left out when the bitmap does not fit beside the chunk.
    pub report: Option<Report<'a>>,
}

/// Everything that the receiver holds, so a chunk that it omits had not arrived.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Report<'a> {
    /// The highest-numbered packet that brought data or asked for an acknowledgement.
    pub newest_packet: PacketNumber,
    /// Microseconds since that packet arrived, or `u16::MAX` for too long to say.
    pub delay_micros: u16,
    /// A bit for each chunk held out of order, from `next_chunk` rounded down to a multiple of 64.
    pub bitmap: &'a [BitmapWord],
}

impl Report<'_> {
    #[inline]
    pub fn delay(&self) -> Option<Duration> {
        (self.delay_micros != u16::MAX).then(|| Duration::from_micros(self.delay_micros.into()))
    }
}

impl Ack<'_> {
    #[inline]
    pub fn bitmap_len(&self) -> usize {
        self.report.map_or(0, |report| size_of_val(report.bitmap))
    }
}

impl<'a> Body<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn parse(body: &'a [u8]) -> Result<Self, Rejected> {
        let mut reader = FieldReader(body);
        let [flags, bitmap_words] = reader.bytes()?;
        let window = u16::from_le_bytes(reader.bytes()?);
        let next_chunk = reader.chunk_number()?;
        let newest_packet = reader.packet_number()?;
        let delay_micros = u16::from_le_bytes(reader.bytes()?);
        let chunk_number = reader.chunk_number()?;
        let bitmap = reader.bitmap(bitmap_words.into())?;
        let payload = match flags >> KIND_SHIFT {
            _ if window == 0 => return Err(Rejected::Malformed),
            kind::NOTHING => Content::Nothing,
            kind::CHUNK => Content::Chunk(chunk_number, reader.0),
            kind::FRAGMENT => Content::Fragment(chunk_number, reader.fragment()?, reader.0),
            kind::TRIAL => Content::Trial,
            kind::ECHO => Content::Echo(chunk_number.0),
            _ => return Err(Rejected::Malformed),
        };
        let suite = Suite::ALL.get(usize::from(flags >> SUITE_SHIFT & 3));
        let suite = *suite.ok_or(Rejected::Malformed)?;
        let report =
            (flags & HAS_REPORT != 0).then_some(Report { newest_packet, delay_micros, bitmap });
        Ok(Self {
            ack: Ack { window, suite, next_chunk, report },
            wants_ack: flags & WANTS_ACK != 0,
            payload,
        })
    }

    /// The length of a datagram that holds this body and no padding.
    #[inline]
    pub fn datagram_len(&self) -> usize {
        let payload_len = match self.payload {
            Content::Chunk(_, bytes) => bytes.len(),
            Content::Fragment(_, _, bytes) => FRAGMENT_FIELDS + bytes.len(),
            Content::Nothing | Content::Trial | Content::Echo(_) => 0,
        };
        OVERHEAD + self.ack.bitmap_len() + payload_len
    }

    /// Fills `out`, padding the payload with zeros.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn write(&self, out: &mut [u8]) {
        let flag = |bit, is_set| if is_set { bit } else { 0 };
        let (kind, number, bytes): (_, _, &[u8]) = match self.payload {
            Content::Nothing => (kind::NOTHING, 0, &[]),
            Content::Chunk(number, bytes) => (kind::CHUNK, number.0, bytes),
            Content::Fragment(number, _, bytes) => (kind::FRAGMENT, number.0, bytes),
            Content::Trial => (kind::TRIAL, 0, &[]),
            Content::Echo(size) => (kind::ECHO, size, &[]),
        };
        let flags = kind << KIND_SHIFT
            | flag(WANTS_ACK, self.wants_ack)
            | (self.ack.suite as u8) << SUITE_SHIFT
            | flag(HAS_REPORT, self.ack.report.is_some());
        let report = self.ack.report.unwrap_or_default();

        let mut writer = FieldWriter(out);
        writer.bytes(&[flags, report.bitmap.len() as u8]);
        writer.bytes(&self.ack.window.to_le_bytes());
        writer.bytes(&self.ack.next_chunk.0.to_le_bytes());
        writer.packet_number(report.newest_packet);
        writer.bytes(&report.delay_micros.to_le_bytes());
        writer.bytes(&number.to_le_bytes());
        report.bitmap.iter().for_each(|word| writer.bytes(word));
        if let Content::Fragment(_, Fragment { index, count }, _) = self.payload {
            writer.bytes(&[index, count]);
        }
        let (payload, padding) = writer.0.split_at_mut(bytes.len());
        copy::slice(payload, bytes);
        if !padding.is_empty() {
            padding.fill(0);
        }
    }
}

pub(super) struct FieldReader<'a>(pub &'a [u8]);

impl<'a> FieldReader<'a> {
    #[inline]
    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Rejected> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Rejected::Malformed)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    fn packet_number(&mut self) -> Result<PacketNumber, Rejected> {
        let mut bytes = [0; 8];
        bytes[..6].copy_from_slice(&self.bytes::<6>()?);
        Ok(PacketNumber(u64::from_le_bytes(bytes)))
    }

    #[inline]
    fn chunk_number(&mut self) -> Result<TruncatedChunkNumber, Rejected> {
        Ok(TruncatedChunkNumber(u32::from_le_bytes(self.bytes()?)))
    }

    fn fragment(&mut self) -> Result<Fragment, Rejected> {
        let [index, count] = self.bytes()?;
        let is_valid = index < count && usize::from(count) <= MAX_FRAGMENTS;
        is_valid.then_some(Fragment { index, count }).ok_or(Rejected::Malformed)
    }

    #[inline]
    fn bitmap(&mut self, words: usize) -> Result<&'a [BitmapWord], Rejected> {
        let bytes = self.0.split_off(..words * size_of::<BitmapWord>());
        Ok(bytes.ok_or(Rejected::Malformed)?.as_chunks().0)
    }
}

pub(super) struct FieldWriter<'a>(pub &'a mut [u8]);

impl FieldWriter<'_> {
    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        let (field, rest) = std::mem::take(&mut self.0).split_at_mut(bytes.len());
        field.copy_from_slice(bytes);
        self.0 = rest;
    }

    #[inline]
    fn packet_number(&mut self, packet: PacketNumber) {
        self.bytes(&packet.0.to_le_bytes()[..6]);
    }
}
