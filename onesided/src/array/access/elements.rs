//! One element at a time.

use std::slice;

use bytemuck::Pod;
use farside_dsm::{Op, Scalar};
use farside_runtime::Result;

use super::Access;

impl<T: Pod + Send + Sync, const N: usize> Access<'_, '_, T, N> {
    /// Reads an element. Over a network each call is a round trip, which [`gather`](Access::gather)
    /// and [`iter`](Access::iter) avoid.
    #[inline]
    #[track_caller]
    pub fn load(&self, index: [usize; N]) -> Result<T> {
        let ((rank, offset), mut value) = (self.partition.place(index)?, T::zeroed());
        self.epoch.get(rank, offset, slice::from_mut(&mut value))?;
        Ok(value)
    }

    /// Writes an element.
    #[inline]
    #[track_caller]
    pub fn store(&self, index: [usize; N], value: T) -> Result<()> {
        let (rank, offset) = self.partition.place(index)?;
        self.epoch.put(rank, offset, &[value])
    }
}

/// Atomics and [accumulates](Access::accumulate) on one element are linearisable among all ranks.
impl<T: Scalar, const N: usize> Access<'_, '_, T, N> {
    /// Adds `value` to an element and returns the old value. Integers wrap.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut array = Array::<u64, 1>::new(&job, [2], &Distribution::block())?;
    /// array.lock_all(|access| {
    ///     assert_eq!(access.fetch_add([0], 5)?, 0);
    ///     assert_eq!(access.swap([0], 2)?, 5);
    ///     assert_eq!(access.fetch_op([0], Op::Max, 9)?, 2);
    ///     assert_eq!(access.compare_swap([0], 9, 1)?, 9);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn fetch_add(&self, index: [usize; N], value: T) -> Result<T> {
        self.fetch_op(index, Op::Sum, value)
    }

    /// Stores `value` in an element and returns the old value.
    #[inline]
    #[track_caller]
    pub fn swap(&self, index: [usize; N], value: T) -> Result<T> {
        self.fetch_op(index, Op::Replace, value)
    }

    /// Combines `value` into an element and returns the old value.
    #[inline]
    #[track_caller]
    pub fn fetch_op(&self, index: [usize; N], op: Op, value: T) -> Result<T> {
        let (rank, offset) = self.partition.place(index)?;
        self.epoch.fetch_op(rank, offset, op, value)
    }

    /// Stores `new` in an element if it has exactly the bits of `expected`. Returns the old value.
    #[inline]
    #[track_caller]
    pub fn compare_swap(&self, index: [usize; N], expected: T, new: T) -> Result<T> {
        let (rank, offset) = self.partition.place(index)?;
        self.epoch.compare_swap(rank, offset, expected, new)
    }

    /// Adds `value` to an element, without waiting: see [`Access::update`].
    #[inline(always)]
    #[track_caller]
    pub fn add(&self, index: [usize; N], value: T) -> Result<()> {
        self.update(index, Op::Sum, value)
    }

    /// Like [`Access::fetch_op`] without the old value. It is batched, as
    /// [`Epoch::update`](crate::Epoch::update) is, and complete after a flush.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut array = Array::<u64, 1>::new(&job, [3], &Distribution::block())?;
    /// array.lock_all(|access| {
    ///     access.add([0], 1)?;
    ///     access.update([1], Op::Max, 2)?;
    ///     access.update_each(&[[2], [2]], Op::Sum, &[3, 4])
    /// })?;
    /// assert_eq!(array.sum()?, 10);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn update(&self, index: [usize; N], op: Op, value: T) -> Result<()> {
        op.check::<T>()?;
        let (rank, offset) = self.partition.place(index)?;
        self.epoch.update(rank, offset, op, value)
    }
}
