//! The rows. Each uses the public API as a program would, and checks that its data arrived.

use std::hint::black_box;

use clap::ValueEnum;
use farside::{Epoch, Job, Layout, Op, Result, Transport, Window};

use super::{
    messages,
    timing::{REPEATS, median_ns},
};
use crate::error::Error;

const MIB_WORDS: usize = (1 << 20) / 8;
const TABLE_WORDS: usize = 16 * MIB_WORDS;
/// Operations a round, for the rows that move more than a word.
const LARGE_COUNT: usize = 20;
const WORD: u64 = 0x0123_4567_89ab_cdef;

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "verbatim")]
#[allow(non_camel_case_types, reason = "the variants are the documented names")]
pub enum Row {
    barrier,
    allreduce_8,
    roundtrip_8,
    roundtrip_1m,
    fence_put_8,
    pscw_put_8,
    lock_put_8,
    put_8,
    get_8,
    fetch_add_8,
    put_8_x1024,
    put_column_1024,
    put_1m,
    get_1m,
    accumulate_1m,
    random_update,
    exchange_1m,
    burst_8_x64,
    backwards_4096,
    probe_empty,
    allreduce_1m,
    window_4k,
}

pub struct Bench<'a> {
    job: &'a Job,
    peer: usize,
    window: Window<u64>,
    /// Operations a round, for the rows that move one word.
    count: usize,
}

impl<'a> Bench<'a> {
    pub fn new(job: &'a Job, transport: Transport) -> Result<Self> {
        let count = if transport == Transport::Shm { 20_000 } else { 500 };
        Ok(Self { job, peer: 1 - job.rank(), window: job.window(TABLE_WORDS)?, count })
    }

    /// Nanoseconds for one operation. Only rank 0's figure counts.
    pub fn time(&mut self, row: Row) -> Result<f64, Error> {
        self.window.local_mut()?.fill(0);
        self.job.barrier()?;
        let (job, peer, count) = (self.job, black_box(self.peer), self.count);
        let word = black_box([WORD]);
        let mut buffer: Vec<u64> = (0..MIB_WORDS as u64).collect();
        let (ns, arrived) = match row {
            Row::barrier => (median_ns(count, || job.barrier())?, true),
            Row::roundtrip_8 => messages::round_trip(job, count, &word)?,
            Row::roundtrip_1m => messages::round_trip(job, LARGE_COUNT, &buffer)?,
            Row::exchange_1m => messages::exchange(job, LARGE_COUNT, &buffer)?,
            Row::burst_8_x64 => messages::burst(job, LARGE_COUNT, &buffer[..64])?,
            Row::backwards_4096 => messages::backwards(job, &buffer[..4096])?,
            Row::probe_empty => messages::probe_empty(job, count)?,
            Row::allreduce_1m => {
                let mut sums = vec![0.0; MIB_WORDS];
                (sums[0], sums[MIB_WORDS - 1]) = (1.0, -1.0);
                let ns = median_ns(LARGE_COUNT, || job.allreduce(&mut sums, Op::Sum))?;
                let doubled = 2_f64.powi((REPEATS * LARGE_COUNT) as i32);
                (ns, (sums[0], sums[MIB_WORDS - 1]) == (doubled, -doubled))
            }
            Row::window_4k => (median_ns(5, || job.window::<u64>(512).map(drop))?, true),
            Row::fence_put_8 => {
                let ns = median_ns(count, || self.window.fence(|epoch| epoch.put(peer, 0, &word)))?;
                (ns, self.window.local()?[0] == WORD)
            }
            Row::allreduce_8 => {
                let mut sum = word;
                let ns = median_ns(count, || {
                    sum = word;
                    job.allreduce(&mut sum, Op::Sum)
                })?;
                (ns, sum == [2 * WORD])
            }
            Row::pscw_put_8 => {
                let ns = median_ns(count, || {
                    self.window.post(&[peer], |it| it.start(&[peer], |it| it.put(peer, 0, &word)))
                })?;
                (ns, self.window.local()?[0] == WORD)
            }
            Row::put_column_1024 => {
                let (column, own) = (Layout::strided(0, 1024, 1, 128), Layout::from(0..1024));
                let ns =
                    self.flushed(LARGE_COUNT, |it| it.put_layout(peer, 0, &column, &buffer, &own))?;
                (ns, self.target_has(|part| (0..1024).all(|k| part[128 * k] == buffer[k]))?)
            }
            Row::accumulate_1m => self.accumulate()?,
            Row::random_update => self.update_at_random()?,
            Row::lock_put_8 => {
                let ns = self.on_origin(|window| {
                    median_ns(count, || window.lock(peer, |epoch| epoch.put(peer, 0, &word)))
                })?;
                (ns, self.target_has(|part| part[0] == WORD)?)
            }
            Row::put_8 => {
                let ns = self.flushed(count, |epoch| epoch.put(peer, 0, &word))?;
                (ns, self.target_has(|part| part[0] == WORD)?)
            }
            Row::get_8 => {
                let mut got = [0];
                self.fill_target(&word)?;
                let ns = self.flushed(count, |epoch| epoch.get(peer, 0, &mut got))?;
                (ns, !self.is_origin() || got == word)
            }
            Row::fetch_add_8 => {
                let ns = self.flushed(count, |epoch| {
                    epoch.fetch_add(peer, 0, 1).map(|old| _ = black_box(old))
                })?;
                (ns, self.target_has(|part| part[0] == (REPEATS * count) as u64)?)
            }
            Row::put_8_x1024 => {
                let ns = self.flushed(LARGE_COUNT, |epoch| {
                    for k in 0..1024 {
                        epoch.put(peer, 8 * k, &word)?;
                    }
                    Ok(())
                })?;
                (ns, self.target_has(|part| (0..1024).all(|k| part[8 * k] == WORD))?)
            }
            Row::put_1m => {
                let ns = self.flushed(LARGE_COUNT, |epoch| epoch.put(peer, 0, &buffer))?;
                (ns, self.target_has(|part| part[..MIB_WORDS] == buffer)?)
            }
            Row::get_1m => {
                self.fill_target(&buffer)?;
                buffer.fill(WORD);
                let ns = self.flushed(LARGE_COUNT, |epoch| epoch.get(peer, 0, &mut buffer))?;
                (ns, !self.is_origin() || buffer.iter().copied().eq(0..MIB_WORDS as u64))
            }
        };
        if !arrived {
            return Err(Error::WrongData(format!("{row:?}")));
        }
        self.job.barrier()?;
        Ok(ns)
    }

