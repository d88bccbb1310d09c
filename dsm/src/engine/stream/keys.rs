//! The keys for one direction of a link, each derived when it is first needed.
//!
//! HKDF-SHA-256 derives them from the job's key, the wire version, both node ids in order, the
//! key's purpose and its phase. Only AES-GCM wears a key out, so only its keys have phases.

use ring::hkdf::{HKDF_SHA256, KeyType, Salt};

use super::WIRE_VERSION;
use super::cipher::{RingKey, Tag};
use crate::{Key, NodeId};

/// A key of AES-GCM seals 2^23 packets, which is QUIC's limit, or the records that begin in as many
/// chunks.
pub(super) const PHASE_LEN: u64 = 1 << 23;

/// Packets and records are numbered apart, so they never share a key.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Packet,
    Record,
}

mod purpose {
    pub const COOKIE: u8 = 0;
    pub const CHACHA: u8 = 1;
    pub const AES_GCM: [u8; 2] = [2, 3];
    #[cfg(feature = "aegis")]
    pub const AEGIS: [u8; 2] = [4, 5];
}

pub(super) struct Keys {
    context: Context,
    derived: Option<Box<Derived>>,
}

#[derive(Default)]
struct Derived {
    cookie: Option<Tag>,
    chacha: Option<[u8; 32]>,
    aes_gcm: [Option<Box<PhaseKey>>; 2],
    #[cfg(feature = "aegis")]
    aegis: [Option<[u8; 16]>; 2],
}

struct PhaseKey {
    phase: u64,
    key: RingKey,
}

impl Keys {
    pub fn new(job_key: Key, sender: NodeId, receiver: NodeId) -> Self {
        Self { context: Context { job_key, sender, receiver }, derived: None }
    }

    #[inline]
    pub fn sender(&self) -> NodeId {
        self.context.sender
    }

    /// No secret: it also marks the pieces of records.
    #[inline]
    pub fn cookie(&mut self) -> Tag {
        let slot = &mut self.derived.get_or_insert_default().cookie;
        *slot.get_or_insert_with(|| self.context.derive(purpose::COOKIE, 0))
    }

    pub fn chacha(&mut self) -> RingKey {
        let slot = &mut self.derived.get_or_insert_default().chacha;
        RingKey::chacha(slot.get_or_insert_with(|| self.context.derive(purpose::CHACHA, 0)))
    }

    #[cfg(feature = "aegis")]
    #[inline]
    pub fn aegis(&mut self, unit: Unit) -> &[u8; 16] {
        let slot = &mut self.derived.get_or_insert_default().aegis[unit as usize];
        slot.get_or_insert_with(|| self.context.derive(purpose::AEGIS[unit as usize], 0))
    }

    /// The key that seals the packet, or the record from the chunk, of this number.
    #[inline]
    pub fn aes_gcm(&mut self, unit: Unit, number: u64) -> &RingKey {
        let slot = &mut self.derived.get_or_insert_default().aes_gcm[unit as usize];
        slot.take_if(|current| current.phase != number / PHASE_LEN);
        &slot.get_or_insert_with(|| self.context.phase_key(unit, number / PHASE_LEN)).key
    }

    /// Lends that key to `open`. Neither a forgery nor a straggler displaces the key in use.
    #[inline]
    pub fn try_aes_gcm(
        &mut self,
        unit: Unit,
        number: u64,
        open: impl FnOnce(&RingKey) -> Option<()>,
    ) -> Option<()> {
        let slot = &mut self.derived.get_or_insert_default().aes_gcm[unit as usize];
        if let Some(current) = slot.as_ref().filter(|it| it.phase == number / PHASE_LEN) {
            return open(&current.key);
        }
        let other = self.context.phase_key(unit, number / PHASE_LEN);
        open(&other.key)?;
        if slot.as_ref().is_none_or(|current| current.phase < other.phase) {
            *slot = Some(other);
        }
        Some(())
    }
}

struct Context {
    job_key: Key,
    sender: NodeId,
    receiver: NodeId,
}

impl Context {
    #[cold]
    fn phase_key(&self, unit: Unit, phase: u64) -> Box<PhaseKey> {
        let key = RingKey::aes_gcm(&self.derive(purpose::AES_GCM[unit as usize], phase));
        Box::new(PhaseKey { phase, key })
    }

    /// Every part of the context has a fixed length, so different contexts never read the same.
    #[cold]
    fn derive<const N: usize>(&self, purpose: u8, phase: u64) -> [u8; N] {
        struct Len(usize);
        impl KeyType for Len {
            fn len(&self) -> usize {
                self.0
            }
        }
        let secret = Salt::new(HKDF_SHA256, b"farside udp").extract(self.job_key.as_bytes());
        let context: [&[u8]; 4] =
            [&[WIRE_VERSION, purpose], &self.sender.0, &self.receiver.0, &phase.to_le_bytes()];
        let mut key = [0; N];
        let filled = secret.expand(&context, Len(N)).and_then(|output| output.fill(&mut key));
        filled.expect("HKDF can give that much");
        key
    }
}
