//! Small blocks: equal slots in a slab, with one bit each.
//!
//! A slab is aligned to its length, so a slot's offset gives its slab's. A slab that becomes empty
//! is given back, unless it is the only one of its size with room.

use rustc_hash::FxHashMap;

pub(super) const SLAB: usize = 16 << 10;
pub(super) const SLOT_STEP: usize = 16;
pub(super) const LARGEST_SLOT: usize = 1024;
const WORDS: usize = SLAB / SLOT_STEP / 64;

#[derive(Debug)]
pub(super) struct Slabs {
    by_start: FxHashMap<usize, Box<Slab>>,
    /// For each size, the starts of the slabs that have a free slot.
    with_room: Box<[Vec<usize>]>,
}

#[derive(Debug)]
struct Slab {
    slot_size: usize,
    free_slots: usize,
    /// Its position in [`Slabs::with_room`], while it has a free slot.
    position: usize,
    /// A bit for each slot, set while it is allocated.
    used: [u64; WORDS],
}

impl Slab {
    fn is_empty(&self) -> bool {
        self.used == [0; WORDS]
    }

    /// The word and the bit of the allocated slot that begins at `offset`.
    #[inline]
    fn bit_of(&self, offset: usize) -> Option<(usize, u64)> {
        // Narrow, as that divides faster.
        let (within, size) = ((offset % SLAB) as u32, self.slot_size as u32);
        let (word, bit) = ((within / size / 64) as usize, 1 << (within / size % 64));
        (within % size == 0 && self.used[word] & bit != 0).then_some((word, bit))
    }
}

impl Slabs {
    pub(super) fn new() -> Self {
        let with_room = vec![Vec::new(); LARGEST_SLOT / SLOT_STEP + 1].into();
        Self { by_start: FxHashMap::default(), with_room }
    }

    /// Makes slots of `slot_size` out of the slab at `start`.
    pub(super) fn add(&mut self, start: usize, slot_size: usize) {
        let with_room = &mut self.with_room[slot_size / SLOT_STEP];
        let (free_slots, position) = (SLAB / slot_size, with_room.len());
        self.by_start
            .insert(start, Slab { slot_size, free_slots, position, used: [0; WORDS] }.into());
        with_room.push(start);
    }

    /// Returns the offset of a slot, if there is a free one of that size.
    #[inline]
    pub(super) fn allocate(&mut self, slot_size: usize) -> Option<usize> {
        let with_room = &mut self.with_room[slot_size / SLOT_STEP];
        let start = *with_room.last()?;
        let slab = self.by_start.get_mut(&start)?;
        // The lowest clear bit is that of a slot, as one of them is free.
        let (nth, word) = slab.used.iter_mut().enumerate().find(|(_, word)| **word != u64::MAX)?;
        let bit = word.trailing_ones() as usize;
        *word |= 1 << bit;
        slab.free_slots -= 1;
        if slab.free_slots == 0 {
            with_room.pop();
        }
        Some(start + (64 * nth + bit) * slot_size)
    }

    /// Returns the size of the slot, or `None` if no allocated one begins at `offset`.
    #[inline]
    pub(super) fn free(&mut self, offset: usize, give_back: impl FnOnce(usize)) -> Option<usize> {
        let start = offset - offset % SLAB;
        let slab = self.by_start.get_mut(&start)?;
        let (word, bit) = slab.bit_of(offset)?;
        let (size, with_room) = (slab.slot_size, &mut self.with_room[slab.slot_size / SLOT_STEP]);
        slab.used[word] &= !bit;
        slab.free_slots += 1;
        if slab.free_slots == 1 {
            slab.position = with_room.len();
            with_room.push(start);
        } else if with_room.len() > 1 && slab.used[word] == 0 && slab.is_empty() {
            self.remove(start);
            give_back(start);
        }
        Some(size)
    }

    pub(super) fn size_of(&self, offset: usize) -> Option<usize> {
        let slab = self.by_start.get(&(offset - offset % SLAB))?;
        slab.bit_of(offset).map(|_| slab.slot_size)
    }

    /// Gives back the empty slabs that were kept. Each was alone in its list, and so is its first.
    pub(super) fn remove_empty(&mut self, mut give_back: impl FnMut(usize)) {
        for class in 0..self.with_room.len() {
            let first = self.with_room[class].first().copied();
            if let Some(start) = first.filter(|start| self.by_start[start].is_empty()) {
                self.remove(start);
                give_back(start);
            }
        }
    }

    /// Removes a slab that has room.
    fn remove(&mut self, start: usize) {
        let Some(slab) = self.by_start.remove(&start) else { return };
        let with_room = &mut self.with_room[slab.slot_size / SLOT_STEP];
        with_room.swap_remove(slab.position);
        if let Some(moved) = with_room.get(slab.position).and_then(|it| self.by_start.get_mut(it)) {
            moved.position = slab.position;
        }
    }
}