    fn accumulate(&self) -> Result<(f64, bool)> {
        let (mut window, peer) = (self.job.window::<f64>(MIB_WORDS)?, self.peer);
        let operands: Vec<f64> = (0..MIB_WORDS).map(|k| k as f64).collect();
        let mut ns = 0.0;
        if self.is_origin() {
            ns = window.lock_all(|epoch| {
                median_ns(LARGE_COUNT, || {
                    epoch.accumulate(peer, 0, Op::Sum, &operands)?;
                    epoch.flush(peer)
                })
            })?;
        }
        self.job.barrier()?;
        let sums = operands.iter().map(|operand| operand * (REPEATS * LARGE_COUNT) as f64);
        Ok((ns, self.is_origin() || window.local()?.iter().copied().eq(sums)))
    }

    fn update_at_random(&mut self) -> Result<(f64, bool)> {
        let (job, updates) = (self.job, 4 * self.count);
        // Marsaglia's xorshift64: the same indices as in the MPI version of this row.
        let mut state = 88_172_645_463_325_252 + job.rank() as u64;
        let ns = self.window.lock_all(|epoch| {
            median_ns(1, || {
                for _ in 0..updates {
                    state ^= state << 13;
                    state ^= state >> 7;
                    state ^= state << 17;
                    epoch.add((state >> 63) as usize, state as usize % TABLE_WORDS, 1)?;
                }
                epoch.flush_all()?;
                job.barrier()
            })
        })?;
        let mut total = [self.window.local()?.iter().sum::<u64>()];
        job.allreduce(&mut total, Op::Sum)?;
        Ok((ns / updates as f64, total == [(2 * REPEATS * updates) as u64]))
    }

    fn is_origin(&self) -> bool {
        self.job.rank() == 0
    }

    /// Rank 0 works while rank 1 waits in a barrier.
    #[inline(always)]
    fn on_origin(&mut self, work: impl FnOnce(&mut Window<u64>) -> Result<f64>) -> Result<f64> {
        let ns = if self.is_origin() { work(&mut self.window)? } else { 0.0 };
        self.job.barrier().map(|()| ns)
    }

    /// Times an operation and a flush inside `lock_all`.
    #[inline(never)]
    fn flushed(
        &mut self,
        count: usize,
        mut operation: impl FnMut(&Epoch<'_, '_, u64>) -> Result<()>,
    ) -> Result<f64> {
        let peer = self.peer;
        self.on_origin(|window| {
            window.lock_all(|epoch| {
                median_ns(count, || {
                    operation(epoch)?;
                    epoch.flush(peer)
                })
            })
        })
    }

    fn fill_target(&mut self, data: &[u64]) -> Result<()> {
        self.window.write_local(0, data)?;
        self.job.barrier()
    }

    fn target_has(&self, expected: impl FnOnce(&[u64]) -> bool) -> Result<bool> {
        Ok(self.is_origin() || expected(&self.window.local()?))
    }
}
