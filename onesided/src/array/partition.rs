//! Who owns what.

use std::{array, iter, ops::Range, sync::Arc};

use farside_runtime::{Error, Result, error::argument};

use super::{axis::Axis, geometry::Geometry, selection};

/// Which rank owns each element of an [`Array`](super::Array). No call here communicates, and a
/// clone is cheap.
///
/// A rank owns every combination of its [indices](Partition::indices) on each axis. Its *local*
/// indices number those from 0, in order, and index [`Part::view`](super::Part::view). A rank that
/// is not on the grid owns nothing.
///
/// ```
/// # use farside_onesided::{Job, array::{Array, Distribution}};
/// # let job = Job::join()?;
/// let array = Array::<f64, 2>::new(&job, [6, 4], &Distribution::rows())?;
/// let partition = array.partition();
///
/// let (rank, local) = partition.locate([5, 1])?;
/// assert_eq!(partition.owner([5, 1])?, rank);
/// assert_eq!(partition.global_index(rank, local)?, [5, 1]);
/// assert_eq!(partition.position(rank), Some([rank, 0]));
/// assert_eq!(partition.count_below(rank, 0, 5), local[0]);
///
/// let [rows, _] = partition.patch(rank).unwrap();
/// assert_eq!(partition.local_shape(rank), [rows.len(), 4]);
/// assert!(partition.indices(rank, 0).eq(rows));
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition<const N: usize>(pub(super) Arc<Geometry>);

impl<const N: usize> Partition<N> {
    /// The length of each axis.
    pub fn shape(&self) -> [usize; N] {
        array::from_fn(|axis| self.0.axes[axis].len)
    }

    /// How many ranks lie along each axis.
    pub fn grid(&self) -> [usize; N] {
        array::from_fn(|axis| self.0.axes[axis].slots)
    }

    /// How many ghost cells each axis has at each end.
    pub fn ghosts(&self) -> [usize; N] {
        array::from_fn(|axis| self.0.axes[axis].ghosts)
    }

    /// Where `rank` is on the grid.
    pub fn position(&self, rank: usize) -> Option<[usize; N]> {
        self.0.slots(rank).map(|slots| array::from_fn(|axis| slots[axis]))
    }

    /// The rank that owns an element.
    #[inline]
    pub fn owner(&self, index: [usize; N]) -> Result<usize> {
        self.locate(index).map(|(rank, _)| rank)
    }

    /// The rank that owns an element, and its local index there.
    #[inline]
    pub fn locate(&self, index: [usize; N]) -> Result<(usize, [usize; N])> {
        let (mut rank, mut local) = (0, [0; N]);
        for (nth, axis) in self.axes_around(index)?.iter().enumerate() {
            let (slot, within) = axis.locate(index[nth]);
            (rank, local[nth]) = (rank * axis.slots + slot, within);
        }
        Ok((rank, local))
    }

    /// The reverse of [`Partition::locate`].
    pub fn global_index(&self, rank: usize, local: [usize; N]) -> Result<[usize; N]> {
        let shape = self.local_shape(rank);
        match self.position(rank) {
            Some(slots) if iter::zip(local, shape).all(|(index, len)| index < len) => {
                Ok(array::from_fn(|axis| self.0.axes[axis].global(slots[axis], local[axis])))
            }
            _ => Err(argument(format!(
                "the local index {local:?} is outside rank {rank}'s part, of shape {shape:?}"
            ))),
        }
    }

    /// The shape of what `rank` owns.
    pub fn local_shape(&self, rank: usize) -> [usize; N] {
        let shape = self.0.local_shape(rank);
        array::from_fn(|axis| shape[axis])
    }

    /// What `rank` owns, if that is one range on each axis. An axis with no indices gives `0..0`.
    pub fn patch(&self, rank: usize) -> Option<[Range<usize>; N]> {
        let mut patch = array::from_fn(|_| 0..0);
        for (axis, range) in patch.iter_mut().enumerate() {
            match self.0.runs(rank, axis)[..] {
                [] => {}
                [run] if run.count == 1 => *range = run.start..run.start + run.len,
                _ => return None,
            }
        }
        Some(patch)
    }

    /// The indices that `rank` has on `axis`, in order. There are none on an axis that is not
    /// there.
    pub fn indices(&self, rank: usize, axis: usize) -> impl Iterator<Item = usize> + use<N> {
        selection::indices(self.0.runs(rank, axis))
    }

    /// How many of those are below `index`. That is also the local index of the first that is not.
    pub fn count_below(&self, rank: usize, axis: usize, index: usize) -> usize {
        let slot = self.position(rank).and_then(|slots| slots.get(axis).copied());
        slot.map_or(0, |slot| self.0.axes[axis].count_below(slot, index))
    }

    /// The owner of an element, and its index in that rank's part of the window.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn place(&self, index: [usize; N]) -> Result<(usize, usize)> {
        let (mut rank, mut offset) = (0, 0);
        for (nth, axis) in self.axes_around(index)?.iter().enumerate() {
            let (slot, local) = axis.locate(index[nth]);
            let extent = if nth == 0 { 0 } else { axis.count(slot) + 2 * axis.ghosts };
            (rank, offset) = (rank * axis.slots + slot, offset * extent + axis.ghosts + local);
        }
        Ok((rank, offset))
    }

    /// The length of a rank's part of the window.
    pub(crate) fn storage_len(&self, rank: usize) -> usize {
        self.0.storage_shape(rank).iter().product()
    }

    /// The axes, if `index` is within them.
    #[inline(always)]
    pub(super) fn axes_around(&self, index: [usize; N]) -> Result<&[Axis]> {
        let axes = &self.0.axes[..N];
        let is_within = iter::zip(axes, index).all(|(axis, index)| index < axis.len);
        if is_within { Ok(axes) } else { Err(self.outside(index)) }
    }

    #[cold]
    fn outside(&self, index: [usize; N]) -> Error {
        argument(format!("the index {index:?} is outside an array of shape {:?}", self.shape()))
    }
}
