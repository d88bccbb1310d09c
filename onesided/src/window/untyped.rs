//! The window core for libraries in other languages: bytes, and explicit open and close.
//!
//! Closures make it impossible to access a part outside an epoch, or to open one inside another.
//! Here that is checked at run time. Opening and closing borrow the window mutably, so they never
//! overlap an access.

use std::{mem, ops::Range, panic::Location, ptr::NonNull};

use farside_dsm::LockMode;
use farside_runtime::{Error, Result, error::argument};
use rustc_hash::FxHashMap;

use super::{Epoch, access::EpochKind, post::Nesting, raw::RawWindow};
use crate::{element::Element, team::Team};

/// A window of bytes whose epochs are opened and closed by calls, as MPI's are. Make one with
/// [`Team::untyped_window`]. The closures of [`Window`](crate::Window) wrap the same core.
///
/// At any time it has one epoch that [`close`](UntypedWindow::close) ends, or locks on any number
/// of ranks, each with a state of its own. A post may be open around a start. A call that does not
/// fit what is open gives [`Error::Argument`] and changes nothing. It never lends a reference.
///
/// Dropping it completes and unlocks lock epochs. An open fence, post or start breaks the window.
///
/// ```
/// # use farside_dsm::Op;
/// # let job = farside_onesided::Job::join()?;
/// let mut window = job.untyped_window(16)?;
/// window.open_fence()?;
/// window.epoch(0)?.put(0, 0, b"ab")?;
/// window.close()?;
///
/// window.lock(0)?;
/// assert_eq!(window.epoch(0)?.fetch_op_as(0, 8, Op::Sum, 1_u64)?, 0);
/// window.unlock(0)?;
/// assert!(window.epoch(0).is_err());
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct UntypedWindow {
    /// A [context](RawWindow::context) for each rank that is locked. They are dropped before `raw`.
    locks: FxHashMap<usize, RawWindow>,
    /// Contexts for later locks.
    idle: Vec<RawWindow>,
    is_posted: bool,
    raw: RawWindow,
}

impl Team {
    /// Makes a window in which this rank's part has `len` zeroed bytes, aligned to 4,096.
    /// Collective. Other ranks may make a `Window<u8>` in the same call.
    #[track_caller]
    pub fn untyped_window(&self, len: usize) -> Result<UntypedWindow> {
        let raw = RawWindow::new(self, len, Element::of::<u8>(), true)?;
        Ok(UntypedWindow { locks: FxHashMap::default(), idle: Vec::new(), is_posted: false, raw })
    }
}

/// Epochs.
impl UntypedWindow {
    /// The open epoch that covers `rank`, through which any thread makes accesses. It gives
    /// [`Error::NotInEpoch`] if there is none.
    #[inline]
    pub fn epoch(&self, rank: usize) -> Result<Epoch<'_, 'static, u8>> {
        let raw = self.locks.get(&rank).unwrap_or(&self.raw);
        match raw.owned_kind() {
            Some(kind) => Ok(Epoch::unscoped(raw, kind)),
            None => Err(Error::NotInEpoch { rank }),
        }
    }

    /// Opens the epoch of [`Window::fence`](crate::Window::fence).
    #[track_caller]
    pub fn open_fence(&mut self) -> Result<()> {
        self.check_idle()?;
        self.idle.clear();
        self.raw.open(EpochKind::Fence).map(|()| self.raw.own_epoch())
    }

    /// Opens the epoch of [`Window::start`](crate::Window::start), inside a post or not.
    #[track_caller]
    pub fn open_start(&mut self, targets: &[usize]) -> Result<()> {
        self.check_no_access()?;
        let nesting = if self.is_posted { Nesting::Nested } else { Nesting::Apart };
        self.raw.open_start(targets, nesting).map(|()| self.raw.own_epoch())
    }

    /// Opens the epoch of [`Window::lock_all`](crate::Window::lock_all).
    #[track_caller]
    pub fn open_lock_all(&mut self) -> Result<()> {
        self.check_idle()?;
        self.raw.open_owned()
    }

    /// Completes and ends the open fence, start or `lock_all`. It is over even after an error.
    #[track_caller]
    pub fn close(&mut self) -> Result<()> {
        self.close_with(None)
    }

    /// The same for an epoch whose work is incomplete because of `error`, as when a closure returns
    /// it. The ranks that wait for this one's data are told.
    #[track_caller]
    pub fn close_failed(&mut self, error: &Error) -> Result<()> {
        self.close_with(Some(error))
    }

    #[track_caller]
    fn close_with(&mut self, error: Option<&Error>) -> Result<()> {
        require(self.raw.owned_kind().is_some(), "no fence, start or `lock_all` is open")?;
        self.raw.close_owned_with(error)
    }

