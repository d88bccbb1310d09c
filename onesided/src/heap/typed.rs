//! The typed layer of a heap.

use std::slice;

use bytemuck::Pod;
use farside_dsm::{Op, Scalar};
use farside_runtime::Result;

use super::{GlobalPtr, UntypedHeap, allocation::Contents};
use crate::{Atomic, Fetch, Team};

/// Shared memory in which each rank of a team allocates blocks, which all of them reach through
/// [`GlobalPtr`]s. Make one with [`Team::heap`]. It grows as needed.
///
/// It can be a field of a struct, and any number of threads use it through `&self`. Accesses follow
/// the rules of an [`OpenWindow`](crate::OpenWindow): puts and updates are complete after a flush,
/// and a race gives unspecified values. A rank reaches its own blocks as it does the others, never
/// by a reference. A stale or forged pointer gives [`Error::BadPointer`](crate::Error::BadPointer)
/// or reaches other bytes of this heap, and cannot harm the allocator. A request whose memory goes
/// while it is under way ends with [`Error::NoSuchRegion`](crate::Error::NoSuchRegion).
///
/// Dropping it completes this rank's accesses, and ignores any error. Its blocks last until all
/// ranks have dropped the heap, or this process exits.
///
/// ```
/// # use farside_onesided::GlobalPtr;
/// # let job = farside_onesided::Job::join()?;
/// let heap = job.heap()?;
/// let mailbox = heap.alloc_symmetric::<GlobalPtr<u32>>(1)?;
/// let right = (job.rank() + 1) % job.size();
///
/// heap.swap(mailbox.on(right), heap.alloc_slice(&[1, 2, 3])?)?;
/// let letter = heap.wait_until(mailbox, None, |letter| !letter.is_null())?;
/// assert_eq!(heap.read(letter + 2)?, 3);
/// heap.free_symmetric(mailbox)?;
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct Heap(UntypedHeap);

impl Team {
    /// Makes an empty heap. Collective.
    #[track_caller]
    pub fn heap(&self) -> Result<Heap> {
        self.untyped_heap().map(Heap)
    }
}

/// Allocation. A block has at most 32 GiB, and an alignment of at most 4,096. Its contents are
/// complete when it is returned, so its pointer can be passed on with no flush.
impl Heap {
    /// The team whose ranks the pointers name.
    #[inline(always)]
    pub fn team(&self) -> &Team {
        self.0.team()
    }

    /// The same heap, in bytes.
    #[inline(always)]
    pub fn untyped(&self) -> &UntypedHeap {
        &self.0
    }

    /// Allocates `count` zeroed elements in this rank's memory. No other rank takes part.
    #[inline]
    #[track_caller]
    pub fn alloc<T: Pod>(&self, count: usize) -> Result<GlobalPtr<T>> {
        let size = count.saturating_mul(size_of::<T>());
        self.0.alloc_zeroed(size, align_of::<T>()).map(GlobalPtr::from_address)
    }

    /// Allocates a copy of `value`.
    #[inline]
    #[track_caller]
    pub fn alloc_value<T: Pod>(&self, value: T) -> Result<GlobalPtr<T>> {
        self.alloc_slice(slice::from_ref(&value))
    }

    /// Allocates a copy of `values`.
    #[inline]
    #[track_caller]
    pub fn alloc_slice<T: Pod>(&self, values: &[T]) -> Result<GlobalPtr<T>> {
        let contents = Contents::Bytes(bytemuck::cast_slice(values));
        let block = self.0.alloc_with(size_of_val(values), align_of::<T>(), contents);
        block.map(GlobalPtr::from_address)
    }

    /// Frees a block that this rank has allocated alone. Other ranks' accesses to it must be
    /// complete. Null is ignored, and any other pointer gives
    /// [`Error::BadPointer`](crate::Error::BadPointer).
    #[inline]
    #[track_caller]
    pub fn free<T>(&self, block: GlobalPtr<T>) -> Result<()> {
        self.0.free(block.address())
    }

    /// Allocates `count` zeroed elements at the same offset on every rank, whatever they have
    /// allocated alone. It returns this rank's, and [`GlobalPtr::on`] gives the others'. Collective.
    ///
    /// If any rank cannot have its block, all get [`Error::Refused`](crate::Error::Refused).
    #[track_caller]
    pub fn alloc_symmetric<T: Pod>(&self, count: usize) -> Result<GlobalPtr<T>> {
        let size = count.saturating_mul(size_of::<T>());
        self.0.alloc_symmetric_zeroed(size, align_of::<T>()).map(GlobalPtr::from_address)
    }

    /// Completes all ranks' accesses, and frees a symmetric block on all of them. Collective.
    #[track_caller]
    pub fn free_symmetric<T>(&self, block: GlobalPtr<T>) -> Result<()> {
        self.0.free_symmetric(block.address())
    }
}

/// Puts and gets.
impl Heap {
    /// Writes `data` from `at` on. It returns once `data` may be reused, and is complete after a
    /// flush.
    #[inline(always)]
    #[track_caller]
    pub fn put<T: Pod>(&self, at: GlobalPtr<T>, data: &[T]) -> Result<()> {
        self.0.put(at.address(), bytemuck::cast_slice(data))
    }

    /// Fills `out` from `at` on, and returns when it is filled.
    #[inline(always)]
    #[track_caller]
    pub fn get<T: Pod>(&self, at: GlobalPtr<T>, out: &mut [T]) -> Result<()> {
        self.0.get(at.address(), bytemuck::cast_slice_mut(out))
    }

