//! The ring that carries one sender's messages to one receiver.
//!
//! It has cells of one cache line each, and a bulk area. A message is one or more fragments, with
//! a cell for each. A cell starts with a [`FragmentHeader`] that bears its serial number, so the
//! receiver polls the next cell itself, and a fragment that fits there moves as a single line. Both
//! sides work out where a larger fragment lies from the lengths alone. The receiver never writes
//! cells: it returns room by sending its [`Cursor`] as a [`Credit`].
//!
//! A `Release` store of the header publishes the fragment, and pairs with an `Acquire` load. A
//! credit travels as a signal, which orders the receiver's reads before the sender's next writes.

use std::array;

use crate::shim::{AtomicU64, Ordering, fence};

pub(crate) const LINE: usize = farside_os::cpu::CACHE_LINE;
/// Bytes of data that fit in a cell, after its header and its tag.
pub(crate) const INLINE: usize = LINE - 16;
/// The longest message that a header can describe.
pub(crate) const MAX_LEN: usize = (1 << 39) - 1;

/// A cell's words after the header: the tag, and then data.
pub(crate) type Body = [u64; 7];

/// All are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    /// Below 2^16, so that a cell's last serial number differs from its next.
    pub(crate) cells: u32,
    /// Bytes in the bulk area.
    pub(crate) bulk: u32,
    /// The longest fragment: at most a quarter of the bulk area. Less than a quarter is ever read
    /// and not credited, so a fragment always fits in a ring that has been emptied.
    pub(crate) fragment: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FragmentHeader {
    /// Bytes from this fragment's start to the message's end.
    pub(crate) remaining: usize,
    /// A first fragment also says that an unfinished message before it was given up.
    pub(crate) first: bool,
    pub(crate) kind: u8,
}

impl FragmentHeader {
    #[inline(always)]
    pub(crate) fn to_word(self, at: Cursor) -> u64 {
        let Self { remaining, first, kind } = self;
        (remaining as u64) << 25
            | u64::from(first) << 24
            | u64::from(kind) << 16
            | u64::from(at.serial())
    }

    /// `None` if the word is still that of the lap before.
    #[inline(always)]
    pub(crate) fn from_word(word: u64, at: Cursor) -> Option<Self> {
        (word as u16 == at.serial()).then_some(Self {
            remaining: (word >> 25) as usize,
            first: word >> 24 & 1 != 0,
            kind: (word >> 16) as u8,
        })
    }
}

/// How much has been written, or read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) cells: u64,
    /// It wraps, and is a multiple of [`LINE`].
    bulk: u32,
}

/// Where one fragment lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fragment {
    pub(crate) len: usize,
    /// Its offset in the bulk area, unless it is in its cell.
    pub(crate) bulk: Option<usize>,
    pub(crate) next: Cursor,
}

impl Cursor {
    #[inline(always)]
    fn serial(self) -> u16 {
        (self.cells as u16).wrapping_add(1)
    }

    #[inline(always)]
    pub(crate) fn cell(self, geometry: Geometry) -> usize {
        (self.cells as u32 & (geometry.cells - 1)) as usize
    }

    /// The next fragment of a message with `remaining` bytes to go.
    #[inline(always)]
    pub(crate) fn fragment(self, remaining: usize, geometry: Geometry) -> Fragment {
        let cells = self.cells + 1;
        if remaining <= INLINE {
            return Fragment { len: remaining, bulk: None, next: Self { cells, ..self } };
        }
        let len = remaining.min(geometry.fragment as usize);
        let (padded, mask) = (len.next_multiple_of(LINE) as u32, geometry.bulk - 1);
        let to_end = geometry.bulk - (self.bulk & mask);
        let start = if padded <= to_end { self.bulk } else { self.bulk.wrapping_add(to_end) };
        let next = Self { cells, bulk: start.wrapping_add(padded) };
        Fragment { len, bulk: Some((start & mask) as usize), next }
    }

    /// Whether a writer may come this far.
    #[inline(always)]
    pub(crate) fn is_within(self, credit: Credit, geometry: Geometry) -> bool {
        let (cells, bulk) = self.beyond(credit);
        cells <= geometry.cells && bulk <= geometry.bulk
    }

