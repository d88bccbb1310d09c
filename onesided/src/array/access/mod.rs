//! Reaching any element of an array, inside an epoch.

mod elements;
mod iter;
mod lists;
mod patches;

use bytemuck::Pod;
use farside_runtime::Result;

pub use self::{iter::Iter, lists::Plan};
use super::{
    Array, Partition,
    scratch::{Pool, Scratch},
};
use crate::window::Epoch;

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
    epoch: &'scope Epoch<'scope, 'env, T>,
    partition: &'scope Partition<N>,
    rank: usize,
    pool: Pool<'env, T>,
}

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// An epoch that all ranks open and close together, as [`Window::fence`](crate::Window::fence)
    /// is. It first waits for all ranks, and so sees what their earlier epochs wrote. Collective.
    #[track_caller]
    pub fn fence<R>(&mut self, body: impl FnOnce(&Access<'_, '_, T, N>) -> Result<R>) -> Result<R> {
        // A window's fence opens without waiting. The team's barrier would tie this call to the
        // order of other threads' collectives.
        self.window.fence(|_| Ok(()))?;
        self.fence_after_barrier(body)
    }

    /// [`Array::fence`], for ranks that have passed a barrier since their last epoch.
    #[track_caller]
    pub(super) fn fence_after_barrier<R>(
        &mut self,
        body: impl FnOnce(&Access<'_, '_, T, N>) -> Result<R>,
    ) -> Result<R> {
        let (partition, rank, scratch) = (&self.partition, self.team.rank(), &Scratch::new());
        self.window
            .fence(|epoch| body(&Access { epoch, partition, rank, pool: Pool::new(scratch) }))
    }

    /// An epoch of this rank alone, as [`Window::lock_all`](crate::Window::lock_all) is.
    /// Other ranks see its writes after a barrier, or in a collective call on
    /// arrays.
    #[track_caller]
    pub fn lock_all<R>(
        &mut self,
        body: impl FnOnce(&Access<'_, '_, T, N>) -> Result<R>,
    ) -> Result<R> {
        let (partition, rank, scratch) = (&self.partition, self.team.rank(), &Scratch::new());
        self.window
            .lock_all(|epoch| body(&Access { epoch, partition, rank, pool: Pool::new(scratch) }))
    }
}

impl<T: Pod + Send + Sync, const N: usize> Access<'_, '_, T, N> {
    /// Who owns what.
    pub fn partition(&self) -> &Partition<N> {
        self.partition
    }

    /// Returns once all earlier writes of this epoch are complete.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        self.epoch.flush_all()
    }
}
