//! The rows. Each uses the public API as a program would, and checks that its data arrived.

use std::{fmt, hint::black_box};

use clap::ValueEnum;
use farside::{Epoch, Job, Layout, Messages, Op, Result, Transport, Window};

use super::timing::{REPEATS, median_ns};
use crate::error::Error;

const MIB_WORDS: usize = (1 << 20) / 8;
const TABLE_WORDS: usize = 16 * MIB_WORDS;
/// Operations a round, for the rows that move more than a word.
const LARGE_COUNT: usize = 20;
const WORD: u64 = 0x0123_4567_89ab_cdef;

#[derive(Clone, Copy, ValueEnum)]
pub enum Row {
    #[value(name = "barrier")]
    Barrier,
    #[value(name = "allreduce_8")]
    Allreduce,
    #[value(name = "roundtrip_8")]
    RoundTrip,
    #[value(name = "roundtrip_1m")]
    LargeRoundTrip,
    #[value(name = "fence_put_8")]
    FencePut,
    #[value(name = "pscw_put_8")]
    PostPut,
    #[value(name = "lock_put_8")]
    LockPut,
    #[value(name = "put_8")]
    Put,
    #[value(name = "get_8")]
    Get,
    #[value(name = "fetch_add_8")]
    FetchAdd,
    #[value(name = "put_8_x1024")]
    ManyPuts,
    #[value(name = "put_column_1024")]
    ColumnPut,
    #[value(name = "put_1m")]
    LargePut,
    #[value(name = "get_1m")]
    LargeGet,
    #[value(name = "accumulate_1m")]
    Accumulate,
    #[value(name = "random_update")]
    RandomUpdate,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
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
            Row::Barrier => (median_ns(count, || job.barrier())?, true),
            Row::RoundTrip => self.round_trip(count, &word)?,
            Row::LargeRoundTrip => self.round_trip(LARGE_COUNT, &buffer)?,
            Row::FencePut => {
                let ns = median_ns(count, || self.window.fence(|epoch| epoch.put(peer, 0, &word)))?;
                (ns, self.window.local()?[0] == WORD)
            }
            Row::Allreduce => {
                let mut sum = word;
                let ns = median_ns(count, || {
                    sum = word;
                    job.allreduce(&mut sum, Op::Sum)
                })?;
                (ns, sum == [2 * WORD])
            }
            Row::PostPut => {
                let ns = median_ns(count, || {
                    self.window.post(&[peer], |it| it.start(&[peer], |it| it.put(peer, 0, &word)))
                })?;
                (ns, self.window.local()?[0] == WORD)
            }
            Row::ColumnPut => {
                let (column, own) = (Layout::strided(0, 1024, 1, 128), Layout::from(0..1024));
                let ns =
                    self.flushed(LARGE_COUNT, |it| it.put_layout(peer, 0, &column, &buffer, &own))?;
                (ns, self.target_has(|part| (0..1024).all(|k| part[128 * k] == buffer[k]))?)
            }
            Row::Accumulate => self.accumulate()?,
            Row::RandomUpdate => self.update_at_random()?,
            Row::LockPut => {
                let ns = self.on_origin(|window| {
                    median_ns(count, || window.lock(peer, |epoch| epoch.put(peer, 0, &word)))
                })?;
                (ns, self.target_has(|part| part[0] == WORD)?)
            }
            Row::Put => {
                let ns = self.flushed(count, |epoch| epoch.put(peer, 0, &word))?;
                (ns, self.target_has(|part| part[0] == WORD)?)
            }
            Row::Get => {
                let mut got = [0];
                self.fill_target(&word)?;
                let ns = self.flushed(count, |epoch| epoch.get(peer, 0, &mut got))?;
                (ns, !self.is_origin() || got == word)
            }
            Row::FetchAdd => {
                let ns = self.flushed(count, |epoch| {
                    epoch.fetch_add(peer, 0, 1).map(|old| _ = black_box(old))
                })?;
                (ns, self.target_has(|part| part[0] == (REPEATS * count) as u64)?)
            }
            Row::ManyPuts => {
                let ns = self.flushed(LARGE_COUNT, |epoch| {
                    for k in 0..1024 {
                        epoch.put(peer, 8 * k, &word)?;
                    }
                    Ok(())
                })?;
                (ns, self.target_has(|part| (0..1024).all(|k| part[8 * k] == WORD))?)
            }
            Row::LargePut => {
                let ns = self.flushed(LARGE_COUNT, |epoch| epoch.put(peer, 0, &buffer))?;
                (ns, self.target_has(|part| part[..MIB_WORDS] == buffer)?)
            }
            Row::LargeGet => {
                self.fill_target(&buffer)?;
                buffer.fill(WORD);
                let ns = self.flushed(LARGE_COUNT, |epoch| epoch.get(peer, 0, &mut buffer))?;
                (ns, !self.is_origin() || buffer.iter().copied().eq(0..MIB_WORDS as u64))
            }
        };
        if !arrived {
            return Err(Error::WrongData(row.to_string()));
        }
        self.job.barrier()?;
        Ok(ns)
    }

    /// Each rank sends from the buffer that it receives into.
    #[inline(never)]
    fn round_trip(&self, count: usize, data: &[u64]) -> Result<(f64, bool)> {
        let (messages, peer, is_origin) = (Messages::new(self.job)?, self.peer, self.is_origin());
        let mut buffer = if is_origin { data.to_vec() } else { vec![0; data.len()] };
        let ns = median_ns(count, || {
            if is_origin {
                messages.send(peer, 0, &buffer)?;
                buffer[data.len() - 1] = 0;
            }
            messages.receive_into(peer, 0, &mut buffer)?;
            if is_origin { Ok(()) } else { messages.send(peer, 0, &buffer) }
        })?;
        Ok((ns, buffer == data))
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
