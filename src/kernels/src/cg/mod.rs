//! Solves A x = 1 by conjugate gradients, for a sparse matrix from a file.

mod operator;
mod solver;
mod sums;

use std::{fs::File, io, path::Path};

use farside_dsm::Op;
use farside_onesided::{Result, Team};

use self::{
    operator::Operator,
    solver::{Solution, Status, TOLERANCE, solve},
    sums::sums,
};
use crate::{
    Error,
    Figure::{Count, Real},
    Progress, Report,
    matrix_market::{self, Matrix},
    random, timed, total,
};

/// The residual that the solver updates drifts from the true one by rounding. The true one may be
/// this many times the tolerance.
const DRIFT: f64 = 100.0;

/// Rank 0 reads A from a Matrix Market `file`, or from standard input if that is `-`.
pub fn run(team: &Team, file: &Path, progress: Progress) -> Result<Report, Error> {
    let mut a = Operator::scatter(team, read_at_rank_0(team, file)?)?;

    // A right-hand side of ones can miss the directions in which A is not definite. A random one
    // cannot, so a first solve tests the matrix.
    let scales = a.diagonal.iter().map(|diagonal| diagonal.sqrt());
    let probe = a.own_rows.clone().zip(scales).map(|(row, it)| it * random::element(1, [row, 0]));
    let probe = probe.collect();
    accept(file, solve(&mut a, probe, |done| progress("testing the matrix", done))?)?;

    let ones = vec![1.0; a.own_rows.len()];
    let (solution, seconds) = timed(team, || solve(&mut a, ones, |done| progress("cg", done)))?;
    let Solution { x, iterations, status } = accept(file, solution)?;

    let (residual, entries) = (residual(&mut a, &x)?, total(team, a.own_entries())?);
    Ok(Report {
        kernel: "cg",
        size: a.order(),
        verified: status == Status::Converged && residual <= DRIFT * TOLERANCE,
        seconds,
        // A product, a division, three dot products and three updates of vectors.
        work: iterations as f64 * (2 * entries + 13 * a.order()) as f64,
        unit: "GFlop/s",
        details: vec![
            ("iterations", Count(iterations)),
            ("solution_norm", Real(norm(team, &x)?)),
            ("residual", Real(residual)),
            ("entries", Count(entries)),
            ("fetched", Count(total(team, a.fetched())?)),
        ],
    })
}

/// The other ranks get an empty matrix, or the same error.
fn read_at_rank_0(team: &Team, file: &Path) -> Result<Matrix, Error> {
    let matrix = if team.rank() == 0 { read(file) } else { Ok(Matrix::default()) };
    let mut problem = matrix.as_ref().err().cloned().unwrap_or_default().into_bytes();
    let mut len = [problem.len()];
    team.broadcast(0, &mut len)?;
    problem.resize(len[0], 0);
    team.broadcast(0, &mut problem)?;
    (matrix.ok().filter(|_| problem.is_empty())).ok_or_else(|| Error::Unreadable {
        file: file.into(),
        reason: String::from_utf8_lossy(&problem).into(),
    })
}

fn read(file: &Path) -> Result<Matrix, String> {
    let matrix = match file == Path::new("-") {
        true => matrix_market::read(io::stdin()),
        false => {
            matrix_market::read(File::open(file).map_err(|it| format!("cannot open it: {it}"))?)
        }
    };
    matrix.map_err(|error| error.to_string())
}

fn accept(file: &Path, solution: Solution) -> Result<Solution, Error> {
    match solution.status {
        Status::Converged | Status::OutOfIterations => Ok(solution),
        Status::NotDefinite => Err(Error::NotDefinite { file: file.into() }),
        Status::OutOfRange => Err(Error::OutOfRange { file: file.into() }),
    }
}

/// ‖1 − A x‖ / ‖1‖, from a fresh product.
fn residual(a: &mut Operator, x: &[f64]) -> Result<f64> {
    let mut product = vec![0.0; x.len()];
    a.multiply(x, &mut product)?;
    let [squares] = sums(a.team(), product.iter().map(|it| [(1.0 - it).powi(2)]))?;
    Ok((squares / a.order() as f64).sqrt())
}

/// Scaled, so that no square leaves the range of a double.
fn norm(team: &Team, x: &[f64]) -> Result<f64> {
    let mut scale = [x.iter().fold(f64::MIN_POSITIVE, |most, it| most.max(it.abs()))];
    team.allreduce(&mut scale, Op::Max)?;
    let [squares] = sums(team, x.iter().map(|it| [(it / scale[0]).powi(2)]))?;
    Ok(scale[0] * squares.sqrt())
}
