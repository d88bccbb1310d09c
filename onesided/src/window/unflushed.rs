//! The regions that the open epoch has accessed since it last flushed them.

use std::{collections::BTreeMap, sync::Arc};

use farside_dsm::Remote;

#[derive(Debug)]
struct Entry {
    /// An access holds a clone while it lasts.
    remote: Arc<Remote>,
    last_access: u64,
}

/// A region to flush, and what the flush will cover.
pub(super) struct Due {
    pub(super) rank: usize,
    serial: usize,
    pub(super) remote: Remote,
    /// The region's last access, if all its accesses had ended.
    covers: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Unflushed {
    /// By rank and serial number.
    regions: BTreeMap<(usize, usize), Entry>,
    accesses: u64,
}

impl Unflushed {
    pub(super) fn len(&self) -> usize {
        self.regions.len()
    }

    /// Returns the import to access. It is `remote`, unless puts are under way through another.
    pub(super) fn access(&mut self, rank: usize, serial: usize, remote: Remote) -> Arc<Remote> {
        let new = || Entry { remote: Arc::new(remote), last_access: 0 };
        let entry = self.regions.entry((rank, serial)).or_insert_with(new);
        self.accesses += 1;
        entry.last_access = self.accesses;
        entry.remote.clone()
    }

    /// The regions of one rank, or of all.
    pub(super) fn due(&mut self, of: Option<usize>) -> Vec<Due> {
        let keys = (of.unwrap_or(0), 0)..=(of.unwrap_or(usize::MAX), usize::MAX);
        let due = self.regions.range_mut(keys).map(|(&(rank, serial), entry)| {
            // `get_mut` also orders the flush after the accesses that have ended.
            let covers = Arc::get_mut(&mut entry.remote).map(|_| entry.last_access);
            Due { rank, serial, remote: Remote::clone(&entry.remote), covers }
        });
        due.collect()
    }

    /// Forgets a region whose flush has succeeded, unless another thread has used it meanwhile.
    pub(super) fn flushed(&mut self, due: &Due) {
        let key = (due.rank, due.serial);
        if self.regions.get(&key).is_some_and(|entry| Some(entry.last_access) == due.covers) {
            self.regions.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use farside_dsm::{Config, Key, Node};

    use super::*;

    fn flush(unflushed: &mut Unflushed, rank: usize) -> usize {
        let due = unflushed.due(Some(rank));
        due.iter().for_each(|it| unflushed.flushed(it));
        due.len()
    }

    #[test]
    fn a_flush_covers_only_the_regions_that_are_in_use_or_used_since_the_last() {
        let node = Node::new(Config::new(Key::random().unwrap())).unwrap();
        let segment = node.export(8).unwrap();
        let remote = node.import(&segment.handle()).unwrap();
        let mut unflushed = Unflushed::default();
        for serial in 0..100 {
            unflushed.access(0, serial, remote.clone());
            assert_eq!(flush(&mut unflushed, 0), 1);
        }
        let in_use = unflushed.access(1, 0, remote);
        assert_eq!([0, 1, 1].map(|rank| flush(&mut unflushed, rank)), [0, 1, 1]);
        drop(in_use);
        assert_eq!([1, 1].map(|rank| flush(&mut unflushed, rank)), [1, 0]);
        assert_eq!(unflushed.len(), 0);
    }
}
