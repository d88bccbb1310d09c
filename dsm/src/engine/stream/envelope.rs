//! Seals and opens the packets and records that travel in one direction.
//!
//! Each cipher has its own [keys](super::keys). A packet's nonce is its number, and a record's is
//! the number of its first chunk and their count. So no nonce repeats under a key, and a datagram
//! opens only at the node that it was sealed for. The header need not be associated data: each of
//! its fields chooses the key, is the nonce, or is compared with the one value it may have.
//!
//! Every packet names its sender's best [`Suite`], under the seal. A node seals with ChaCha20 until
//! it has heard that, and then with the lesser of the two. Only then does it seal records, and a
//! record ends with a packet, so its receiver knows the suite too.
//!
//! On a trusted network a derived cookie stands in for the tag. It guards against accidents
//! only: whoever sees one datagram can forge others.

use farside_os::cpu::copy;

#[cfg(feature = "aegis")]
use super::cipher::aegis;
use super::cipher::{RingKey, Suite, Tag};
use super::keys::{Keys, Unit};
use super::number::{ChunkSpan, PacketNumber};
use super::wire::{HEADER_LEN, PacketHeader, Seal};
use super::{Protection, Rejected, Settings};
use crate::NodeId;

pub(super) struct Envelope {
    /// This node's best. It opens packets of any suite up to that.
    best: Suite,
    /// For the packets that it seals, and for all records.
    seal: Seal,
    keys: Keys,
}

/// How a record is to be sealed.
#[cfg_attr(feature = "aegis", expect(clippy::large_enum_variant, reason = "it is never stored"))]
pub(super) enum RecordSealer<'a> {
    /// Not at all. The cookie is its tag.
    Clear,
    /// Whole and in place, with this nonce.
    AesGcm(&'a RingKey, u128),
    /// Piece by piece, from one buffer into another.
    #[cfg(feature = "aegis")]
    Aegis(aegis::RecordSealer),
}

impl Envelope {
    pub fn new(settings: &Settings, sender: NodeId, receiver: NodeId) -> Self {
        let seal = match settings.protection {
            Protection::Encrypted => Seal::Cipher(Suite::ChaCha),
            Protection::Trusted => Seal::Cookie,
        };
        Self { best: settings.suite, seal, keys: Keys::new(settings.key.clone(), sender, receiver) }
    }

    /// Takes the best suite that both ends have.
    #[inline]
    pub fn agree(&mut self, peers_best: Suite) {
        if let Seal::Cipher(suite) = &mut self.seal {
            *suite = self.best.min(peers_best);
        }
    }

    /// ChaCha20 is no faster on a record than on a packet.
    #[inline]
    pub fn can_seal_records(&self) -> bool {
        self.seal != Seal::Cipher(Suite::ChaCha)
    }

    pub fn sender(&self) -> NodeId {
        self.keys.sender()
    }

    pub fn cookie(&mut self) -> Tag {
        self.keys.cookie()
    }

    /// Builds a datagram in place, around the body that `write_body` fills in.
    #[inline]
    pub fn seal(
        &mut self,
        packet: PacketNumber,
        datagram: &mut [u8],
        write_body: impl FnOnce(&mut [u8]),
    ) {
        let (seal, len) = (self.seal, datagram.len() as u16);
        let (header, body, trailer) = split(datagram).expect("a datagram has room for its framing");
        PacketHeader { seal, sender: self.keys.sender(), packet, len }.write(header);
        write_body(body);
        *trailer = self.seal_body(packet, body);
    }

    #[inline]
    fn seal_body(&mut self, PacketNumber(number): PacketNumber, body: &mut [u8]) -> Tag {
        let (keys, nonce) = (&mut self.keys, number.into());
        match self.seal {
            Seal::Cookie => keys.cookie(),
            Seal::Cipher(Suite::ChaCha) => keys.chacha().seal(nonce, body),
            #[cfg(feature = "aegis")]
            Seal::Cipher(Suite::Aegis) => aegis::seal_packet(keys.aegis(Unit::Packet), nonce, body),
            Seal::Cipher(_) => keys.aes_gcm(Unit::Packet, number).seal(nonce, body),
        }
    }

