//! Typed operations in a window of bytes.

use bytemuck::Pod;
use farside_dsm::{Layout, Op, Placement, Remote, Scalar};
use farside_runtime::{Result, error::argument};

use super::{Epoch, Fetch};
use crate::{
    atomic::{Atomic, check_size, to_bits},
    window::{
        access::Access,
        observer::{Verb, atomic_verb, get_accumulate_verb},
    },
};

/// In a window of bytes, each of these is the call of the same name without `_as`, on values of
/// another type. `offset` counts bytes, and for a scalar must be a multiple of its size.
///
/// ```
/// # use farside_dsm::Op;
/// # let job = farside_onesided::Job::join()?;
/// let mut window = job.window::<u8>(16)?;
/// window.lock_all(|epoch| {
///     epoch.update_as(0, 4, Op::Sum, 7_u32)?;
///     assert_eq!(epoch.compare_swap_as(0, 4, 7_u32, 1)?, 7);
///     assert_eq!(epoch.fetch_op_as(0, 8, Op::Sum, 0.5)?, 0.0);
///     Ok(())
/// })?;
/// # Ok::<(), farside_onesided::Error>(())
/// ```
impl<'scope> Epoch<'scope, '_, u8> {
    /// As [`Epoch::start_get_owned`].
    #[track_caller]
    pub fn start_get_as<P: Pod + Send + Sync>(
        &self,
        rank: usize,
        offset: usize,
        out: Vec<P>,
    ) -> Result<Fetch<'scope, Vec<P>>> {
        let bytes = Layout::contiguous(0, size_of_val(&out[..]));
        self.start_get_layout_owned(rank, offset, &bytes, out)
    }

    /// As [`Epoch::fetch_op`].
    #[track_caller]
    pub fn fetch_op_as<A: Atomic>(
        &self,
        rank: usize,
        offset: usize,
        op: Op,
        value: A,
    ) -> Result<A> {
        self.fetch_as(rank, offset, atomic_verb(op), |to, at| to.fetch_op(at, op, to_bits(value)))
    }

    /// As [`Epoch::compare_swap`].
    #[track_caller]
    pub fn compare_swap_as<A: Atomic>(
        &self,
        rank: usize,
        offset: usize,
        expected: A,
        new: A,
    ) -> Result<A> {
        self.fetch_as(rank, offset, Verb::Atomic, |to, at| {
            to.compare_swap(at, to_bits(expected), to_bits(new))
        })
    }

    /// As [`Epoch::start_fetch_op`].
    #[track_caller]
    pub fn start_fetch_op_as<A: Atomic>(
        &self,
        rank: usize,
        offset: usize,
        op: Op,
        value: A,
    ) -> Result<Fetch<'scope, A>> {
        op.check::<A::Bits>()?;
        let access = Access { rank, index: offset, layout: &scalars::<A>(offset, 1)? };
        self.start_atomic(access, atomic_verb(op), |to, at| {
            to.start_fetch_op(at, op, to_bits(value))
        })
    }

    /// As [`Epoch::start_compare_swap`].
    #[track_caller]
    pub fn start_compare_swap_as<A: Atomic>(
        &self,
        rank: usize,
        offset: usize,
        expected: A,
        new: A,
    ) -> Result<Fetch<'scope, A>> {
        if size_of::<A>() > size_of::<u64>() {
            return Err(farside_dsm::Error::TooWide.into());
        }
        let access = Access { rank, index: offset, layout: &scalars::<A>(offset, 1)? };
        self.start_atomic(access, Verb::Atomic, |to, at| {
            to.start_compare_swap(at, to_bits(expected), to_bits(new))
        })
    }

    /// As [`Epoch::update`].
    #[track_caller]
    pub fn update_as<S: Scalar>(&self, rank: usize, offset: usize, op: Op, value: S) -> Result<()> {
        op.check::<S>()?;
        let access = Access { rank, index: offset, layout: &scalars::<S>(offset, 1)? };
        self.origin().write(access, Verb::Update, &[value], move |to, place, value| {
            to.update(place.base, op, value[0])
        })
    }

    /// As [`Epoch::accumulate`].
    #[track_caller]
    pub fn accumulate_as<S: Scalar>(
        &self,
        rank: usize,
        offset: usize,
        op: Op,
        data: &[S],
    ) -> Result<()> {
        op.check::<S>()?;
        let access = Access { rank, index: offset, layout: &scalars::<S>(offset, data.len())? };
        self.origin().write(access, Verb::Accumulate, data, move |to, place, data| {
            let layout = &Layout::contiguous(0, data.len());
            to.accumulate(Placement { layout, base: place.base, unit: size_of::<S>() }, op, data)
        })
    }

    /// As [`Epoch::get_accumulate`].
    #[track_caller]
    pub fn get_accumulate_as<S: Scalar>(
        &self,
        rank: usize,
        offset: usize,
        op: Op,
        data: &[S],
        old: &mut [S],
    ) -> Result<()> {
        let (origin, layout) = (self.origin(), &Layout::contiguous(0, data.len()));
        let access = Access { rank, index: offset, layout: &scalars::<S>(offset, data.len())? };
        origin.fetch(access, get_accumulate_verb(op), |remote, place| {
            let place = Placement { layout, base: place.base, unit: size_of::<S>() };
            remote.get_accumulate(place, op, data, old).map_err(origin.own.failed_at(rank))
        })
    }

    /// As [`Epoch::wait_until`].
    #[track_caller]
    pub fn wait_until_as<A: Atomic>(
        &self,
        offset: usize,
        from: Option<usize>,
        mut until: impl FnMut(A) -> bool,
    ) -> Result<A> {
        const { check_size::<A>() };
        let own = self.raw.own();
        let access = Access { rank: own.rank, index: offset, layout: &scalars::<A>(offset, 1)? };
        let bits = self.raw.wait_until(offset, from, |it: A::Bits| until(bytemuck::cast(it)))?;
        // The wait has told the observer only of the first byte.
        own.observer.fetched(access, Verb::WaitUntil);
        Ok(bytemuck::cast(bits))
    }

    #[track_caller]
    fn fetch_as<A: Atomic>(
        &self,
        rank: usize,
        offset: usize,
        verb: Verb,
        operation: impl FnOnce(&Remote, usize) -> farside_dsm::Result<A::Bits>,
    ) -> Result<A> {
        let origin = self.origin();
        let access = Access { rank, index: offset, layout: &scalars::<A>(offset, 1)? };
        origin.fetch(access, verb, |remote, place| {
            operation(remote, place.base).map(bytemuck::cast).map_err(origin.own.failed_at(rank))
        })
    }
}

/// The bytes of `count` scalars, if they may lie at `offset`.
fn scalars<S>(offset: usize, count: usize) -> Result<Layout> {
    let size = size_of::<S>();
    if !offset.is_multiple_of(size) {
        return Err(argument(format!(
            "a scalar of {size} bytes cannot be at offset {offset}; use a multiple of its size"
        )));
    }
    Ok(Layout::contiguous(0, count * size))
}
