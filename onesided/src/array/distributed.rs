//! The array itself: making one, and this rank's part of it.

use std::{
    any::type_name,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytemuck::Pod;
use farside_dsm::Layout;
use farside_runtime::{Result, check::Step, error::argument, waits};

use super::{
    call::{AbortGuard, agree},
    distribution::Distribution,
    geometry::Geometry,
    ghosts::Halo,
    part::{Frame, Part, PartMut},
    partition::Partition,
    scratch::Pool,
};
use crate::{team::Team, window::Window};

/// An array of `N` axes, from 1 to 16, whose elements are spread over the ranks of a team.
///
/// Each collective call here first waits for all ranks, and so sees what their epochs wrote. When it
/// returns, any rank may read its result. Ranks that make different calls, or name different
/// arrays, all get [`Error::Mismatch`](crate::Error::Mismatch). A rank with a bad argument gets the error for it, and the
/// others [`Error::Refused`](crate::Error::Refused). After either, nothing has changed and the team can carry on.
///
/// A call keeps the team until it returns: other threads' collective calls on that team wait for it.
///
/// A closure makes no collective call on the array's team. If it panics, the other ranks get
/// [`Error::Aborted`](crate::Error::Aborted). Dropping an array never blocks, as for a [`Window`].
///
/// ```
/// # use farside_onesided::{Job, array::{Array, Distribution}};
/// # let job = Job::join()?;
/// let mut table = Array::<usize, 2>::new(&job, [3, 4], &Distribution::rows())?;
/// table.fill_with(|[row, column]| row * column)?;
/// assert_eq!(table.lock_all(|access| access.load([2, 3]))?, 6);
///
/// let zeros = table.like::<f64>()?;
/// assert_eq!((zeros.shape(), zeros.sum()?), ([3, 4], 0.0));
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Debug)]
pub struct Array<T, const N: usize> {
    pub(crate) window: Window<T>,
    pub(crate) partition: Partition<N>,
    pub(crate) team: Team,
    pub(crate) label: Label<N>,
    pub(super) frame: Frame<N>,
    pub(super) halo: Option<Box<Halo<T>>>,
    pub(super) pool: Pool<T>,
}

/// What tells an array from the others of its team, on every rank alike.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label<const N: usize> {
    serial: u64,
    pub(super) shape: [usize; N],
}

