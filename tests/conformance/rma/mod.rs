//! Accumulates, layouts, requests, signals, and the epochs beyond fence and lock.

mod accumulates;
mod direct;
mod fetches;
mod layouts;
mod pairwise;
mod private;
mod regions;
mod requests;
mod signals;

use std::fmt::Debug;

use farside::Job;
use proptest::{
    strategy::{Strategy, ValueTree},
    test_runner::TestRunner,
};

fn right_of(job: &Job) -> usize {
    (job.rank() + 1) % job.size()
}

fn left_of(job: &Job) -> usize {
    (job.rank() + job.size() - 1) % job.size()
}

/// Values that differ from rank to rank and from place to place.
fn pattern(rank: usize, len: usize) -> Vec<u64> {
    (0..len as u64).map(|at| (rank as u64 + 1) << 32 | at).collect()
}

/// Seeded cases, the same on every rank.
fn cases<T: Debug>(count: usize, strategy: impl Strategy<Value = T>) -> Vec<T> {
    let mut runner = TestRunner::deterministic();
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}
