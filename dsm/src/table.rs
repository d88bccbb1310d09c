//! The segments that a node exports.
//!
//! Importers ask by name, once. Requests from the network then carry a serial number, which is
//! never reused.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use crate::{
    Error, NodeId, Result,
    host::Source,
    memory::{Memory, SharedFile},
    unpoisoned,
};

/// Set in the names that the node picks itself.
const UNNAMED: u64 = 1 << 63;
/// Set in those of them that stand for the user's own memory.
const USERS: u64 = 1 << 62;

/// Whether a name alone shows that its segment has no file, which saves asking for that.
pub(crate) fn names_user_memory(name: u64) -> bool {
    name >= UNNAMED | USERS
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Serial(pub(crate) u64);

#[derive(Clone, Debug)]
pub(crate) struct Export {
    pub(crate) serial: Serial,
    pub(crate) memory: Arc<Memory>,
    /// Kept only if peers may map it.
    pub(crate) file: Option<Arc<SharedFile>>,
}

impl Export {
    /// Where a peer on this host finds it.
    pub(crate) fn source(self) -> Source<Arc<SharedFile>> {
        match self.file {
            None => Source::Requests,
            Some(file) if self.memory.is_pooled() => Source::Pool(file),
            Some(file) => Source::File { file, len: self.memory.len() as u64 },
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Table(Mutex<Exports>);

#[derive(Debug, Default)]
struct Exports {
    by_name: HashMap<u64, Export>,
    /// Each with the only node whose requests it takes, if it is reserved.
    by_serial: BTreeMap<Serial, (Arc<Memory>, Option<NodeId>)>,
    issued: u64,
}

impl Table {
    /// Lists a segment and returns its name.
    pub(crate) fn insert(
        &self,
        name: Option<u64>,
        memory: Arc<Memory>,
        file: Option<Arc<SharedFile>>,
    ) -> Result<u64> {
        let Exports { by_name, by_serial, issued } = &mut *unpoisoned(self.0.lock());
        if let Some(name) = name.filter(|name| *name >= UNNAMED || by_name.contains_key(name)) {
            return Err(Error::NameTaken { name });
        }
        *issued += 1;
        let serial = Serial(*issued);
        let name = name.unwrap_or(UNNAMED | if memory.is_users() { USERS } else { 0 } | serial.0);
        by_serial.insert(serial, (memory.clone(), None));
        by_name.insert(name, Export { serial, memory, file });
        Ok(name)
    }

    pub(crate) fn remove(&self, name: u64) -> Option<Serial> {
        let mut exports = unpoisoned(self.0.lock());
        let export = exports.by_name.remove(&name)?;
        export.memory.withdraw();
        exports.by_serial.remove(&export.serial);
        // Requests need not wait while the file is closed.
        drop(exports);
        Some(export.serial)
    }

    /// Makes requests find the segment withdrawn.
    pub(crate) fn confine(&self, name: u64) {
        let Exports { by_name, by_serial, .. } = &mut *unpoisoned(self.0.lock());
        by_name.get(&name).and_then(|export| by_serial.remove(&export.serial));
    }

    /// Likewise, for all nodes but one.
    pub(crate) fn reserve(&self, name: u64, node: NodeId) {
        let Exports { by_name, by_serial, .. } = &mut *unpoisoned(self.0.lock());
        if let Some((_, only)) = by_name.get(&name).and_then(|it| by_serial.get_mut(&it.serial)) {
            *only = Some(node);
        }
    }

    pub(crate) fn by_name(&self, name: u64) -> Option<Export> {
        unpoisoned(self.0.lock()).by_name.get(&name).cloned()
    }

    pub(crate) fn by_serial(&self, serial: Serial, asker: NodeId) -> Option<Arc<Memory>> {
        let exports = unpoisoned(self.0.lock());
        let (memory, only) = exports.by_serial.get(&serial)?;
        only.is_none_or(|only| only == asker).then(|| memory.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// At a cost of n squared, this would not end.
    #[test]
    fn holds_very_many_segments() {
        let (table, memory) = (Table::default(), Arc::new(Memory::create(8).unwrap().0));
        let insert = |_| table.insert(None, memory.clone(), None).unwrap();
        let names: Vec<_> = (0..200_000).map(insert).collect();
        for name in names {
            let serial = table.by_name(name).unwrap().serial;
            assert!(table.by_serial(serial, NodeId([1; 16])).is_some());
            assert_eq!(table.remove(name), Some(serial));
            assert!(table.by_serial(serial, NodeId([1; 16])).is_none());
        }
        assert_eq!(Arc::strong_count(&memory), 1);
    }
}
