//! Memory that a rank adds to its part after the window was made.
//!
//! A region is a segment of its own, named after the window and a serial number that is never
//! reused. That number is part of every index into it, so peers need nothing else to find it. The
//! part's lock and fences cover its regions.

use std::{
    collections::HashMap,
    mem,
    ops::Range,
    sync::{Arc, Mutex},
};

use farside_dsm::{MemoryKind, Remote, Segment};
use farside_runtime::{Error, Name, Result};

use crate::{team::Members, unpoisoned};

/// The index at which region 0 would begin.
pub(super) const MARK: usize = 1 << 63;
pub(crate) const INDEX_BITS: u32 = 36;
const MAX_LEN: usize = (1 << INDEX_BITS) - 1;
/// One short of what the bits hold, so that an index that wrapped below 0 is out of bounds.
const MAX_SERIAL: usize = (MARK >> INDEX_BITS) - 2;
/// Each import may hold a mapping, of which a process can have some 65,000.
pub(super) const MAX_IMPORTS: usize = 4096;

/// An index into a region, taken apart.
#[derive(Clone, Copy, Debug)]
pub(super) struct RegionIndex {
    pub(super) serial: usize,
    pub(super) index: usize,
}

impl RegionIndex {
    #[inline]
    pub(super) fn of(index: usize) -> Option<Self> {
        let serial = index.checked_sub(MARK)? >> INDEX_BITS;
        (serial <= MAX_SERIAL).then_some(Self { serial, index: index & MAX_LEN })
    }
}

pub(super) struct Regions {
    window: Name,
    element_size: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    own: HashMap<usize, Arc<Segment>>,
    issued: usize,
    /// By rank and serial number.
    imported: HashMap<(usize, usize), Remote>,
    /// Uses of regions and pages imported, since the last look for imports that are detached.
    work: usize,
}

impl Table {
    /// Drops the imports of detached regions, as often as the work in between pays for the look.
    fn sweep_after(&mut self, work: usize) {
        self.work += work;
        if self.work >= self.imported.len() {
            self.imported.retain(|_, remote| !remote.is_withdrawn());
            self.work = 0;
        }
    }
}

impl Regions {
    pub(super) fn new(window: Name, element_size: usize) -> Self {
        Self { window, element_size, table: Mutex::default() }
    }

    pub(super) fn attach(&self, members: &Members, len: usize) -> Result<Range<usize>> {
        let mut regions = unpoisoned(self.table.lock());
        let serial = regions.issued + 1;
        if len > MAX_LEN || serial > MAX_SERIAL {
            let problem = format!(
                "cannot attach region {serial} of {len} elements; a rank may attach {MAX_SERIAL} \
                 regions of up to {MAX_LEN} elements to one window"
            );
            return Err(Error::Argument { problem });
        }
        regions.own.insert(serial, self.export(members, serial, len, MemoryKind::Any)?);
        regions.issued = serial;
        let start = MARK | serial << INDEX_BITS;
        Ok(start..start + len)
    }

    /// For a window whose maker chooses all the serial numbers.
    pub(super) fn attach_as(
        &self,
        members: &Members,
        serial: usize,
        len: usize,
        kind: MemoryKind,
    ) -> Result<()> {
        let segment = self.export(members, serial, len, kind)?;
        unpoisoned(self.table.lock()).own.insert(serial, segment);
        Ok(())
    }

    fn export(
        &self,
        members: &Members,
        serial: usize,
        len: usize,
        kind: MemoryKind,
    ) -> Result<Arc<Segment>> {
        let (name, bytes) =
            (self.window.child(serial as u64), len.saturating_mul(self.element_size));
        Ok(members.processes.node.export_in(kind, name.0, bytes)?.into())
    }

    /// If the window can have guards, the caller holds the lock on the part of `own_rank`.
    pub(super) fn detach(&self, own_rank: usize, serial: usize) {
        let mut regions = unpoisoned(self.table.lock());
        regions.imported.remove(&(own_rank, serial));
        // Idle ranks keep their mappings, so dropping it would not free its pages.
        if let Some(segment) = regions.own.remove(&serial).and_then(Arc::into_inner) {
            segment.discard();
        }
    }

    pub(super) fn own(&self, members: &Members, serial: usize) -> Result<Arc<Segment>> {
        let region = unpoisoned(self.table.lock()).own.get(&serial).cloned();
        region.ok_or(Error::NoSuchRegion { rank: members.rank })
    }

    pub(super) fn take_own(&self) -> impl Iterator<Item = Arc<Segment>> + use<> {
        mem::take(&mut unpoisoned(self.table.lock()).own).into_values()
    }

    pub(super) fn import(
        &self,
        members: &Members,
        rank: usize,
        serial: usize,
    ) -> farside_dsm::Result<Remote> {
        let mut regions = unpoisoned(self.table.lock());
        regions.sweep_after(1);
        if let Some(known) = regions.imported.get(&(rank, serial)) {
            return Ok(known.clone());
        }
        drop(regions);
        let remote = members.import(rank, self.window.child(serial as u64))?;
        let mut regions = unpoisoned(self.table.lock());
        regions.sweep_after(remote.len() / Segment::ALIGNMENT);
        if regions.imported.len() >= MAX_IMPORTS {
            regions.imported.clear();
        }
        Ok(regions.imported.entry((rank, serial)).or_insert(remote).clone())
    }
}
