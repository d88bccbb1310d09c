//! The collectives that combine the ranks' elements: reductions and scans.

use bytemuck::{Pod, cast_slice_mut};
use farside_dsm::{Op, Scalar};
use farside_runtime::Result;

use super::{
    call::{Call, Operator, Tag},
    fold::{self, Fold},
    handle::Team,
    method::Method,
    plan::{Operands, Plan},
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
        let values = cast_slice_mut(values);
        // Beyond the opening's load, a started call would fold in another order.
        let fits = |len| len <= collective.capacity() && Method::fits_opening(self.size(), len);
        if fits(values.len()) && fold::commutes(op) {
            let fold = |left: &mut [u8], right: &[u8]| fold::scalars::<T>(op, left, right);
            return collective.reduce_bare(values, fold);
        }
        collective
            .run(Ok(()), Operands::Reduce { root: None, values, fold: Fold::builtin::<T>(op) })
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
        self.run(Plan::allreduce(values, Fold::closure(combine)))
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
        self.run(Plan::reduce(self, root, values, Fold::builtin::<T>(op)))
    }

    /// Like [`Team::reduce`], with an operation as for [`Team::allreduce_with`]. Collective.
    #[track_caller]
    pub fn reduce_with<T: Pod>(
        &self,
        root: usize,
        values: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        self.run(Plan::reduce(self, root, values, Fold::closure(combine)))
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
        self.run(Plan::scan(values, None, Fold::builtin::<T>(op)))
    }

    /// Like [`Team::scan`], with an operation as for [`Team::allreduce_with`]. Collective.
    #[track_caller]
    pub fn scan_with<T: Pod>(&self, values: &mut [T], combine: impl Fn(T, T) -> T) -> Result<()> {
        self.run(Plan::scan(values, None, Fold::closure(combine)))
    }

    /// Gives each rank the combination of rank 0's `start` and the `values` of the ranks below
    /// itself, element by element. So rank 0 gets `start` in every element. Collective.
    #[track_caller]
    pub fn exclusive_scan<T: Scalar>(&self, values: &mut [T], start: T, op: Op) -> Result<()> {
        self.run(Plan::scan(values, Some(start), Fold::builtin::<T>(op)))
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
        self.run(Plan::scan(values, Some(start), Fold::closure(combine)))
    }
}
