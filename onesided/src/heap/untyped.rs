//! A heap of bytes, and the accesses to it.

use std::{fmt, ops::Range, panic::Location, ptr::NonNull, sync::Mutex};

use bytemuck::Pod;
use farside_dsm::{Layout, MemoryKind, Op, Placement, Remote, Scalar};
use farside_runtime::{Error, Result};

use super::{GlobalAddress, address::SERIALS, allocator::Allocator, imports::Imports};
use crate::{Atomic, Epoch, Fetch, Team, atomic::to_bits, team::noted, window::HeapWindow};

/// The core of a [`Heap`](crate::Heap), for libraries in other languages: sizes count bytes, and
/// new blocks are not zeroed. Make one with [`Team::untyped_heap`]. The rules are a `Heap`'s.
///
/// ```
/// # use farside_dsm::Op;
/// # let job = farside_onesided::Job::join()?;
/// let heap = job.untyped_heap()?;
/// let block = heap.alloc(100, 64)?;
/// heap.put(block, &[0; 100])?;
/// heap.flush(block.rank())?;
/// assert_eq!(heap.fetch_op(block.byte_add(4), Op::Sum, 5_u32)?, 0);
///
/// if let Some(local) = heap.as_ptr(block, 100)? {
///     assert_eq!(heap.address_of(local.as_ptr()), Some(block));
/// }
/// heap.free(block)?;
/// # Ok::<(), farside_onesided::Error>(())
/// ```
pub struct UntypedHeap {
    pub(super) imports: Imports,
    pub(super) kind: MemoryKind,
    pub(super) own: Mutex<Allocator>,
    /// Only collective calls change it, so it is the same on all ranks.
    pub(super) symmetric: Mutex<Allocator>,
    pub(super) window: HeapWindow,
}

/// The serial numbers of the segments that ranks make together. Lower ones they make alone.
pub(super) const SYMMETRIC: Range<usize> = SERIALS / 2..SERIALS;
/// That of the one segment that is no allocator's.
pub(super) const ORDINARY: usize = SYMMETRIC.start - 1;

impl Team {
    /// Makes an empty heap of bytes. Collective. Other ranks may make a [`Heap`](crate::Heap) in
    /// the same call.
    #[track_caller]
    pub fn untyped_heap(&self) -> Result<UntypedHeap> {
        self.untyped_heap_in(MemoryKind::Any)
    }

    /// The same in one kind of memory. In any but [`MemoryKind::Any`], a rank may use its own share
    /// by [loads and stores](UntypedHeap::as_ptr) on every transport.
    #[track_caller]
    pub fn untyped_heap_in(&self, kind: MemoryKind) -> Result<UntypedHeap> {
        Ok(UntypedHeap {
            imports: Imports::new(self.size()),
            kind,
            own: Allocator::new(1..ORDINARY).into(),
            symmetric: Allocator::new(SYMMETRIC).into(),
            window: HeapWindow::new(self)?,
        })
    }
}

/// Accesses. One that a [`Heap`](crate::Heap) has too does the same there.
impl UntypedHeap {
    /// The team whose ranks the addresses name.
    #[inline(always)]
    pub fn team(&self) -> &Team {
        self.window.team()
    }

