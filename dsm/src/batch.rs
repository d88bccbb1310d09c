//! Small puts, collected to be sent with a later message.

use std::ops::Range;

use crate::codec::Reader;

const HEAD: usize = 4;
const LEN_BITS: u32 = 10;
/// In a head, says that the real offset follows.
const FAR: usize = (u32::MAX >> LEN_BITS) as usize;

/// A list of puts to one segment, small enough for one datagram.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// For each put: a head of offset and length, and the data. It grows as far as the capacity.
    room: Vec<u8>,
    len: u16,
}

impl Batch {
    /// The most bytes in a batch, counting a few for each put's offset and length. A barrier's
    /// message has room for that and one more put of 16 bytes.
    pub const CAPACITY: usize = crate::protocol::tree::CAPACITY - 20;

    /// An empty batch.
    pub const fn new() -> Self {
        Self { room: Vec::new(), len: 0 }
    }

    /// Adds a put. Returns false, and adds nothing, if there is no room.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[must_use]
    pub fn put(&mut self, offset: usize, data: &[u8]) -> bool {
        let (start, end) = (self.len(), self.len() + HEAD + data.len());
        match self.room.get_mut(start..end) {
            Some(room) if offset < FAR => {
                let (first, rest) = room.split_at_mut(HEAD);
                first.copy_from_slice(&head(offset, data.len()));
                rest.copy_from_slice(data);
                self.len = end as u16;
                true
            }
            _ => self.grow_and_put(offset, data),
        }
    }

    #[inline(never)]
    fn grow_and_put(&mut self, offset: usize, data: &[u8]) -> bool {
        let far = offset.to_le_bytes();
        let pieces: [&[u8]; 3] =
            [&head(offset.min(FAR), data.len()), if offset < FAR { &[] } else { &far }, data];
        let end = self.len() + pieces.iter().map(|piece| piece.len()).sum::<usize>();
        if end > Self::CAPACITY {
            return false;
        } else if end > self.room.len() {
            self.room.resize(end.next_power_of_two().min(Self::CAPACITY), 0);
        }
        for piece in pieces {
            self.room[usize::from(self.len)..][..piece.len()].copy_from_slice(piece);
            self.len += piece.len() as u16;
        }
        true
    }

    /// The bytes of a batch of one put, if they fit in `space`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn of_one<'a>(offset: usize, data: &[u8], space: &'a mut [u8]) -> Option<&'a [u8]> {
        let bytes = space
            .get_mut(..HEAD + data.len())
            .filter(|it| offset < FAR && it.len() < Self::CAPACITY)?;
        bytes[..HEAD].copy_from_slice(&head(offset, data.len()));
        bytes[HEAD..].copy_from_slice(data);
        Some(bytes)
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.len.into()
    }

    /// Whether it holds no put.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets the puts and keeps the space.
    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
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
        &self.room[..self.len()]
    }
}

#[inline(always)]
fn head(offset: usize, len: usize) -> [u8; HEAD] {
    ((offset << LEN_BITS | len) as u32).to_le_bytes()
}

/// Calls `put` for each put in a batch's bytes, and stops with `None` at the first bad one.
#[cfg_attr(not(debug_assertions), inline(always))]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_and_far_puts_come_back_in_order_until_it_is_full() {
        let (mut batch, data) = (Batch::new(), [7; 90]);
        for _ in 0..2 {
            let puts = (0..).map(|nth| ([nth, FAR - 1, FAR, 1 << 40][nth % 4], nth % 7 * 15));
            let taken: Vec<_> = puts.take_while(|&(at, len)| batch.put(at, &data[..len])).collect();
            let mut seen = Vec::new();
            for_each_put(batch.as_bytes(), |at, bytes| {
                seen.push((at, bytes.len()));
                (bytes == &data[..bytes.len()]).then_some(())
            });
            assert_eq!(seen, taken);
            assert!((Batch::CAPACITY - 102..=Batch::CAPACITY).contains(&batch.as_bytes().len()));
            batch.clear();
        }
    }
}
