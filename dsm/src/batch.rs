//! Small puts, collected to be sent with a later message.

use std::ops::Range;

use crate::codec::Reader;

const LEN_BITS: u32 = 10;
/// In a head, says that the real offset follows.
const FAR: usize = (u32::MAX >> LEN_BITS) as usize;

/// A list of puts to one segment, small enough for one datagram.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// For each put: a 32-bit head of offset and length, and the data.
    bytes: Vec<u8>,
}

impl Batch {
    /// The most bytes in a batch, counting a few for each put's offset and length. A barrier's
    /// message has room for that and one more put of 16 bytes.
    pub const CAPACITY: usize = crate::protocol::tree::CAPACITY - 20;

    /// An empty batch.
    pub const fn new() -> Self {
        Self { bytes: Vec::new() }
    }

    /// Adds a put. Returns false, and adds nothing, if there is no room.
    #[inline(always)]
    #[must_use]
    pub fn put(&mut self, offset: usize, data: &[u8]) -> bool {
        if self.bytes.len() + 12 + data.len() > Self::CAPACITY {
            return false;
        }
        if offset >= FAR {
            self.bytes.extend_from_slice(&head(FAR, data.len()));
            self.bytes.extend_from_slice(&offset.to_le_bytes());
        } else {
            self.bytes.extend_from_slice(&head(offset, data.len()));
        }
        self.bytes.extend_from_slice(data);
        true
    }

    /// The bytes of a batch of one put, if they fit in `space`.
    #[inline(always)]
    pub fn of_one<'a>(offset: usize, data: &[u8], space: &'a mut [u8]) -> Option<&'a [u8]> {
        let bytes = space
            .get_mut(..4 + data.len())
            .filter(|it| offset < FAR && it.len() < Self::CAPACITY)?;
        bytes[..4].copy_from_slice(&head(offset, data.len()));
        bytes[4..].copy_from_slice(data);
        Some(bytes)
    }

    /// Whether it holds no put.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Forgets the puts and keeps the space.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    /// Whether a put in what [`Batch::as_bytes`] gave writes to any of `range`.
    #[inline]
    pub fn touches(bytes: &[u8], range: Range<usize>) -> bool {
        !range.is_empty() && touches(bytes, range)
    }

    /// The puts in what [`Batch::as_bytes`] gave, without those that write to any of `range`.
    pub fn avoiding(bytes: &[u8], range: Range<usize>) -> Self {
        let mut rest = Self::new();
        for_each_put(bytes, |offset, data| {
            (overlaps(offset, data, &range) || rest.put(offset, data)).then_some(())
        });
        rest
    }

    /// Splits off the first put of a batch's bytes, if it is one of `N` bytes at `offset`.
    #[inline(always)]
    pub fn strip_put<const N: usize>(bytes: &[u8], offset: usize) -> Option<(&[u8; N], &[u8])> {
        bytes.strip_prefix(&head(offset, N))?.split_first_chunk()
    }

    /// The puts as a message, for [`Segment::apply`](crate::Segment::apply).
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

#[inline(always)]
fn head(offset: usize, len: usize) -> [u8; 4] {
    ((offset << LEN_BITS | len) as u32).to_le_bytes()
}

/// Calls `put` for each put in a batch's bytes, and stops with `None` at the first bad one.
#[inline(always)]
pub(crate) fn for_each_put(
    bytes: &[u8],
    mut put: impl FnMut(usize, &[u8]) -> Option<()>,
) -> Option<()> {
    let mut reader = Reader(bytes);
    while !reader.0.is_empty() {
        let head = u32::from_le_bytes(reader.array()?) as usize;
        let offset = match head >> LEN_BITS {
            FAR => usize::from_le_bytes(reader.array()?),
            near => near,
        };
        put(offset, reader.bytes(head % (1 << LEN_BITS))?)?;
    }
    Some(())
}

/// Whether a put in a batch's bytes writes to any of `range`.
pub(crate) fn touches(bytes: &[u8], range: Range<usize>) -> bool {
    let mut touches = false;
    for_each_put(bytes, |offset, data| {
        touches |= overlaps(offset, data, &range);
        Some(())
    });
    touches
}

fn overlaps(offset: usize, data: &[u8], range: &Range<usize>) -> bool {
    offset.max(range.start) < offset.saturating_add(data.len()).min(range.end)
}
