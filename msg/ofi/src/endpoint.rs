//! A reliable unconnected endpoint: its set-up, and its end.

use std::{
    process,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use farside_dsm::settings;
use parking_lot::{Mutex, MutexGuard};

use crate::{
    abi::*,
    attendant::Attendant,
    domain::Domain,
    error::{Errno, Result, require},
    limits,
    name::Name,
    node, protocol,
    worker::Worker,
};

/// What the program's `fi_info` asks of an endpoint.
#[derive(Clone, Copy)]
pub(crate) struct Attributes {
    pub(crate) caps: u64,
    pub(crate) transmit_flags: u64,
    pub(crate) receive_flags: u64,
    pub(crate) backlog: usize,
    /// The program has said that it keeps calling until it gets what it waits for.
    pub(crate) is_manual: bool,
}

pub(crate) struct Endpoint {
    pub(crate) domain: Arc<Domain>,
    pub(crate) core: Arc<farside_msg::Endpoint>,
    pub(crate) name: Name,
    pub(crate) attendant: Attendant,
    /// For the calls that take no flags. The program orders a change with its other calls.
    transmit_flags: AtomicU64,
    receive_flags: AtomicU64,
    worker: Mutex<Worker>,
    process: u32,
}

impl Endpoint {
    pub(crate) fn open(domain: Arc<Domain>, attributes: Attributes) -> Result<Self> {
        let (node, port) = node::next_port()?;
        let name = Name { address: node.address().clone(), port };
        let core = Arc::new(farside_msg::Endpoint::open_on(Box::new(node), port, 0)?);
        core.set_limit(farside_msg::Endpoint::limit_from_env()?);
        for context in protocol::CONTEXTS {
            require(core.open_context()? == context, FI_EOTHER)?;
        }
        let prints_traffic = settings::STATS.get()?.unwrap_or_default();
        let worker = Worker::new(core.clone(), domain.regions.clone(), attributes, prints_traffic);
        let (attendant, transmit_flags, receive_flags) = Default::default();
        let (worker, process) = (worker.into(), process::id());
        let endpoint =
            Self { domain, core, name, attendant, transmit_flags, receive_flags, worker, process };
        endpoint.set_flags(FI_SEND | attributes.transmit_flags)?;
        endpoint.set_flags(FI_RECV | attributes.receive_flags)?;
        Ok(endpoint)
    }

    pub(crate) fn enable(self: &Arc<Self>) -> Result {
        // Closing a region must wait for its servers, so they start under the lock of the list.
        let mut endpoints = self.domain.endpoints.write();
        if self.worker().enable()? {
            endpoints.push(self.clone());
            Attendant::start(self)?;
        }
        Ok(())
    }

    /// Once it returns, nothing touches the program's buffers.
    pub(crate) fn close(self: Arc<Self>) {
        // A forked child has none of the threads, and the rings are its parent's.
        if process::id() != self.process {
            self.worker.try_lock().iter_mut().for_each(|worker| worker.unbind());
            return std::mem::forget(self);
        }
        Attendant::stop(&self);
        self.worker().close(&self.name);
        self.domain.endpoints.write().retain(|other| !Arc::ptr_eq(other, &self));
    }

    #[inline]
    pub(crate) fn worker(&self) -> MutexGuard<'_, Worker> {
        self.worker.lock()
    }

    /// Makes progress, unless another thread is at it. Returns whether anything happened.
    #[inline]
    pub(crate) fn poll(&self) -> bool {
        self.attendant.relieve();
        self.worker.try_lock().is_some_and(|mut worker| worker.poll_for_program())
    }

    /// Starts an operation.
    #[inline]
    pub(crate) fn post(&self, start: impl FnOnce(&mut Worker) -> Result) -> Result {
        let mut worker = self.worker();
        require(worker.is_enabled(), FI_EOPBADSTATE)?;
        let started = start(&mut worker);
        self.domain.backoff.note_post();
        if worker.has_retries() {
            // The attendant may be asleep past their time.
            self.attendant.relieve();
            self.core.wake_waiters();
        }
        if started == Err(Errno(FI_EAGAIN)) || worker.is_poll_due() {
            self.attendant.relieve();
            let happened = worker.poll();
            drop(worker);
            self.domain.backoff.note_poll(happened || started.is_ok());
        }
        started
    }

    #[inline]
    pub(crate) fn transmit_flags(&self) -> u64 {
        self.transmit_flags.load(Relaxed)
    }

    #[inline]
    pub(crate) fn receive_flags(&self) -> u64 {
        self.receive_flags.load(Relaxed)
    }

    /// `flags` has either `FI_SEND` or `FI_RECV`, which says whose they are.
    pub(crate) fn set_flags(&self, flags: u64) -> Result {
        let (place, allowed) = match flags & (FI_SEND | FI_RECV) {
            FI_SEND => (&self.transmit_flags, limits::TRANSMIT_FLAGS),
            FI_RECV => (&self.receive_flags, limits::RECEIVE_FLAGS),
            _ => return Err(Errno(FI_EINVAL)),
        };
        let flags = flags & !(FI_SEND | FI_RECV);
        require(flags & !allowed == 0, FI_EBADFLAGS).map(|()| place.store(flags, Relaxed))
    }
}
