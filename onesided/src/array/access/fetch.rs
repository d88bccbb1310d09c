//! Gets of patches into vectors, which borrow no buffer.

use std::ops::Range;

use bytemuck::Pod;
use farside_runtime::Result;

use super::{Access, block::Block, shares::Shares};
use crate::window;

/// A get of a patch that is under way, and has the vector that it fills: see
/// [`Access::start_get_owned`]. The handle may be dropped.
#[derive(Debug)]
pub struct Fetch<'scope, T>(State<'scope, T>);

#[derive(Debug)]
enum State<'scope, T> {
    /// From one owner, straight into the vector.
    Direct(window::Fetch<'scope, Vec<T>>),
    Staged(Shares<'scope, T>, Vec<T>),
}

impl<T: Pod + Send + Sync> Fetch<'_, T> {
    /// Whether [`Fetch::wait`] would return at once.
    pub fn test(&self) -> bool {
        match &self.0 {
            State::Direct(fetch) => fetch.test(),
            State::Staged(shares, _) => shares.test(),
        }
    }

    /// Waits until the vector is filled, and returns it.
    #[track_caller]
    pub fn wait(self) -> Result<Vec<T>> {
        match self.0 {
            State::Direct(fetch) => fetch.wait(),
            State::Staged(shares, mut out) => shares.unpack(&mut out).map(|()| out),
        }
    }
}

impl<'scope, T: Pod + Send + Sync, const N: usize> Access<'scope, '_, T, N> {
    /// Starts an [`Access::get`] that fills all of `out`. As it borrows nothing, the vector may be
    /// made inside the epoch, and be used again once [`Fetch::wait`] has given it back.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut array = Array::<usize, 2>::new(&job, [2, 3], &Distribution::block())?;
    /// array.fill_with(|[row, column]| 10 * row + column)?;
    /// array.lock_all(|access| {
    ///     let column = access.start_get_owned([0..2, 1..2], vec![0; 2])?.wait()?;
    ///     assert_eq!(column, [1, 11]);
    ///     assert_eq!(access.start_get_owned([0..2, 2..3], column)?.wait()?, [2, 12]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn start_get_owned(
        &self,
        patch: [Range<usize>; N],
        out: Vec<T>,
    ) -> Result<Fetch<'scope, T>> {
        let Some(block) = Block::new(self.partition, &patch, out.len()) else {
            return Ok(Fetch(State::Staged(self.start_shares(&patch, out.len())?, out)));
        };
        let fetch =
            self.epoch.start_get_layout_owned(block.rank, block.start, &block.layout()?, out)?;
        Ok(Fetch(State::Direct(fetch)))
    }
}
