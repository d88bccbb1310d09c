//! HPL's problem: solves A x = b for a dense random matrix, by LU with partial pivoting.
//!
//! The matrix is block-cyclic on a grid of ranks. As in HPL, b is its last column, so factoring
//! also solves with L, and only U is kept.

mod broadcast;
mod dense;
mod grid;
mod panel;
mod product;
mod update;

use std::mem;

use farside_dsm::Op;
use farside_onesided::{
    Result, Team,
    array::{
        Array, Distribution,
        ndarray::{Array1, ArrayView2, ArrayViewMut2, s},
    },
};

use self::{broadcast::Broadcast, grid::Grid, panel::Panel, product::Product, update::update};
use crate::{Error, Figure::Real, MAX_SIDE, Progress, Report, check_size, random, timed};

const BLOCK: usize = 128;
const SEED: u64 = 1;
/// HPL's bound on the scaled residual.
const THRESHOLD: f64 = 16.0;

/// Solves `order` equations.
pub fn run(team: &Team, order: usize, progress: Progress) -> Result<Report, Error> {
    check_size(order, MAX_SIDE)?;
    let (x, seconds) = solve(team, order, progress)?;
    let (residual, n) = (scaled_residual(team, &x)?, order as f64);
    Ok(Report {
        kernel: "lu",
        size: order,
        verified: residual < THRESHOLD,
        seconds,
        work: 2.0 / 3.0 * n.powi(3) + 1.5 * n.powi(2),
        unit: "GFlop/s",
        details: vec![("residual", Real(residual))],
    })
}

/// Gives every rank all of x, and the time that it took.
fn solve(team: &Team, order: usize, progress: Progress) -> Result<(Vec<f64>, f64)> {
    // A small matrix gets small blocks, so that the ranks still share the work.
    let block = BLOCK.min(order.div_ceil(16));
    let mut matrix = Array::new(team, [order, order + 1], &Distribution::block_cyclic([block; 2]))?;
    matrix.fill_with(|index| random::element(SEED, index))?;
    let grid = &Grid::new(&matrix, block)?;
    let mut slots = grid.row.window(Broadcast::window_len(grid))?;

    let mut part = matrix.local_mut()?;
    timed(team, || {
        slots.lock_all(|epoch| factor(&Broadcast { grid, epoch }, part.view_mut(), progress))?;
        substitute_back(team, grid, part.view())
    })
}

/// Look-ahead of depth 1: the ranks that have the next panel update, factor and send it before they
/// update their other columns. So the other ranks need not wait for it.
fn factor(broadcast: &Broadcast, mut a: ArrayViewMut2<f64>, progress: Progress) -> Result<()> {
    let (grid, mut panel, mut next) = (broadcast.grid, Panel::default(), Panel::default());
    let (mut product, end) = (Product::default(), grid.order + 1);
    for step in 0..grid.steps() {
        next.prepare(grid, step);
        let span = next.span.clone();
        progress("lu", 1.0 - (1.0 - span.start as f64 / grid.order as f64).powi(3));
        let mut apply_previous = |a: ArrayViewMut2<f64>, columns| match step {
            0 => Ok(()),
            _ => update(grid, &panel, a, columns, &mut product),
        };
        if grid.owner_of_column(span.start) == grid.row.rank() {
            apply_previous(a.view_mut(), span.clone())?;
            next.factor(grid, a.view_mut())?;
            broadcast.send(step, &next)?;
            apply_previous(a.view_mut(), span.end..end)?;
        } else {
            apply_previous(a.view_mut(), span.end..end)?;
            broadcast.receive(step, &mut next)?;
        }
        mem::swap(&mut panel, &mut next);
    }
    update(grid, &panel, a, grid.order..end, &mut product)
}

/// Solves U x = y, where y is the last column, a block at a time from the last.
fn substitute_back(team: &Team, grid: &Grid, a: ArrayView2<f64>) -> Result<Vec<f64>> {
    // With this as the unknown of the last column, each row's terms add up to zero.
    let mut x = vec![-1.0; grid.order + 1];
    for span in (0..grid.steps()).rev().map(|step| grid.span(step)) {
        let owner = [grid.owner_of_row(span.start), grid.owner_of_column(span.start)];
        let rows = a.slice(s![grid.local_rows(span.clone()), ..]);
        if grid.column.rank() == owner[0] {
            let solved = grid.local_columns(span.end..grid.order + 1);
            let known = Array1::from_iter(grid.own_columns[solved.clone()].iter().map(|&it| x[it]));
            let mut sums = rows.slice(s![.., solved]).dot(&known).to_vec();
            grid.row.reduce(owner[1], &mut sums, Op::Sum)?;
            if grid.row.rank() == owner[1] {
                let diagonal = rows.slice(s![.., grid.local_columns(span.clone())]);
                let x = &mut x[span.clone()];
                for i in (0..x.len()).rev() {
                    let later: f64 = (i + 1..x.len()).map(|j| diagonal[[i, j]] * x[j]).sum();
                    x[i] = -(sums[i] + later) / diagonal[[i, i]];
                }
            }
        }
        team.broadcast(owner[0] * grid.row.size() + owner[1], &mut x[span])?;
    }
    x.truncate(grid.order);
    Ok(x)
}

/// HPL's ‖A x − b‖ / (ε (‖A‖ ‖x‖ + ‖b‖) n) in the maximum norm. The rows are generated again,
/// and distributed differently from the solver's.
fn scaled_residual(team: &Team, x: &[f64]) -> Result<f64> {
    if !x.iter().all(|it| it.is_finite()) {
        return Ok(f64::INFINITY);
    }
    let mut norms = [0.0_f64; 4];
    for row in (team.rank()..x.len()).step_by(team.size()) {
        let b = random::element(SEED, [row, x.len()]);
        let (mut product, mut magnitude) = (0.0, 0.0);
        for (column, x) in x.iter().enumerate() {
            let entry = random::element(SEED, [row, column]);
            (product, magnitude) = (product + entry * x, magnitude + entry.abs());
        }
        for (norm, value) in norms.iter_mut().zip([product - b, magnitude, x[row], b]) {
            *norm = norm.max(value.abs());
        }
    }
    team.allreduce(&mut norms, Op::Max)?;
    let ([residual, a, x_norm, b], unit_roundoff) = (norms, f64::EPSILON / 2.0);
    Ok(residual / (unit_roundoff * (a * x_norm + b) * x.len() as f64))
}

#[cfg(test)]
mod tests {
    use farside_onesided::Job;

    use super::*;

    #[test]
    fn the_check_sees_an_error_in_the_tenth_digit() -> Result<()> {
        let job = Job::join()?;
        let (mut x, _) = solve(&job, 40, &|_, _| ())?;
        assert!(scaled_residual(&job, &x)? < THRESHOLD);
        for wrong in [x[17] + 1e-10, f64::NAN] {
            x[17] = wrong;
            assert!(scaled_residual(&job, &x)? > THRESHOLD);
        }
        Ok(())
    }
}
