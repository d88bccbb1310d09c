//! Lock epochs on several parts of one window at once.
//!
//! Each runs in a [context](RawWindow::context) of its own, so it has the fast paths of any other
//! epoch. A part's lock knows ranks and not threads, so this rank's threads take turns at each part.
//! It owns the window, so no guard can hold the lock in this rank's name either.

use std::{
    panic::Location,
    sync::{Condvar, Mutex},
    thread::{self, ThreadId},
    time::Instant,
};

use bytemuck::Pod;
use farside_dsm::{Deadline, LockMode};
use farside_runtime::{Result, error::argument};

use super::{Allocated, Epoch, Window, access::EpochKind, raw::RawWindow};
use crate::unpoisoned;

/// A window whose parts are locked through `&self`, so that this rank can hold several locks at
/// once: nested in one thread, or in many. Make one with [`Window::into_locks`].
///
/// ```
/// # let job = farside_onesided::Job::join()?;
/// let accounts = job.window::<i64>(1)?.into_locks()?;
/// let last = job.size() - 1;
/// accounts.lock(0, |from| match last {
///     0 => Ok(()),
///     _ => accounts.lock(last, |to| from.add(0, 0, -5).and_then(|()| to.add(last, 0, 5))),
/// })?;
/// let window = accounts.into_window();
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct Locks<T, M = Allocated> {
    /// The contexts that no epoch is using.
    idle: Mutex<Vec<RawWindow>>,
    turns: Turns,
    window: Window<T, M>,
}

impl<T: Pod + Send + Sync, M> Window<T, M> {
    /// The form of this window in which several parts can be locked at once. It is not collective,
    /// and locks nothing yet.
    pub fn into_locks(mut self) -> Result<Locks<T, M>> {
        self.raw.prepare()?;
        Ok(Locks { idle: Mutex::default(), turns: Turns::default(), window: self })
    }
}

impl<T: Pod + Send + Sync, M> Locks<T, M> {
    /// As [`Window::lock`], but the lock is held before `body` runs. So nested locks are taken in
    /// their order, and cannot deadlock with each other if all threads nest them by ascending rank.
    ///
    /// It gives [`Error::Argument`](crate::Error::Argument) if this thread holds that lock already.
    #[track_caller]
    pub fn lock<'env, R>(
        &self,
        rank: usize,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch(rank, LockMode::Exclusive, body)
    }

    /// Likewise, as [`Window::lock_shared`]. It shares with other ranks, but this rank's threads
    /// still take turns at one part.
    #[track_caller]
    pub fn lock_shared<'env, R>(
        &self,
        rank: usize,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch(rank, LockMode::Shared, body)
    }

    /// Gives the window back.
    pub fn into_window(self) -> Window<T, M> {
        self.window
    }

    /// As [`Window::len_of`].
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        self.window.len_of(rank)
    }

    /// As [`Window::read_local`].
    #[track_caller]
    pub fn read_local(&self, index: usize, out: &mut [T]) -> Result<()> {
        self.window.read_local(index, out)
    }

    #[track_caller]
    fn epoch<'env, R>(
        &self,
        rank: usize,
        mode: LockMode,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let (window, kind, caller) =
            (&self.window.raw, EpochKind::Lock(rank, mode), Location::caller());
        let target = window.origin.target(rank)?;
        let _turn = self.turns.take(rank)?;
        let idle = unpoisoned(self.idle.lock()).pop();
        let mut context = idle.unwrap_or_else(|| window.context());
        context.origin.targets.adopt(&context.origin.own, target);
        context.open(kind)?;
        let result = Epoch::run(&mut context, kind, |epoch| {
            let origin = &epoch.raw.origin;
            origin.targets.acquire(&origin.own, origin.target(rank)?, caller)?;
            body(epoch)
        });
        unpoisoned(self.idle.lock()).push(context);
        result
    }
}

/// The threads that hold or want each rank's part, in the order in which they came.
#[derive(Debug, Default)]
struct Turns {
    queue: Mutex<Vec<Place>>,
    shortened: Condvar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    rank: usize,
    thread: ThreadId,
}

/// Leaves the queue when dropped.
struct Turn<'a>(&'a Turns, Place);

impl Turns {
    /// Waits until the calling thread is the first at the part of `rank`.
    fn take(&self, rank: usize) -> Result<Turn<'_>> {
        let place = Place { rank, thread: thread::current().id() };
        let mut queue = unpoisoned(self.queue.lock());
        if queue.contains(&place) {
            return Err(argument(format!(
                "this thread has locked rank {rank}'s part already; use the epoch that it has"
            )));
        }
        queue.push(place);
        let is_behind =
            |queue: &mut Vec<Place>| queue.iter().find(|it| it.rank == rank) != Some(&place);
        let late = match Deadline::current() {
            None => {
                drop(unpoisoned(self.shortened.wait_while(queue, is_behind)));
                None
            }
            Some(deadline) => {
                let left = deadline.at.saturating_duration_since(Instant::now());
                let (_queue, wait) =
                    unpoisoned(self.shortened.wait_timeout_while(queue, left, is_behind));
                wait.timed_out().then_some(deadline)
            }
        };
        let turn = Turn(self, place);
        late.map_or(Ok(turn), |deadline| Err(deadline.into()))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Self(turns, place) = self;
        let mut queue = unpoisoned(turns.queue.lock());
        queue.retain(|other| other != place);
        // Waking costs a system call.
        if queue.iter().any(|other| other.rank == place.rank) {
            turns.shortened.notify_all();
        }
    }
}