    /// Writes `data` from `at` on. It is complete after a flush.
    #[inline(always)]
    #[track_caller]
    pub fn put(&self, at: GlobalAddress, data: &[u8]) -> Result<()> {
        if self.imports.shortcut(at).is_some_and(|it| it.put(at.position(), data)) {
            return Ok(());
        }
        self.put_slowly(at, data)
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn put_slowly(&self, at: GlobalAddress, data: &[u8]) -> Result<()> {
        match self.unobserved(at)? {
            Some(remote) => {
                noted!(self.team(), "put", at.rank(), remote, remote.put(at.position(), data))
                    .map_err(self.failed_at(at))
            }
            None => self.epoch().put(at.rank(), index(at), data).map_err(refusing(at)),
        }
    }

    /// Fills `out` from `at` on.
    #[inline(always)]
    #[track_caller]
    pub fn get(&self, at: GlobalAddress, out: &mut [u8]) -> Result<()> {
        match self.unobserved(at)? {
            Some(remote) => {
                noted!(self.team(), "get", at.rank(), remote, remote.get(at.position(), out))
                    .map_err(self.failed_at(at))
            }
            None => self.epoch().get(at.rank(), index(at), out).map_err(refusing(at)),
        }
    }

    /// Writes `data` to the bytes that `layout` names, counted from `at`.
    #[track_caller]
    pub fn put_layout(&self, at: GlobalAddress, layout: &Layout, data: &[u8]) -> Result<()> {
        let (place, all) = (Placement { layout, base: at.position(), unit: 1 }, 0..data.len());
        match self.unobserved(at)? {
            Some(remote) => {
                noted!(self.team(), "put", at.rank(), remote, remote.scatter(place, data))
                    .map_err(self.failed_at(at))
            }
            None => (self.epoch().put_layout(at.rank(), index(at), layout, data, &all.into()))
                .map_err(refusing(at)),
        }
    }

    /// Fills `out` from the bytes that `layout` names, counted from `at`.
    #[track_caller]
    pub fn get_layout(&self, at: GlobalAddress, layout: &Layout, out: &mut [u8]) -> Result<()> {
        let (place, all) = (Placement { layout, base: at.position(), unit: 1 }, 0..out.len());
        match self.unobserved(at)? {
            Some(remote) => {
                noted!(self.team(), "get", at.rank(), remote, remote.gather(place, out))
                    .map_err(self.failed_at(at))
            }
            None => (self.epoch().get_layout(at.rank(), index(at), layout, out, &all.into()))
                .map_err(refusing(at)),
        }
    }

    /// Combines `value` into the word at `word`, after this thread's puts to the block at `data`,
    /// which is on the same rank. Whoever sees the word sees those. It is sent at once.
    #[track_caller]
    pub fn signal(
        &self,
        data: GlobalAddress,
        word: GlobalAddress,
        op: Op,
        value: u64,
    ) -> Result<()> {
        check_aligned::<u64>(word)?;
        let Some(remote) = self.unobserved(word)? else {
            self.flush(word.rank())?;
            return self.update(word, op, value).and_then(|()| self.flush(word.rank()));
        };
        // Only the accesses to one segment keep their order.
        if data.serial() != word.serial() {
            let earlier = self.remote(data)?;
            if earlier.mapping().is_none() {
                noted!(self.team(), "signal", data.rank(), earlier, earlier.flush())
                    .map_err(self.failed_at(data))?;
            }
        }
        noted!(
            self.team(),
            "signal",
            word.rank(),
            remote,
            remote.signal(word.position(), op, value)
        )
        .map_err(self.failed_at(word))
    }

    /// Starts a get that fills all of `out`.
    #[track_caller]
    pub fn start_get<P: Pod + Send + Sync>(
        &self,
        at: GlobalAddress,
        mut out: Vec<P>,
    ) -> Result<Fetch<'_, Vec<P>>> {
        if self.is_immediate(at)? {
            return self.get(at, bytemuck::cast_slice_mut(&mut out)).map(|()| Fetch::ready(out));
        }
        self.epoch().start_get_as(at.rank(), index(at), out).map_err(refusing(at))
    }

