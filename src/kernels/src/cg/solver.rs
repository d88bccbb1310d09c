//! Conjugate gradients with a Jacobi preconditioner.

use farside_onesided::Result;

use super::{operator::Operator, sums::sums};

/// The residual to reach, relative to the right-hand side.
pub const TOLERANCE: f64 = 1e-8;

pub struct Solution {
    /// This rank's elements.
    pub x: Vec<f64>,
    pub iterations: usize,
    pub status: Status,
}

/// The same on all ranks, because they have the same sums.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Converged,
    OutOfIterations,
    /// There is a direction p in which pᵀA p is negative, or is lost in rounding.
    NotDefinite,
    OutOfRange,
}

/// Solves A x = b from x = 0, given this rank's elements of b. Collective.
pub fn solve(a: &mut Operator, b: Vec<f64>, progress: impl Fn(f64)) -> Result<Solution> {
    let (team, len, limit) = (a.team().clone(), b.len(), 1000 + 10 * a.order());
    let d = a.diagonal.clone();
    let (mut r, [mut x, mut z, mut p, mut ap]) = (b, [(); 4].map(|()| vec![0.0; len]));
    let (mut iterations, mut bb, mut last_rz, mut least_rr) = (0, None, f64::INFINITY, 1.0);
    let status = loop {
        (0..len).for_each(|i| z[i] = r[i] / d[i]);
        let [rr, rz] = sums(&team, (0..len).map(|i| [r[i] * r[i], r[i] * z[i]]))?;
        let relative_rr = rr / *bb.get_or_insert(rr);
        if relative_rr <= TOLERANCE * TOLERANCE {
            break Status::Converged;
        } else if iterations == limit {
            break Status::OutOfIterations;
        }
        least_rr = relative_rr.min(least_rr);
        progress(least_rr.log(TOLERANCE * TOLERANCE));

        let beta = rz / last_rz;
        (0..len).for_each(|i| p[i] = z[i] + beta * p[i]);
        a.multiply(&p, &mut ap)?;
        let [pap, pdp] = sums(&team, (0..len).map(|i| [p[i] * ap[i], p[i] * d[i] * p[i]]))?;
        if !(pap.is_finite() && pdp > 0.0 && pdp.is_finite()) {
            break Status::OutOfRange;
        } else if pap <= f64::EPSILON * pdp {
            break Status::NotDefinite;
        }

        let alpha = rz / pap;
        for i in 0..len {
            x[i] += alpha * p[i];
            r[i] -= alpha * ap[i];
        }
        (iterations, last_rz) = (iterations + 1, rz);
    };
    Ok(Solution { x, iterations, status })
}