    /// A [`Heap::put`] of one element.
    #[inline(always)]
    #[track_caller]
    pub fn write<T: Pod>(&self, at: GlobalPtr<T>, value: T) -> Result<()> {
        self.put(at, slice::from_ref(&value))
    }

    /// A [`Heap::get`] of one element.
    #[inline(always)]
    #[track_caller]
    pub fn read<T: Pod>(&self, at: GlobalPtr<T>) -> Result<T> {
        let mut value = T::zeroed();
        self.get(at, slice::from_mut(&mut value)).map(|()| value)
    }

    /// Starts a get that fills all of `out`, which [`Fetch::wait`] gives back.
    #[inline]
    #[track_caller]
    pub fn start_get<T: Pod + Send + Sync>(
        &self,
        at: GlobalPtr<T>,
        out: Vec<T>,
    ) -> Result<Fetch<'_, Vec<T>>> {
        self.0.start_get(at.address(), out)
    }

    /// Returns once all earlier operations on `rank` are complete.
    #[inline(always)]
    #[track_caller]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.0.flush(rank)
    }

    /// The same for every rank that this one has accessed.
    #[track_caller]
    pub fn flush_all(&self) -> Result<()> {
        self.0.flush_all()
    }
}

/// Defines the atomics that take one operand, as a call of [`UntypedHeap`] with an [`Op`].
macro_rules! with_operand {
    ($($(#[$doc:meta])* fn $name:ident<$bound:ident> = $core:ident($op:ident) -> $result:ty;)+) => {$(
        $(#[$doc])*
        #[inline(always)]
        #[track_caller]
        pub fn $name<T: $bound>(&self, at: GlobalPtr<T>, value: T) -> Result<$result> {
            self.0.$core(at.address(), Op::$op, value)
        }
    )+};
}

/// Atomics, which are as [an epoch's](crate::Epoch::fetch_op). The pointer's offset must be a
/// multiple of the value's size. Those that are started can be many in flight on a network.
impl Heap {
    with_operand! {
        /// Stores `value`, and returns the old value.
        fn swap<Atomic> = fetch_op(Replace) -> T;
        /// Starts a [`Heap::swap`].
        fn start_swap<Atomic> = start_fetch_op(Replace) -> Fetch<'_, T>;
        /// Adds `value`, and returns the old value. Integers wrap.
        fn fetch_add<Scalar> = fetch_op(Sum) -> T;
        /// Starts a [`Heap::fetch_add`].
        fn start_fetch_add<Scalar> = start_fetch_op(Sum) -> Fetch<'_, T>;
        /// Adds `value` without waiting. It is complete after a flush.
        fn add<Scalar> = update(Sum) -> ();
    }

    /// Reads a value that others change with atomics.
    #[inline(always)]
    #[track_caller]
    pub fn load<T: Atomic>(&self, at: GlobalPtr<T>) -> Result<T> {
        self.0.fetch_op(at.address(), Op::Keep, T::zeroed())
    }

    /// Stores `new` if the value has exactly the bits of `expected`. Returns the old value.
    #[inline(always)]
    #[track_caller]
    pub fn compare_swap<T: Atomic>(&self, at: GlobalPtr<T>, expected: T, new: T) -> Result<T> {
        self.0.compare_swap(at.address(), expected, new)
    }

    /// Starts a [`Heap::compare_swap`].
    #[inline(always)]
    #[track_caller]
    pub fn start_compare_swap<T: Atomic>(
        &self,
        at: GlobalPtr<T>,
        expected: T,
        new: T,
    ) -> Result<Fetch<'_, T>> {
        self.0.start_compare_swap(at.address(), expected, new)
    }

    /// Combines `value` into the scalar, and returns the old value.
    #[inline(always)]
    #[track_caller]
    pub fn fetch_op<T: Scalar>(&self, at: GlobalPtr<T>, op: Op, value: T) -> Result<T> {
        self.0.fetch_op(at.address(), op, value)
    }

    /// Starts a [`Heap::fetch_op`].
    #[inline(always)]
    #[track_caller]
    pub fn start_fetch_op<T: Scalar>(
        &self,
        at: GlobalPtr<T>,
        op: Op,
        value: T,
    ) -> Result<Fetch<'_, T>> {
        self.0.start_fetch_op(at.address(), op, value)
    }

    /// Like [`Heap::fetch_op`] without the old value. It is complete after a flush.
    #[inline(always)]
    #[track_caller]
    pub fn update<T: Scalar>(&self, at: GlobalPtr<T>, op: Op, value: T) -> Result<()> {
        self.0.update(at.address(), op, value)
    }

    /// A [`Heap::update`] of each scalar from `at` on.
    #[inline]
    #[track_caller]
    pub fn accumulate<T: Scalar>(&self, at: GlobalPtr<T>, op: Op, data: &[T]) -> Result<()> {
        self.0.accumulate(at.address(), op, data)
    }

    /// Waits until a value in this rank's memory, which others change with atomics, satisfies
    /// `until`. `from` is as in [`Epoch::wait_signal`](crate::Epoch::wait_signal).
    #[track_caller]
    pub fn wait_until<T: Atomic>(
        &self,
        at: GlobalPtr<T>,
        from: Option<usize>,
        until: impl FnMut(T) -> bool,
    ) -> Result<T> {
        self.0.wait_until(at.address(), from, until)
    }
}
