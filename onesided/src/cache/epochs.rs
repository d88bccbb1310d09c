//! The protocol's operations, made in an epoch on the array's window and one on the directory's.
//!
//! The directory's words are changed by accumulates, which unlike atomics fetch many words in one
//! round trip.

use std::ops::Range;

use bytemuck::Pod;
use farside_dsm::{Layout, Op};
use farside_runtime::{
    Error, Result,
    check::{Caller, Verb},
};

use super::protocol::{Change, Memory, Place};
use crate::window::Epoch;

/// [`Epochs`] without their lifetimes, which would otherwise show in [`Cache`](super::Cache).
pub(super) trait Backing<T>: Memory<T, Error = Error> {
    /// Tells the checker of an access that the program made.
    fn record(&self, at: Place, verb: Verb, caller: Caller) -> Result<()>;
    /// Tells it of an acquire.
    fn record_acquire(&self);
}

pub(super) struct Epochs<'a, 'b, 'env, T> {
    pub(super) elements: &'a Epoch<'a, 'env, T>,
    pub(super) directory: &'b Epoch<'b, 'env, u64>,
}

impl<T: Pod + Send + Sync> Backing<T> for Epochs<'_, '_, '_, T> {
    fn record(&self, at: Place, verb: Verb, caller: Caller) -> Result<()> {
        self.elements.record(at.rank, at.index, verb, caller)
    }

    fn record_acquire(&self) {
        self.elements.record_acquire();
    }
}

impl<T: Pod + Send + Sync> Memory<T> for Epochs<'_, '_, '_, T> {
    type Error = Error;

    fn get(&mut self, at: Place, out: &mut [T]) -> Result<()> {
        self.elements.get_unrecorded(at.rank, at.index, out)
    }

    fn put(&mut self, at: Place, data: &[T]) -> Result<()> {
        self.elements.put_unrecorded(at.rank, at.index, data)
    }

    fn flush_puts(&mut self, ranks: &[usize]) -> Result<()> {
        flush(self.elements, ranks)
    }

    fn post(&mut self, rank: usize, word: usize, change: Change) -> Result<()> {
        let (op, operand) = operation(change);
        self.directory.accumulate(rank, word, op, &[operand])
    }

    fn fetch(&mut self, rank: usize, words: &[Range<usize>], change: Change) -> Result<Vec<u64>> {
        let at = match words {
            [run] => run.clone().into(),
            _ => Layout::blocks(words.iter().cloned()),
        };
        let ((op, operand), own) = (operation(change), Layout::contiguous(0, at.len()));
        let (operands, mut old) = (vec![operand; at.len()], vec![0; at.len()]);
        self.directory.get_accumulate_layout(rank, 0, &at, op, &operands, &mut old, &own)?;
        Ok(old)
    }

    fn flush_posts(&mut self, ranks: &[usize]) -> Result<()> {
        flush(self.directory, ranks)
    }
}

fn operation(change: Change) -> (Op, u64) {
    match change {
        Change::Keep => (Op::Keep, 0),
        Change::Set(mask) => (Op::Or, mask),
        Change::Clear(mask) => (Op::And, !mask),
    }
}

/// The round trips overlap.
fn flush<T: Pod + Send + Sync>(epoch: &Epoch<'_, '_, T>, ranks: &[usize]) -> Result<()> {
    if let &[rank] = ranks {
        return epoch.flush(rank);
    }
    let flushes: Result<Vec<_>> = ranks.iter().map(|&rank| epoch.start_flush(rank)).collect();
    flushes?.into_iter().try_for_each(|flush| flush.wait().map(drop))
}
