//! The collectives that combine the ranks' elements: reductions and scans.

use bytemuck::{Pod, bytes_of, cast_slice_mut};
use farside_dsm::{Barrier, Op, Scalar};
use farside_runtime::Result;

use super::{
    blocks::Blocks,
    call::{Call, Operator, Tag},
    collective::Collective,
    fold::{self, Fold},
    handle::Team,
    opening::SMALL,
};

impl Team {
    /// Combines all ranks' `values` element by element, and gives every rank the result.
    /// Collective.
    ///
    /// Floats get the same bits on every rank, and in every run that has the same length and
    /// places its ranks alike on hosts.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # let job = farside_onesided::Job::join()?;
    /// let mut highest = [job.rank()];
    /// job.allreduce(&mut highest, Op::Max)?;
    /// assert_eq!(highest, [job.size() - 1]);
    ///
    /// let mut lowest = [(job.rank() as f64).exp()];
    /// job.allreduce_with(&mut lowest, f64::min)?;
    /// assert_eq!(lowest, [1.0]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn allreduce<T: Scalar>(&self, values: &mut [T], op: Op) -> Result<()> {
        let call = Call::on(Tag::Allreduce, values).by(Operator::builtin::<T>(op));
        let mut collective = self.begin(call)?;
        if size_of_val(values) <= Barrier::CAPACITY && fold::commutes(op) {
            let fold = |left: &mut [u8], right: &[u8]| fold::scalars::<T>(op, left, right);
            return collective.reduce_bare(cast_slice_mut(values), fold);
        }
        with_op::<T>(op, |fold| collective.allreduce(cast_slice_mut(values), fold))
    }

    /// Like [`Team::allreduce`], with an operation of your own. Collective.
    ///
    /// `combine` must be associative, be the same function on every rank, and make no collective
    /// call. It need not commute: its first argument comes from lower ranks than its second. An
    /// element has between 1 byte and 64 KiB.
    #[track_caller]
    pub fn allreduce_with<T: Pod>(
        &self,
        values: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let mut collective = self.begin(Call::on(Tag::Allreduce, values).by(Operator::Closure))?;
        with_closure(combine, |fold| collective.allreduce(cast_slice_mut(values), fold))
    }

    /// Like [`Team::allreduce`], but only `root` gets the result. The other ranks' `values` stay
    /// as they are. Collective.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # let job = farside_onesided::Job::join()?;
    /// let (mut count, mut bits) = ([1], [1_u64 << (job.rank() % 64)]);
    /// job.reduce(0, &mut count, Op::Sum)?;
    /// job.reduce_with(0, &mut bits, |low, high| low | high)?;
    /// if job.rank() == 0 {
    ///     assert_eq!((count[0], bits[0] & 1), (job.size(), 1));
    /// }
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn reduce<T: Scalar>(&self, root: usize, values: &mut [T], op: Op) -> Result<()> {
        let call = Call::on(Tag::Reduce, values).at(root).by(Operator::builtin::<T>(op));
        let mut collective = self.begin(call)?;
        with_op::<T>(op, |fold| collective.reduce_to(root, cast_slice_mut(values), fold))
    }

    /// Like [`Team::reduce`], with an operation as for [`Team::allreduce_with`]. Collective.
    #[track_caller]
    pub fn reduce_with<T: Pod>(
        &self,
        root: usize,
        values: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let mut collective =
            self.begin(Call::on(Tag::Reduce, values).at(root).by(Operator::Closure))?;
        with_closure(combine, |fold| collective.reduce_to(root, cast_slice_mut(values), fold))
    }

    /// Gives each rank the combination of the `values` of the ranks up to and including itself,
    /// element by element. Collective.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # let job = farside_onesided::Job::join()?;
    /// let (mut end, mut power) = ([10], [2.0]);
    /// job.scan(&mut end, Op::Sum)?;
    /// job.scan_with(&mut power, |low, high| low * high)?;
    /// assert_eq!(end, [10 * (job.rank() + 1)]);
    /// assert_eq!(power, [2_f64.powi(job.rank() as i32 + 1)]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn scan<T: Scalar>(&self, values: &mut [T], op: Op) -> Result<()> {
        let mut collective =
            self.begin(Call::on(Tag::Scan, values).by(Operator::builtin::<T>(op)))?;
        with_op::<T>(op, |fold| collective.scan(cast_slice_mut(values), None, fold))
    }

    /// Like [`Team::scan`], with an operation as for [`Team::allreduce_with`]. Collective.
    #[track_caller]
    pub fn scan_with<T: Pod>(&self, values: &mut [T], combine: impl Fn(T, T) -> T) -> Result<()> {
        let mut collective = self.begin(Call::on(Tag::Scan, values).by(Operator::Closure))?;
        with_closure(combine, |fold| collective.scan(cast_slice_mut(values), None, fold))
    }

    /// Gives each rank the combination of rank 0's `start` and the `values` of the ranks below
    /// itself, element by element. So rank 0 gets `start` in every element. Collective.
    #[track_caller]
    pub fn exclusive_scan<T: Scalar>(&self, values: &mut [T], start: T, op: Op) -> Result<()> {
        let call = Call::on(Tag::ExclusiveScan, values).by(Operator::builtin::<T>(op));
        let (mut collective, start) = (self.begin(call)?, Some(bytes_of(&start)));
        with_op::<T>(op, |fold| collective.scan(cast_slice_mut(values), start, fold))
    }

    /// Like [`Team::exclusive_scan`], with an operation as for [`Team::allreduce_with`].
    /// Collective.
    #[track_caller]
    pub fn exclusive_scan_with<T: Pod>(
        &self,
        values: &mut [T],
        start: T,
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let call = Call::on(Tag::ExclusiveScan, values).by(Operator::Closure);
        let (mut collective, start) = (self.begin(call)?, Some(bytes_of(&start)));
        with_closure(combine, |fold| collective.scan(cast_slice_mut(values), start, fold))
    }
}