    /// Whether a reader that has come this far must send a new credit.
    #[inline(always)]
    pub(crate) fn owes(self, last: Credit, geometry: Geometry) -> bool {
        let (cells, bulk) = self.beyond(last);
        cells >= geometry.cells / 4 || bulk >= geometry.bulk / 4
    }

    #[inline(always)]
    fn beyond(self, credit: Credit) -> (u32, u32) {
        let (cells, bulk) = ((credit.0 >> 32) as u32, credit.0 as u32 & !1);
        ((self.cells as u32).wrapping_sub(cells), self.bulk.wrapping_sub(bulk))
    }
}

/// A reader's cursor, and whether it has room for more messages, in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit(pub(crate) u64);

impl Credit {
    pub(crate) fn new(read: Cursor, full: bool) -> Self {
        Self(read.cells << 32 | u64::from(read.bulk) | u64::from(full))
    }

    #[inline(always)]
    pub(crate) fn is_full(self) -> bool {
        self.0 & 1 != 0
    }
}

/// A cell in coherent memory.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Cell {
    header: AtomicU64,
    body: [AtomicU64; 7],
}

impl Cell {
    /// Plain stores, back to back: a receiver that polls cannot take the line away between them.
    #[inline(always)]
    pub(crate) fn publish(&self, header: u64, body: &Body) {
        for (word, &value) in self.body.iter().zip(body) {
            word.store(value, Ordering::Relaxed);
        }
        self.header.store(header, Ordering::Release);
    }

    #[inline(always)]
    pub(crate) fn header(&self) -> u64 {
        self.header.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub(crate) fn body(&self) -> Body {
        array::from_fn(|at| self.body[at].load(Ordering::Relaxed))
    }
}

/// Half of a fastbox, for one short message. It bears the serial number of the cell that
/// it comes before, and takes none. So a reader looks here after it has looked at the next cell, and
/// reads this first. It clears the header with `Release`, and the writer checks that with `Acquire`.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct FastboxCell {
    /// 0 while it is empty, which the header of a first fragment never is.
    header: AtomicU64,
    body: [AtomicU64; 3],
}

impl FastboxCell {
    /// Bytes of data that fit.
    pub(crate) const ROOM: usize = 16;

    /// Returns false, having done nothing, if the last message is still there.
    #[inline(always)]
    pub(crate) fn offer(&self, header: u64, body: &Body) -> bool {
        let is_empty = self.header.load(Ordering::Acquire) == 0;
        if is_empty {
            for (word, &value) in self.body.iter().zip(body) {
                word.store(value, Ordering::Relaxed);
            }
            self.header.store(header, Ordering::Release);
        }
        is_empty
    }

    /// That of the message which comes before the cell `at`.
    #[inline(always)]
    pub(crate) fn header(&self, at: Cursor) -> Option<FragmentHeader> {
        FragmentHeader::from_word(self.header.load(Ordering::Acquire), at)
            .filter(|header| header.first && header.remaining <= Self::ROOM)
    }

    #[inline(always)]
    pub(crate) fn body(&self) -> Body {
        array::from_fn(|at| self.body.get(at).map_or(0, |word| word.load(Ordering::Relaxed)))
    }

    #[inline(always)]
    pub(crate) fn empty(&self) {
        self.header.store(0, Ordering::Release);
    }
}

/// Whether the receiver polls this ring, in coherent memory. If not, the sender rings its doorbell.
///
/// The sender publishes and then reads this; the receiver clears this and then reads the cell. Each
/// has a `SeqCst` fence between its two steps, so at least one sees the other.
#[derive(Debug, Default)]
#[repr(transparent)]
pub(crate) struct PollFlag(AtomicU64);

impl PollFlag {
    #[inline(always)]
    pub(crate) fn set(&self) {
        self.0.store(1, Ordering::Relaxed);
    }

    /// Look at the next cell once more afterwards.
    pub(crate) fn clear(&self) {
        self.0.store(0, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// For the sender, after it has published.
    #[inline(always)]
    pub(crate) fn is_set(&self) -> bool {
        fence(Ordering::SeqCst);
        self.0.load(Ordering::Relaxed) != 0
    }
}
