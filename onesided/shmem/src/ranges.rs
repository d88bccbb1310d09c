//! From an address in this process to its place in the heap, with no lock.
//!
//! The symmetric addresses are a few ranges: the program's variables, the heap's segments, and
//! aligned aliases of blocks. A table of hints gives the likely range at once, however many there are.
//!
//! A range is added before the program has an address in it, and removed once the program has given
//! it up. So the program's own synchronisation orders a look-up after the change, and `Relaxed` will
//! do. A stale hint only leads to the search, which corrects it.

use std::{
    ops::Range,
    ptr::{self, NonNull},
    sync::{
        Mutex, OnceLock,
        atomic::{
            AtomicPtr, AtomicU16, AtomicU64, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use farside_onesided::{GlobalAddress, UntypedHeap};
use farside_os::sync::unpoisoned;

const SLOTS: usize = 4096;
/// A heap has at most 128 symmetric segments, which must always find a slot.
pub(crate) const MOST_ALIASES: usize = SLOTS - 256;
const HINTS: usize = 1 << 15;
/// The bytes that share a hint.
const GRANULE: usize = 128 << 10;

/// It is static, so that a put loads no pointer to reach it.
pub(crate) static RANGES: Ranges = Ranges {
    slots: [const { Slot::free() }; SLOTS],
    hints: [const { AtomicU16::new(0) }; HINTS],
    used: AtomicUsize::new(0),
    changing: Mutex::new(()),
};

pub(crate) struct Ranges {
    slots: [Slot; SLOTS],
    hints: [AtomicU16; HINTS],
    /// No slot from this one on has been used.
    used: AtomicUsize,
    changing: Mutex<()>,
}

/// It is free while its length is 0.
#[repr(align(64))]
struct Slot {
    start: AtomicUsize,
    len: AtomicUsize,
    first: AtomicU64,
    /// By PE: null, or where that PE's copy of the whole range is mapped here.
    mappings: OnceLock<Box<[AtomicPtr<u8>]>>,
}

impl Slot {
    const fn free() -> Self {
        let (start, len) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Self { start, len, first: AtomicU64::new(0), mappings: OnceLock::new() }
    }

    /// Of `len` bytes, if they are all in the range.
    #[inline(always)]
    fn offset_of(&self, address: usize, len: usize) -> Option<usize> {
        let (offset, own) =
            (address.wrapping_sub(self.start.load(Relaxed)), self.len.load(Relaxed));
        (offset < own && len <= own - offset).then_some(offset)
    }

    #[inline(always)]
    fn first(&self) -> GlobalAddress {
        GlobalAddress::from_bits(self.first.load(Relaxed))
    }
}

impl Ranges {
    /// Where `len` bytes lie in this PE's share, if they are all in one range.
    #[inline(always)]
    pub(crate) fn find(&self, address: usize, len: usize) -> Option<GlobalAddress> {
        self.locate(address, len).map(|(slot, offset)| slot.first().byte_add(offset))
    }

    /// Where the copy of those bytes on `pe` is mapped, if [`Ranges::map`] has found that. It may miss.
    #[inline(always)]
    pub(crate) fn mapping(&self, address: usize, len: usize, pe: usize) -> Option<NonNull<u8>> {
        let (slot, offset) = self.locate_by_hint(address, len)?;
        // `Acquire`, so that the mapping is made.
        let first = NonNull::new(slot.mappings.get()?.get(pe)?.load(Acquire))?;
        // SAFETY: the whole range is mapped from there on.
        Some(unsafe { first.add(offset) })
    }

    /// Remembers where the range of `address` on `pe` is mapped, if it is.
    pub(crate) fn map(&self, heap: &UntypedHeap, address: usize, pe: usize) {
        if let Some((slot, _)) = self.locate(address, 1)
            && let Ok(Some(first)) = heap.as_ptr(slot.first().on(pe), slot.len.load(Relaxed))
        {
            let none = || (0..heap.team().size()).map(|_| AtomicPtr::default()).collect();
            slot.mappings.get_or_init(none)[pe].store(first.as_ptr(), Release);
        }
    }

    #[inline(always)]
    fn locate(&self, address: usize, len: usize) -> Option<(&Slot, usize)> {
        self.locate_by_hint(address, len).or_else(|| self.search(address, len))
    }

    #[inline(always)]
    fn locate_by_hint(&self, address: usize, len: usize) -> Option<(&Slot, usize)> {
        let slot = &self.slots[usize::from(self.hint(address).load(Relaxed)) % SLOTS];
        Some((slot, slot.offset_of(address, len)?))
    }

    #[inline(always)]
    fn hint(&self, address: usize) -> &AtomicU16 {
        &self.hints[address / GRANULE % HINTS]
    }

    #[inline(never)]
    fn search(&self, address: usize, len: usize) -> Option<(&Slot, usize)> {
        let mut slots = self.slots[..self.used.load(Relaxed)].iter().zip(0..);
        let (slot, nth, offset) =
            slots.find_map(|(it, nth)| Some((it, nth, it.offset_of(address, len)?)))?;
        self.hint(address).store(nth, Relaxed);
        Some((slot, offset))
    }

    /// Makes `addresses` stand for the bytes from `first` on, unless they do already.
    pub(crate) fn add(&self, addresses: Range<usize>, first: GlobalAddress) {
        let _alone = unpoisoned(self.changing.lock());
        if self.find(addresses.start, addresses.len()).is_some() {
            return;
        }
        let nth = self.slots.iter().position(|slot| slot.len.load(Relaxed) == 0);
        let nth = nth.expect("there is a slot for every segment and alias");
        let slot = &self.slots[nth];
        slot.start.store(addresses.start, Relaxed);
        slot.first.store(first.to_bits(), Relaxed);
        slot.len.store(addresses.len(), Relaxed);
        self.used.fetch_max(nth + 1, Relaxed);
    }

    /// Removes the range that holds `address`.
    pub(crate) fn remove(&self, address: usize) {
        let _alone = unpoisoned(self.changing.lock());
        if let Some((slot, _)) = self.locate(address, 1) {
            slot.len.store(0, Relaxed);
            slot.mappings
                .get()
                .into_iter()
                .flatten()
                .for_each(|it| it.store(ptr::null_mut(), Relaxed));
        }
    }
}
