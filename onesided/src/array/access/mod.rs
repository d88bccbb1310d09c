//! Reaching any element of an array, inside an epoch.

mod block;
mod elements;
mod fetch;
mod forward;
mod iter;
mod lists;
mod open;
mod patches;
mod read_only;
mod request;
mod shares;

use bytemuck::Pod;
use farside_runtime::Result;

use self::request::StagedGets;
pub use self::{
    fetch::Fetch, iter::Iter, lists::Plan, open::OpenArray, read_only::ReadAccess, request::Request,
};
use super::{Array, Partition, scratch::Pool};
use crate::{team::Team, window::Epoch};

/// Access to all of an [`Array`] by global indices, for the length of a closure.
///
/// The rules are those of an [`Epoch`]. Reads are complete on return, and writes after a
/// [flush](Access::flush) or when the epoch closes. Threads may share it. A race gives unspecified
/// values, never undefined behaviour. A call with a bad index or length gives
/// [`Error::Argument`](crate::Error::Argument), and writes nothing.
///
/// ```
/// # use farside_onesided::{Job, array::{Array, Distribution}};
/// # let job = Job::join()?;
/// let mut array = Array::<u32, 1>::new(&job, [8], &Distribution::block())?;
/// array.fence(|access| if job.rank() == 0 { access.store([7], 1) } else { Ok(()) })?;
/// array.lock_all(|access| {
///     access.store([0], access.load([7])? + 1)?;
///     access.flush()?;
///     assert_eq!(access.load([0])?, 2);
///     Ok(())
/// })?;
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct Access<'scope, 'env, T, const N: usize> {
    epoch: Epoch<'scope, 'env, T>,
    partition: &'scope Partition<N>,
    team: &'scope Team,
    pool: &'scope Pool<T>,
    staged: StagedGets<'scope, 'env, T>,
    /// The checker or the meter is on, and must see every access.
    is_observed: bool,
}

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// An epoch that all ranks open and close together, as [`Window::fence`](crate::Window::fence)
    /// is. It first waits for all ranks, and so sees what their earlier epochs wrote. Collective.
    #[track_caller]
    pub fn fence<'env, R>(
        &'env mut self,
        body: impl FnOnce(&Access<'_, 'env, T, N>) -> Result<R>,
    ) -> Result<R> {
        // A window's fence opens without waiting. The team's barrier would tie this call to the
        // order of other threads' collectives.
        self.window.fence(|_| Ok(()))?;
        self.fence_after_barrier(body)
    }

    /// [`Array::fence`], for ranks that have passed a barrier since their last epoch.
    #[track_caller]
    pub(super) fn fence_after_barrier<'env, R>(
        &'env mut self,
        body: impl FnOnce(&Access<'_, 'env, T, N>) -> Result<R>,
    ) -> Result<R> {
        let (partition, team, pool) = (&self.partition, &self.team, &self.pool);
        self.window.fence(|epoch| Access::run(epoch, partition, team, pool, body))
    }

    /// An epoch of this rank alone, as [`Window::lock_all`](crate::Window::lock_all) is.
    /// Other ranks see its writes after a barrier, or in a collective call on
    /// arrays.
    #[track_caller]
    pub fn lock_all<'env, R>(
        &'env mut self,
        body: impl FnOnce(&Access<'_, 'env, T, N>) -> Result<R>,
    ) -> Result<R> {
        let (partition, team, pool) = (&self.partition, &self.team, &self.pool);
        self.window.lock_all(|epoch| Access::run(epoch, partition, team, pool, body))
    }
}

impl<'scope, 'env, T: Pod + Send + Sync, const N: usize> Access<'scope, 'env, T, N> {
    #[inline(always)]
    fn new(
        epoch: Epoch<'scope, 'env, T>,
        partition: &'scope Partition<N>,
        team: &'scope Team,
        pool: &'scope Pool<T>,
    ) -> Self {
        let is_observed = team.processes().probe.is_some() || team.processes().meter.is_some();
        Self { epoch, partition, team, pool, staged: StagedGets::default(), is_observed }
    }

    fn run<R>(
        epoch: &Epoch<'scope, 'env, T>,
        partition: &'scope Partition<N>,
        team: &'scope Team,
        pool: &'scope Pool<T>,
        body: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        let access = Self::new(epoch.duplicate(), partition, team, pool);
        let result = body(&access);
        let finished = access.finish_staged();
        pool.clear();
        result.and_then(|value| finished.map(|()| value))
    }

    /// The length of each axis.
    pub fn shape(&self) -> [usize; N] {
        self.partition.shape()
    }

    /// How many elements there are, on all ranks together.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The team that the array spans.
    pub fn team(&self) -> &'scope Team {
        self.team
    }

    /// Who owns what.
    pub fn partition(&self) -> &'scope Partition<N> {
        self.partition
    }

    /// Returns once all earlier writes of this epoch are complete.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        self.epoch.flush_all()
    }
}
