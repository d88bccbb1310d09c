//! Closes the endpoints of nodes that are still there when the process exits.
//!
//! libfabric's destructor frees its providers, which a service thread may be calling. This runs
//! before it, and after every `atexit` handler, one of which may be a job's goodbye.

use std::{
    process,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use super::Fabric;
use crate::unpoisoned;

static OPEN: Mutex<Vec<Weak<Fabric>>> = Mutex::new(Vec::new());
/// The process that they belong to. A forked child must not even take the lock.
static OWNER: AtomicU32 = AtomicU32::new(0);

farside_os::run_at_exit!(close_all);

extern "C" fn close_all() {
    if OWNER.load(Relaxed) == process::id() {
        unpoisoned(OPEN.lock()).iter().filter_map(Weak::upgrade).for_each(|fabric| fabric.close());
    }
}

impl Fabric {
    /// For a node's threads to share.
    pub(super) fn share(self) -> Arc<Self> {
        let (fabric, mut open) = (Arc::new(self), unpoisoned(OPEN.lock()));
        let is_inherited = OWNER.swap(process::id(), Relaxed) != process::id();
        open.retain(|other| !is_inherited && other.strong_count() > 0);
        open.push(Arc::downgrade(&fabric));
        fabric
    }
}
