//! The identity of a node that shares no key with its peers.

use std::fmt;

use ring::digest;

use crate::NodeId;

/// An X25519 key pair (RFC 7748), for [`Config::key_pair`](crate::Config::key_pair). `Debug` shows
/// neither half.
#[derive(Clone)]
pub struct KeyPair {
    secret: [u8; 32],
    pub(crate) public: PublicKey,
    /// A pointer, so that only the constructor depends on the feature.
    x25519: fn([u8; 32], [u8; 32]) -> [u8; 32],
}

impl KeyPair {
    /// Draws one from the operating system. It must serve only one node.
    #[cfg(feature = "key-pairs")]
    pub fn random() -> crate::Result<Self> {
        use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

        let secret = crate::identity::random_bytes()?;
        Ok(Self { secret, public: PublicKey(x25519(secret, X25519_BASEPOINT_BYTES)), x25519 })
    }

    /// The secret that it shares with the owner of `other`. `None` for a point of low order, whose
    /// result everybody knows.
    pub(crate) fn agree(&self, other: &PublicKey) -> Option<[u8; 32]> {
        let shared = (self.x25519)(self.secret, other.0);
        (shared.iter().fold(0, |all, byte| all | byte) != 0).then_some(shared)
    }
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyPair(..)")
    }
}

/// Whoever knows it can reach its node, so it never travels in clear, and `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PublicKey(pub(crate) [u8; 32]);

impl PublicKey {
    /// The id of its node, which every datagram shows.
    pub(crate) fn node(&self) -> NodeId {
        let hash = digest::digest(&digest::SHA256, &[&b"farside node"[..], &self.0].concat());
        NodeId(std::array::from_fn(|at| hash.as_ref()[at]))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PublicKey(..)")
    }
}
