//! An address vector. Names are numbered as they are inserted, and no number is used twice.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use farside_dsm::NodeId;
use farside_msg::Port;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::{
    abi::{FI_ADDR_NOTAVAIL, FI_EINVAL},
    error::{Errno, Result},
    name::Name,
};

#[derive(Default)]
pub(crate) struct AddressVector {
    table: Mutex<Table>,
    /// Tells endpoints that what they have cached is stale. The program orders a removal with its
    /// other calls.
    removals: AtomicU64,
}

#[derive(Default)]
struct Table {
    names: Vec<Option<Name>>,
    /// A name that is inserted again gets another number.
    numbers: FxHashMap<(NodeId, Port), Vec<u64>>,
}

impl AddressVector {
    pub(crate) fn insert(&self, name: Name) -> u64 {
        let Table { names, numbers } = &mut *self.table.lock();
        let number = names.len() as u64;
        numbers.entry(name.id()).or_default().push(number);
        names.push(Some(name));
        number
    }

    pub(crate) fn remove(&self, number: u64) -> Result {
        let Table { names, numbers } = &mut *self.table.lock();
        let name = names.get_mut(number as usize).and_then(Option::take).ok_or(Errno(FI_EINVAL))?;
        numbers.entry(name.id()).or_default().retain(|&other| other != number);
        self.removals.fetch_add(1, Relaxed);
        Ok(())
    }

    pub(crate) fn name(&self, number: u64) -> Result<Name> {
        self.table.lock().names.get(number as usize).cloned().flatten().ok_or(Errno(FI_EINVAL))
    }

    /// The lowest number of an endpoint, or `FI_ADDR_NOTAVAIL`.
    pub(crate) fn number(&self, id: (NodeId, Port)) -> u64 {
        *self.table.lock().numbers.get(&id).and_then(|it| it.first()).unwrap_or(&FI_ADDR_NOTAVAIL)
    }

    #[inline]
    pub(crate) fn removals(&self) -> u64 {
        self.removals.load(Relaxed)
    }
}
