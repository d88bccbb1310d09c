//! Which windows and teams a team has made, and which of them this rank has dropped.
//!
//! Dropping one must not block, yet its memory must last while any rank can reach it. So its
//! segments wait here. Every collective carries two flags; when they show that it is worth it, the
//! ranks compare their lists and free what all have dropped. Entries are listed and freed only in
//! collectives, so the lists are the same on all ranks.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use farside_dsm::Segment;
use farside_runtime::Name;

use crate::unpoisoned;

/// The segments of a window or team that was dropped.
pub(super) type Retired = Vec<Arc<Segment>>;

#[derive(Debug, Default)]
pub(super) struct FreeList {
    /// Oldest first, each with its segments once it is dropped.
    entries: Mutex<Vec<(Name, Option<Retired>)>>,
    // Both are written under the lock. A stale read only puts the comparison off.
    has_dropped: AtomicBool,
    has_changed: AtomicBool,
}

impl FreeList {
    pub(super) fn add(&self, name: Name) {
        unpoisoned(self.entries.lock()).push((name, None));
    }

    /// Lists a team that this rank is no member of, and so will never keep alive.
    pub(super) fn add_foreign(&self, name: Name) {
        let mut entries = unpoisoned(self.entries.lock());
        entries.push((name, Some(Retired::new())));
        self.has_dropped.store(true, Relaxed);
    }

    /// What was never listed is freed at once.
    pub(super) fn retire(&self, name: Name, segments: Retired) {
        let mut entries = unpoisoned(self.entries.lock());
        let Some(entry) = entries.iter_mut().rfind(|(listed, _)| *listed == name) else { return };
        entry.1.get_or_insert_default().extend(segments);
        self.has_dropped.store(true, Relaxed);
        self.has_changed.store(true, Relaxed);
    }

    /// All that still waits here, when the team itself is dropped.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = Arc<Segment>> {
        unpoisoned(self.entries.get_mut()).drain(..).filter_map(|(_, segments)| segments).flatten()
    }

    #[inline]
    pub(super) fn flags(&self) -> [bool; 2] {
        [!self.has_dropped.load(Relaxed), self.has_changed.load(Relaxed)]
    }

    /// Given all ranks' flags or-ed: every rank has dropped something, and one has since last time.
    #[inline]
    pub(super) fn is_worth_comparing([one_has_nothing, one_has_changed]: [bool; 2]) -> bool {
        one_has_changed && !one_has_nothing
    }

    /// A bit for each entry, set if this rank has dropped it.
    pub(super) fn dropped(&self) -> Vec<u8> {
        let entries = unpoisoned(self.entries.lock());
        self.has_changed.store(false, Relaxed);
        let bits = |eight: &[(Name, Option<_>)]| {
            eight.iter().rfold(0, |bits, (_, segments)| bits << 1 | u8::from(segments.is_some()))
        };
        entries.chunks(8).map(bits).collect()
    }

    pub(super) fn names(&self) -> Vec<Name> {
        unpoisoned(self.entries.lock()).iter().map(|&(name, _)| name).collect()
    }

    /// The segments of an entry that is dropped. It stays listed.
    pub(super) fn take(&self, name: Name) -> Option<Retired> {
        let mut entries = unpoisoned(self.entries.lock());
        entries.iter_mut().rfind(|(listed, _)| *listed == name)?.1.as_mut().map(std::mem::take)
    }

    pub(super) fn is_in_use(&self, name: Name) -> bool {
        unpoisoned(self.entries.lock())
            .iter()
            .any(|entry| matches!(*entry, (it, None) if it == name))
    }

    pub(super) fn free_named(&self, name: Name) {
        unpoisoned(self.entries.lock()).retain(|&(listed, _)| listed != name);
    }

    pub(super) fn free(&self, dropped_by_all: &[u8]) {
        let mut entries = unpoisoned(self.entries.lock());
        let mut bits =
            dropped_by_all.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1));
        entries.retain(|_| bits.next() != Some(1));
        self.has_dropped.store(entries.iter().any(|(_, segments)| segments.is_some()), Relaxed);
    }
}