fn with_op<T: Scalar>(op: Op, body: impl FnOnce(Fold<'_>) -> Result<()>) -> Result<()> {
    let apply = &|left: &mut [u8], right: &[u8]| fold::scalars::<T>(op, left, right);
    body(Fold { apply, element_size: size_of::<T>(), commutes: fold::commutes(op) })
}

fn with_closure<T: Pod>(
    combine: impl Fn(T, T) -> T,
    body: impl FnOnce(Fold<'_>) -> Result<()>,
) -> Result<()> {
    let apply = &|left: &mut [u8], right: &[u8]| fold::elements(&combine, left, right);
    body(Fold { apply, element_size: size_of::<T>(), commutes: false })
}

impl Collective<'_> {
    fn allreduce(&mut self, values: &mut [u8], fold: Fold<'_>) -> Result<()> {
        if self.fits_barrier(values, fold) {
            return self.open(values, fold.apply);
        }
        self.transfer(|transfer| transfer.allreduce(values, fold))
    }

    fn reduce_to(&mut self, root: usize, values: &mut [u8], fold: Fold<'_>) -> Result<()> {
        let members = &self.team.members;
        self.check(members.check(root))?;
        if !self.fits_barrier(values, fold) {
            self.transfer(|transfer| transfer.reduce(root, values, fold))
        } else if members.rank == root {
            self.open(values, fold.apply)
        } else {
            let copy = &mut [0; SMALL][..values.len()];
            copy.copy_from_slice(values);
            self.open(copy, fold.apply)
        }
    }

    /// Whether the barrier has room for a reduction, and would fold it in a valid order.
    fn fits_barrier(&self, values: &[u8], fold: Fold<'_>) -> bool {
        values.len() <= SMALL && (fold.commutes || self.team.members.topology.is_in_order())
    }

    /// With a `start`, each rank first takes the values of the one below, and rank 0 takes that.
    fn scan(&mut self, values: &mut [u8], start: Option<&[u8]>, fold: Fold<'_>) -> Result<()> {
        let (rank, size) = (self.team.members.rank, self.team.members.size());
        let begin = |values: &mut [u8]| {
            if let Some(start) = start.filter(|_| rank == 0) {
                values.chunks_exact_mut(start.len()).for_each(|it| it.copy_from_slice(start));
            }
        };
        let blocks = Blocks::Even(values.len());
        let total = blocks.span(0..size).len();
        if total > SMALL {
            return self.transfer(|transfer| {
                if start.is_some() {
                    transfer.shift(values)?;
                    begin(values);
                }
                transfer.scan(values, fold)
            });
        }
        let pool = self.open_shared(total, |pool| {
            let place = rank + usize::from(start.is_some());
            if place < size {
                pool[blocks.of(place)].copy_from_slice(values);
            }
            begin(&mut pool[blocks.of(0)]);
        })?;
        values.copy_from_slice(&pool[blocks.of(0)]);
        (1..=rank).for_each(|place| (fold.apply)(values, &pool[blocks.of(place)]));
        Ok(())
    }
}
