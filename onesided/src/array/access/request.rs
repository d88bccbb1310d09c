//! Transfers of patches that return before they are complete.
//!
//! The window's epoch completes the transfers. A get from several owners must also be copied into
//! its buffer, so the [`Access`] keeps it, and does that for any whose handle was not waited for.

use std::{mem, ops::Range, sync::Mutex};

use bytemuck::Pod;
use farside_dsm::{Layout, Op, Scalar};
use farside_runtime::Result;
use slab::Slab;

use super::{Access, block::Block, shares::Shares};
use crate::{unpoisoned, window};

/// A transfer of a patch that is under way.
///
/// [`Request::wait`] gives the buffer back. The handle may also be dropped: the epoch completes
/// every request when it closes, and reports the failure of any that was not waited for.
///
/// ```
/// # use farside_onesided::{Job, array::{Array, Distribution}};
/// # let job = Job::join()?;
/// let mut array = Array::<u32, 2>::new(&job, [4, 4], &Distribution::block())?;
/// let mut buffer = [0; 4];
/// array.lock_all(|access| {
///     access.start_put([0..2, 0..2], &[1, 2, 3, 4])?.wait()?;
///     let request = access.start_get([0..1, 0..4], &mut buffer)?;
///     let row = request.wait()?;
///     assert_eq!(row, [1, 2, 0, 0]);
///     access.start_get([1..2, 0..4], row)?;
///     Ok(())
/// })?;
/// assert_eq!(buffer, [3, 4, 0, 0]);
/// # Ok::<(), farside_onesided::Error>(())
/// ```
///
/// A buffer must outlive the epoch:
///
/// ```compile_fail,E0597
/// # fn get(array: &mut farside_onesided::array::Array<u32, 1>) -> farside_onesided::Result<()> {
/// array.lock_all(|access| {
///     let mut buffer = vec![0; 4];
///     access.start_get([0..4], &mut buffer).map(drop)
/// })
/// # }
/// ```
#[derive(Debug)]
pub struct Request<'a, 'scope, 'env, T, const N: usize> {
    access: &'a Access<'scope, 'env, T, N>,
    state: State<'scope, 'env, T>,
}

#[derive(Debug)]
enum State<'scope, 'env, T> {
    /// A get from one owner, straight into the buffer.
    Direct(window::Request<'scope, 'env, T>),
    /// The key of a get among the access's [`StagedGets`].
    Staged(usize),
    /// A flush of each owner.
    Written(Vec<window::Request<'scope, 'env, T>>),
}

/// The gets from several owners that have not been waited for.
pub(super) type StagedGets<'scope, 'env, T> = Mutex<Slab<StagedGet<'scope, 'env, T>>>;

#[derive(Debug)]
pub(super) struct StagedGet<'scope, 'env, T> {
    out: &'env mut [T],
    shares: Shares<'scope, T>,
}

impl<'env, T: Pod + Send + Sync, const N: usize> Request<'_, '_, 'env, T, N> {
    /// Whether [`Request::wait`] would return at once.
    pub fn test(&self) -> bool {
        match &self.state {
            State::Direct(request) => request.test(),
            State::Staged(key) => unpoisoned(self.access.staged.lock())[*key].shares.test(),
            State::Written(flushes) => flushes.iter().all(window::Request::test),
        }
    }

    /// Waits until the transfer is complete, and returns its buffer. That of a write is empty.
    #[track_caller]
    pub fn wait(self) -> Result<&'env mut [T]> {
        match self.state {
            State::Direct(request) => request.wait(),
            State::Staged(key) => {
                let StagedGet { out, shares } = unpoisoned(self.access.staged.lock()).remove(key);
                shares.unpack(out).map(|()| out)
            }
            State::Written(flushes) => {
                flushes.into_iter().try_for_each(|flush| flush.wait().map(drop))?;
                Ok(&mut [])
            }
        }
    }
}

/// Starting a request waits for the owners' locks, or for them to enter the fence, but not for the
/// data.
impl<'scope, 'env, T: Pod + Send + Sync, const N: usize> Access<'scope, 'env, T, N> {
    /// Starts an [`Access::get`].
    #[track_caller]
    pub fn start_get(
        &self,
        patch: [Range<usize>; N],
        out: &'env mut [T],
    ) -> Result<Request<'_, 'scope, 'env, T, N>> {
        let state = if let Some(block) = Block::new(self.partition, &patch, out.len()) {
            let (at, whole) = (block.layout()?, Layout::from(0..out.len()));
            State::Direct(self.epoch.start_get_layout(block.rank, block.start, &at, out, &whole)?)
        } else {
            let shares = self.start_shares(&patch, out.len())?;
            State::Staged(unpoisoned(self.staged.lock()).insert(StagedGet { out, shares }))
        };
        Ok(Request { access: self, state })
    }

    /// An [`Access::put`] with a request that is complete once the elements are in their owners'
    /// memory. `data` may be reused when this returns.
    #[track_caller]
    pub fn start_put(
        &self,
        patch: [Range<usize>; N],
        data: &[T],
    ) -> Result<Request<'_, 'scope, 'env, T, N>> {
        self.put(patch.clone(), data)?;
        self.start_flush(&patch, data.len())
    }

    #[track_caller]
    fn start_flush(
        &self,
        patch: &[Range<usize>; N],
        len: usize,
    ) -> Result<Request<'_, 'scope, 'env, T, N>> {
        let mut flushes = Vec::new();
        for piece in self.pieces(patch, len)? {
            flushes.push(self.epoch.start_flush(piece.rank)?);
        }
        Ok(Request { access: self, state: State::Written(flushes) })
    }

    /// Fills the buffers of the gets that nobody waited for.
    pub(super) fn finish_staged(&self) -> Result<()> {
        let staged = mem::take(&mut *unpoisoned(self.staged.lock()));
        let results = staged.into_iter().map(|(_, get)| get.shares.unpack(get.out));
        results.fold(Ok(()), Result::and)
    }
}

impl<'scope, 'env, T: Scalar, const N: usize> Access<'scope, 'env, T, N> {
    /// An [`Access::accumulate`] with a request, as for [`Access::start_put`].
    #[track_caller]
    pub fn start_accumulate(
        &self,
        patch: [Range<usize>; N],
        op: Op,
        data: &[T],
    ) -> Result<Request<'_, 'scope, 'env, T, N>> {
        self.accumulate(patch.clone(), op, data)?;
        self.start_flush(&patch, data.len())
    }

    /// An [`Access::accumulate_scaled`] with a request, as for [`Access::start_put`].
    #[track_caller]
    pub fn start_accumulate_scaled(
        &self,
        patch: [Range<usize>; N],
        alpha: T,
        data: &[T],
    ) -> Result<Request<'_, 'scope, 'env, T, N>> {
        self.accumulate_scaled(patch.clone(), alpha, data)?;
        self.start_flush(&patch, data.len())
    }
}
