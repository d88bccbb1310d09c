//! The names of the transports.

use std::fmt;

/// How a node reaches its peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// The best that reaches each peer: shared memory on this host, then remote memory, then UDP.
    #[default]
    Auto,
    /// Shared memory only. A peer on another host is an error.
    Shm,
    /// UDP to every other node, even on this host.
    Udp,
    /// Shared memory on this host, and Dolphin's SISCI to others. A host that it does not reach is
    /// an error, but a link that fails later falls back to UDP, with a warning.
    Sci,
    /// One device or file that all nodes map, and no network.
    Aperture,
    /// RMA through libfabric to every other node, even on this host. Puts and gets are not
    /// encrypted.
    Fabric,
}

impl Transport {
    /// In the order of their discriminants, which addresses carry.
    pub(crate) const ALL: [(Self, &'static str); 6] = [
        (Self::Auto, "auto"),
        (Self::Shm, "shm"),
        (Self::Udp, "udp"),
        (Self::Sci, "sci"),
        (Self::Aperture, "aperture"),
        (Self::Fabric, "fabric"),
    ];

    /// Whether nodes on different hosts need IP addresses at which they reach each other.
    pub fn needs_network(self) -> bool {
        !matches!(self, Self::Shm | Self::Aperture)
    }

    /// Whether a round trip is slow enough that much must be in flight to fill the path.
    pub(crate) fn is_distant(self) -> bool {
        self == Self::Udp
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::ALL[*self as usize].1)
    }
}
