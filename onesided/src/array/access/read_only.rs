//! An epoch on an array that cannot write.
//!
//! It runs beside a guard's `&[T]`, so soundness rests on this file: it must offer no call that
//! writes to a part, and must not give out the access that it wraps.

use std::ops::Range;

use bytemuck::Pod;
use farside_runtime::Result;

use super::{Access, Fetch, Iter, Plan, Request, forward::forward_to_access};
use crate::{
    array::{Array, Dim, Partition, Shape},
    team::Team,
};

/// The operations of an [`Access`] that only read: see [`Array::read_only`].
#[derive(Debug)]
pub struct ReadAccess<'a, 'scope, 'env, T, const N: usize>(&'a Access<'scope, 'env, T, N>);

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// Like [`Array::lock_all`], for reading. It runs beside the guards of [`Array::local`] as well
    /// as beside other epochs, and waits only for mutable guards.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut array = Array::<usize, 1>::new(&job, [8], &Distribution::block())?;
    /// array.fill_with(|[index]| index * index)?;
    /// assert_eq!(array.read_only(|array| array.load([array.len() - 1]))?, 49);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn read_only<'env, R>(
        &'env mut self,
        body: impl FnOnce(&ReadAccess<'_, '_, 'env, T, N>) -> Result<R>,
    ) -> Result<R> {
        let (partition, team, pool) = (&self.partition, &self.team, &self.pool);
        self.window.read_only(|epoch| {
            // SAFETY: `body` reaches it only through the calls below, which make gets and flushes.
            let epoch = unsafe { epoch.as_epoch() };
            Access::run(epoch, partition, team, pool, |access| body(&ReadAccess(access)))
        })
    }
}

impl<'a, 'scope, 'env, T: Pod + Send + Sync, const N: usize> ReadAccess<'a, 'scope, 'env, T, N> {
    #[inline(always)]
    fn access(&self) -> &'a Access<'scope, 'env, T, N> {
        self.0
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
        fn iter(patch: [Range<usize>; N]) -> Result<Iter<'a, 'scope, 'env, T, N>>;
        fn start_get(
            patch: [Range<usize>; N], out: &'env mut [T],
        ) -> Result<Request<'a, 'scope, 'env, T, N>>;
        fn start_get_owned(patch: [Range<usize>; N], out: Vec<T>) -> Result<Fetch<'scope, T>>;
        fn flush() -> Result<()>;
    }
}
