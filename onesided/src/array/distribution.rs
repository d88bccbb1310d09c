//! How a program asks for an array to be spread over ranks.

use std::array;

/// How the indices of one axis are dealt to the ranks along that axis of the grid.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// The axis is not divided.
    Whole,
    /// One range for each rank. Their lengths differ by at most one, and the longer come first.
    Block,
    /// Single indices, in turn.
    Cyclic,
    /// Blocks of this many indices, in turn.
    BlockCyclic(usize),
    /// One range for each rank, of these lengths. They add up to the axis's, and may be 0.
    Sizes(Vec<usize>),
}

/// How an array of `N` axes is spread over a team. It is checked when an array is made.
///
/// The ranks lie on a grid of `N` axes, in row-major order. Each axis of the array is
/// [split](Split) among the ranks along the same axis of the grid.
///
/// ```
/// # use farside_onesided::{Job, array::{Array, Distribution, Split}};
/// # let job = Job::join()?;
/// for distribution in [
///     Distribution::block(),
///     Distribution::rows(),
///     Distribution::cyclic(),
///     Distribution::block_cyclic([2, 2]),
///     Distribution::new([Split::Whole, Split::Cyclic]).grid([1, job.size()]),
/// ] {
///     let array = Array::<f64, 2>::new(&job, [8, 8], &distribution)?;
///     assert_eq!(array.partition().owner([0, 0])?, 0);
/// }
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Distribution<const N: usize> {
    pub(super) splits: [Split; N],
    pub(super) grid: Option<[usize; N]>,
    pub(super) ghosts: [usize; N],
    pub(super) periodic: [bool; N],
}

impl<const N: usize> Distribution<N> {
    /// A split for each axis.
    pub fn new(splits: [Split; N]) -> Self {
        Self { splits, grid: None, ghosts: [0; N], periodic: [false; N] }
    }

    /// [`Split::Block`] on every axis.
    pub fn block() -> Self {
        Self::new(array::from_fn(|_| Split::Block))
    }

    /// [`Split::Block`] on the first axis, and the others whole.
    pub fn rows() -> Self {
        Self::new(array::from_fn(|axis| if axis == 0 { Split::Block } else { Split::Whole }))
    }

    /// [`Split::Cyclic`] on every axis.
    pub fn cyclic() -> Self {
        Self::new(array::from_fn(|_| Split::Cyclic))
    }

    /// [`Split::BlockCyclic`] on every axis, with blocks of this shape.
    pub fn block_cyclic(block: [usize; N]) -> Self {
        Self::new(block.map(Split::BlockCyclic))
    }

    /// Sets how many ranks lie along each axis. Ranks beyond the grid own nothing.
    ///
    /// Without this, the axes that are neither [`Split::Whole`] nor [`Split::Sizes`] share the
    /// ranks as evenly as their number allows, with more on later axes.
    #[must_use]
    pub fn grid(self, grid: [usize; N]) -> Self {
        Self { grid: Some(grid), ..self }
    }

    /// Gives each part this many ghost cells at both ends of each axis: see
    /// [`Array::update_ghosts`](super::Array::update_ghosts). A cyclic axis can have none.
    #[must_use]
    pub fn ghosts(self, widths: [usize; N]) -> Self {
        Self { ghosts: widths, ..self }
    }

    /// Makes the ghost cells beyond an end of these axes mirror the elements at the other end.
    #[must_use]
    pub fn periodic(self, periodic: [bool; N]) -> Self {
        Self { periodic, ..self }
    }
}
