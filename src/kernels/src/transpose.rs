//! HPC Challenge's PTRANS: C = Aᵀ + C, for random matrices in a block-cyclic distribution.

use farside_onesided::{
    Result, Team,
    array::{Array, Distribution},
};

use crate::{Error, Figure::Count, MAX_SIDE, Progress, Report, check_size, random, timed, total};

const BLOCK: usize = 128;
/// As in HPC Challenge, the slowest of these counts.
const TIMED_PASSES: usize = 5;
const A: u64 = 1;
const C: u64 = 2;

/// Runs on matrices of `n` by `n`.
pub fn run(team: &Team, n: usize, progress: Progress) -> Result<Report, Error> {
    check_size(n, MAX_SIDE)?;
    let block = BLOCK.min(n.div_ceil(2 * team.size()));
    let mut a = Array::new(team, [n, n], &Distribution::block_cyclic([block; 2]))?;
    let mut c = a.like()?;
    a.fill_with(|index| random::element(A, index))?;
    c.fill_with(|index| random::element(C, index))?;

    // The first pass makes the links, and maps the memory of the ranks on this host.
    c.add_transposed(1.0, &a, 1.0)?;
    let mut slowest = 0.0;
    for pass in 0..TIMED_PASSES {
        progress("transpose", pass as f64 / TIMED_PASSES as f64);
        let ((), seconds) = timed(team, || c.add_transposed(1.0, &a, 1.0))?;
        slowest = seconds.max(slowest);
    }

    let errors = count_errors(&c, 1 + TIMED_PASSES)?;
    Ok(Report {
        kernel: "transpose",
        size: n,
        verified: errors == 0,
        seconds: slowest,
        work: (n * n * size_of::<f64>()) as f64,
        unit: "GB/s",
        details: vec![("errors", Count(errors))],
    })
}

/// Generates both matrices again, element by element. The sums are exact, so no error is allowed.
fn count_errors(c: &Array<f64, 2>, passes: usize) -> Result<usize> {
    let (rank, partition) = (c.team().rank(), c.partition());
    let columns: Vec<_> = partition.indices(rank, 1).collect();
    let places = partition.indices(rank, 0).flat_map(|i| columns.iter().map(move |&j| [i, j]));
    let expected = places
        .map(|[i, j]| random::element(C, [i, j]) + passes as f64 * random::element(A, [j, i]));
    let errors = expected.zip(c.local()?.as_slice()).filter(|(want, got)| want != *got).count();
    total(c.team(), errors)
}

#[cfg(test)]
mod tests {
    use farside_onesided::Job;

    use super::*;

    #[test]
    fn the_check_sees_a_sum_that_was_not_transposed() -> Result<()> {
        let job = Job::join()?;
        let mut c = Array::new(&job, [5, 5], &Distribution::block())?;
        c.fill_with(|[i, j]| random::element(C, [i, j]) + random::element(A, [j, i]))?;
        assert_eq!([count_errors(&c, 1)?, count_errors(&c, 2)?], [0, 25]);
        c.fill_with(|index| random::element(C, index) + random::element(A, index))?;
        assert_eq!(count_errors(&c, 1)?, 20);
        Ok(())
    }
}
