//! Windows: memory that every rank of a team contributes to, and any of them can reach.
//!
//! Each layer uses only those below it.
//!
//! | Layer | Its job |
//! |---|---|
//! | [`open`], [`locks`] | The forms that own their window, and are used through `&self` |
//! | [`expose`] | The scope of a window on the user's own memory |
//! | [`untyped`], [`heap_window`] | Windows of bytes: for libraries in other languages, and under a heap |
//! | [`Window`], [`epoch`], [`read_only`], [`exposure`], [`guard`] | The typed API, whose closures open and close epochs |
//! | [`raw`] | The untyped window, with explicit open and close |
//! | [`fence`], [`post`], [`start`], [`own_lock`], [`waiting`] | Each kind of synchronisation |
//! | [`origin`] | Accesses and flushes |
//! | [`targets`], [`deferred`], [`update_queue`], [`queued`], [`delayed`] | What the open epoch has yet to complete |
//! | [`target`], [`remote_part`] | The epoch's state at one target, and the compounds sent there |
//! | [`own_part`], [`regions`] | This rank's own memory |
//! | [`observer`], [`failure`], [`offsets`] | The hook for tools; failure codes; the segment's layout |
//!
//! An epoch asks a target for access only when it first needs to, by a
//! [`Compound`](farside_dsm::Compound): one request that waits for the fence or post, takes the lock and
//! makes puts. Small puts are *staged* to travel in it. Requests and puts to regions that are
//! incomplete are [`deferred`] to the next flush. Only the checker has writes [`delayed`].

mod access;
mod backoff;
mod deferred;
mod delayed;
mod epoch;
mod expose;
mod exposure;
mod failure;
mod fence;
mod forward;
mod guard;
mod heap_window;
mod locks;
mod observer;
mod offsets;
mod open;
mod origin;
mod own_lock;
mod own_part;
mod packing;
mod piggyback;
mod post;
mod queued;
mod raw;
mod read_only;
mod regions;
mod remote_part;
mod start;
mod target;
mod targets;
mod unflushed;
mod untyped;
mod update_queue;
mod waiting;

use std::{
    marker::PhantomData,
    ops::{Range, RangeBounds},
};

use bytemuck::Pod;
use farside_dsm::{LockMode, Scalar, Segment};
use farside_runtime::Result;

use self::{access::EpochKind, observer::Verb, post::Nesting, raw::RawWindow};
pub use self::{
    epoch::{Direct, Epoch, Fetch, Request},
    expose::{Allocated, Borrowed},
    exposure::Exposure,
    guard::{Local, LocalMut},
    locks::Locks,
    open::OpenWindow,
    read_only::ReadEpoch,
    untyped::UntypedWindow,
};
pub(crate) use self::{heap_window::HeapWindow, regions::INDEX_BITS};
use crate::{element::Element, team::Team};

/// An array of which each rank of a team holds a part. Make one with [`Team::window`], or on
/// memory of your own with [`Team::expose`]. `M` says which: [`Allocated`] or [`Borrowed`].
///
/// Ranks reach each other's parts inside *epochs*: closures that are given an [`Epoch`], and whose
/// accesses are complete when they return. A rank reaches its own part through a guard as well.
/// For access that outlasts a closure, see [`Window::open`], and to lock several parts at once,
/// [`Window::into_locks`].
///
/// An `Err` from the closure closes the epoch normally and is returned. In a fence or a start, the
/// ranks that wait for this one's data get [`Error::Aborted`](crate::Error::Aborted), or the same
/// [`Error::PeerLost`](crate::Error::PeerLost), and the window stays usable. A panic poisons the
/// memory that the epoch had locked, and in a fence, a post or a start breaks the window.
///
/// Dropping a window never blocks. Other ranks can lock this rank's part and its regions until they
/// have dropped theirs or this process exits, but a fence, post or start that needs this rank
/// fails. The memory is freed in the team's first collective call after all have dropped it.
///
/// ```
/// # let job = farside_onesided::Job::join()?;
/// let mut window = job.window::<usize>(1)?;
/// let right = (job.rank() + 1) % job.size();
/// assert_eq!(window.len_of(right)?, 1);
///
/// window.fence(|epoch| epoch.put(right, 0, &[right + 10]))?;
/// assert_eq!(*window.local()?, [job.rank() + 10]);
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct Window<T, M = Allocated> {
    raw: RawWindow,
    element: PhantomData<T>,
    memory: PhantomData<M>,
}

