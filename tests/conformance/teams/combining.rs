//! Reductions and scans.

use std::fmt::Debug;

use farside::{Job, Located, Op, Pod, Result, Scalar, Team, bytemuck};

use super::{
    BARRIER, CHUNK, LARGE_BLOCK, MANY_CHUNKS, MEDIUM, in_both_orders, job_limits, lengths, noise,
};

const OPS: [Op; 9] =
    [Op::Sum, Op::Product, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor, Op::Replace, Op::Keep];

/// The matrix `[a b; 0 c]`. Products of these do not commute, and their size divides no buffer's.
type Matrix = [u32; 3];

fn multiply([a, b, c]: Matrix, [x, y, z]: Matrix) -> Matrix {
    [a.wrapping_mul(x), a.wrapping_mul(y).wrapping_add(b.wrapping_mul(z)), c.wrapping_mul(z)]
}

/// Odd on the diagonal, so that no factor's effect is lost.
fn matrix(rank: usize, at: usize) -> Matrix {
    let bits = noise(rank, at);
    [bits as u32 | 1, (bits >> 16) as u32, (bits >> 32) as u32 | 1]
}

/// Every rank's values, and how to combine them serially.
struct Serial<V, C> {
    len: usize,
    value: V,
    combine: C,
}

impl<T, V: Fn(usize, usize) -> T, C: Fn(T, T) -> T> Serial<V, C> {
    fn of(&self, rank: usize) -> Vec<T> {
        (0..self.len).map(|at| (self.value)(rank, at)).collect()
    }

    fn below(&self, end: usize, start: Option<T>) -> Vec<T>
    where
        T: Copy,
    {
        let column = |at| start.into_iter().chain((0..end).map(move |rank| (self.value)(rank, at)));
        (0..self.len).map(|at| column(at).reduce(&self.combine).unwrap()).collect()
    }

