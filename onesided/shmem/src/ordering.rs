//! Completing accesses. All contexts share the heap's one epoch, so a quiet completes those of all.

use std::{collections::VecDeque, sync::Mutex};

use farside_onesided::Fetch;
use farside_os::sync::unpoisoned;

use crate::{
    call::{Call, Result},
    doorbells::Ring,
    library::Library,
};

/// With more in flight, a new one first waits for the oldest.
const MOST_IN_FLIGHT: usize = 1024;

/// A non-blocking get or atomic that waits for its answer.
pub(crate) enum Started {
    Get(Fetch<'static, Vec<u8>>),
    Narrow(Fetch<'static, u32>),
    Wide(Fetch<'static, u64>),
}

macro_rules! started_from {
    ($($variant:ident $result:ty),+) => {$(
        impl From<Fetch<'static, $result>> for Started {
            fn from(fetch: Fetch<'static, $result>) -> Self {
                Self::$variant(fetch)
            }
        }
    )+};
}

started_from!(Get Vec<u8>, Narrow u32, Wide u64);

/// Each with the buffer that the program lends until its next quiet. The lock is held while they
/// finish, so that no thread's quiet returns while another finishes its fetches.
#[derive(Default)]
pub(crate) struct Fetches(Mutex<VecDeque<(Started, &'static mut [u8])>>);

impl Fetches {
    pub(crate) fn add(&self, started: impl Into<Started>, out: &'static mut [u8]) -> Result<()> {
        unpoisoned(self.0.lock()).push_back((started.into(), out));
        self.finish_all_but(MOST_IN_FLIGHT)
    }

    fn finish_all_but(&self, left: usize) -> Result<()> {
        let mut fetches = unpoisoned(self.0.lock());
        let due = fetches.len().saturating_sub(left);
        for (started, out) in fetches.drain(..due) {
            match started {
                Started::Get(fetch) => out.copy_from_slice(&fetch.wait()?),
                Started::Narrow(fetch) => out.copy_from_slice(&fetch.wait()?.to_ne_bytes()),
                Started::Wide(fetch) => out.copy_from_slice(&fetch.wait()?.to_ne_bytes()),
            }
        }
        Ok(())
    }
}

impl Library {
    #[inline(always)]
    pub(crate) fn quiet(&self) -> Result<()> {
        self.wake_written(Ring::WithNext)?;
        if self.is_plain { Ok(self.world().check_members()?) } else { self.complete() }
    }

    #[inline(never)]
    fn complete(&self) -> Result<()> {
        self.heap.flush_all()?;
        self.fetches.finish_all_but(0)
    }

    /// Follows a write. The standard has each arrive without a quiet, so the checker must not hold it.
    #[inline(always)]
    pub(crate) fn deliver(&self) -> Result<()> {
        if self.is_checked { Ok(self.heap.deliver()?) } else { Ok(()) }
    }

    /// Whether a fetch from `pe` is best made at once.
    pub(crate) fn is_immediate(&self, pe: usize) -> Result<bool> {
        Ok(self.is_plain || !self.is_observed && self.is_mapped(pe)?)
    }
}

/// It is also the fence: the core orders puts only by completing them.
#[unsafe(no_mangle)]
extern "C" fn fs_quiet(call: Call) {
    call.run(Library::quiet);
}

#[unsafe(no_mangle)]
extern "C" fn fs_sync_all(call: Call, completes: bool) {
    call.run(|library| {
        if completes {
            library.quiet()?;
        }
        Ok(library.world().barrier()?)
    });
}
