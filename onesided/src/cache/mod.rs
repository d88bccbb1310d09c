//! A coherent cache over a shared array.
//!
//! [`Array::cached`] lets every rank read and write any element at the speed of its own memory,
//! once it has the element's block. The cache gives *release consistency*: a rank sees another's
//! write after the writer has [released](Cache::release) and then the reader has
//! [acquired](Cache::acquire). [`Cache::barrier`] and [`Cache::lock`] do both.
//!
//! ```
//! # use farside_onesided::{Job, array::{Array, Distribution}, cache::Settings};
//! let job = Job::join()?;
//! let mut squares = Array::<usize, 1>::new(&job, [1000], &Distribution::block())?;
//! squares.cached(Settings::default(), |cache| {
//!     for n in (job.rank()..1000).step_by(job.size()) {
//!         cache.store([n], n * n)?;
//!     }
//!     cache.barrier()?;
//!     assert_eq!(cache.load([31])?, 961);
//!     Ok(())
//! })?;
//! # Ok::<(), farside_onesided::Error>(())
//! ```

mod epochs;
mod locks;
mod protocol;
mod settings;

use std::{fmt, panic::Location};

use bytemuck::Pod;
use farside_runtime::{Error, Result, check::Verb, error::argument, waits};

use self::{
    epochs::{Backing, Epochs},
    protocol::{Place, Protocol},
};
pub use self::{locks::Locks, protocol::Statistics, settings::Settings};
use crate::{
    array::{Array, Partition, call},
    team::{Call, Tag, Team},
    window::Window,
};

/// One rank's cache of an array, for the length of the closure given to [`Array::cached`].
///
/// Ranks may write to different elements of one block at once. Two accesses to one element, of
/// which one writes, need a release and then an acquire between them unless one rank makes both.
/// Otherwise they race, which gives unspecified values and never undefined behaviour.
///
/// After any error but a bad index, the cache is of no more use: every later call fails too.
///
/// ```
/// # use farside_onesided::{Job, array::{Array, Distribution}, cache::Settings};
/// # let job = Job::join()?;
/// let mut array = Array::<u64, 1>::new(&job, [1024], &Distribution::block())?;
/// array.cached(Settings::default().block_len(64).blocks(4), |cache| {
///     if job.rank() == 0 {
///         cache.store([1000], 7)?;
///     }
///     cache.barrier()?;
///     assert_eq!((cache.load([1000])?, cache.load([1001])?), (7, 0));
///     assert!(cache.statistics().hits >= 1);
///     Ok(())
/// })?;
/// # Ok::<(), farside_onesided::Error>(())
/// ```
pub struct Cache<'a, T, const N: usize> {
    protocol: Protocol<T>,
    partition: Partition<N>,
    backing: &'a mut dyn Backing<T>,
    team: &'a Team,
    /// It has not failed, and the job is neither checked nor metered.
    is_fast: bool,
    failure: Option<Failure>,
    /// A barrier has failed, so the other ranks will come to no more.
    is_broken: bool,
}

/// What is left of an error that has been returned.
enum Failure {
    Lost(usize),
    Other(String),
}

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// Runs `body` with an empty [`Cache`] of this array. Collective.
    ///
    /// It begins and ends with a barrier: `body` sees all that was written before, and afterwards
    /// the array holds all that any rank stored. If one rank's `body` returns `Err`, the others get
    /// [`Error::Refused`] with that reason, from [`Cache::barrier`] or from this call. If it
    /// panics, they get [`Error::Aborted`]. Other threads' collective calls on the team wait until
    /// this returns.
    #[track_caller]
    pub fn cached<R>(
        &mut self,
        settings: Settings,
        body: impl FnOnce(&mut Cache<'_, T, N>) -> Result<R>,
    ) -> Result<R> {
        let _reserved = self.team.reserve()?;
        let (team, partition) = (&self.team().clone(), self.partition.clone());
        let (map, lines) = call::agree(
            team,
            format_args!(
                "cache {} in blocks of {} elements",
                self.label,
                settings.block_len_for::<T>()
            ),
            settings.build((0..team.size()).map(|rank| partition.storage_len(rank))),
        )?;
        // The directory orders ranks by accident, which would hide races from the checker.
        let mut directory = Window::<u64>::new(team, map.words_at(team.rank()), false)?;
        let protocol = Protocol::new(team.rank(), map, lines);

        let (guard, mut is_broken) = (call::AbortGuard::begin(team), false);
        let result = self.window.lock_all(|elements| {
            directory.lock_all(|directory| {
                let is_fast = !elements.is_recording() && team.processes().meter.is_none();
                let backing = &mut Epochs { elements, directory };
                backing.record_acquire();
                let mut cache =
                    Cache { protocol, partition, backing, team, is_fast, failure: None, is_broken };
                let own_lines = waits::unpin();
                let result = body(&mut cache);
                drop(own_lines);
                let released = cache.release();
                is_broken = cache.is_broken;
                result.and_then(|value| released.map(|()| value))
            })
        });
        guard.end();
        if is_broken { result } else { barrier(team, result) }
    }
}

