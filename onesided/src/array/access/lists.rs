//! Elements at arbitrary indices.

use std::{iter, sync::Arc};

use bytemuck::Pod;
use farside_dsm::{Layout, Op, Scalar};
use farside_runtime::{Result, error::argument};

use super::Access;
use crate::array::{Array, Partition, geometry::Geometry, scratch::buffer};

/// A list of indices, sorted by owner once so that it can be gathered many times. Make one with
/// [`Array::plan`].
#[derive(Clone, Debug)]
pub struct Plan {
    geometry: Arc<Geometry>,
    shares: Vec<Share>,
    len: usize,
}

/// What a plan wants from one rank.
#[derive(Clone, Debug)]
struct Share {
    rank: usize,
    /// Each element once, in the order of storage.
    at: Layout,
    /// A place in the list, and the place in `at` of its element. Repeats keep the list's order.
    pairs: Vec<(usize, usize)>,
}

impl Plan {
    /// How many indices it has, counting repeats.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn new<const N: usize>(
        partition: &Partition<N>,
        indices: impl IntoIterator<Item = [usize; N]>,
    ) -> Result<Self> {
        let places = indices
            .into_iter()
            .enumerate()
            .map(|(nth, index)| partition.place(index).map(|(rank, offset)| (rank, offset, nth)));
        Ok(Self::of_places(partition.0.clone(), places.collect::<Result<_>>()?))
    }

    fn of_places(geometry: Arc<Geometry>, mut places: Vec<(usize, usize, usize)>) -> Self {
        places.sort_unstable();
        let shares = places.chunk_by(|a, b| a.0 == b.0).map(|places| {
            let elements = || places.chunk_by(|a, b| a.1 == b.1);
            let pairs = elements()
                .enumerate()
                .flat_map(|(element, repeats)| repeats.iter().map(move |it| (it.2, element)));
            let at = Layout::indexed(elements().map(|repeats| repeats[0].1));
            Share { rank: places[0].0, at, pairs: pairs.collect() }
        });
        Self { geometry, shares: shares.collect(), len: places.len() }
    }
}

fn check_lengths(indices: usize, values: usize) -> Result<()> {
    if indices == values {
        return Ok(());
    }
    Err(argument(format!("{indices} indices do not match {values} values; make them equal")))
}

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// Prepares [`Access::gather_planned`] on this array, or on any with an equal [`Partition`].
    pub fn plan(&self, indices: impl IntoIterator<Item = [usize; N]>) -> Result<Plan> {
        Plan::new(&self.partition, indices)
    }
}

impl<T: Pod + Send + Sync, const N: usize> Access<'_, '_, T, N> {
    /// As [`Array::plan`].
    pub fn plan(&self, indices: impl IntoIterator<Item = [usize; N]>) -> Result<Plan> {
        Plan::new(self.partition, indices)
    }

    /// Fills `out` with the elements at `indices`. Each owner gets one request, all at the same
    /// time, and an element that is named twice travels once.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut array = Array::<u32, 1>::new(&job, [100], &Distribution::block())?;
    /// array.fence(|access| access.scatter(&[[90], [3]], &[1, 2]))?;
    ///
    /// let indices = [[3], [90], [3]];
    /// let plan = array.plan(indices)?;
    /// let (mut once, mut planned) = ([0; 3], [0; 3]);
    /// array.lock_all(|access| {
    ///     access.gather(&indices, &mut once)?;
    ///     access.gather_planned(&plan, &mut planned)
    /// })?;
    /// assert_eq!((once, planned), ([2, 1, 2], [2, 1, 2]));
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn gather(&self, indices: &[[usize; N]], out: &mut [T]) -> Result<()> {
        self.gather_planned(&self.plan(indices.iter().copied())?, out)
    }

    /// [`Access::gather`] without the work of finding the owners.
    #[track_caller]
    pub fn gather_planned(&self, plan: &Plan, out: &mut [T]) -> Result<()> {
        check_lengths(plan.len, out.len())?;
        if plan.geometry != self.partition.0 {
            let problem = "the plan is for another shape or distribution; make one for this array";
            return Err(argument(problem.to_owned()));
        }
        let mut requests = Vec::with_capacity(plan.shares.len());
        for Share { rank, at, .. } in &plan.shares {
            let packed = self.pool.take(at.len())?;
            requests.push(self.epoch.start_get_layout_owned(*rank, 0, at, packed)?);
        }
        for (request, share) in iter::zip(requests, &plan.shares) {
            let packed = request.wait()?;
            share.pairs.iter().for_each(|&(nth, element)| out[nth] = packed[element]);
            self.pool.give_back(packed);
        }
        Ok(())
    }

    /// Writes `values` to `indices`, with one put for each owner. An element that is named twice
    /// gets the later value.
    #[track_caller]
    pub fn scatter(&self, indices: &[[usize; N]], values: &[T]) -> Result<()> {
        check_lengths(indices.len(), values.len())?;
        for Share { rank, at, pairs } in self.plan(indices.iter().copied())?.shares {
            let mut packed = buffer(at.len())?;
            pairs.iter().for_each(|&(nth, element)| packed[element] = values[nth]);
            self.epoch.put_layout(rank, 0, &at, &packed, &Layout::from(0..at.len()))?;
        }
        Ok(())
    }
}

impl<T: Scalar, const N: usize> Access<'_, '_, T, N> {
    /// An [`Access::update`] for each index and its value, in order.
    #[inline]
    #[track_caller]
    pub fn update_each(&self, indices: &[[usize; N]], op: Op, values: &[T]) -> Result<()> {
        check_lengths(indices.len(), values.len())?;
        indices.iter().try_for_each(|&index| self.partition.axes_around(index).map(drop))?;
        for (&index, &value) in iter::zip(indices, values) {
            self.update(index, op, value)?;
        }
        Ok(())
    }
}
