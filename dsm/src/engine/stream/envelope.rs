//! Seals and opens the datagrams that travel in one direction.
//!
//! HKDF-SHA-256 derives an AES-128-GCM key from the job's key, the wire version, both node ids in
//! order, and the key phase. The nonce is the packet number. So no nonce repeats under a key, and a
//! datagram opens only at the node that it was sealed for. The header need not be associated data:
//! each of its fields is in the key, is the nonce, or is compared with the one value it may have.
//!
//! On a trusted network a derived cookie stands in for the tag. It guards against accidents
//! only: whoever sees one datagram can forge others.

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};

use super::number::PacketNumber;
use super::wire::{HEADER_LEN, PacketHeader, TRAILER_LEN};
use super::{Protection, Rejected, Settings, WIRE_VERSION};
use crate::{Key, NodeId};

/// A key seals 2^23 packets, the limit that QUIC sets for AES-GCM.
pub(super) const PACKETS_PER_PHASE: u64 = 1 << 23;

pub(super) struct Envelope {
    job_key: Key,
    protection: Protection,
    sender: NodeId,
    receiver: NodeId,
    current: Option<Box<PhaseKey>>,
    cookie: Option<[u8; TRAILER_LEN]>,
}

struct PhaseKey {
    phase: u64,
    key: LessSafeKey,
}

impl Envelope {
    pub fn new(settings: &Settings, sender: NodeId, receiver: NodeId) -> Self {
        let (job_key, protection) = (settings.key.clone(), settings.protection);
        Self { job_key, protection, sender, receiver, current: None, cookie: None }
    }

    /// Builds a datagram in place, around the body that `write_body` fills in.
    #[inline(always)]
    pub fn seal(
        &mut self,
        packet: PacketNumber,
        datagram: &mut [u8],
        write_body: impl FnOnce(&mut [u8]),
    ) {
        let len = datagram.len() as u16;
        let (header, body, trailer) = split(datagram).expect("a datagram has room for its framing");
        PacketHeader { protection: self.protection, sender: self.sender, packet, len }
            .write(header);
        write_body(body);
        if self.protection == Protection::Trusted {
            *trailer = self.cookie();
            return;
        }
        let current = match &self.current {
            Some(current) if current.phase == phase_of(packet) => current,
            _ => self.current.insert(self.derive_key(phase_of(packet))),
        };
        let tag = current.key.seal_in_place_separate_tag(nonce(packet), Aad::empty(), body);
        trailer.copy_from_slice(tag.expect("a datagram is short enough for AES-GCM").as_ref());
    }

    /// Authenticates a datagram and returns its body, decrypted in place.
    #[inline(always)]
    pub fn open<'a>(
        &mut self,
        datagram: &'a mut [u8],
    ) -> Result<(PacketNumber, &'a [u8]), Rejected> {
        let PacketHeader { protection, sender, packet, len } = PacketHeader::parse(datagram)?;
        if protection != self.protection
            || sender != self.sender
            || usize::from(len) != datagram.len()
        {
            return Err(Rejected::WrongKey);
        }
        let (_, body, trailer) = split(datagram).ok_or(Rejected::Malformed)?;
        if protection == Protection::Trusted {
            let is_ours = *trailer == self.cookie();
            return if is_ours { Ok((packet, body)) } else { Err(Rejected::WrongKey) };
        }
        let mut decrypt = |key: &LessSafeKey| {
            let (aad, tag) = (Aad::empty(), (*trailer).into());
            let opened = key.open_in_place_separate_tag(nonce(packet), aad, tag, body, 0..);
            opened.map(drop).map_err(|_| Rejected::WrongKey)
        };
        match &self.current {
            Some(current) if current.phase == phase_of(packet) => decrypt(&current.key)?,
            current => {
                // Neither a forgery nor a straggler from the last phase displaces the key in use.
                let other = self.derive_key(phase_of(packet));
                decrypt(&other.key)?;
                if current.as_ref().is_none_or(|current| current.phase < other.phase) {
                    self.current = Some(other);
                }
            }
        }
        Ok((packet, body))
    }

    #[inline]
    fn cookie(&mut self) -> [u8; TRAILER_LEN] {
        match self.cookie {
            Some(cookie) => cookie,
            None => *self.cookie.insert(self.derive(b"tag", 0)),
        }
    }

    #[cold]
    fn derive_key(&self, phase: u64) -> Box<PhaseKey> {
        let key = UnboundKey::new(&AES_128_GCM, &self.derive(b"key", phase));
        Box::new(PhaseKey { phase, key: LessSafeKey::new(key.expect("the key has 128 bits")) })
    }

    /// Every part of the context has a fixed length, so different contexts never read the same.
    #[cold]
    fn derive(&self, purpose: &[u8; 3], phase: u64) -> [u8; 16] {
        let secret = Salt::new(HKDF_SHA256, b"farside udp").extract(self.job_key.as_bytes());
        let context: [&[u8]; 5] =
            [purpose, &[WIRE_VERSION], &self.sender.0, &self.receiver.0, &phase.to_le_bytes()];
        let mut derived = [0; 16];
        secret
            .expand(&context, &AES_128_GCM)
            .and_then(|output| output.fill(&mut derived))
            .expect("HKDF can give 16 bytes");
        derived
    }
}

fn phase_of(packet: PacketNumber) -> u64 {
    packet.0 / PACKETS_PER_PHASE
}

#[inline]
fn nonce(packet: PacketNumber) -> Nonce {
    let mut bytes = [0; NONCE_LEN];
    bytes[..8].copy_from_slice(&packet.0.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

#[inline]
fn split(datagram: &mut [u8]) -> Option<(&mut [u8], &mut [u8], &mut [u8; TRAILER_LEN])> {
    let (header, rest) = datagram.split_at_mut_checked(HEADER_LEN)?;
    let (body, trailer) = rest.split_last_chunk_mut()?;
    Some((header, body, trailer))
}
