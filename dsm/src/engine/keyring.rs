//! The keys of a node that has a [`KeyPair`]: one for each peer, in place of the job's.
//!
//! A pair's key is HKDF-SHA-256 of its X25519 secret and both public keys. A receiver may not have
//! the sender's public key. So until a link has heard from its peer, an *introduction* goes before
//! its datagrams:
//!
//! ```text
//! magic 1 | version 1 | sender's id 16 | sender's public key 32, sealed | tag 16
//! ```
//!
//! The seal is ChaCha20-Poly1305, under a key that is derived from the receiver's public key and
//! the sender's id. So only a holder of the receiver's address can make one, or read it. An id is a
//! hash of the public key, so each such key seals only one text.

use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce},
    hkdf::{HKDF_SHA256, Salt},
};
use rustc_hash::FxHashMap;

use crate::{
    Key, KeyPair, NodeId,
    codec::{Reader, WIRE_VERSION},
    key_pair::PublicKey,
};

/// No packet begins so.
const PREFIX: [u8; 2] = [0xf7, WIRE_VERSION];
const SEALED_LEN: usize = 32 + 16;
const INTRODUCTION_LEN: usize = PREFIX.len() + size_of::<NodeId>() + SEALED_LEN;

pub(super) struct Keyring {
    own: KeyPair,
    peers: FxHashMap<NodeId, (PublicKey, Key)>,
    /// For a node whose public key is not known. No other has it, so nothing opens under it.
    unshared: Key,
}

impl Keyring {
    pub(super) fn new(own: KeyPair) -> crate::Result<Self> {
        Ok(Self { own, peers: FxHashMap::default(), unshared: Key::random()? })
    }

    pub(super) fn key(&self, node: NodeId) -> Key {
        self.peers.get(&node).map_or(&self.unshared, |(_, key)| key).clone()
    }

    pub(super) fn learn(&mut self, other: &PublicKey) {
        let node = other.node();
        if !self.peers.contains_key(&node)
            && let Some(shared) = self.own.agree(other)
        {
            let (own, mut key) = (&self.own.public.0, [0; 32]);
            let both = [&own.min(&other.0)[..], own.max(&other.0)];
            let secret = Salt::new(HKDF_SHA256, b"farside pair").extract(&shared);
            let filled = secret.expand(&both, HKDF_SHA256).and_then(|it| it.fill(&mut key));
            filled.expect("HKDF can give that much");
            self.peers.insert(node, (other.clone(), Key::from_bytes(key)));
        }
    }

    pub(super) fn introduction(&self, to: NodeId) -> Option<Box<[u8]>> {
        let (sender, mut sealed) = (self.own.public.node(), self.own.public.0.to_vec());
        let (key, nonce) = seal(&self.peers.get(&to)?.0, sender);
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).ok()?;
        Some([&PREFIX[..], &sender.0, &sealed].concat().into())
    }

    /// Learns from the authentic introduction that `datagrams` may begin with, and gives its length.
    pub(super) fn read_introduction(&mut self, datagrams: &[u8]) -> Option<usize> {
        let mut reader = Reader(datagrams.strip_prefix(&PREFIX)?);
        let (sender, mut sealed) = (NodeId(reader.array()?), reader.array::<SEALED_LEN>()?);
        let (key, nonce) = seal(&self.own.public, sender);
        let opened = key.open_in_place(nonce, Aad::empty(), &mut sealed).ok()?;
        self.learn(&PublicKey(opened.try_into().ok()?));
        Some(INTRODUCTION_LEN)
    }
}

fn seal(receiver: &PublicKey, sender: NodeId) -> (LessSafeKey, Nonce) {
    let secret = Salt::new(HKDF_SHA256, b"farside introduction").extract(&receiver.0);
    let context = [&sender.0[..]];
    let key = secret.expand(&context, &CHACHA20_POLY1305).expect("HKDF can give that much");
    (LessSafeKey::new(key.into()), Nonce::assume_unique_for_key([0; 12]))
}

#[cfg(all(test, feature = "key-pairs"))]
mod tests {
    use super::*;

    fn keyrings() -> [(Keyring, NodeId); 3] {
        [(); 3].map(|()| {
            let pair = KeyPair::random().unwrap();
            (Keyring::new(pair.clone()).unwrap(), pair.public.node())
        })
    }

    #[test]
    fn an_introduction_gives_its_receiver_the_pairs_key_and_nobody_else_anything() {
        let [(mut a, a_id), (mut b, b_id), (mut c, _)] = keyrings();
        a.learn(&b.own.public);
        assert_ne!(a.key(b_id).as_bytes(), b.key(a_id).as_bytes());
        let introduction = a.introduction(b_id).unwrap();
        assert!(!introduction.windows(8).any(|it| *it == a.own.public.0[..8]));

        assert_eq!(c.read_introduction(&introduction), None);
        assert_eq!(b.read_introduction(&introduction), Some(introduction.len()));
        assert_eq!(a.key(b_id).as_bytes(), b.key(a_id).as_bytes());
        c.learn(&b.own.public);
        assert_ne!(c.key(b_id).as_bytes(), a.key(b_id).as_bytes());
    }

    #[test]
    fn one_that_is_cut_or_changed_teaches_nothing_and_nor_does_a_point_of_low_order() {
        let [(mut a, _), (mut b, b_id), _] = keyrings();
        a.learn(&b.own.public);
        let introduction = a.introduction(b_id).unwrap();
        for at in 0..introduction.len() {
            let mut changed = introduction.clone();
            changed[at] ^= 1;
            assert_eq!(b.read_introduction(&changed), None);
            assert_eq!(b.read_introduction(&introduction[..at]), None);
        }
        b.learn(&PublicKey([0; 32]));
        assert!(b.peers.is_empty());
    }
}