impl Team {
    /// Makes a window in which this rank's part has `len` zeroed elements. Collective.
    ///
    /// Lengths may differ between ranks, and may be 0. If any rank cannot have its part, all get
    /// [`Error::Refused`](crate::Error::Refused) with that rank's reason.
    ///
    /// An element has at least one byte, and an alignment of at most 4,096.
    #[track_caller]
    pub fn window<T: Pod + Send + Sync>(&self, len: usize) -> Result<Window<T>> {
        Window::new(self, len, true)
    }
}

/// It holds for exposed windows too: their regions are not the user's memory, and guards lend those.
const fn check_element<T>() {
    assert!(size_of::<T>() > 0, "a window's elements need at least one byte");
    assert!(align_of::<T>() <= Segment::ALIGNMENT, "a window aligns to 4096 bytes at most");
}

impl<T: Pod + Send + Sync> Window<T> {
    /// Unless `is_checked`, `--check` ignores what is done to the window. All ranks must agree.
    #[track_caller]
    pub(crate) fn new(team: &Team, len: usize, is_checked: bool) -> Result<Self> {
        const { check_element::<T>() };
        RawWindow::new(team, len, Element::of::<T>(), is_checked).map(Self::of)
    }
}

impl<T: Pod + Send + Sync, M> Window<T, M> {
    /// `raw` must be a window of `T`, whose memory lasts as `M` says.
    fn of(raw: RawWindow) -> Self {
        Self { raw, element: PhantomData, memory: PhantomData }
    }

    /// How many elements this rank's part has.
    pub fn len(&self) -> usize {
        self.raw.own().len
    }

