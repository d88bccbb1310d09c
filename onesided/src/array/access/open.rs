//! An array together with an epoch that stays open.

use std::ops::Range;

use bytemuck::Pod;
use farside_dsm::{Op, Scalar};
use farside_runtime::Result;
use ndarray::ArrayView;

use super::{Access, Fetch, Plan, forward::forward_to_access};
use crate::{
    array::{
        Array, Dim, Partition, Shape, distributed::Label, ghosts::Halo, part::Frame, scratch::Pool,
    },
    team::Team,
    window::OpenWindow,
};

/// An array with a [`lock_all`](Array::lock_all) epoch that lasts until it is closed. Make one with
/// [`Array::open`].
///
/// It can be a field of a struct, and any number of threads use it through `&self`. It has no guards
/// and no collective calls. Those of other ranks wait for it, on the parts that it has used. It is
/// dropped as an [`OpenWindow`] is.
///
/// ```
/// # use farside_onesided::{Job, Result, array::{Array, Distribution, OpenArray}};
/// struct Histogram(OpenArray<u64, 1>);
///
/// impl Histogram {
///     fn count(&self, key: usize) -> Result<()> {
///         self.0.add([key % self.0.len()], 1)
///     }
/// }
///
/// let job = Job::join()?;
/// let histogram = Histogram(Array::new(&job, [10], &Distribution::block())?.open()?);
/// (0..25).try_for_each(|key| histogram.count(key))?;
/// assert_eq!(histogram.0.close()?.sum()?, 25);
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct OpenArray<T, const N: usize> {
    window: OpenWindow<T>,
    partition: Partition<N>,
    team: Team,
    label: Label<N>,
    frame: Frame<N>,
    halo: Option<Box<Halo<T>>>,
    pool: Pool<T>,
}

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// Opens an epoch as [`Array::lock_all`] does, and leaves it open. It is not collective, and
    /// does not block.
    #[track_caller]
    pub fn open(self) -> Result<OpenArray<T, N>> {
        let Self { window, partition, team, label, frame, halo, pool } = self;
        Ok(OpenArray { window: window.open()?, partition, team, label, frame, halo, pool })
    }
}

impl<T: Pod + Send + Sync, const N: usize> OpenArray<T, N> {
    /// Completes all accesses, unlocks, and gives the array back. It is not collective. After an
    /// error the array is dropped.
    #[track_caller]
    pub fn close(self) -> Result<Array<T, N>> {
        let Self { window, partition, team, label, frame, halo, pool } = self;
        pool.clear();
        Ok(Array { window: window.close()?, partition, team, label, frame, halo, pool })
    }

    /// The open epoch, for a function that takes an [`Access`], and for the calls whose results
    /// borrow one: [`Access::iter`], and the writes that give a request.
    ///
    /// No closure ends it, so [`Access::start_get`] can only borrow a buffer that lives for ever.
    /// Use [`OpenArray::start_get_owned`].
    #[inline(always)]
    pub fn access(&self) -> Access<'_, 'static, T, N> {
        Access::new(self.window.epoch(), &self.partition, &self.team, &self.pool)
    }

    forward_to_access! {
        fn shape() -> [usize; N];
        fn len() -> usize;
        fn is_empty() -> bool;
        fn team() -> &Team;
        fn partition() -> &Partition<N>;
        fn plan(indices: impl IntoIterator<Item = [usize; N]>) -> Result<Plan>;
        fn load(index: [usize; N]) -> Result<T>;
        fn get(patch: [Range<usize>; N], out: &mut [T]) -> Result<()>;
        fn get_array(patch: [Range<usize>; N]) -> Result<ndarray::Array<T, Dim<N>>>
            where [usize; N]: Shape;
        fn gather(indices: &[[usize; N]], out: &mut [T]) -> Result<()>;
        fn gather_planned(plan: &Plan, out: &mut [T]) -> Result<()>;
        fn start_get_owned(patch: [Range<usize>; N], out: Vec<T>) -> Result<Fetch<'_, T>>;
        fn store(index: [usize; N], value: T) -> Result<()>;
        fn put(patch: [Range<usize>; N], data: &[T]) -> Result<()>;
        fn put_view(corner: [usize; N], data: ArrayView<'_, T, Dim<N>>) -> Result<()>
            where [usize; N]: Shape;
        fn scatter(indices: &[[usize; N]], values: &[T]) -> Result<()>;
        fn flush() -> Result<()>;
    }
}

impl<T: Scalar, const N: usize> OpenArray<T, N> {
    forward_to_access! {
        fn fetch_add(index: [usize; N], value: T) -> Result<T>;
        fn swap(index: [usize; N], value: T) -> Result<T>;
        fn fetch_op(index: [usize; N], op: Op, value: T) -> Result<T>;
        fn compare_swap(index: [usize; N], expected: T, new: T) -> Result<T>;
        fn add(index: [usize; N], value: T) -> Result<()>;
        fn update(index: [usize; N], op: Op, value: T) -> Result<()>;
        fn update_each(indices: &[[usize; N]], op: Op, values: &[T]) -> Result<()>;
        fn accumulate(patch: [Range<usize>; N], op: Op, data: &[T]) -> Result<()>;
        fn accumulate_scaled(patch: [Range<usize>; N], alpha: T, data: &[T]) -> Result<()>;
    }
}