impl<T: Pod + Send + Sync, const N: usize> Cache<'_, T, N> {
    /// Reads an element, and fetches its block if that is not here.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn load(&mut self, index: [usize; N]) -> Result<T> {
        let (rank, index) = self.partition.place(index)?;
        let at = Place { rank, index };
        if !self.is_fast {
            return self.load_slowly(at);
        }
        self.protocol.read(self.backing, at).map_err(|error| self.fail(error))
    }

    /// Writes an element here. It reaches its home by the next release, or earlier.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn store(&mut self, index: [usize; N], value: T) -> Result<()> {
        let (rank, index) = self.partition.place(index)?;
        let at = Place { rank, index };
        if !self.is_fast {
            return self.store_slowly(at, value);
        }
        self.protocol.write(self.backing, at, value).map_err(|error| self.fail(error))
    }

    /// Writes back what this rank has stored, and invalidates other ranks' copies of those blocks.
    /// They need not call the library.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}, cache::Settings};
    /// # let job = Job::join()?;
    /// let mut array = Array::<u64, 1>::new(&job, [8], &Distribution::block())?;
    /// array.cached(Settings::default(), |cache| {
    ///     cache.store([job.rank()], 7)?;
    ///     cache.release()?;
    ///     job.barrier()?;
    ///     cache.acquire()?;
    ///     assert_eq!(cache.load([0])?, 7);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn release(&mut self) -> Result<()> {
        self.attempt(|protocol, backing| protocol.release(backing))
    }

    /// Makes later loads see all that any rank has released so far. It gives up only the copies
    /// that were invalidated, and waits for no other rank.
    #[track_caller]
    pub fn acquire(&mut self) -> Result<()> {
        self.backing.record_acquire();
        self.attempt(|protocol, backing| protocol.acquire(backing))
    }

    /// Releases, waits for all ranks to have done so, and acquires. Collective.
    #[track_caller]
    pub fn barrier(&mut self) -> Result<()> {
        let released = self.release();
        if self.is_broken {
            return released;
        }
        barrier(self.team, released).map_err(|error| {
            self.is_broken = true;
            self.fail(error)
        })?;
        self.acquire()
    }

    /// This rank's counts so far.
    pub fn statistics(&self) -> Statistics {
        self.protocol.statistics
    }

    /// To the checker an element's first store is a put, which lasts until it has been written back
    /// and flushed. Until then, it is told of no further access by this rank.
    #[cold]
    #[track_caller]
    fn store_slowly(&mut self, at: Place, value: T) -> Result<()> {
        let caller = Location::caller();
        self.attempt(|protocol, backing| {
            let is_first = !protocol.is_dirty(at);
            protocol.write(backing, at, value)?;
            if is_first { backing.record(at, Verb::Put, caller) } else { Ok(()) }
        })
    }

    #[cold]
    #[track_caller]
    fn load_slowly(&mut self, at: Place) -> Result<T> {
        let caller = Location::caller();
        self.attempt(|protocol, backing| {
            let value = protocol.read(backing, at)?;
            if !protocol.is_dirty(at) {
                backing.record(at, Verb::Get, caller)?;
            }
            Ok(value)
        })
    }

    #[track_caller]
    fn attempt<R>(
        &mut self,
        step: impl FnOnce(&mut Protocol<T>, &mut dyn Backing<T>) -> Result<R>,
    ) -> Result<R> {
        let _line = waits::pin(Location::caller());
        match &self.failure {
            None => step(&mut self.protocol, self.backing).map_err(|error| self.fail(error)),
            Some(Failure::Lost(rank)) => Err(Error::PeerLost { rank: *rank }),
            Some(Failure::Other(reason)) => {
                Err(Error::Argument { problem: format!("this cache has failed before: {reason}") })
            }
        }
    }

    #[cold]
    fn fail(&mut self, error: Error) -> Error {
        self.is_fast = false;
        self.failure.get_or_insert_with(|| match error {
            Error::PeerLost { rank } => Failure::Lost(rank),
            _ => Failure::Other(error.to_string()),
        });
        error
    }
}

impl<T, const N: usize> fmt::Debug for Cache<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("statistics", &self.protocol.statistics)
            .finish_non_exhaustive()
    }
}

/// A barrier that fails on all ranks if one brings an error. That one keeps its own.
#[track_caller]
fn barrier<R>(team: &Team, own: Result<R>) -> Result<R> {
    let vote = own.as_ref().map(drop).map_err(|error| argument(error.to_string()));
    let met = team
        .begin(Call::new(Tag::Agreement))
        .and_then(|mut it| it.agree("go on with its cache", 0, vote));
    own.and_then(|value| met.map(|()| value))
}