    /// Makes a call on this rank's values, and compares what it leaves.
    #[track_caller]
    fn check(
        &self,
        team: &Team,
        expected: &[T],
        call: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<()>
    where
        T: PartialEq,
    {
        let mut values = self.of(team.rank());
        call(&mut values)?;
        assert!(values == expected, "{} elements on rank {}", self.len, team.rank());
        Ok(())
    }
}

fn reduction_lengths<T>(team: &Team) -> Vec<usize> {
    let limits = BARRIER.into_iter().chain([MEDIUM, LARGE_BLOCK * team.size(), CHUNK]);
    let limits = limits.chain(job_limits(team.size()));
    [lengths::<T>(limits), vec![2 * MANY_CHUNKS / size_of::<T>() + 3]].concat()
}

pub fn reductions(team: &Team) -> Result<()> {
    let (rank, size) = (team.rank(), team.size());
    for (turn, len) in reduction_lengths::<u64>(team).into_iter().enumerate() {
        let serial = Serial { len, value: noise, combine: u64::wrapping_add };
        let (root, total, own) = (turn % size, serial.below(size, None), serial.of(rank));
        serial.check(team, &total, |it| team.allreduce(it, Op::Sum))?;
        serial.check(team, if rank == root { &total } else { &own }, |it| {
            team.reduce(root, it, Op::Sum)
        })?;
    }
    for (turn, len) in reduction_lengths::<Matrix>(team).into_iter().enumerate() {
        let serial = Serial { len, value: matrix, combine: multiply };
        let (root, total, own) = (turn % size, serial.below(size, None), serial.of(rank));
        serial.check(team, &total, |it| team.allreduce_with(it, multiply))?;
        serial.check(team, if rank == root { &total } else { &own }, |it| {
            team.reduce_with(root, it, multiply)
        })?;
    }
    Ok(())
}

pub fn scans(team: &Team) -> Result<()> {
    let (rank, limits) =
        (team.rank(), [BARRIER[0] / team.size(), MEDIUM / team.size(), MANY_CHUNKS]);
    for len in lengths::<u64>(limits) {
        let serial = Serial { len, value: noise, combine: u64::wrapping_add };
        serial.check(team, &serial.below(rank + 1, None), |it| team.scan(it, Op::Sum))?;
        // Only rank 0's start counts.
        let start = 7 + rank as u64;
        serial.check(team, &serial.below(rank, Some(7)), |it| {
            team.exclusive_scan(it, start, Op::Sum)
        })?;
    }
    for len in lengths::<Matrix>(limits) {
        let (serial, start) = (Serial { len, value: matrix, combine: multiply }, [3, 4, 5]);
        serial.check(team, &serial.below(rank + 1, None), |it| team.scan_with(it, multiply))?;
        serial.check(team, &serial.below(rank, Some(start)), |it| {
            team.exclusive_scan_with(it, start, multiply)
        })?;
    }
    Ok(())
}

fn reductions_match_a_serial_fold(job: &Job) -> Result<()> {
    in_both_orders(job, reductions)
}

fn scans_match_a_serial_fold(job: &Job) -> Result<()> {
    scans(job)
}

fn every_op<T: Scalar + PartialEq + Debug>(team: &Team, from_bits: fn(u64) -> T) -> Result<()> {
    for op in OPS {
        for len in [1, BARRIER[1] / size_of::<T>() + 1, MEDIUM / size_of::<T>() + 1] {
            let (value, combine) =
                (|rank, at| from_bits(noise(rank, at)), |a: T, b| a.combine(op, b));
            let serial = Serial { len, value, combine };
            let mut values = serial.of(team.rank());
            team.allreduce(&mut values, op)?;
            let expected = serial.below(team.size(), None);
            assert!(bits(&values) == bits(&expected), "{op:?}: {values:?} against {expected:?}");
        }
    }
    Ok(())
}

fn bits<T: Pod>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

fn every_op_works_on_integers_and_floats(job: &Job) -> Result<()> {
    every_op(job, |bits| bits as u8)?;
    every_op(job, |bits| bits as i32)?;
    // Small whole numbers, so that the order of folding does not show.
    every_op(job, |bits| (bits % 4 + 1) as f32)?;
    every_op(job, |bits| (bits % 9 + 1) as f64)
}

fn floats_get_the_same_bits_everywhere_and_every_time(job: &Job) -> Result<()> {
    let awkward = |rank: usize, at: usize| match (at % 8, noise(rank, at)) {
        (6, bits) => f64::from_bits(bits << 63),
        (7, bits) => f64::from_bits(bits | f64::NAN.to_bits()),
        (_, bits) => (bits as i32 as f64 / 3.0) * 10_f64.powi((bits >> 60) as i32),
    };
    for op in [Op::Sum, Op::Min] {
        for len in [1, 100, job_limits(job.size())[1] / 8, 10_001] {
            let serial = Serial { len, value: awkward, combine: |a: f64, b| a.combine(op, b) };
            let mut first = serial.of(job.rank());
            job.allreduce(&mut first, op)?;
            for (got, expected) in first.iter().zip(serial.below(job.size(), None)) {
                let is_close = (got - expected).abs() <= 1e-9 * expected.abs();
                assert!(is_close || got.is_nan() && expected.is_nan(), "{got} against {expected}");
            }
            job.broadcast(0, &mut first)?;
            // Each time, another rank arrives last.
            for late in 0..job.size() {
                if late == job.rank() {
                    std::thread::sleep(std::time::Duration::from_millis(1));
                }
                let mut again = serial.of(job.rank());
                job.allreduce(&mut again, op)?;
                assert!(bits(&again) == bits(&first), "{op:?} of {len}");
            }
            let started = job.start_allreduce(serial.of(job.rank()), op)?.wait()?;
            assert!(bits(&started) == bits(&first), "{op:?} of {len}, started");
        }
    }
    Ok(())
}

fn an_extreme_comes_with_its_lowest_place(job: &Job) -> Result<()> {
    const NAN: f32 = f32::NAN;
    // Each rank's value, and then the ranks with the least and the greatest.
    let cases = [
        ([2.0, 1.0, 3.0], [1, 2]),
        ([1.0, 1.0, 0.5], [2, 1]),
        ([NAN, 4.0, NAN], [1, 1]),
        ([NAN, -NAN, NAN], [2, 2]),
        ([0.0, -0.0, -0.0], [2, 0]),
    ];
    // Places fall as ranks rise, so that the order of folding cannot settle a tie.
    let of = |rank: usize, values: [f32; 3]| Located::new(values[rank], 10 - rank);
    for copies in [1, 1000] {
        let own = cases.map(|(values, _)| of(job.rank(), values)).repeat(copies);
        for (which, choose) in [Located::min, Located::max].into_iter().enumerate() {
            let expected = cases.map(|(values, ranks)| of(ranks[which], values)).repeat(copies);
            let mut found = own.clone();
            job.allreduce_with(&mut found, choose)?;
            assert!(bits(&found) == bits(&expected), "{:?}", &found[..cases.len()]);
        }
    }
    let own = vec![Located::new([-1_i8, -7, -7][job.rank()], job.rank())];
    let least = job.start_allreduce_with(own, Located::min)?.wait()?[0];
    assert_eq!((least.value(), least.place()), (-7, 1));
    Ok(())
}

on_every_fabric!(sizes [3]; an_extreme_comes_with_its_lowest_place);
on_every_fabric!(sizes crate::teams::SIZES; reductions_match_a_serial_fold, scans_match_a_serial_fold);
on_every_fabric!(
    sizes [2, 3, 6];
    every_op_works_on_integers_and_floats,
    floats_get_the_same_bits_everywhere_and_every_time,
);
