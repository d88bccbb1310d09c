//! The stencil's arithmetic, and the wave that it is checked on.

use std::{f64::consts::PI, ops::Range};

/// The number of time steps in a run.
pub const STEPS: usize = 100;
/// Four additions and two multiplications.
pub const FLOPS_PER_CELL: f64 = 6.0;

const CENTRE: f64 = 0.5;
const ARM: f64 = 0.125;

/// Computes `columns` of the rows in `new`. `old` has one more row at each end.
pub fn sweep(old: &[f64], new: &mut [f64], width: usize, columns: Range<usize>) {
    for (row, new) in new.chunks_exact_mut(width).enumerate() {
        let centre = (row + 1) * width + columns.start;
        let [north, west, here, east, south] =
            [centre - width, centre - 1, centre, centre + 1, centre + width]
                .map(|start| &old[start..][..columns.len()]);
        let new = &mut new[columns.start..][..columns.len()];
        for at in 0..columns.len() {
            new[at] = CENTRE * here[at] + ARM * ((north[at] + south[at]) + (west[at] + east[at]));
        }
    }
}

/// A product of sines that is zero just outside the grid. A step changes only its amplitude, so
/// every cell is known at every step. It decays fast enough to reveal a cell from the wrong step.
#[derive(Debug)]
pub struct Wave {
    angles: [f64; 2],
}

impl Wave {
    /// For a grid of `side` by `side`.
    pub fn new(side: usize) -> Self {
        Self { angles: [50, 30].map(|cells| (1 + side / cells) as f64 * PI / (side + 1) as f64) }
    }

    /// The factors that `indices` on `axis` give to their cells.
    pub fn profile(&self, axis: usize, indices: impl Iterator<Item = usize>) -> Vec<f64> {
        indices.map(|index| (self.angles[axis] * (index + 1) as f64).sin()).collect()
    }

    /// The amplitude after `steps`.
    pub fn height(&self, steps: usize) -> f64 {
        (CENTRE + 2.0 * ARM * (self.angles[0].cos() + self.angles[1].cos())).powi(steps as i32)
    }

    /// Whether `cell` equals `height * factor` within rounding.
    pub fn matches(height: f64, factor: f64, cell: f64) -> bool {
        (cell - height * factor).abs() <= 1e-9 * height
    }
}
