//! What the open epoch has begun and must still complete: requests, and puts to regions.

use std::{
    collections::BTreeMap,
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use farside_dsm::{Deadline, Pending, Remote};
use farside_os::opaque::Opaque;
use farside_runtime::{Error, Result};

use super::{failure::worse, own_part::OwnPart, regions::MAX_IMPORTS, unflushed::Unflushed};
use crate::unpoisoned;

/// In its methods, a `rank` of `None` stands for all ranks.
#[derive(Default)]
pub(super) struct Deferred {
    lists: Opaque<Mutex<Lists>>,
    /// Saves taking that lock while the lists are empty.
    has_any: AtomicBool,
    /// The epoch holds no lock, so an owner may detach a region as soon as it has seen the writes.
    pub(super) forgives_detached: bool,
}

#[derive(Default)]
struct Lists {
    /// By id. A request is removed, under the lock, only once its buffer is no longer written.
    requests: BTreeMap<u64, Started>,
    last_id: u64,
    /// Failed requests that nobody has waited for.
    failures: BTreeMap<u64, (usize, farside_dsm::Error)>,
    regions: Unflushed,
}

struct Started {
    rank: usize,
    operation: Box<dyn Operation>,
}

trait Operation: Send {
    fn is_done(&self) -> bool;
    fn finish(self: Box<Self>) -> farside_dsm::Result<()>;
}

/// An operation, and what takes its result.
struct Delivery<R, F> {
    // Declared first, so that it is dropped before a buffer that it fills and `deliver` owns.
    pending: Pending<R>,
    deliver: F,
}

impl<R: Send, F: FnOnce(R) + Send> Operation for Delivery<R, F> {
    fn is_done(&self) -> bool {
        self.pending.is_done()
    }

    fn finish(self: Box<Self>) -> farside_dsm::Result<()> {
        self.pending.wait().map(self.deliver)
    }
}

impl Lists {
    fn test(&mut self, id: u64) -> bool {
        if self.requests.get(&id).is_some_and(|request| !request.operation.is_done()) {
            return false;
        }
        if let Some(Started { rank, operation }) = self.requests.remove(&id)
            && let Err(error) = operation.finish()
        {
            self.failures.insert(id, (rank, error));
        }
        true
    }
}

impl Deferred {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        !self.has_any.load(Ordering::Acquire)
    }

    #[inline]
    fn with<R>(&self, change: impl FnOnce(&mut Lists) -> R) -> R {
        let mut lists = unpoisoned(self.lists.lock());
        let result = change(&mut lists);
        let len = lists.requests.len() + lists.failures.len() + lists.regions.len();
        // `Release`: a thread that sees false also sees its requests over, whoever ended them.
        self.has_any.store(len > 0, Ordering::Release);
        result
    }

    /// Returns the request's id. `deliver` gets its result before it counts as over.
    pub(super) fn add<R: Send + 'static>(
        &self,
        rank: usize,
        pending: Pending<R>,
        deliver: impl FnOnce(R) + Send + 'static,
    ) -> u64 {
        self.with(|lists| {
            // Requests whose handles were dropped must not pile up.
            while lists.requests.keys().next().copied().is_some_and(|id| lists.test(id)) {}
            lists.last_id += 1;
            if !pending.is_done() {
                let operation = Box::new(Delivery { pending, deliver });
                lists.requests.insert(lists.last_id, Started { rank, operation });
            } else if let Err(error) = pending.wait().map(deliver) {
                lists.failures.insert(lists.last_id, (rank, error));
            }
            lists.last_id
        })
    }

    /// Whether a request is over.
    pub(super) fn test(&self, id: u64) -> bool {
        self.with(|lists| lists.test(id))
    }

    /// Waits for a request, and gives its result.
    pub(super) fn wait(&self, own: &OwnPart, id: u64) -> Result<()> {
        progress_until(own, || self.test(id).then_some(()))?;
        let failure = self.with(|lists| lists.failures.remove(&id));
        failure.map_or(Ok(()), |(rank, error)| Err(own.failed_at(rank)(error)))
    }

    /// Waits for requests, and keeps their failures for later.
    pub(super) fn finish_requests(&self, own: &OwnPart, rank: Option<usize>) -> Result<()> {
        let ids: Vec<_> = self.with(|lists| {
            let wanted = lists.requests.iter().filter(|(_, it)| rank.is_none_or(|r| r == it.rank));
            wanted.map(|(&id, it)| (id, it.rank)).collect()
        });
        ids.into_iter().try_for_each(|(id, rank)| {
            let _turn = own.observer.turn_to(rank);
            progress_until(own, || self.test(id).then_some(()))
        })
    }

    /// Lists a region for the next flush. Returns the import through which to access it.
    pub(super) fn add_region(
        &self,
        own: &OwnPart,
        rank: usize,
        serial: usize,
        remote: Remote,
    ) -> Result<Arc<Remote>> {
        if self.with(|lists| lists.regions.len()) >= MAX_IMPORTS {
            self.flush_regions(own, None)?;
        }
        Ok(self.with(|lists| lists.regions.access(rank, serial, remote)))
    }

    pub(super) fn flush_regions(&self, own: &OwnPart, rank: Option<usize>) -> Result<()> {
        let due = self.with(|lists| lists.regions.due(rank));
        let flushes: Vec<_> = due.iter().map(|region| region.remote.start_flush()).collect();
        let flushed = due.iter().zip(flushes).map(|(region, flush)| {
            let _turn = own.observer.turn_to(region.rank);
            match flush.wait() {
                Err(farside_dsm::Error::Withdrawn { .. }) if self.forgives_detached => {}
                flushed => flushed.map_err(own.failed_at(region.rank))?,
            }
            self.with(|lists| lists.regions.flushed(region));
            Ok(())
        });
        flushed.fold(Ok(()), worse)
    }

    pub(super) fn flush(&self, own: &OwnPart, rank: Option<usize>) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        // An unlock may follow, so the puts must land even if the requests time out.
        worse(self.finish_requests(own, rank), self.flush_regions(own, rank))
    }

    /// Completes everything. Afterwards no request's buffer is touched, even after an error.
    ///
    /// After a time-out, a put to a region that bypasses its owner could still land after the
    /// unlock, and under a guard. `poison` is given each rank where that may happen.
    #[cold]
    pub(super) fn close(&mut self, own: &OwnPart, poison: impl Fn(usize)) -> Result<()> {
        let flushed = self.flush(own, None);
        if matches!(flushed, Err(Error::TimedOut { .. })) {
            let due = self.with(|lists| lists.regions.due(None));
            due.iter().filter(|it| !it.remote.is_distant()).for_each(|it| poison(it.rank));
        }
        let failures = self.with(|lists| mem::take(&mut lists.failures));
        self.cancel();
        let failures = failures.into_values().map(|(rank, error)| Err(own.failed_at(rank)(error)));
        failures.chain([flushed]).fold(Ok(()), worse)
    }

    pub(super) fn cancel(&mut self) {
        self.with(|lists| *lists = Lists { last_id: lists.last_id, ..Lists::default() });
    }
}

/// Drives the network until `ready` answers.
pub(super) fn progress_until<R>(own: &OwnPart, ready: impl FnMut() -> Option<R>) -> Result<R> {
    let _span = own.observer.time_wait("request", None);
    let deadline = Deadline::current();
    let answer = own.team.processes().node.drive(deadline.map(|it| it.at), ready);
    answer.ok_or_else(|| deadline.map_or(Error::Dsm(farside_dsm::Error::TimedOut), Error::from))
}
