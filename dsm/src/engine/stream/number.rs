//! The two sequences that a stream counts: transmissions and chunks.

use std::ops::{Add, Sub};

/// Names one transmission. It is the nonce, so it is never used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PacketNumber(pub u64);

impl PacketNumber {
    /// Zero is never sent, so that an acknowledgement can say "none yet".
    pub const FIRST: Self = Self(1);
    pub const LAST: Self = Self((1 << 48) - 1);

    /// Returns this number and moves on to the next.
    #[inline]
    pub fn take(&mut self) -> Self {
        // A million packets a second would take nine years.
        assert!(*self <= Self::LAST, "the stream has used every packet number");
        std::mem::replace(self, Self(self.0 + 1))
    }
}

/// A chunk's place in the stream. It stays the same when the chunk is sent again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ChunkNumber(pub u64);

impl ChunkNumber {
    #[inline]
    pub fn truncate(self) -> TruncatedChunkNumber {
        TruncatedChunkNumber(self.0 as u32)
    }
}

impl Add<usize> for ChunkNumber {
    type Output = Self;

    #[inline]
    fn add(self, chunks: usize) -> Self {
        Self(self.0 + chunks as u64)
    }
}

impl Sub for ChunkNumber {
    type Output = usize;

    #[inline]
    fn sub(self, earlier: Self) -> usize {
        (self.0 - earlier.0) as usize
    }
}

/// The chunks of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ChunkSpan {
    pub first: ChunkNumber,
    pub last: ChunkNumber,
}

impl ChunkSpan {
    #[inline]
    pub fn len(self) -> usize {
        self.last - self.first + 1
    }
}

/// The low bits of a chunk number. They suffice on the wire, because the replay window refuses any
/// packet old enough to be ambiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TruncatedChunkNumber(pub u32);

impl TruncatedChunkNumber {
    /// The closest number to `near` with these low bits, unless that would be negative.
    #[inline]
    pub fn expand(self, near: ChunkNumber) -> Option<ChunkNumber> {
        let distance = self.0.wrapping_sub(near.0 as u32) as i32;
        near.0.checked_add_signed(distance.into()).map(ChunkNumber)
    }
}
