//! Drawing identities and keys.

use ring::rand::{SecureRandom, SystemRandom};

use crate::{Error, Key, NodeId, Result};

impl NodeId {
    pub(crate) fn random() -> Result<Self> {
        random_bytes().map(Self)
    }
}

impl Key {
    /// Draws a new key from the operating system.
    pub fn random() -> Result<Self> {
        random_bytes().map(Self::from_bytes)
    }
}

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| Error::os("draw random bytes", std::io::Error::last_os_error()))?;
    Ok(bytes)
}
