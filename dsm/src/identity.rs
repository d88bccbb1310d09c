//! Who a node is, and the secret that nodes share.

use std::{fmt, num::NonZeroU64};

use ring::{
    hmac,
    rand::{SecureRandom, SystemRandom},
};

use crate::{Error, Result};

/// Names one node for all time: 128 random bits, drawn when the node starts.
#[derive(
    Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct NodeId(pub(crate) [u8; 16]);

impl NodeId {
    pub(crate) fn random() -> Result<Self> {
        random_bytes().map(Self)
    }

    /// Names the node on its host, in one word.
    #[inline]
    pub(crate) fn tag(self) -> NonZeroU64 {
        NonZeroU64::MIN | u128::from_le_bytes(self.0) as u64
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NodeId({self})")
    }
}

/// The secret that lets nodes reach each other's segments. `Debug` does not show it.
#[derive(Clone)]
pub struct Key([u8; 32]);

impl Key {
    /// Draws a new key from the operating system.
    pub fn random() -> Result<Self> {
        random_bytes().map(Self)
    }

    /// The key that another process got from [`Key::as_bytes`].
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The secret itself. Pass it through a pipe or socket, never in arguments or logs.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(crate) fn for_signing(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.0)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| Error::os("draw random bytes", std::io::Error::last_os_error()))?;
    Ok(bytes)
}