    /// Authenticates a datagram and returns its body, decrypted in place.
    #[inline]
    pub fn open<'a>(
        &mut self,
        datagram: &'a mut [u8],
    ) -> Result<(PacketNumber, &'a [u8]), Rejected> {
        let PacketHeader { seal, sender, packet, len } = PacketHeader::parse(datagram)?;
        if (seal == Seal::Cookie) != (self.seal == Seal::Cookie)
            || sender != self.keys.sender()
            || usize::from(len) != datagram.len()
        {
            return Err(Rejected::WrongKey);
        }
        let (_, body, tag) = split(datagram).ok_or(Rejected::Malformed)?;
        let (keys, nonce) = (&mut self.keys, packet.0.into());
        let opened = match seal {
            Seal::Cookie => (*tag == keys.cookie()).then_some(()),
            Seal::Cipher(suite) if suite > self.best => None,
            Seal::Cipher(Suite::ChaCha) => keys.chacha().open(nonce, body, tag),
            #[cfg(feature = "aegis")]
            Seal::Cipher(Suite::Aegis) => {
                aegis::open_packet(keys.aegis(Unit::Packet), nonce, body, tag)
            }
            Seal::Cipher(_) => {
                keys.try_aes_gcm(Unit::Packet, packet.0, |key| key.open(nonce, body, tag))
            }
        };
        opened.map(|()| (packet, &*body)).ok_or(Rejected::WrongKey)
    }

    /// For the one record that may ever be sealed for these chunks.
    pub fn record_sealer(&mut self, span: ChunkSpan) -> RecordSealer<'_> {
        let (keys, nonce) = (&mut self.keys, nonce(span));
        match self.seal {
            Seal::Cookie => RecordSealer::Clear,
            #[cfg(feature = "aegis")]
            Seal::Cipher(Suite::Aegis) => {
                RecordSealer::Aegis(aegis::record_sealer(keys.aegis(Unit::Record), nonce))
            }
            Seal::Cipher(_) => {
                RecordSealer::AesGcm(keys.aes_gcm(Unit::Record, span.first.0), nonce)
            }
        }
    }

    /// Gives the start of `out`, with the record, if that is authentic and fits.
    pub fn open_record<'a, 'o>(
        &mut self,
        span: ChunkSpan,
        pieces: impl Iterator<Item = &'a [u8]>,
        tag: &Tag,
        out: &'o mut [u8],
    ) -> Option<&'o [u8]> {
        let (keys, nonce) = (&mut self.keys, nonce(span));
        match self.seal {
            Seal::Cookie => join(pieces, out).filter(|_| *tag == keys.cookie()).map(|it| &*it),
            #[cfg(feature = "aegis")]
            Seal::Cipher(Suite::Aegis) => {
                aegis::open_record(keys.aegis(Unit::Record), nonce, pieces, tag, out)
            }
            Seal::Cipher(_) => {
                let record = join(pieces, out)?;
                keys.try_aes_gcm(Unit::Record, span.first.0, |key| key.open(nonce, record, tag))?;
                Some(record)
            }
        }
    }
}

/// Copies the pieces end to end, if they fit.
fn join<'a, 'o>(pieces: impl Iterator<Item = &'a [u8]>, out: &'o mut [u8]) -> Option<&'o mut [u8]> {
    let mut len = 0;
    for piece in pieces {
        copy::slice(out.get_mut(len..len + piece.len())?, piece);
        len += piece.len();
    }
    Some(&mut out[..len])
}

/// It has the count, so a record that is cut into other pieces does not open.
fn nonce(span: ChunkSpan) -> u128 {
    u128::from(span.len() as u32) << 64 | u128::from(span.first.0)
}

#[inline]
fn split(datagram: &mut [u8]) -> Option<(&mut [u8], &mut [u8], &mut Tag)> {
    let (header, rest) = datagram.split_at_mut_checked(HEADER_LEN)?;
    let (body, trailer) = rest.split_last_chunk_mut()?;
    Some((header, body, trailer))
}
