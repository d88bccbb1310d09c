//! Finds the range of addresses that holds an address.
//!
//! The entries are under a lock. In front of it, a table of hints names the likely entry. An entry
//! is never freed and its start never changes: it is used again only for a range with that start.
//!
//! A range is added before the program has an address in it, and removed once the program has given
//! it up. So the program's own synchronisation orders a look-up after the change, and `Relaxed` will
//! do. A stale hint may name an entry that is changing. But each length read there is 0, or that of
//! a range that exists alongside the one looked for, and so cannot hold the address.

use std::{collections::BTreeMap, ops::Range, ptr};

use farside_os::sync::unpoisoned;

use crate::shim::{
    AtomicPtr, AtomicUsize, Mutex,
    Ordering::{Acquire, Relaxed, Release},
};

/// The bytes that share a hint.
const GRANULE: usize = 128 << 10;

pub(crate) type Entries<T> = Mutex<BTreeMap<usize, &'static Entry<T>>>;

pub(crate) struct Table<T: 'static, const HINTS: usize> {
    /// Each is null, or one of the entries. `Release` and `Acquire` publish that entry's making.
    hints: [AtomicPtr<Entry<T>>; HINTS],
    /// By their starts.
    entries: Entries<T>,
}

#[repr(align(64))]
pub(crate) struct Entry<T> {
    start: usize,
    /// 0 once the range is removed.
    len: AtomicUsize,
    pub(crate) value: T,
}

impl<T> Entry<T> {
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// Of `len` bytes, if they are all in the range.
    #[inline(always)]
    fn offset_of(&self, address: usize, len: usize) -> Option<usize> {
        let (offset, own) = (address.wrapping_sub(self.start), self.len.load(Relaxed));
        (offset < own && len <= own - offset).then_some(offset)
    }
}

impl<T: Sync, const HINTS: usize> Table<T, HINTS> {
    /// Takes its parts, since loom cannot make them in a constant.
    ///
    /// # Safety
    /// The hints must be null.
    pub(crate) const unsafe fn new(
        hints: [AtomicPtr<Entry<T>>; HINTS],
        entries: Entries<T>,
    ) -> Self {
        Self { hints, entries }
    }

    /// The entry that holds all `len` bytes, and their offset in it.
    #[inline(always)]
    pub(crate) fn locate(&self, address: usize, len: usize) -> Option<(&Entry<T>, usize)> {
        self.locate_by_hint(address, len).or_else(|| self.search(address, len))
    }

    /// The same with no lock. It may miss.
    #[inline(always)]
    pub(crate) fn locate_by_hint(&self, address: usize, len: usize) -> Option<(&Entry<T>, usize)> {
        // SAFETY: a hint is null or an entry, which is never freed.
        let entry = unsafe { self.hint(address).load(Acquire).as_ref() }?;
        Some((entry, entry.offset_of(address, len)?))
    }

    #[inline(always)]
    fn hint(&self, address: usize) -> &AtomicPtr<Entry<T>> {
        &self.hints[address / GRANULE % HINTS]
    }

    #[inline(never)]
    fn search(&self, address: usize, len: usize) -> Option<(&Entry<T>, usize)> {
        let entries = unpoisoned(self.entries.lock());
        let (_, &entry) = entries.range(..=address).rfind(|(_, entry)| entry.len() > 0)?;
        let offset = entry.offset_of(address, len)?;
        self.hint(address).store(ptr::from_ref(entry).cast_mut(), Release);
        Some((entry, offset))
    }

    /// Adds a range, unless it is there. It overlaps no other. `fill` sets its value, which is from
    /// `make` or left by an earlier range.
    pub(crate) fn add(&self, range: Range<usize>, make: impl FnOnce() -> T, fill: impl FnOnce(&T)) {
        let mut entries = unpoisoned(self.entries.lock());
        let entry = entries.entry(range.start).or_insert_with(|| {
            let len = AtomicUsize::new(0);
            Box::leak(Box::new(Entry { start: range.start, len, value: make() }))
        });
        if entry.len() == 0 {
            fill(&entry.value);
            entry.len.store(range.len(), Relaxed);
        }
    }

    /// Removes the range that begins at `start`.
    pub(crate) fn remove(&self, start: usize) {
        if let Some(entry) = unpoisoned(self.entries.lock()).get(&start) {
            entry.len.store(0, Relaxed);
        }
    }
}
