//! Making a square matrix symmetric or Hermitian.

use farside_dsm::Op;
use farside_runtime::{Result, error::argument};

use super::float::Float;
use crate::array::{Array, call::agree};

/// These need room for a second matrix while they run.
impl<T: Float> Array<T, 2> {
    /// Sets this square matrix to the mean of itself and its transpose. Collective.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut matrix = Array::<f64, 2>::new(&job, [2, 2], &Distribution::block())?;
    /// matrix.fill_with(|[row, column]| (2 * row + column) as f64)?;
    /// matrix.symmetrize()?;
    /// assert_eq!(matrix.fence(|access| access.load([0, 1]))?, 1.5);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn symmetrize(&mut self) -> Result<()> {
        self.average_with_transpose("symmetrize", |element| element)
    }

    /// Sets this square matrix to the mean of itself and its conjugate transpose. Collective.
    #[track_caller]
    pub fn hermitize(&mut self) -> Result<()> {
        self.average_with_transpose("hermitize", T::conjugate)
    }

    #[track_caller]
    fn average_with_transpose(&mut self, verb: &str, mirror: impl Fn(T) -> T) -> Result<()> {
        let _reserved = self.team.reserve()?;
        let checked = match self.shape() {
            [rows, columns] if rows == columns => Ok(()),
            _ => Err(argument(format!("{} is not square", self.label))),
        };
        agree(&self.team, format_args!("{verb} {}", self.label), checked)?;
        let turned = self.as_patch().t().copy_into(self.partition.0.bare())?;
        self.zip_with(&turned, |ours, theirs| {
            // Halved first, as the sum could overflow.
            *ours = ours.halved().combine(Op::Sum, mirror(theirs).halved())
        })
    }
}
