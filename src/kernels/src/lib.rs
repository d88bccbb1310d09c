//! The kernels of `farside kernel`. They use only farside's public API.
//!
//! Each `run` is collective. It times the kernel, checks the answer, and gives every rank the same
//! [`Report`].

pub mod cg;
pub mod gups;
pub mod lu;
pub mod matrix_market;
mod random;
pub mod stencil;
pub mod transpose;

use std::{path::PathBuf, time::Instant};

use farside_dsm::Op;
use farside_onesided::Team;

/// Far above any machine's memory, and low enough that no count of bytes overflows.
const MAX_SIDE: usize = 1 << 26;

/// Called on every rank with the name of the current phase and the fraction of it that is done.
pub type Progress<'a> = &'a dyn Fn(&'static str, f64);

/// The result of a kernel.
#[derive(Debug)]
pub struct Report {
    /// The kernel's name.
    pub kernel: &'static str,
    /// The side of the grid or matrix, or the number of words in the table.
    pub size: usize,
    /// Whether the answer passed its check.
    pub verified: bool,
    /// The time of the slowest rank.
    pub seconds: f64,
    /// The flops, bytes or updates done in that time.
    pub work: f64,
    /// The unit of 10⁹ of those a second.
    pub unit: &'static str,
    /// The kernel's own figures, by name.
    pub details: Vec<(&'static str, Figure)>,
}

/// A figure in a [`Report`].
#[derive(Clone, Copy, Debug)]
pub enum Figure {
    /// An exact count.
    Count(usize),
    /// A norm or a residual.
    Real(f64),
}

/// Why a kernel has no report. Every variant but `Job` is returned on all ranks.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Error {
    #[error("the size is {size}; give 1 to {limit}")]
    Size { size: usize, limit: usize },
    #[error("{}: {reason}", file.display())]
    Unreadable { file: PathBuf, reason: String },
    #[error(
        "{}: the matrix is not positive definite: it has an eigenvalue that is negative, or zero \
         to working precision",
        file.display()
    )]
    NotDefinite { file: PathBuf },
    #[error(
        "{}: the entries are too large or too small for double precision; scale the matrix",
        file.display()
    )]
    OutOfRange { file: PathBuf },
    #[error(transparent)]
    Job(#[from] farside_onesided::Error),
}

fn check_size(size: usize, limit: usize) -> Result<(), Error> {
    if (1..=limit).contains(&size) { Ok(()) } else { Err(Error::Size { size, limit }) }
}

/// Starts all ranks together. Returns the result, and the seconds that the slowest rank took.
fn timed<R>(
    team: &Team,
    work: impl FnOnce() -> farside_onesided::Result<R>,
) -> farside_onesided::Result<(R, f64)> {
    team.barrier()?;
    let start = Instant::now();
    let result = work()?;
    let mut seconds = [start.elapsed().as_secs_f64()];
    team.allreduce(&mut seconds, Op::Max)?;
    Ok((result, seconds[0]))
}

/// The sum of all ranks' counts.
fn total(team: &Team, count: usize) -> farside_onesided::Result<usize> {
    let mut count = [count];
    team.allreduce(&mut count, Op::Sum).map(|()| count[0])
}
