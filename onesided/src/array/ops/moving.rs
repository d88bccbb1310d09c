//! Copying an array or a patch into another distribution, with its axes in order or reversed.

use bytemuck::{Pod, bytes_of};
use farside_dsm::{Layout, Scalar};
use farside_runtime::Result;

use super::{
    patch::{Patch, PatchMut},
    tiles::{Order, for_each_tile, reverse_axes},
};
use crate::{
    array::{
        Array, Distribution,
        call::{AbortGuard, agree},
        geometry::Geometry,
        scratch::room,
    },
    window::Epoch,
};

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// Copies `source`, which has the same team and shape, and any distribution. Collective.
    #[track_caller]
    pub fn copy_from(&mut self, source: &Self) -> Result<()> {
        let _reserved = self.team.reserve()?;
        let call = format_args!("copy {} to {}", source.label, self.label);
        agree(&self.team, call, self.check_operand(source, self.shape()))?;
        self.as_patch_mut().receive_copy(&source.as_patch())
    }

    /// A copy in another distribution. Collective.
    #[track_caller]
    pub fn redistribute(&self, distribution: &Distribution<N>) -> Result<Self> {
        let _reserved = self.team.reserve()?;
        let geometry = Geometry::new(self.shape(), distribution, self.team.size());
        let call = format_args!("copy {} into {distribution:?}", self.label);
        self.copy_into(agree(&self.team, call, geometry)?)
    }

    /// Copies `source` with its axes reversed. It has the same team, this array's shape reversed,
    /// and any distribution. Collective.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut wide = Array::<usize, 2>::new(&job, [2, 3], &Distribution::rows())?;
    /// let mut tall = Array::new(&job, [3, 2], &Distribution::rows())?;
    /// wide.fill_with(|[row, column]| 10 * row + column)?;
    ///
    /// tall.transpose_from(&wide)?;
    /// assert_eq!(tall.fence(|access| access.load([2, 1]))?, 12);
    /// tall.add_transposed(2, &wide, 1)?;
    /// assert_eq!(tall.fence(|access| access.load([2, 1]))?, 36);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn transpose_from(&mut self, source: &Self) -> Result<()> {
        let _reserved = self.team.reserve()?;
        let call = format_args!("transpose {} into {}", source.label, self.label);
        agree(&self.team, call, self.check_transposed(source))?;
        self.as_patch_mut().receive_copy(&source.as_patch().t())
    }

    /// The ranks have agreed on `geometry`.
    #[track_caller]
    pub(in crate::array) fn copy_into(&self, geometry: Geometry) -> Result<Self> {
        self.as_patch().copy_into(geometry)
    }

    fn check_transposed(&self, source: &Self) -> Result<()> {
        let mut needed = self.shape();
        needed.reverse();
        self.check_operand(source, needed)
    }
}

/// The ranks have agreed on both patches.
impl<T: Pod + Send + Sync, const N: usize> PatchMut<'_, T, N> {
    #[track_caller]
    pub(super) fn receive_copy(&mut self, source: &Patch<'_, T, N>) -> Result<()> {
        self.receive(source, &mut put)
    }

    /// Has each rank `deliver` its part of `source` in one fence, a packed tile at a time.
    #[track_caller]
    pub(super) fn receive(
        &mut self,
        source: &Patch<'_, T, N>,
        deliver: &mut Deliver<T>,
    ) -> Result<()> {
        let Array { window, partition, team, .. } = &mut *self.array;
        let (guard, order) = (AbortGuard::begin(team), source.order);
        let from = (&*source.array.partition.0, &source.ranges[..]);
        let (to, mut spares) = ((&*partition.0, &self.ranges[..]), [Vec::new(), Vec::new()]);
        window.fence(|epoch| {
            // Taken in here, so that the fence closes whether or not that fails.
            let part = source.array.local()?;
            for_each_tile(team.rank(), from, to, order, size_of::<T>(), &mut |tile| {
                let ([packed, turned], len) = (&mut spares, tile.here.len());
                let mut elements = room(packed, len)?;
                tile.here.pack(part.as_slice(), elements);
                if let Some(conjugate) = source.conjugate {
                    conjugate(elements);
                }
                if order == Order::Reversed {
                    let turned = room(turned, len)?;
                    reverse_axes(elements, &tile.here.counts(), turned);
                    elements = turned;
                }
                deliver(epoch, tile.rank, &tile.there.layout(), elements)
            })
        })?;
        guard.barrier()
    }
}

/// Writes elements, which it may change, along a layout in a rank's part.
pub(super) type Deliver<'a, T> =
    dyn FnMut(&Epoch<'_, '_, T>, usize, &Layout, &mut [T]) -> Result<()> + 'a;

pub(super) fn put<T: Pod + Send + Sync>(
    epoch: &Epoch<'_, '_, T>,
    rank: usize,
    at: &Layout,
    elements: &mut [T],
) -> Result<()> {
    epoch.put_layout(rank, 0, at, elements, &Layout::from(0..elements.len()))
}

impl<T: Scalar + PartialEq, const N: usize> Array<T, N> {
    /// Sets this array to `alpha` times the transpose of `source`, plus `beta` times itself. The
    /// arrays are as for [`Array::transpose_from`]. Collective.
    ///
    /// With a `beta` of 0 the old elements are not read. Integer arithmetic wraps.
    #[track_caller]
    pub fn add_transposed(&mut self, alpha: T, source: &Self, beta: T) -> Result<()> {
        let _reserved = self.team.reserve()?;
        // The choice between puts and accumulates is one for all ranks.
        let factors = [alpha, beta];
        let bytes = bytes_of(&factors);
        let (ours, theirs) = (self.label, source.label);
        let call = format_args!("add the transpose of {theirs} to {ours}, by the bytes {bytes:x?}");
        agree(&self.team, call, self.check_transposed(source))?;
        self.as_patch_mut().receive_sum(alpha, &source.as_patch().t(), beta)
    }
}
