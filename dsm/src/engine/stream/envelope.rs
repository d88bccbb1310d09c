//! Seals and opens the packets and records that travel in one direction.
//!
//! HKDF-SHA-256 derives a key for each [cipher](super::cipher) from the job's key, the wire version
//! and both node ids in order. A packet's nonce is its number, and a record's is the numbers of its
//! first and last chunks. So no nonce repeats under a key, and a datagram opens only at the node
//! that it was sealed for. The header need not be associated data: each of its fields chooses the
//! key, is the nonce, or is compared with the one value it may have.
//!
//! On a trusted network a derived cookie stands in for the tag. It guards against accidents
//! only: whoever sees one datagram can forge others.

use bytemuck::{Pod, Zeroable};
use ring::hkdf::{HKDF_SHA256, KeyType, Salt};

use super::cipher::{self, PacketKey, RecordSealer, Tag};
use super::number::{ChunkSpan, PacketNumber};
use super::wire::{HEADER_LEN, PacketHeader, Seal};
use super::{Protection, Rejected, Settings, WIRE_VERSION};
use crate::{Key, NodeId};

pub(super) struct Envelope {
    job_key: Key,
    /// What it seals with. It opens whatever its protection allows.
    seal: Seal,
    sender: NodeId,
    receiver: NodeId,
    keys: Option<Box<Keys>>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Keys {
    aegis: [u8; 16],
    records: [u8; 16],
    chacha: [u8; 32],
    /// No secret: it also marks the pieces of records.
    cookie: Tag,
}

impl Keys {
    #[inline(always)]
    fn for_packets(&self, seal: Seal) -> Option<PacketKey<'_>> {
        match seal {
            Seal::Aegis => Some(PacketKey::Aegis(&self.aegis)),
            Seal::ChaCha => Some(PacketKey::ChaCha(&self.chacha)),
            Seal::Cookie => None,
        }
    }
}

impl Envelope {
    /// It starts with the cipher that is fast and safe on any processor.
    pub fn new(settings: &Settings, sender: NodeId, receiver: NodeId) -> Self {
        let seal = match settings.protection {
            Protection::Encrypted => Seal::ChaCha,
            Protection::Trusted => Seal::Cookie,
        };
        Self { job_key: settings.key.clone(), seal, sender, receiver, keys: None }
    }

    /// Says that both ends have AES instructions.
    #[inline]
    pub fn use_aes(&mut self) {
        if self.seal == Seal::ChaCha {
            self.seal = Seal::Aegis;
        }
    }

    /// ChaCha20 is no faster on a record than on a packet.
    pub fn can_seal_records(&self) -> bool {
        self.seal != Seal::ChaCha
    }

    pub fn sender(&self) -> NodeId {
        self.sender
    }

    pub fn cookie(&mut self) -> Tag {
        self.keys().cookie
    }

    /// Builds a datagram in place, around the body that `write_body` fills in.
    #[inline(always)]
    pub fn seal(
        &mut self,
        packet: PacketNumber,
        datagram: &mut [u8],
        write_body: impl FnOnce(&mut [u8]),
    ) {
        let (seal, len) = (self.seal, datagram.len() as u16);
        let (header, body, trailer) = split(datagram).expect("a datagram has room for its framing");
        PacketHeader { seal, sender: self.sender, packet, len }.write(header);
        write_body(body);
        let keys = self.keys();
        *trailer =
            keys.for_packets(seal).map_or(keys.cookie, |key| key.seal(packet.0.into(), body));
    }

    /// Authenticates a datagram and returns its body, decrypted in place.
    #[inline(always)]
    pub fn open<'a>(
        &mut self,
        datagram: &'a mut [u8],
    ) -> Result<(PacketNumber, &'a [u8]), Rejected> {
        let PacketHeader { seal, sender, packet, len } = PacketHeader::parse(datagram)?;
        if (seal == Seal::Cookie) != (self.seal == Seal::Cookie)
            || sender != self.sender
            || usize::from(len) != datagram.len()
        {
            return Err(Rejected::WrongKey);
        }
        let (_, body, trailer) = split(datagram).ok_or(Rejected::Malformed)?;
        let keys = self.keys();
        let is_authentic = match keys.for_packets(seal) {
            Some(key) => key.open(packet.0.into(), body, trailer).is_some(),
            None => *trailer == keys.cookie,
        };
        if is_authentic { Ok((packet, body)) } else { Err(Rejected::WrongKey) }
    }

    /// Begins the one record that may ever be sealed for these chunks.
    pub fn record_writer(&mut self, span: ChunkSpan) -> RecordWriter {
        let (is_trusted, keys) = (self.seal == Seal::Cookie, self.keys());
        let sealer = (!is_trusted).then(|| cipher::record_sealer(&keys.records, nonce(span)));
        RecordWriter { sealer, cookie: keys.cookie }
    }

    /// Gives the start of `out`, with the record, if that is authentic and fits.
    pub fn open_record<'a, 'o>(
        &mut self,
        span: ChunkSpan,
        pieces: impl Iterator<Item = &'a [u8]>,
        tag: &Tag,
        out: &'o mut [u8],
    ) -> Option<&'o [u8]> {
        if self.seal != Seal::Cookie {
            return cipher::open_record(&self.keys().records, nonce(span), pieces, tag, out);
        }
        let mut len = 0;
        for piece in pieces {
            out.get_mut(len..len + piece.len())?.copy_from_slice(piece);
            len += piece.len();
        }
        (*tag == self.cookie()).then_some(&out[..len])
    }

    #[inline(always)]
    fn keys(&mut self) -> &Keys {
        self.keys.get_or_insert_with(|| derive(&self.job_key, self.sender, self.receiver))
    }
}

pub(super) struct RecordWriter {
    sealer: Option<RecordSealer>,
    cookie: Tag,
}

impl RecordWriter {
    /// Seals the record's next bytes into `out`, which is as long.
    #[inline]
    pub fn write(&mut self, plain: &[u8], out: &mut [u8]) {
        match &mut self.sealer {
            Some(sealer) => sealer.update(plain, out),
            None => out.copy_from_slice(plain),
        }
    }

    pub fn finish(self) -> Tag {
        self.sealer.map_or(self.cookie, RecordSealer::finalize)
    }
}

/// Every part of the context has a fixed length, so different contexts never read the same.
#[cold]
fn derive(job_key: &Key, sender: NodeId, receiver: NodeId) -> Box<Keys> {
    struct AllKeys;
    impl KeyType for AllKeys {
        fn len(&self) -> usize {
            size_of::<Keys>()
        }
    }
    let secret = Salt::new(HKDF_SHA256, b"farside udp").extract(job_key.as_bytes());
    let mut keys = Box::new(Keys::zeroed());
    secret
        .expand(&[&[WIRE_VERSION], &sender.0, &receiver.0], AllKeys)
        .and_then(|output| output.fill(bytemuck::bytes_of_mut(&mut *keys)))
        .expect("HKDF can give that much");
    keys
}

/// It has both ends, so a record that is cut into other pieces does not open.
fn nonce(ChunkSpan { first, last }: ChunkSpan) -> u128 {
    u128::from(first.0) << 64 | u128::from(last.0)
}

#[inline]
fn split(datagram: &mut [u8]) -> Option<(&mut [u8], &mut [u8], &mut Tag)> {
    let (header, rest) = datagram.split_at_mut_checked(HEADER_LEN)?;
    let (body, trailer) = rest.split_last_chunk_mut()?;
    Some((header, body, trailer))
}