    /// Combines `value` into the scalar at `at`, and returns the old value.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn fetch_op<A: Atomic>(&self, at: GlobalAddress, op: Op, value: A) -> Result<A> {
        check_aligned::<A>(at)?;
        match self.unobserved(at)? {
            Some(remote) => noted!(
                self.team(),
                "an atomic",
                at.rank(),
                remote,
                remote.fetch_op(at.position(), op, to_bits(value))
            )
            .map_err(self.failed_at(at))
            .map(bytemuck::cast),
            None => self.epoch().fetch_op_as(at.rank(), index(at), op, value).map_err(refusing(at)),
        }
    }

    /// Stores `new` at `at` if that has exactly the bits of `expected`. Returns the old value.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn compare_swap<A: Atomic>(&self, at: GlobalAddress, expected: A, new: A) -> Result<A> {
        check_aligned::<A>(at)?;
        match self.unobserved(at)? {
            Some(remote) => noted!(
                self.team(),
                "an atomic",
                at.rank(),
                remote,
                remote.compare_swap(at.position(), to_bits(expected), to_bits(new))
            )
            .map_err(self.failed_at(at))
            .map(bytemuck::cast),
            None => (self.epoch().compare_swap_as(at.rank(), index(at), expected, new))
                .map_err(refusing(at)),
        }
    }

    /// Starts an [`UntypedHeap::fetch_op`].
    #[inline]
    #[track_caller]
    pub fn start_fetch_op<A: Atomic>(
        &self,
        at: GlobalAddress,
        op: Op,
        value: A,
    ) -> Result<Fetch<'_, A>> {
        check_aligned::<A>(at)?;
        if self.is_immediate(at)? {
            return self.fetch_op(at, op, value).map(Fetch::ready);
        }
        self.epoch().start_fetch_op_as(at.rank(), index(at), op, value).map_err(refusing(at))
    }

    /// Starts an [`UntypedHeap::compare_swap`].
    #[inline]
    #[track_caller]
    pub fn start_compare_swap<A: Atomic>(
        &self,
        at: GlobalAddress,
        expected: A,
        new: A,
    ) -> Result<Fetch<'_, A>> {
        check_aligned::<A>(at)?;
        if self.is_immediate(at)? {
            return self.compare_swap(at, expected, new).map(Fetch::ready);
        }
        (self.epoch().start_compare_swap_as(at.rank(), index(at), expected, new))
            .map_err(refusing(at))
    }

    /// Like [`UntypedHeap::fetch_op`] without the old value. It is complete after a flush.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn update<S: Scalar>(&self, at: GlobalAddress, op: Op, value: S) -> Result<()> {
        check_aligned::<S>(at)?;
        match self.unobserved(at)? {
            Some(remote) => noted!(
                self.team(),
                "an atomic",
                at.rank(),
                remote,
                remote.update(at.position(), op, value)
            )
            .map_err(self.failed_at(at)),
            None => self.epoch().update_as(at.rank(), index(at), op, value).map_err(refusing(at)),
        }
    }

    /// Combines `data` into the scalars from `at` on. It is complete after a flush.
    #[track_caller]
    pub fn accumulate<S: Scalar>(&self, at: GlobalAddress, op: Op, data: &[S]) -> Result<()> {
        check_aligned::<S>(at)?;
        let layout = &Layout::contiguous(0, data.len());
        let place = Placement { layout, base: at.position(), unit: size_of::<S>() };
        match self.unobserved(at)? {
            Some(remote) => noted!(
                self.team(),
                "accumulate",
                at.rank(),
                remote,
                remote.accumulate(place, op, data)
            )
            .map_err(self.failed_at(at)),
            None => {
                self.epoch().accumulate_as(at.rank(), index(at), op, data).map_err(refusing(at))
            }
        }
    }

    /// Waits until the value at `at`, which is on this rank, satisfies `until`.
    #[track_caller]
    pub fn wait_until<A: Atomic>(
        &self,
        at: GlobalAddress,
        from: Option<usize>,
        until: impl FnMut(A) -> bool,
    ) -> Result<A> {
        check_aligned::<A>(at)?;
        if at.rank() != self.team().rank() {
            return Err(at.refused("is another rank's; a rank waits only on its own memory"));
        }
        from.map_or(Ok(()), |rank| self.team().members().check(rank))?;
        self.epoch().wait_until_as(index(at), from, until).map_err(refusing(at))
    }

    /// Returns once all earlier operations on `rank` are complete.
    #[inline(always)]
    #[track_caller]
    pub fn flush(&self, rank: usize) -> Result<()> {
        if self.imports.has_unmapped(rank) {
            self.flush_unmapped("flush", rank..rank + 1)?;
        }
        self.epoch().flush(rank)
    }

    /// The same for every rank that this one has accessed.
    #[track_caller]
    pub fn flush_all(&self) -> Result<()> {
        let flushed = self.flush_unmapped("flush_all", 0..self.team().size());
        flushed.and(self.epoch().flush_all())
    }

    /// The round trips overlap, and a failure of one does not keep the others from completing.
    #[track_caller]
    fn flush_unmapped(&self, call: &'static str, ranks: Range<usize>) -> Result<()> {
        let caller = Location::caller();
        let (mut started, mut flushed) = (Vec::new(), Ok(()));
        let mut finish = |rank, result| match result {
            // The owner has freed all blocks there, perhaps because it saw these writes.
            Ok(()) | Err(farside_dsm::Error::Withdrawn { .. }) => {}
            Err(error) if flushed.is_ok() => flushed = Err(self.window.failure_at(rank, error)),
            Err(_) => {}
        };
        for rank in ranks {
            for remote in self.imports.unmapped(rank) {
                let _call = self.team().enter(call, caller, Some(rank));
                let flush = remote.start_flush();
                match flush.is_done() {
                    true => finish(rank, flush.wait()),
                    false => started.push((rank, flush)),
                }
            }
        }
        for (rank, flush) in started {
            let _call = self.team().enter(call, caller, Some(rank));
            finish(rank, flush.wait());
        }
        flushed
    }

    /// Where `len` bytes from `at` on lie in this process, if it shares coherent memory with their
    /// rank. They stay mapped until the heap is dropped. Nothing checks what is done through this.
    #[track_caller]
    pub fn as_ptr(&self, at: GlobalAddress, len: usize) -> Result<Option<NonNull<u8>>> {
        let remote = self.remote(at)?;
        if at.position().checked_add(len).is_none_or(|end| end > remote.len()) {
            return Err(at.refused(OUTSIDE));
        }
        // SAFETY: the position lies in the mapped segment, or at its end.
        Ok(remote.mapping().map(|first| unsafe { first.add(at.position()) }))
    }

    /// The inverse of [`UntypedHeap::as_ptr`], for this rank's own memory.
    pub fn address_of(&self, pointer: *const u8) -> Option<GlobalAddress> {
        self.imports.find(self.team().rank(), pointer)
    }
}

