//! Puts, gets and atomics under fences, locks and guards.
//!
//! Every case ends with a barrier, because a rank's memory goes when it exits.

mod atomics;
mod bounds;
mod dropping;
mod exposed;
mod fences;
mod first_program;
mod guards;
mod locks;
mod model;
mod nesting;
mod open;
mod read_only;
mod several_locks;
mod shapes;
mod threads;
mod transfers;
mod untyped;

use std::{thread, time::Duration};

use farside::{Epoch, Job, Op, Pod, Result, Window};

fn right(job: &Job) -> usize {
    (job.rank() + 1) % job.size()
}

fn left(job: &Job) -> usize {
    (job.rank() + job.size() - 1) % job.size()
}

fn last(job: &Job) -> usize {
    job.size() - 1
}

/// Gives a faulty library the time to go wrong. No case needs it in order to pass.
fn dawdle() {
    thread::sleep(Duration::from_millis(20));
}

/// Bytes that are never 0, differ by seed, and do not repeat at any round distance.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let byte = |at: usize| ((at + seed * 7919).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    (0..len).map(|at| byte(at).max(1)).collect()
}

fn get_one<T: Pod + Send + Sync>(epoch: &Epoch<T>, rank: usize, index: usize) -> Result<T> {
    let mut one = [T::zeroed()];
    epoch.get(rank, index, &mut one).map(|()| one[0])
}

/// Polls a counter with atomic reads.
fn await_count(epoch: &Epoch<usize>, rank: usize, index: usize, count: usize) -> Result<()> {
    while epoch.fetch_op(rank, index, Op::Keep, 0)? < count {
        thread::yield_now();
    }
    Ok(())
}

/// The sorts of epoch, for the promises that all of them make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Access {
    Fence,
    Lock,
    LockShared,
    LockAll,
}

impl Access {
    const ALL: [Self; 4] = [Self::Fence, Self::Lock, Self::LockShared, Self::LockAll];

    /// Runs `body` in an epoch that covers `rank`. Collective if that is a fence.
    fn on<T: Pod + Send + Sync, R>(
        self,
        window: &mut Window<T>,
        rank: usize,
        body: impl FnOnce(&Epoch<T>) -> Result<R>,
    ) -> Result<R> {
        match self {
            Self::Fence => window.fence(|epoch| body(epoch)),
            Self::Lock => window.lock(rank, |epoch| body(epoch)),
            Self::LockShared => window.lock_shared(rank, |epoch| body(epoch)),
            Self::LockAll => window.lock_all(|epoch| body(epoch)),
        }
    }
}
