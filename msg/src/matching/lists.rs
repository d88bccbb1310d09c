//! A first-in, first-out list for each key, from which any entry can be removed in constant time.

use std::{collections::hash_map::Entry, hash::Hash};

use rustc_hash::FxHashMap;

const NONE: u32 = u32::MAX;

/// What a receive leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Wildcards {
    pub(super) any_sender: bool,
    pub(super) ignore: u64,
}

/// The entries are small numbers, such as the places of a slab. Each is in one list at most.
#[derive(Debug)]
pub(super) struct Lists<K> {
    ends: FxHashMap<K, Ends>,
    links: Vec<Link>,
}

#[derive(Clone, Copy, Debug)]
struct Ends {
    first: u32,
    last: u32,
}

#[derive(Clone, Copy, Debug)]
struct Link {
    previous: u32,
    next: u32,
}

impl<K> Default for Lists<K> {
    fn default() -> Self {
        Self { ends: FxHashMap::default(), links: Vec::new() }
    }
}

impl<K: Copy + Eq + Hash> Lists<K> {
    #[inline(always)]
    pub(super) fn first(&self, key: K) -> Option<u32> {
        self.ends.get(&key).map(|ends| ends.first)
    }

    pub(super) fn iter(&self, key: K) -> impl Iterator<Item = u32> {
        let next = |&entry: &u32| Some(self.links[entry as usize].next).filter(|&it| it != NONE);
        std::iter::successors(self.first(key), next)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: K, entry: u32) {
        self.insert(key, entry, None);
    }

    /// Puts `entry` in front of `before`, or last.
    #[inline(always)]
    pub(super) fn insert(&mut self, key: K, entry: u32, before: Option<u32>) {
        if self.links.len() <= entry as usize {
            self.links.resize(entry as usize + 1, Link { previous: NONE, next: NONE });
        }
        let ends = self.ends.entry(key).or_insert(Ends { first: NONE, last: NONE });
        let last = before.map_or(&mut ends.last, |it| &mut self.links[it as usize].previous);
        let previous = std::mem::replace(last, entry);
        *self.links.get_mut(previous as usize).map_or(&mut ends.first, |it| &mut it.next) = entry;
        self.links[entry as usize] = Link { previous, next: before.unwrap_or(NONE) };
    }

    /// `entry` must be in the list of `key`.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: K, entry: u32) {
        let Link { previous, next } = self.links[entry as usize];
        let Entry::Occupied(mut list) = self.ends.entry(key) else { return };
        if (previous, next) == (NONE, NONE) {
            list.remove();
            return;
        }
        let Ends { first, last } = list.get_mut();
        *self.links.get_mut(previous as usize).map_or(first, |it| &mut it.next) = next;
        *self.links.get_mut(next as usize).map_or(last, |it| &mut it.previous) = previous;
    }
}
