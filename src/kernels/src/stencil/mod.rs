//! Diffusion on a square grid by a five-point star stencil.
//!
//! Each rank has a block with a border of ghost cells. It computes the cells that need no neighbour
//! while the ghost cells travel, and then the boundary. Ghost cells outside the grid stay zero.

mod sweep;

use std::{mem, ops::Range};

use farside_onesided::{
    Result, Team,
    array::{Array, Distribution},
};

pub use self::sweep::{FLOPS_PER_CELL, STEPS, Wave, sweep};
use crate::{Error, Figure::Count, MAX_SIDE, Progress, Report, check_size, timed, total};

type Grid = Array<f64, 2>;

/// Runs [`STEPS`] steps on a grid of `side` by `side`.
pub fn run(team: &Team, side: usize, progress: Progress) -> Result<Report, Error> {
    check_size(side, MAX_SIDE)?;
    let mut old = initial_grid(team, side)?;
    let mut new = old.like()?;
    new.fill(0.0)?;

    let ((), seconds) = timed(team, || {
        for done in 0..STEPS {
            progress("stencil", done as f64 / STEPS as f64);
            step(&mut old, &mut new)?;
            mem::swap(&mut old, &mut new);
        }
        Ok(())
    })?;

    let errors = count_errors(&old, STEPS)?;
    Ok(Report {
        kernel: "stencil",
        size: side,
        verified: errors == 0,
        seconds,
        work: (side * side * STEPS) as f64 * FLOPS_PER_CELL,
        unit: "GFlop/s",
        details: vec![("steps", Count(STEPS)), ("errors", Count(errors))],
    })
}

fn initial_grid(team: &Team, side: usize) -> Result<Grid> {
    // A ghost row is cheaper than a ghost column, which is strided, so rows are cut more often.
    let ranks = team.size();
    let across = (1..=ranks.isqrt()).rfind(|&it| ranks.is_multiple_of(it)).unwrap_or(1);
    let distribution = Distribution::block().grid([ranks / across, across]).ghosts([1, 1]);
    let mut grid = Array::new(team, [side, side], &distribution)?;
    let [rows, columns] = [0, 1].map(|axis| Wave::new(side).profile(axis, 0..side));
    grid.fill_with(|[row, column]| rows[row] * columns[column])?;
    Ok(grid)
}

fn step(old: &mut Grid, new: &mut Grid) -> Result<()> {
    let (rank, partition) = (old.team().rank(), old.partition());
    let [height, width] = partition.local_shape(rank);
    let [rows, columns] = [(0, height), (1, width)].map(|(axis, len)| {
        let margin = usize::from(partition.grid()[axis] > 1).min(len);
        margin..(len - margin).max(margin)
    });

    let (mut new, stride) = (new.local_mut()?, width + 2);
    let mut compute = |old: &[f64], rows: Range<usize>, columns: Range<usize>| {
        if !columns.is_empty() {
            let new = &mut new.as_mut_slice()[(rows.start + 1) * stride..(rows.end + 1) * stride];
            sweep(&old[rows.start * stride..], new, stride, columns.start + 1..columns.end + 1);
        }
    };
    old.update_ghosts_with(|old| {
        compute(old.as_slice(), rows.clone(), columns.clone());
        Ok(())
    })?;
    let old = old.local()?;
    compute(old.as_slice(), 0..rows.start, 0..width);
    compute(old.as_slice(), rows.clone(), 0..columns.start);
    compute(old.as_slice(), rows.clone(), columns.end..width);
    compute(old.as_slice(), rows.end..height, 0..width);
    Ok(())
}

/// Compares every cell with the exact answer.
fn count_errors(grid: &Grid, steps: usize) -> Result<usize> {
    let (team, wave) = (grid.team(), Wave::new(grid.shape()[0]));
    let [rows, columns] =
        [0, 1].map(|axis| wave.profile(axis, grid.partition().indices(team.rank(), axis)));
    let height = wave.height(steps);
    let is_wrong = |&((i, j), &cell): &((usize, usize), &f64)| {
        !Wave::matches(height, rows[i] * columns[j], cell)
    };
    let errors = grid.local()?.view().indexed_iter().filter(is_wrong).count();
    total(team, errors)
}

#[cfg(test)]
mod tests {
    use farside_onesided::Job;

    use super::*;

    #[test]
    fn the_check_sees_a_missing_step_and_one_bad_cell() -> Result<()> {
        let job = Job::join()?;
        let mut old = initial_grid(&job, 10)?;
        let mut new = old.like()?;
        step(&mut old, &mut new)?;
        assert_eq!([count_errors(&new, 1)?, count_errors(&old, 1)?], [0, 100]);
        new.local_mut()?.view_mut()[[9, 0]] += 1e-8;
        new.local_mut()?.view_mut()[[3, 4]] = f64::NAN;
        assert_eq!(count_errors(&new, 1)?, 2);
        Ok(())
    }
}
