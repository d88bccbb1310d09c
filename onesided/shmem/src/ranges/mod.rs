//! From an address in this process to its place in the heap.
//!
//! The symmetric addresses are a few ranges: the program's variables, the heap's segments, and
//! aligned aliases of blocks.

mod table;

use std::{
    collections::BTreeMap,
    ops::Range,
    ptr::{self, NonNull},
    sync::{
        Mutex,
        atomic::{
            AtomicPtr, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use farside_onesided::{GlobalAddress, UntypedHeap};

use self::table::Table;

const HINTS: usize = 1 << 15;

/// It is static, so that a put loads no pointer to reach it.
pub(crate) static RANGES: Ranges = {
    let hints = [const { AtomicPtr::new(ptr::null_mut()) }; HINTS];
    // SAFETY: the hints are null.
    Ranges(unsafe { Table::new(hints, Mutex::new(BTreeMap::new())) })
};

pub(crate) struct Ranges(Table<Place, HINTS>);

/// What a range stands for.
struct Place {
    first: AtomicU64,
    /// By PE: null, or where that PE's copy of the whole range is mapped here.
    mappings: Box<[AtomicPtr<u8>]>,
}

impl Place {
    #[inline(always)]
    fn first(&self) -> GlobalAddress {
        GlobalAddress::from_bits(self.first.load(Relaxed))
    }
}

impl Ranges {
    /// Where `len` bytes lie in this PE's share, if they are all in one range.
    #[inline(always)]
    pub(crate) fn find(&self, address: usize, len: usize) -> Option<GlobalAddress> {
        self.0.locate(address, len).map(|(entry, offset)| entry.value.first().byte_add(offset))
    }

    /// Where the copy of those bytes on `pe` is mapped, if [`Ranges::map`] has found that. It may miss.
    #[inline(always)]
    pub(crate) fn mapping(&self, address: usize, len: usize, pe: usize) -> Option<NonNull<u8>> {
        let (entry, offset) = self.0.locate_by_hint(address, len)?;
        // `Acquire`, so that the mapping is made.
        let first = NonNull::new(entry.value.mappings.get(pe)?.load(Acquire))?;
        // SAFETY: the whole range is mapped from there on.
        Some(unsafe { first.add(offset) })
    }

    /// Remembers where the range of `address` on `pe` is mapped, if it is.
    pub(crate) fn map(&self, heap: &UntypedHeap, address: usize, pe: usize) {
        if let Some((entry, _)) = self.0.locate(address, 1)
            && let Ok(Some(first)) = heap.as_ptr(entry.value.first().on(pe), entry.len())
        {
            entry.value.mappings[pe].store(first.as_ptr(), Release);
        }
    }

    /// Makes `addresses` stand for the bytes from `first` on, unless they do already.
    pub(crate) fn add(&self, heap: &UntypedHeap, addresses: Range<usize>, first: GlobalAddress) {
        let make = || Place {
            first: AtomicU64::new(0),
            mappings: (0..heap.team().size()).map(|_| AtomicPtr::default()).collect(),
        };
        self.0.add(addresses, make, |place| {
            place.first.store(first.to_bits(), Relaxed);
            place.mappings.iter().for_each(|it| it.store(ptr::null_mut(), Relaxed));
        });
    }

    /// Removes the range that begins at `start`.
    pub(crate) fn remove(&self, start: usize) {
        self.0.remove(start);
    }
}
