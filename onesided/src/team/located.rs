//! Reductions that find where the least or the greatest value is.

use std::fmt;

use bytemuck::{Pod, Zeroable, bytes_of};
use farside_dsm::{Op, Scalar};

/// A value and its place, such as a rank or a global index. With [`Located::min`] or
/// [`Located::max`] as its operation, any reduction or scan finds an extreme and where it is, like
/// `MPI_MINLOC` and `MPI_MAXLOC`.
///
/// Of equal values, that with the lowest place wins. Floats are ordered as by [`Op::Min`] and
/// [`Op::Max`]: -0 is less than +0, and NaN loses to every number. All NaNs count as equal.
///
/// ```
/// # use farside_onesided::Located;
/// # let job = farside_onesided::Job::join()?;
/// let mut worst = [Located::new(0.5, job.rank())];
/// job.allreduce_with(&mut worst, Located::max)?;
/// assert_eq!((worst[0].value(), worst[0].place()), (0.5, 0));
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Located<T> {
    value: T,
    place: usize,
}

impl<T: Scalar + PartialOrd> Located<T> {
    /// Pairs a value with its place.
    pub fn new(value: T, place: usize) -> Self {
        Self { value, place }
    }

    /// The value.
    pub fn value(self) -> T {
        self.value
    }

    /// Its place.
    pub fn place(self) -> usize {
        self.place
    }

    /// The one with the lesser value.
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        self.choose(Op::Min, other)
    }

    /// The one with the greater value.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        self.choose(Op::Max, other)
    }

    fn choose(self, op: Op, other: Self) -> Self {
        let (low, high) = if self.place <= other.place { (self, other) } else { (other, self) };
        let best = low.value().combine(op, high.value());
        let is_nan = best.partial_cmp(&best).is_none();
        if is_nan || bytes_of(&best) == bytes_of(&low.value()) { low } else { high }
    }
}

impl<T: Copy + fmt::Debug> fmt::Debug for Located<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { value, place } = *self;
        write!(f, "{value:?} at {place}")
    }
}
