//! A counter of completions and of errors.
//!
//! All its accesses are `SeqCst`, for [`Sleepers`](crate::waiting::Sleepers). That also shows an
//! operation's bytes to whoever reads its count.

use std::{
    ffi::c_int,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use crate::{
    abi::*,
    domain::Domain,
    error::{Errno, Result, require},
};

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Successes,
    Errors,
}

pub(crate) struct Counter {
    pub(crate) domain: Arc<Domain>,
    can_wait: bool,
    counts: [AtomicU64; 2],
}

impl Counter {
    pub(crate) fn new(domain: Arc<Domain>, wait_object: c_int) -> Result<Self> {
        require(matches!(wait_object, FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD), FI_ENOSYS)?;
        Ok(Self { domain, can_wait: wait_object != FI_WAIT_NONE, counts: Default::default() })
    }

    #[inline]
    pub(crate) fn add(&self, count: Count, value: u64) {
        self.counts[count as usize].fetch_add(value, SeqCst);
        self.domain.sleepers.wake();
    }

    pub(crate) fn set(&self, count: Count, value: u64) {
        self.counts[count as usize].store(value, SeqCst);
        self.domain.sleepers.wake();
    }

    #[inline]
    fn get(&self, count: Count) -> u64 {
        self.counts[count as usize].load(SeqCst)
    }

    #[inline]
    pub(crate) fn read(&self, count: Count) -> u64 {
        self.domain.backoff.note_poll(self.domain.poll());
        self.get(count)
    }

    pub(crate) fn wait(&self, threshold: u64, timeout: c_int) -> Result {
        require(self.can_wait, FI_EINVAL)?;
        let errors = self.get(Count::Errors);
        let ready = || match self.get(Count::Successes) >= threshold {
            true => Some(Ok(())),
            false => (self.get(Count::Errors) != errors).then_some(Err(Errno(FI_EAVAIL))),
        };
        self.domain.wait(timeout, ready).unwrap_or(Err(Errno(FI_ETIMEDOUT)))
    }
}
