//! Patches of arrays as the operands of collective operations.

use std::{array, fmt, ops::Range, ptr, sync::Arc};

use bytemuck::Pod;
use farside_dsm::Scalar;
use farside_runtime::{Result, error::argument};

use super::tiles::Order;
use crate::array::{Array, Distribution, call::agree, geometry::Geometry};

/// A patch of an [`Array`], to be read by a collective operation. Making one copies and checks
/// nothing: the operation refuses a patch that is not within its array.
///
/// Wherever one is taken, a `&Array` stands for the whole of it, and a `&Patch` for itself.
///
/// ```
/// # use farside_onesided::{Job, array::{Array, Distribution}};
/// # let job = Job::join()?;
/// let mut a = Array::<f64, 2>::new(&job, [4, 4], &Distribution::block())?;
/// let mut b = Array::<f64, 2>::new(&job, [6, 6], &Distribution::cyclic())?;
/// a.fill_with(|[row, column]| (4 * row + column) as f64)?;
///
/// b.patch_mut([0..3, 4..6]).copy_from(a.patch([0..2, 0..3]).t())?;
/// b.patch_mut([2..6, 0..4]).axpy(2.0, &a)?;
/// assert_eq!(b.patch([0..3, 5..6]).dot(a.patch([0..3, 0..1]))?, 68.0);
/// b.patch_mut([0..1, 0..1]).matmul(1.0, a.patch([0..1, 0..4]), a.patch([0..1, 0..4]).t(), 0.0)?;
/// assert_eq!(b.fence(|b| b.load([0, 0]))?, 14.0);
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Patch<'a, T, const N: usize> {
    pub(super) array: &'a Array<T, N>,
    /// On the array's own axes, whatever the order.
    pub(super) ranges: [Range<usize>; N],
    pub(super) order: Order,
    /// Set if the elements are read as their conjugates.
    pub(super) conjugate: Option<fn(&mut [T])>,
}

/// A patch of an [`Array`], to be changed by a collective operation: see [`Patch`].
///
/// The operands of a call have the array's team, and any distributions. To combine two patches of
/// one array, copy one with [`Patch::to_array`] first.
#[derive(Debug)]
pub struct PatchMut<'a, T, const N: usize> {
    pub(super) array: &'a mut Array<T, N>,
    pub(super) ranges: [Range<usize>; N],
}

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// A range on each axis, as an operand.
    pub fn patch(&self, ranges: [Range<usize>; N]) -> Patch<'_, T, N> {
        Patch { array: self, ranges, order: Order::Same, conjugate: None }
    }

    /// A range on each axis, as a result.
    pub fn patch_mut(&mut self, ranges: [Range<usize>; N]) -> PatchMut<'_, T, N> {
        PatchMut { array: self, ranges }
    }

    /// The whole array, as an operand.
    pub fn as_patch(&self) -> Patch<'_, T, N> {
        self.patch(self.shape().map(|len| 0..len))
    }

    /// The whole array, as a result.
    pub fn as_patch_mut(&mut self) -> PatchMut<'_, T, N> {
        self.patch_mut(self.shape().map(|len| 0..len))
    }
}

impl<'a, T: Pod + Send + Sync, const N: usize> From<&'a Array<T, N>> for Patch<'a, T, N> {
    fn from(array: &'a Array<T, N>) -> Self {
        array.as_patch()
    }
}

impl<'a, T: Pod, const N: usize> From<&Patch<'a, T, N>> for Patch<'a, T, N> {
    fn from(patch: &Self) -> Self {
        patch.clone()
    }
}

impl<T: Pod + Send + Sync, const N: usize> Patch<'_, T, N> {
    /// The length of each axis.
    pub fn shape(&self) -> [usize; N] {
        array::from_fn(|axis| self.ranges[self.order.turn(axis, N)].len())
    }

    /// The transpose: the same elements with the axes reversed.
    #[must_use]
    pub fn t(&self) -> Self {
        let order = if self.order == Order::Same { Order::Reversed } else { Order::Same };
        Self { order, ..self.clone() }
    }

    /// A copy, as an array of its own. Collective.
    #[track_caller]
    pub fn to_array(&self, distribution: &Distribution<N>) -> Result<Array<T, N>> {
        let team = &self.array.team;
        let _reserved = team.reserve()?;
        let geometry =
            self.check().and_then(|()| Geometry::new(self.shape(), distribution, team.size()));
        self.copy_into(agree(team, format_args!("copy {self} into {distribution:?}"), geometry)?)
    }

    /// The ranks have agreed on this patch and on `geometry`.
    #[track_caller]
    pub(super) fn copy_into(&self, geometry: Geometry) -> Result<Array<T, N>> {
        let mut copy = Array::allocate(&self.array.team, Arc::new(geometry))?;
        copy.as_patch_mut().receive_copy(self)?;
        Ok(copy)
    }

    /// A copy in even blocks, unless the array itself is what this patch stands for. The ranks have
    /// agreed on the patch.
    #[track_caller]
    pub(super) fn copy_unless_whole(&self) -> Result<Option<Array<T, N>>> {
        if self.is_whole() {
            return Ok(None);
        }
        self.copy_into(self.even_blocks()?).map(Some)
    }

    pub(super) fn even_blocks(&self) -> Result<Geometry> {
        Geometry::new(self.shape(), &Distribution::block(), self.array.team.size())
    }

    pub(super) fn is_whole(&self) -> bool {
        self.order == Order::Same
            && self.conjugate.is_none()
            && self.ranges == self.array.shape().map(|len| 0..len)
    }

    /// Checks that it lies within its array.
    pub(super) fn check(&self) -> Result<()> {
        self.array.partition.0.measure(&self.ranges).map(drop)
    }

    /// Checks both patches, and that `operand` is on this one's team and has the shape `needed`.
    pub(super) fn check_operand(
        &self,
        operand: &Patch<'_, T, N>,
        needed: [usize; N],
    ) -> Result<()> {
        self.check().and(operand.check())?;
        if !ptr::eq(self.array.team.members(), operand.array.team.members()) {
            return Err(argument(format!("{self} and {operand} span different teams; use one")));
        }
        if operand.shape() != needed {
            return Err(argument(format!(
                "{operand} does not suit {self}; it needs shape {needed:?}"
            )));
        }
        Ok(())
    }
}

impl<T: Scalar, const N: usize> Patch<'_, T, N> {
    /// The complex conjugate. It changes nothing in real numbers.
    #[must_use]
    pub fn conj(&self) -> Self {
        let conjugate: fn(&mut [T]) = |all| all.iter_mut().for_each(|it| *it = it.conjugate());
        Self { conjugate: self.conjugate.xor(Some(conjugate)), ..self.clone() }
    }

    /// The conjugate transpose.
    #[must_use]
    pub fn adjoint(&self) -> Self {
        self.t().conj()
    }
}

impl<T: Pod + Send + Sync, const N: usize> PatchMut<'_, T, N> {
    /// The length of each axis.
    pub fn shape(&self) -> [usize; N] {
        self.ranges.each_ref().map(Range::len)
    }

    /// The same elements, to read.
    pub fn as_patch(&self) -> Patch<'_, T, N> {
        self.array.patch(self.ranges.clone())
    }
}

/// It has every fact about the patch that ranks must agree on.
impl<T, const N: usize> fmt::Display for Patch<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conjugate = if self.conjugate.is_some() { "the conjugate of " } else { "" };
        let transpose = if self.order == Order::Reversed { "the transpose of " } else { "" };
        write!(f, "{conjugate}{transpose}patch {:?} of {}", self.ranges, self.array.label)
    }
}