    /// Takes the exclusive lock on the part of `rank`, beside any locks on other ranks. It is held
    /// when this returns, so locks that all ranks take by ascending rank cannot deadlock.
    #[track_caller]
    pub fn lock(&mut self, rank: usize) -> Result<()> {
        self.lock_as(rank, LockMode::Exclusive)
    }

    /// Likewise, as [`Window::lock_shared`](crate::Window::lock_shared).
    #[track_caller]
    pub fn lock_shared(&mut self, rank: usize) -> Result<()> {
        self.lock_as(rank, LockMode::Shared)
    }

    #[track_caller]
    fn lock_as(&mut self, rank: usize, mode: LockMode) -> Result<()> {
        require(self.raw.owned_kind().is_none() && !self.is_posted, STILL_OPEN)?;
        require(!self.locks.contains_key(&rank), "that rank is locked already; unlock it first")?;
        self.raw.prepare()?;
        let target = self.raw.origin.target(rank)?;
        let mut context = self.idle.pop().unwrap_or_else(|| self.raw.context());
        context.origin.targets.adopt(&context.origin.own, target);
        context.open(EpochKind::Lock(rank, mode))?;
        // After a failure, dropping the context leaves the lock's queue.
        context.own_epoch();
        let origin = &context.origin;
        origin.targets.acquire(&origin.own, origin.target(rank)?, Location::caller())?;
        self.locks.insert(rank, context);
        Ok(())
    }

    /// Completes the accesses to `rank`, and gives up its lock. Other locks stay.
    #[track_caller]
    pub fn unlock(&mut self, rank: usize) -> Result<()> {
        let mut context = self.locks.remove(&rank).ok_or(Error::NotInEpoch { rank })?;
        let closed = context.close_owned();
        self.idle.push(context);
        closed
    }

    /// [`Epoch::flush_all`], for all that is open.
    #[track_caller]
    pub fn flush_all(&self) -> Result<()> {
        for raw in self.locks.values().chain([&self.raw]).filter(|it| it.owned_kind().is_some()) {
            raw.origin.flush_all()?;
        }
        Ok(())
    }

    /// Opens this rank's part to one start of each of `origins`, as
    /// [`Window::post`](crate::Window::post) does.
    pub fn open_post(&mut self, origins: &[usize]) -> Result<()> {
        self.check_idle()?;
        self.raw.open_post(origins).map(|()| self.is_posted = true)
    }

    /// Whether [`UntypedWindow::close_post`] would return at once.
    pub fn test_post(&self) -> Result<bool> {
        require(self.is_posted, NO_POST)?;
        self.raw.post.test(&self.raw.origin)
    }

    /// Waits until the origins have closed their starts. This rank's own start must be closed.
    #[track_caller]
    pub fn close_post(&mut self) -> Result<()> {
        self.check_no_access()?;
        require(mem::take(&mut self.is_posted), NO_POST)?;
        self.raw.post.close(&mut self.raw.origin, None)
    }

    fn check_no_access(&self) -> Result<()> {
        require(self.raw.owned_kind().is_none() && self.locks.is_empty(), STILL_OPEN)
    }

    fn check_idle(&self) -> Result<()> {
        self.check_no_access().and(require(!self.is_posted, STILL_OPEN))
    }
}

/// The parts.
impl UntypedWindow {
    /// How many bytes the part of `rank` has. The first use of a rank asks it.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        Ok(self.raw.origin.target(rank)?.len)
    }

    /// This rank's part, valid until the window is dropped. Nothing checks what is done through it.
    /// It is `None` where this host's caches miss peers' writes.
    pub fn as_ptr(&self) -> Option<NonNull<[u8]>> {
        let own = self.raw.own();
        own.segment.mapping().and(own.elements(0..own.len).ok())
    }

    /// As [`Window::read_local`](crate::Window::read_local), but only one byte is read atomically.
    #[track_caller]
    pub fn read_local(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.raw.own().read(offset, out)
    }

    /// As [`Window::write_local`](crate::Window::write_local).
    #[track_caller]
    pub fn write_local(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.raw.own().write(offset, data)
    }

    /// As [`Window::attach`](crate::Window::attach).
    pub fn attach(&self, len: usize) -> Result<Range<usize>> {
        self.raw.attach(len)
    }

    /// As [`Window::detach`](crate::Window::detach). No epoch may be open.
    #[track_caller]
    pub fn detach(&mut self, offset: usize) -> Result<()> {
        self.check_idle()?;
        self.raw.detach(offset)
    }
}

impl Drop for UntypedWindow {
    fn drop(&mut self) {
        // In a forked child the post is still the parent's.
        if self.is_posted && !self.raw.own().members().owner.is_elsewhere() {
            self.raw.origin.own.break_window(None);
        }
    }
}

const STILL_OPEN: &str = "another epoch is open on this window; close it first";
const NO_POST: &str = "no post is open on this window";

fn require(holds: bool, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(argument(problem.into())) }
}