impl<const N: usize> fmt::Display for Label<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "array {} of shape {:?}", self.serial, self.shape)
    }
}

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// Makes an array of zeros. Collective: all ranks give the same shape and distribution.
    #[track_caller]
    pub fn new(team: &Team, shape: [usize; N], distribution: &Distribution<N>) -> Result<Self> {
        let _reserved = team.reserve()?;
        let (element, geometry) =
            (type_name::<T>(), Geometry::new(shape, distribution, team.size()));
        let call =
            format_args!("make an array of {element} of shape {shape:?} in {distribution:?}");
        Self::allocate(team, Arc::new(agree(team, call, geometry)?))
    }

    /// Makes an array of zeros with this one's shape, owners and ghost cells. Collective.
    #[track_caller]
    pub fn like<U: Pod + Send + Sync>(&self) -> Result<Array<U, N>> {
        let _reserved = self.team.reserve()?;
        let element = type_name::<U>();
        agree(&self.team, format_args!("make an array of {element} like {}", self.label), Ok(()))?;
        Array::allocate(&self.team, self.partition.0.clone())
    }

    /// The ranks have agreed on `geometry`.
    #[track_caller]
    pub(super) fn allocate(team: &Team, geometry: Arc<Geometry>) -> Result<Self> {
        const { assert!(0 < N && N <= Layout::MAX_DIMENSIONS, "an array has from 1 to 16 axes") }
        let partition = Partition(geometry);
        let window = team.window(partition.storage_len(team.rank()))?;
        window.describe(|| Step::Array { indices: partition.0.indices(team.rank()) });
        let halo = match partition.0.has_ghosts() {
            true => Some(Box::new(Halo::new(team, &partition.0)?)),
            false => None,
        };
        let label = Label { serial: next_serial(team)?, shape: partition.shape() };
        let frame = Frame::new(&partition, team.rank());
        Ok(Self { window, partition, team: team.clone(), label, frame, halo, pool: Pool::new() })
    }

    /// The length of each axis.
    pub fn shape(&self) -> [usize; N] {
        self.label.shape
    }

    /// How many elements there are, on all ranks together.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The team that the array spans. Ranks in this module are that team's.
    pub fn team(&self) -> &Team {
        &self.team
    }

    /// Who owns what.
    pub fn partition(&self) -> &Partition<N> {
        &self.partition
    }

    /// The ranks whose places on the grid differ from this one's only on `axis`, in that order. In a
    /// matrix, axis 1 gives a row of the grid. A rank that is not on the grid gets `None`. Collective.
    #[track_caller]
    pub fn team_along(&self, axis: usize) -> Result<Option<Team>> {
        let _reserved = self.team.reserve()?;
        let checked = match axis < N {
            true => Ok(()),
            false => Err(argument(format!("there is no axis {axis}; use one below {N}"))),
        };
        agree(&self.team, format_args!("make teams along axis {axis} of {}", self.label), checked)?;
        let first = self.partition.position(self.team.rank()).map(|mut slots| {
            slots[axis] = 0;
            self.partition.0.rank_at(slots)
        });
        self.team.split(first, self.team.rank())
    }

    /// This rank's part, to read.
    ///
    /// The guard is a lock: it waits for the epochs on this part that can write, and keeps others
    /// out until it is dropped. So do not hold one while waiting for a rank that needs such an
    /// epoch. It shares the part with its like, and with [read-only](Array::read_only) epochs.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut array = Array::<u8, 2>::new(&job, [2, 2], &Distribution::block())?;
    /// let mut part = array.local_mut()?;
    /// part.as_mut_slice().fill(1);
    /// part.view_mut()[[0, 1]] = 2;
    /// drop(part);
    ///
    /// // In a job of one:
    /// assert_eq!(array.local()?.view().row(0).to_vec(), [1, 2]);
    /// assert_eq!(array.local()?.as_slice(), [1, 2, 1, 1]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn local(&self) -> Result<Part<'_, T, N>> {
        Ok(Part { storage: self.window.local()?, frame: self.frame })
    }

    /// This rank's part, to change. It locks as [`Array::local`] does, but shares with nothing.
    #[track_caller]
    pub fn local_mut(&mut self) -> Result<PartMut<'_, T, N>> {
        Ok(PartMut { storage: self.window.local_mut()?, frame: self.frame })
    }

    /// Gives every ghost cell, corners included, the value of the element that it stands for.
    /// Collective.
    ///
    /// Cells beyond an edge that is not periodic are left alone, and so can hold boundary values.
    /// So are all those of a rank that owns nothing. No other call reads or writes ghost cells.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let ring = Distribution::block().ghosts([1]).periodic([true]);
    /// let mut array = Array::<usize, 1>::new(&job, [3], &ring)?;
    /// array.fill_with(|[index]| index + 1)?;
    /// array.local_mut()?.view_with_ghosts_mut()[0] = 99;
    ///
    /// // In a job of one:
    /// array.update_ghosts()?;
    /// assert_eq!(array.local()?.view_with_ghosts().to_vec(), [3, 1, 2, 3, 1]);
    ///
    /// array.update_ghosts_with(|part| {
    ///     part.view_mut().fill(0);
    ///     Ok(())
    /// })?;
    /// assert_eq!(array.local()?.as_slice(), [3, 0, 0, 0, 1]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn update_ghosts(&mut self) -> Result<()> {
        self.update_ghosts_with(|_| Ok(()))
    }

    /// [`Array::update_ghosts`], with `body` run on this rank's part while the cells travel.
    /// Collective; ranks may mix the two forms.
    ///
    /// The cells get the values from before `body`, which must not use them: each may be old or new
    /// until this returns. An `Err` from `body` is returned once the update is complete.
    #[track_caller]
    pub fn update_ghosts_with<R>(
        &mut self,
        body: impl FnOnce(&mut PartMut<'_, T, N>) -> Result<R>,
    ) -> Result<R> {
        let _reserved = self.team.reserve()?;
        let body = |part: &mut PartMut<'_, T, N>| {
            let _own_lines = waits::unpin();
            body(part)
        };
        let call = format_args!("update the ghost cells of {}", self.label);
        let guard = AbortGuard::after(&self.team, call, Ok(()))?;
        // The other ranks would wait for this one in the inbox's fence.
        let abort = |error: &_| self.halo.iter_mut().for_each(|halo| halo.inbox.abort(error));
        let storage = self.window.local_mut().inspect_err(abort)?;
        let mut part = PartMut { storage, frame: self.frame };
        let Some(halo) = &mut self.halo else {
            let result = body(&mut part);
            drop(part);
            return guard.barrier().and(result);
        };
        let result = halo.update(&mut part, body)?;
        guard.end();
        result
    }
}

/// Counts the arrays that the team's first rank has made.
#[track_caller]
fn next_serial(team: &Team) -> Result<u64> {
    static MADE: AtomicU64 = AtomicU64::new(0);
    // Only the count itself is shared.
    let mut serial = [MADE.fetch_add(1, Ordering::Relaxed) + 1];
    team.broadcast(0, &mut serial).map(|()| serial[0])
}
