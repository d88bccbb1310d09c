//! Names for segments that every rank derives alike, so that no handles need to be exchanged.

/// Names the segments of one team or window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(pub u64);

impl Name {
    /// The team of all ranks.
    pub const WORLD: Self = Self(0);
    /// For a job that another launcher started: the ranks' addresses, and who has failed.
    pub(crate) const DIRECTORY: Self = Self::WORLD.child(1 << 62);
    pub(crate) const GOSSIP: Self = Self::WORLD.child((1 << 62) + 1);
    /// The parent of the names by which the checker knows channels of messages.
    pub const CHANNELS: Self = Self::WORLD.child((1 << 62) + 2);

    /// A 63-bit hash. In the unheard-of event of a collision, the export is refused.
    ///
    /// A team numbers its windows and teams up from 1, and its survivors down from the top.
    pub const fn child(self, number: u64) -> Self {
        Self(mix(mix(mix(mix(self.0)).wrapping_add(number))) >> 1)
    }

    /// Lists that differ in one place never have the same digest, and others next to never.
    pub fn digest(list: &[usize]) -> u64 {
        list.iter().fold(mix(list.len() as u64), |digest, &item| mix(mix(digest ^ item as u64)))
    }
}

/// A bijection.
const fn mix(x: u64) -> u64 {
    (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
