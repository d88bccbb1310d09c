//! The bits of a global pointer. From the low ones: the position in a segment (36), the segment's
//! serial number (8), and the rank (20).

use std::fmt;

use bytemuck::{Pod, Zeroable};
use farside_runtime::Error;

use crate::window::INDEX_BITS;

/// A rank's segments have numbers below this. None has 0, so null points nowhere.
pub(super) const SERIALS: usize = 256;
const OFFSET_BITS: u32 = INDEX_BITS + SERIALS.ilog2();
/// No team is this large, so a rank that does not fit becomes one that does not exist.
const NO_RANK: usize = usize::MAX >> OFFSET_BITS;

/// The offset at which a segment begins.
pub(super) fn start_of(serial: usize) -> usize {
    serial << INDEX_BITS
}

/// A byte in an [`UntypedHeap`](crate::UntypedHeap): a rank of its team, and an offset there.
///
/// It is plain data of one word, and all zeros is null.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct GlobalAddress(u64);

impl GlobalAddress {
    /// Points nowhere.
    pub const NULL: Self = Self(0);

    #[inline(always)]
    pub(super) fn new(rank: usize, offset: usize) -> Self {
        Self((rank.min(NO_RANK) << OFFSET_BITS | offset) as u64)
    }

    /// Whether it is [`GlobalAddress::NULL`].
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    /// The rank whose memory it points to.
    #[inline(always)]
    pub fn rank(self) -> usize {
        self.0 as usize >> OFFSET_BITS
    }

    /// Where it points on that rank. Only differences within a block, and alignment, mean anything.
    #[inline(always)]
    pub fn offset(self) -> usize {
        self.0 as usize & ((1 << OFFSET_BITS) - 1)
    }

    /// The same offset on `rank`, which for a symmetric block is that rank's copy. Null stays null.
    #[inline(always)]
    #[must_use]
    pub fn on(self, rank: usize) -> Self {
        if self.is_null() { self } else { Self::new(rank, self.offset()) }
    }

    /// The address that many bytes further on. It wraps, and nothing is checked until it is used.
    #[inline(always)]
    #[must_use]
    pub fn byte_add(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }

    /// Its word.
    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`GlobalAddress::to_bits`]. Any word will do.
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    #[inline(always)]
    pub(super) fn serial(self) -> usize {
        self.offset() >> INDEX_BITS
    }

    /// Within its segment.
    #[inline(always)]
    pub(super) fn position(self) -> usize {
        self.0 as usize & (start_of(1) - 1)
    }

    #[cold]
    pub(super) fn refused(self, problem: &'static str) -> Error {
        Error::BadPointer { rank: self.rank(), offset: self.offset(), problem }
    }
}

impl fmt::Debug for GlobalAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_null() {
            true => f.write_str("null"),
            false => write!(f, "{:#x} on rank {}", self.offset(), self.rank()),
        }
    }
}