/// Finding a segment.
impl UntypedHeap {
    #[inline(always)]
    fn epoch(&self) -> Epoch<'_, 'static, u8> {
        self.window.epoch()
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn remote(&self, at: GlobalAddress) -> Result<&Remote> {
        match self.imports.remote(at) {
            Some(remote) => Ok(remote),
            None => self.import(at),
        }
    }

    /// The segment, unless the access must go through the epoch to be seen.
    #[inline(always)]
    #[track_caller]
    fn unobserved(&self, at: GlobalAddress) -> Result<Option<&Remote>> {
        self.remote(at).map(|remote| (!self.window.is_observed()).then_some(remote))
    }

    /// Then an access is complete when it returns, and needs no request.
    #[inline(always)]
    #[track_caller]
    fn is_immediate(&self, at: GlobalAddress) -> Result<bool> {
        Ok(self.unobserved(at)?.is_some_and(|remote| remote.mapping().is_some()))
    }

    #[cold]
    #[track_caller]
    fn import(&self, at: GlobalAddress) -> Result<&Remote> {
        if at.serial() == 0 {
            return Err(at.refused("is null, or lies before the heap's memory"));
        }
        let _call = self.team().enter("a first access", Location::caller(), Some(at.rank()));
        let remote = self.window.import(at.rank(), at.serial()).map_err(refusing(at))?;
        Ok(self.imports.add(at, remote, !self.window.is_observed()))
    }

    #[inline(always)]
    pub(super) fn failed_at(&self, at: GlobalAddress) -> impl FnOnce(farside_dsm::Error) -> Error {
        move |error| refusing(at)(self.window.failure_at(at.rank(), error))
    }
}

impl Drop for UntypedHeap {
    fn drop(&mut self) {
        // The window completes the rest. A program that wants the error flushes first.
        if !self.team().members().owner.is_elsewhere() {
            let _ = self.flush_unmapped("the drop of a heap", 0..self.team().size());
        }
    }
}

impl fmt::Debug for UntypedHeap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UntypedHeap").field("window", &self.window).finish_non_exhaustive()
    }
}

const OUTSIDE: &str = "reaches outside the heap; it is stale, forged, or past the end of its block";

#[inline(always)]
fn index(at: GlobalAddress) -> usize {
    HeapWindow::index(at.offset())
}

#[inline(always)]
fn check_aligned<A>(at: GlobalAddress) -> Result<()> {
    match at.offset().is_multiple_of(size_of::<A>()) {
        true => Ok(()),
        false => Err(at.refused("is misaligned; an atomic needs a multiple of its size")),
    }
}

/// Says of the pointer what the layers below say of ranks, regions and bounds.
#[cfg_attr(not(debug_assertions), inline(always))]
fn refusing(at: GlobalAddress) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::NoSuchRank { .. }
        | Error::NoSuchRegion { .. }
        | Error::OutOfBounds { .. }
        | Error::Dsm(farside_dsm::Error::OutOfBounds { .. }) => at.refused(OUTSIDE),
        error => error,
    }
}