    /// Whether this rank's part has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many elements the part of `rank` has. The first use of a rank asks it.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        Ok(self.raw.origin.target(rank)?.len)
    }

    /// An epoch that covers all ranks and that all of them open and close together. Collective.
    ///
    /// Entering does not block, but an access takes effect only once its target has entered too.
    /// When this returns `Ok`, every rank's closure has succeeded, and its accesses to this rank's
    /// part are complete.
    #[inline]
    #[track_caller]
    pub fn fence<'env, R>(
        &mut self,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch(EpochKind::Fence, body)
    }

    /// A [`Window::fence`] that lends the closure some of this rank's elements, to compute on while
    /// other ranks reach the rest. Collective; ranks may mix the two forms.
    ///
    /// An access to those elements gives [`Error::Private`](crate::Error::Private): at once, or for
    /// a small put at a flush and when the fence closes. Then the origin's other puts land, and this
    /// rank gets [`Error::Aborted`](crate::Error::Aborted). An atomic in the same 8-byte word as a
    /// private element counts as an access to it.
    ///
    /// Like a guard, this waits for the lock epochs on this rank's part, and keeps new ones out
    /// while the closure runs. So if the closure waits for another rank, by a get or a flush for
    /// instance, that rank must not still need a lock on this part: put a barrier after such locks.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<f64>(4)?;
    /// let right = (job.rank() + 1) % job.size();
    /// window.fence_with(1.., |epoch, interior| {
    ///     epoch.put(right, 0, &[0.5])?;
    ///     interior.fill(2.0);
    ///     Ok(())
    /// })?;
    /// assert_eq!(*window.local()?, [0.5, 2.0, 2.0, 2.0]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn fence_with<'env, R>(
        &mut self,
        private: impl RangeBounds<usize>,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>, &'scope mut [T]) -> Result<R>,
    ) -> Result<R> {
        let private = self.raw.own().bounds(private);
        let private = self.raw.open_private_fence(private)?;
        Epoch::run(&mut self.raw, EpochKind::Fence, |epoch| {
            let (raw, private) = (epoch.raw, private?);
            let mut elements = raw.own().elements(private.clone())?;
            raw.own_lock.invalidate(raw.own(), private.clone());
            raw.own_lock.mark_dirty(raw.own(), private);
            // SAFETY: the elements are aligned, mapped and valid for any bits. Until the closure
            // ends, the private fence keeps every access out, and no guard can be made.
            body(epoch, unsafe { elements.as_mut() })
        })
    }

    /// Opens this rank's part to one [`Window::start`] epoch of each of `origins`, runs the closure,
    /// and returns when all those epochs are complete: MPI's post and wait. Only those ranks take
    /// part.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// # let mut window = job.window::<u8>(1)?;
    /// let (left, right) = ((job.rank() + job.size() - 1) % job.size(), (job.rank() + 1) % job.size());
    /// window.post(&[left], |exposed| exposed.start(&[right], |epoch| epoch.put(right, 0, &[7])))?;
    /// assert_eq!(window.local()?[0], 7);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn post<R>(
        &mut self,
        origins: &[usize],
        body: impl FnOnce(&mut Exposure<'_, T>) -> Result<R>,
    ) -> Result<R> {
        self.raw.open_post(origins)?;
        exposure::run(&mut self.raw, body)
    }

    /// An epoch on the parts of `targets`, each of which must name this rank in a
    /// [`Window::post`]: MPI's start and complete. Only those ranks take part.
    ///
    /// Entering does not block. An access takes effect once its target has posted, and the epoch
    /// closes once all have.
    #[inline]
    #[track_caller]
    pub fn start<'env, R>(
        &mut self,
        targets: &[usize],
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.raw.open_start(targets, Nesting::Apart)?;
        Epoch::run(&mut self.raw, EpochKind::Start, body)
    }

    /// An epoch on the part of `rank` that excludes all other locks and guards there. The target
    /// need not call the library.
    ///
    /// The lock is lazy: it is taken by the first get, atomic or flush, by a put too large to be
    /// buffered, or else when the epoch closes.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<u32>(1)?;
    /// let mut count = [0];
    /// window.lock(0, |epoch| {
    ///     epoch.get(0, 0, &mut count)?;
    ///     epoch.put(0, 0, &[count[0] + 1])
    /// })?;
    /// window.lock_shared(0, |epoch| epoch.get(0, 0, &mut count))?;
    /// assert_eq!(count, [1]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn lock<'env, R>(
        &mut self,
        rank: usize,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch(EpochKind::Lock(rank, LockMode::Exclusive), body)
    }

    /// Like [`Window::lock`], but other shared epochs may run beside it. It queues behind a rank
    /// that already waits for the exclusive lock.
    #[inline]
    #[track_caller]
    pub fn lock_shared<'env, R>(
        &mut self,
        rank: usize,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch(EpochKind::Lock(rank, LockMode::Shared), body)
    }

    /// A shared epoch that covers all ranks. It is not collective, locks only the ranks that it
    /// uses, and queues only for a while behind a rank that waits for an exclusive lock.
    #[inline]
    #[track_caller]
    pub fn lock_all<'env, R>(
        &mut self,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch(EpochKind::LockAll, body)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn epoch<'env, R>(
        &mut self,
        kind: EpochKind,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.raw.open(kind)?;
        Epoch::run(&mut self.raw, kind, body)
    }

    /// This rank's part, to read.
    ///
    /// A guard is a lock: it waits for the epochs on this part that can write, and keeps others out
    /// until it is dropped. So do not hold one while waiting for a rank that needs such an epoch.
    /// It shares the part with its like, and with [read-only](Window::read_only) epochs.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<u8>(4)?;
    /// window.local_mut()?.fill(1);
    /// window.local_range_mut(2..)?.copy_from_slice(&[2, 3]);
    /// assert_eq!(*window.local()?, [1, 1, 2, 3]);
    /// assert_eq!(*window.local_range(1..3)?, [1, 2]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn local(&self) -> Result<Local<'_, T>> {
        self.local_range(..)
    }

    /// This rank's part, to change. It locks as [`Window::local`] does, but shares with nothing.
    #[track_caller]
    pub fn local_mut(&mut self) -> Result<LocalMut<'_, T>> {
        self.local_range_mut(..)
    }

    /// Like [`Window::local`], for some of the elements. It still locks the whole part.
    #[track_caller]
    pub fn local_range(&self, range: impl RangeBounds<usize>) -> Result<Local<'_, T>> {
        Local::new(&self.raw, range, Verb::Guard)
    }

    /// Like [`Window::local_mut`], for some of the elements. It still locks the whole part.
    #[track_caller]
    pub fn local_range_mut(&mut self, range: impl RangeBounds<usize>) -> Result<LocalMut<'_, T>> {
        LocalMut::new(&mut self.raw, range)
    }

    /// Copies from this rank's part without a lock, so it works beside other ranks' epochs and on
    /// poisoned memory. Elements that are being written meanwhile have unspecified values, but one
    /// element of 1, 2, 4 or 8 bytes is read atomically.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<u8>(4)?;
    /// window.write_local(1, &[5, 6])?;
    /// let mut out = [9; 3];
    /// window.read_local(0, &mut out)?;
    /// assert_eq!(out, [0, 5, 6]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn read_local(&self, index: usize, out: &mut [T]) -> Result<()> {
        self.raw.own().read(index, bytemuck::cast_slice_mut(out))
    }

    /// Copies into this rank's part without a lock. Other ranks see it after a barrier or a fence.
    #[track_caller]
    pub fn write_local(&mut self, index: usize, data: &[T]) -> Result<()> {
        self.raw.write_local(index, bytemuck::cast_slice(data))
    }

    /// Adds a region of `len` zeroed elements to this rank's part, and returns their indices, which
    /// are far above those of the part itself.
    ///
    /// Any rank that learns the indices can use them in any access, and this rank in a ranged
    /// guard. One access stays within one region. Regions last as long as the part does.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<u8>(0)?;
    /// let region = window.attach(2)?;
    /// let another = window.lock_all(|epoch| {
    ///     epoch.put(job.rank(), region.start, &[1, 2])?;
    ///     epoch.attach(100)
    /// })?;
    /// assert_eq!(*window.local_range(region)?, [1, 2]);
    /// window.detach(another.start)?;
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    pub fn attach(&self, len: usize) -> Result<Range<usize>> {
        self.raw.attach(len)
    }

    /// Frees the region that begins at `index`. It waits for the epochs on this rank's part, as a
    /// guard does. Later accesses give [`Error::NoSuchRegion`](crate::Error::NoSuchRegion).
    #[track_caller]
    pub fn detach(&mut self, index: usize) -> Result<()> {
        self.raw.detach(index)
    }

    /// [`Epoch::wait_signal`], outside an epoch.
    #[track_caller]
    pub fn wait_signal(
        &self,
        signal: usize,
        from: Option<usize>,
        until: impl FnMut(u64) -> bool,
    ) -> Result<u64> {
        self.raw.wait_signal(signal, from, until)
    }
}

/// For the arrays' own windows, whose fences no rank may miss or leave half done.
#[cfg(feature = "arrays")]
impl<T: Pod + Send + Sync> Window<T> {
    /// Ends the others' waits in a fence that `error` keeps this rank from.
    pub(crate) fn abort(&mut self, error: &crate::Error) {
        self.raw.origin.own.break_window(Some(error));
    }
}

impl<T: Scalar, M> Window<T, M> {
    /// [`Epoch::wait_until`], outside an epoch.
    #[track_caller]
    pub fn wait_until(
        &self,
        index: usize,
        from: Option<usize>,
        until: impl FnMut(T) -> bool,
    ) -> Result<T> {
        self.raw.wait_until(index, from, until)
    }
}
