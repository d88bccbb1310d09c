//! First-in, first-out lists, from which any entry can be removed in constant time.

use std::{collections::hash_map::Entry, hash::Hash};

use rustc_hash::FxHashMap;

const NONE: u32 = u32::MAX;

/// What a receive leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Wildcards {
    pub(super) any_sender: bool,
    pub(super) ignore: u64,
}

/// The first and the last entry of a list.
#[derive(Clone, Copy, Debug)]
pub(super) struct List {
    first: u32,
    last: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { first: NONE, last: NONE }
    }
}

impl List {
    #[inline(always)]
    pub(super) fn first(self) -> Option<u32> {
        (self.first != NONE).then_some(self.first)
    }
}

/// Links entries into lists. They are small numbers, such as the places of a slab, and each is in
/// one list at most.
#[derive(Debug, Default)]
pub(super) struct Links(Vec<Link>);

#[derive(Clone, Copy, Debug)]
struct Link {
    previous: u32,
    next: u32,
}

impl Links {
    pub(super) fn iter(&self, list: List) -> impl Iterator<Item = u32> {
        let next = |&entry: &u32| Some(self.0[entry as usize].next).filter(|&it| it != NONE);
        std::iter::successors(list.first(), next)
    }

    /// Puts `entry` in front of `before`, or last.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn insert(&mut self, list: &mut List, entry: u32, before: Option<u32>) {
        if self.0.len() <= entry as usize {
            self.0.resize(entry as usize + 1, Link { previous: NONE, next: NONE });
        }
        let last = before.map_or(&mut list.last, |it| &mut self.0[it as usize].previous);
        let previous = std::mem::replace(last, entry);
        *self.0.get_mut(previous as usize).map_or(&mut list.first, |it| &mut it.next) = entry;
        self.0[entry as usize] = Link { previous, next: before.unwrap_or(NONE) };
    }

    /// `entry` must be in `list`.
    #[inline(always)]
    pub(super) fn remove(&mut self, list: &mut List, entry: u32) {
        let Link { previous, next } = self.0[entry as usize];
        *self.0.get_mut(previous as usize).map_or(&mut list.first, |it| &mut it.next) = next;
        *self.0.get_mut(next as usize).map_or(&mut list.last, |it| &mut it.previous) = previous;
    }
}

/// A list for each key that has entries.
#[derive(Debug, Default)]
pub(super) struct Lists<K> {
    lists: FxHashMap<K, List>,
    links: Links,
}

impl<K: Copy + Eq + Hash> Lists<K> {
    #[inline(always)]
    pub(super) fn first(&self, key: K) -> Option<u32> {
        self.lists.get(&key)?.first()
    }

    pub(super) fn iter(&self, key: K) -> impl Iterator<Item = u32> {
        self.links.iter(self.lists.get(&key).copied().unwrap_or_default())
    }

    /// Puts `entry` in front of `before`, or last.
    #[inline(always)]
    pub(super) fn insert(&mut self, key: K, entry: u32, before: Option<u32>) {
        self.links.insert(self.lists.entry(key).or_default(), entry, before);
    }

    /// `entry` must be in the list of `key`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn remove(&mut self, key: K, entry: u32) {
        let Entry::Occupied(mut list) = self.lists.entry(key) else { return };
        self.links.remove(list.get_mut(), entry);
        if list.get().first().is_none() {
            list.remove();
        }
    }
}
