//! Mutual exclusion for the users of a cache.

use std::panic::Location;

use bytemuck::Pod;
use farside_dsm::Broken;
use farside_runtime::{Error, Result, waits};

use super::Cache;
use crate::{team::Team, window::Window};

/// A set of locks for [`Cache::lock`], one for each rank of a team.
#[derive(Debug)]
pub struct Locks {
    /// Each lock is that of a part. Its elements are 0 until a release fails. One is then the rank
    /// to blame plus one: the first if that rank was lost, and the second if it is the holder.
    window: Window<usize>,
    count: usize,
}

impl Locks {
    /// Makes the locks. Collective.
    #[track_caller]
    pub fn new(team: &Team) -> Result<Self> {
        Ok(Self { window: team.window(2)?, count: team.size() })
    }
}

impl<T: Pod + Send + Sync, const N: usize> Cache<'_, T, N> {
    /// Takes a lock, [acquires](Cache::acquire), runs `body`, [releases](Cache::release) and gives
    /// the lock back. So `body` sees all that earlier holders wrote.
    ///
    /// Any number is a key. Keys share a lock if they are equal modulo the size of the team. To
    /// hold two locks at once, use two sets.
    ///
    /// An `Err` from `body` releases as usual. If a holder dies, panics or cannot release, its
    /// writes may be there in part, so later callers get [`Error::PeerLost`], or
    /// [`Error::Aborted`] if no rank is lost.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}, cache::{Locks, Settings}};
    /// # let job = Job::join()?;
    /// let mut counter = Array::<usize, 1>::new(&job, [1], &Distribution::block())?;
    /// let mut locks = Locks::new(&job)?;
    /// counter.cached(Settings::default(), |cache| {
    ///     cache.lock(&mut locks, 0, |cache| {
    ///         let count = cache.load([0])?;
    ///         cache.store([0], count + 1)
    ///     })
    /// })?;
    /// assert_eq!(counter.sum()?, job.size());
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn lock<R>(
        &mut self,
        locks: &mut Locks,
        key: usize,
        body: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let home = key % locks.count;
        let _line = waits::pin(Location::caller());
        locks.window.lock(home, |epoch| {
            // This get is also what takes the lock.
            let mut blame = [0; 2];
            epoch.get(home, 0, &mut blame)?;
            if let Some(broken) = culprit(self.team, blame) {
                return Err(self.team.members().failure(broken));
            }
            self.acquire()?;
            let own_lines = waits::unpin();
            let result = body(self);
            drop(own_lines);
            let released = self.release();
            if let Err(error) = &released {
                let blame = match *error {
                    Error::PeerLost { rank } => [rank + 1, 0],
                    _ => [0, self.team.members().in_job(self.team.rank()) + 1],
                };
                epoch.put(home, 0, &blame)?;
            }
            result.and_then(|value| released.map(|()| value))
        })
    }
}

/// Reads a lock's elements. A holder that has exited since counts as lost.
fn culprit(team: &Team, blame: [usize; 2]) -> Option<Broken> {
    match blame.map(|it| it.checked_sub(1)) {
        [None, Some(holder)] if !team.processes().is_gone(holder) => Some(Broken::Aborted(holder)),
        [lost, holder] => lost.or(holder).map(Broken::Lost),
    }
}
