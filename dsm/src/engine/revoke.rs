//! Telling importers that a segment is discarded, so that an idle one does not keep it allocated.
//!
//! The notice marks each import as withdrawn. If one has borrowed the segment, the service thread
//! then gives it back: that takes locks which the thread that got the notice may be holding.

use std::{
    fmt::Debug,
    sync::{
        Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{table::Serial, transport::driver::LinkId};

/// An import's native access to a segment. The owner lends the memory until it is given back or the
/// importer is certainly gone, so a late put never lands in memory that serves something else.
pub(super) trait Loan: Debug + Send + Sync {
    /// Stops native access, as a node must before it says goodbye.
    fn close(&self);

    /// Closes it and tells the owner, without waiting. A second call does nothing.
    fn give_back(&self);
}

#[derive(Debug, Default)]
pub(super) struct Revocations {
    /// The links that have opened each of this node's segments.
    pub(super) importers: FxHashMap<Serial, FxHashSet<LinkId>>,
    /// This node's imports of each of its peers' segments.
    imports: FxHashMap<(LinkId, Serial), Vec<Subscriber>>,
    /// How many notices have come.
    pub(super) notices: u64,
    /// Loans that are yet to be given back.
    pub(super) due: Vec<Weak<dyn Loan>>,
}

#[derive(Debug)]
pub(super) struct Subscriber {
    pub(super) is_revoked: Weak<AtomicBool>,
    pub(super) loan: Option<Weak<dyn Loan>>,
}

impl Revocations {
    pub(super) fn note_importer(&mut self, serial: Serial, link: LinkId) {
        self.importers.entry(serial).or_default().insert(link);
    }

    pub(super) fn receive(&mut self, link: LinkId, serial: Serial) {
        self.notices += 1;
        for import in self.imports.remove(&(link, serial)).into_iter().flatten() {
            import.is_revoked.upgrade().inspect(|it| it.store(true, Relaxed));
            self.due.extend(import.loan);
        }
    }

    pub(super) fn subscribe(&mut self, segment: (LinkId, Serial), subscriber: Subscriber) {
        let is_live = |it: &Subscriber| it.is_revoked.strong_count() > 0;
        if self.imports.len() == self.imports.capacity() {
            self.imports.retain(|_, all| all.iter().any(is_live));
            self.imports.reserve(self.imports.len());
        }
        let all = self.imports.entry(segment).or_default();
        all.retain(is_live);
        all.push(subscriber);
    }
}
