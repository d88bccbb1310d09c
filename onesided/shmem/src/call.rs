//! A call from the program, and the faults that end the job in it.

use std::{
    borrow::Cow,
    ffi::{CStr, c_char, c_int},
    io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use farside_runtime::Error;

use crate::{ending, library::Library, source};

/// The standard's function that was called, and the address that it returns to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct Call {
    /// The address of a C string that lasts for ever.
    name: usize,
    pub(crate) from: usize,
}

/// The name of a call, for another thread. The name is a constant, so nothing needs ordering.
#[derive(Default)]
pub(crate) struct LatestCall(AtomicUsize);

impl LatestCall {
    #[inline(always)]
    fn set(&self, call: Call) {
        if self.0.load(Relaxed) != call.name {
            self.0.store(call.name, Relaxed);
        }
    }

    pub(crate) fn get(&self) -> Option<Call> {
        Some(Call { name: self.0.load(Relaxed), from: 0 }).filter(|call| call.name != 0)
    }
}

/// Boxed, so that the fast paths return little.
pub(crate) type Result<T> = std::result::Result<T, Box<Fault>>;

/// Why a call ends the job.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the library is not initialised; call it between shmem_init and shmem_finalize")]
    NotInitialised,
    #[error("a forked child is no PE")]
    Forked,
    #[error(
        "the {len} bytes at {address:#x} are not symmetric; use a global or static variable of the \
         main program, or a block from shmem_malloc"
    )]
    NotSymmetric { address: usize, len: usize },
    #[error("address {address:#x} is misaligned; it must be a multiple of {size}")]
    Misaligned { address: usize, size: usize },
    #[error("there is no PE {pe}; use a number from 0 to {}", size - 1)]
    NoSuchPe { pe: c_int, size: usize },
    #[error("PE {0} is lost: it failed or exited while this PE still needed it")]
    Lost(usize),
    #[error(
        "PE {0} disagrees with another PE about this collective call; all must make the same calls \
         in the same order, with the same sizes"
    )]
    Mismatch(usize),
    #[error("all the other PEs have exited, so nothing can end this wait")]
    Abandoned,
    #[error(
        "a PE has exited without shmem_finalize, and this one has since waited in vain for {0} s; \
         call shmem_finalize on every PE, or shmem_global_exit to end them all"
    )]
    Stalled(u64),
    #[error("{0}")]
    Argument(Cow<'static, str>),
    #[error("could not {0}: {1}")]
    System(&'static str, #[source] io::Error),
    #[error(transparent)]
    Core(Error),
}

impl From<Error> for Box<Fault> {
    #[cold]
    fn from(error: Error) -> Self {
        Box::new(match error {
            Error::PeerLost { rank } => Fault::Lost(rank),
            Error::Mismatch { rank, .. } => Fault::Mismatch(rank),
            error => Fault::Core(error),
        })
    }
}

#[cold]
pub(crate) fn argument(problem: impl Into<Cow<'static, str>>) -> Box<Fault> {
    Box::new(Fault::Argument(problem.into()))
}

/// Whether a collective call failed for want of resources, alike on all PEs, which can go on.
pub(crate) fn is_refusal(error: &Error) -> bool {
    matches!(
        error,
        Error::Refused { .. } | Error::Argument { .. } | Error::Library(_) | Error::Dsm(_)
    )
}

impl Call {
    /// For what the library does without being called.
    pub(crate) fn implicit(name: &'static CStr) -> Self {
        Self { name: name.as_ptr().expose_provenance(), from: 0 }
    }

    pub(crate) fn name(self) -> Cow<'static, str> {
        let name = std::ptr::with_exposed_provenance::<c_char>(self.name);
        // SAFETY: the generated C and `implicit` give only such strings.
        unsafe { CStr::from_ptr(name) }.to_string_lossy()
    }

    /// Runs the body of the call, and ends the job if that fails.
    #[inline(always)]
    pub(crate) fn run<R>(self, body: impl FnOnce(&'static Library) -> Result<R>) -> R {
        let Some(library) = Library::active() else { self.refuse() };
        let _entered = library.is_observed.then(|| source::locate(self).enter());
        body(library).unwrap_or_else(|fault| ending::fail(self, &fault))
    }

    /// The same for a call that may wait for another PE, or be repeated until one has acted.
    #[inline(always)]
    pub(crate) fn run_waiting<R>(self, body: impl FnOnce(&'static Library) -> Result<R>) -> R {
        self.run(|library| {
            library.stall.call.set(self);
            body(library)
        })
    }

    /// The same for a collective call of some PEs, which cannot see another's exit as a mismatch.
    #[inline(always)]
    pub(crate) fn run_collective<R>(self, body: impl FnOnce(&'static Library) -> Result<R>) -> R {
        self.run_waiting(|library| library.stall.blocking(|| body(library)))
    }

    #[cold]
    pub(crate) fn refuse(self) -> ! {
        let is_child = Library::get().is_some_and(Library::is_inherited);
        ending::fail(self, if is_child { &Fault::Forked } else { &Fault::NotInitialised })
    }
}
