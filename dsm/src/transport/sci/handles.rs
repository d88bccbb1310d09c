//! Segments on either side of the adapter.
//!
//! Each handle keeps what it was made from, so they are released in the order that SISCI demands,
//! on error paths too. Each has a descriptor to itself, as one holds a single object of a kind.

use std::{mem, ptr, sync::Arc};

use farside_os::memory::Mapping;

use super::{
    adapter::{Adapter, Descriptor, connect},
    library::{Code, Raw, checked},
    unavailable,
};
use crate::{Result, identity::random_bytes, transport::driver::Miss};

const SEGMENT_BITS: u32 = 31;
const NAMING_ATTEMPTS: usize = 16;

/// What names a segment throughout a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SegmentName {
    pub(super) node: u32,
    id: u32,
}

impl SegmentName {
    pub(super) fn from_space(space: u64) -> Self {
        Self { node: (space >> SEGMENT_BITS) as u32, id: (space % (1 << SEGMENT_BITS)) as u32 }
    }

    pub(super) fn space(self) -> u64 {
        u64::from(self.node) << SEGMENT_BITS | u64::from(self.id)
    }
}

/// Memory of this process, offered to other nodes.
#[derive(Debug)]
pub(super) struct Exported {
    pub(super) name: SegmentName,
    raw: Raw,
    is_available: bool,
    /// Both are `None` only in `drop`.
    descriptor: Option<Descriptor>,
    memory: Option<Mapping>,
}

impl Exported {
    pub(super) fn new(adapter: &Arc<Adapter>, memory: Mapping) -> Result<Self> {
        let (start, len) = (memory.as_ptr(), memory.len());
        let refused = |step: &'static str, advice: &'static str| {
            move |code| {
                unavailable(format!("{step} refused a segment of {len} bytes ({code}); {advice}"))
            }
        };
        let scarce = "use fewer ranks a host, as an adapter has few segments, or raise `ulimit -n`";
        let descriptor = Descriptor::open(adapter).map_err(refused("SCIOpen", scarce))?;
        let api = &adapter.library.api;
        let (mut raw, none, mut attempts) = (Raw::NULL, ptr::null_mut(), 1..NAMING_ATTEMPTS);
        let id = loop {
            // Random, so that the name of a dead process's segment does not come to mean another.
            let id = u32::from_le_bytes(random_bytes()?) % (1 << SEGMENT_BITS);
            // SAFETY: the descriptor is live, `raw` is writable, and there is no callback.
            match checked(|code| unsafe {
                (api.create_segment)(descriptor.raw, &mut raw, id, len, none, none, api.empty, code)
            }) {
                Err(Code::SEGMENT_ID_USED) if attempts.next().is_some() => {}
                created => {
                    break created.map(|()| id).map_err(refused("SCICreateSegment", scarce))?;
                }
            }
        };
        let mut exported = Self {
            name: SegmentName { node: adapter.node, id },
            raw,
            is_available: false,
            descriptor: Some(descriptor),
            memory: Some(memory),
        };
        let pinning = "turn the IOMMU on, and raise `ulimit -l` and `ulimit -n`";
        // SAFETY: the segment is live, and `exported` keeps the memory mapped for longer.
        unsafe {
            checked(|code| (api.register_memory)(start, len, raw, api.lock_user_memory, code))
                .map_err(refused("SCIRegisterSegmentMemory", pinning))?;
            checked(|code| (api.prepare_segment)(raw, adapter.number, 0, code))
                .map_err(refused("SCIPrepareSegment", pinning))?;
            checked(|code| (api.set_available)(raw, adapter.number, 0, code))
                .map_err(refused("SCISetSegmentAvailable", "check the adapter with `dis_diag`"))?;
        }
        exported.is_available = true;
        Ok(exported)
    }

    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.memory.as_ref().expect("only `drop` takes it").as_ptr()
    }
}

impl Drop for Exported {
    fn drop(&mut self) {
        let Some(descriptor) = self.descriptor.take() else { return };
        let (api, adapter) = (descriptor.api(), descriptor.adapter.number);
        // SAFETY: the handle is live, and not used again.
        let removed = unsafe {
            if self.is_available {
                let _ = checked(|code| (api.set_unavailable)(self.raw, adapter, 0, code));
            }
            checked(|code| (api.remove_segment)(self.raw, 0, code))
        };
        if removed.is_err() {
            // A peer is still connected. The driver releases it all when the process ends.
            mem::forget((descriptor, self.memory.take()));
        }
    }
}

/// A segment of another node.
#[derive(Debug)]
pub(super) struct Connection {
    pub(super) raw: Raw,
    pub(super) len: usize,
    pub(super) descriptor: Descriptor,
}

impl Connection {
    pub(super) fn open(adapter: &Arc<Adapter>, name: SegmentName) -> Result<Self, Miss> {
        if name.node == adapter.node {
            return Err(Miss::Unreachable("they share an adapter but no memory; use `auto`"));
        }
        let (SegmentName { node, id }, number) = (name, adapter.number);
        connect(adapter, node, move |descriptor| {
            let (api, own, mut raw) = (descriptor.api(), descriptor.raw, Raw::NULL);
            let (none, timeout) = (ptr::null_mut(), api.infinite_timeout);
            // SAFETY: the descriptor is live, `raw` is writable, and there is no callback.
            checked(|code| unsafe {
                (api.connect_segment)(own, &mut raw, node, id, number, none, none, timeout, 0, code)
            })?;
            // SAFETY: the connection is live.
            let len = checked(|_| unsafe { (api.remote_size)(raw) }).unwrap_or(0);
            Ok(Self { raw, len, descriptor })
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and each map keeps its connection, so none is left.
        let _ = checked(|code| unsafe {
            (self.descriptor.api().disconnect_segment)(self.raw, 0, code)
        });
    }
}
