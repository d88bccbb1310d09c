//! Operations that give every rank one result for the whole array.

use std::iter;

use bytemuck::{Pod, Zeroable};
use farside_dsm::{Op, Scalar};
use farside_runtime::{Result, error::argument};

use super::float::{Float, sealed::Sealed};
use crate::array::{
    Array,
    call::{AbortGuard, agree},
    scratch::buffer,
};

/// Independent sums, which the compiler can keep in vector registers.
const LANES: usize = 8;

/// Below this, a sum of squares may have lost terms to underflow.
const LEAST_SAFE_SUM: f64 = f64::MIN_POSITIVE / (f64::EPSILON * f64::EPSILON);

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// Folds each rank's elements from `identity` on, and combines those results in rank order.
    /// Collective.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut array = Array::<usize, 1>::new(&job, [10], &Distribution::block())?;
    /// array.fill_with(|[index]| index)?;
    /// let odd = array.fold(0, |count, element| count + element % 2, |low, high| low + high)?;
    /// assert_eq!(odd, 5);
    /// assert_eq!(array.histogram(3, |element| Some(element / 4))?, [4, 4, 2]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn fold<A: Pod>(
        &self,
        identity: A,
        mut fold: impl FnMut(A, T) -> A,
        combine: impl Fn(A, A) -> A,
    ) -> Result<A> {
        let _reserved = self.team.reserve()?;
        let guard = AbortGuard::after(&self.team, format_args!("fold {}", self.label), Ok(()))?;
        let mut all = [self.local()?.stretches().flatten().copied().fold(identity, &mut fold)];
        guard.end();
        self.team.allreduce_with(&mut all, combine).map(|()| all[0])
    }

    /// How many elements fall in each of `bins` bins. Those for which `bin` gives `None` are left
    /// out, and a bin that is not there is an error. Collective.
    #[track_caller]
    pub fn histogram(
        &self,
        bins: usize,
        mut bin: impl FnMut(T) -> Option<usize>,
    ) -> Result<Vec<u64>> {
        let _reserved = self.team.reserve()?;
        let call = format_args!("count {} into {bins} bins", self.label);
        let mut counts = agree(&self.team, call, buffer::<u64>(bins))?;
        let (guard, mut stray) = (AbortGuard::begin(&self.team), None);
        for nth in self.local()?.stretches().flatten().filter_map(|&element| bin(element)) {
            match counts.get_mut(nth) {
                Some(count) => *count += 1,
                None => stray = Some(nth),
            }
        }
        guard.end();
        let problem = stray.map(|nth| format!("there is no bin {nth}; give one below {bins}"));
        agree(&self.team, call, problem.map_or(Ok(()), |problem| Err(argument(problem))))?;
        self.team.allreduce(&mut counts, Op::Sum).map(|()| counts)
    }
}

/// Integer arithmetic wraps. A float result has the same bits on every rank, and in every run with
/// the same distribution and placement of ranks.
impl<T: Scalar, const N: usize> Array<T, N> {
    /// All elements combined by `op`, or `None` if there are none. Collective.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut array = Array::<f64, 1>::new(&job, [2], &Distribution::block())?;
    /// array.fill_with(|[index]| [3.0, 4.0][index])?;
    /// assert_eq!(array.reduce(Op::Max)?, Some(4.0));
    /// assert_eq!((array.sum()?, array.dot(&array)?, array.norm()?), (7.0, 25.0, 5.0));
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn reduce(&self, op: Op) -> Result<Option<T>> {
        let _reserved = self.team.reserve()?;
        let checked = match op {
            Op::Replace | Op::Keep => Err(argument(format!("{op:?} is no reduction; use another"))),
            _ => op.check::<T>().map_err(Into::into),
        };
        let guard = AbortGuard::after(
            &self.team,
            format_args!("reduce {} by {op:?}", self.label),
            checked,
        )?;
        let part = self.local()?;
        let own = part.stretches().map(|row| match op {
            Op::Sum => sum_of(row, row, |element, _| element),
            _ => row[1..].iter().fold(row[0], |all, &element| all.combine(op, element)),
        });
        // The second element is 1 if the first counts.
        let encode = |value: Option<T>| value.map_or([T::zeroed(); 2], |value| [value, T::ONE]);
        let decode = |[value, flag]: [T; 2]| (flag.to_word() != 0).then_some(value);
        let combine = |all: T, value| all.combine(op, value);
        let mut all = [encode(own.reduce(combine))];
        drop(part);
        guard.end();
        self.team.allreduce_with(&mut all, |a, b| {
            encode([a, b].into_iter().filter_map(decode).reduce(combine))
        })?;
        Ok(decode(all[0]))
    }

    /// The sum of all elements. Collective.
    #[track_caller]
    pub fn sum(&self) -> Result<T> {
        Ok(self.reduce(Op::Sum)?.unwrap_or_else(T::zeroed))
    }

    /// The sum of the products of elements at the same index. Collective. The arrays are as for
    /// [`Array::zip_with`]. Neither is conjugated: for that, see [`Patch::conj`](super::Patch::conj).
    #[track_caller]
    pub fn dot(&self, other: &Self) -> Result<T> {
        let _reserved = self.team.reserve()?;
        let aligned = self.align(format_args!("take the dot product of"), other)?;
        let guard = AbortGuard::begin(&self.team);
        let (ours, theirs) = (self.local()?, aligned.as_ref().unwrap_or(other).local()?);
        let rows = ours.beside(theirs.frame).map(|(row, start)| {
            sum_of(row, &theirs.as_slice()[start..][..row.len()], |a, b| a.combine(Op::Product, b))
        });
        let mut all = [rows.fold(T::zeroed(), |all, row| all.combine(Op::Sum, row))];
        drop((ours, theirs));
        guard.end();
        self.team.allreduce(&mut all, Op::Sum).map(|()| all[0])
    }
}

impl<T: Float, const N: usize> Array<T, N> {
    /// The square root of the sum of squared magnitudes, even where those would overflow or
    /// underflow. Collective.
    #[track_caller]
    pub fn norm(&self) -> Result<T::Real> {
        let _reserved = self.team.reserve()?;
        let plain = self.sum_of_squares(|element| element)?;
        if plain.is_nan() || (LEAST_SAFE_SUM..f64::INFINITY).contains(&plain) {
            return Ok(T::Real::from_real(plain.sqrt()));
        }
        let greater = |most, element: T| element.parts().map(f64::abs).fold(most, f64::max);
        let most = self.fold(0.0, greater, f64::max)?;
        if most == 0.0 || most.is_infinite() {
            return Ok(T::Real::from_real(most));
        }
        Ok(T::Real::from_real(most * self.sum_of_squares(|element| element / most)?.sqrt()))
    }

    #[track_caller]
    fn sum_of_squares(&self, scale: impl Fn(f64) -> f64) -> Result<f64> {
        let guard =
            AbortGuard::after(&self.team, format_args!("take the norm of {}", self.label), Ok(()))?;
        let square = |element: T, _| element.parts().map(&scale).map(|it| it * it).sum::<f64>();
        let mut all =
            [self.local()?.stretches().fold(0.0, |all, row| all + sum_of(row, row, square))];
        guard.end();
        self.team.allreduce(&mut all, Op::Sum).map(|()| all[0])
    }
}

/// The sum of `term` over two slices of one length.
#[inline]
fn sum_of<T: Copy, S: Scalar>(left: &[T], right: &[T], term: impl Fn(T, T) -> S) -> S {
    let mut lanes = <[S; LANES]>::zeroed();
    let mut add = |left: &[T], right: &[T]| {
        for (lane, (&a, &b)) in iter::zip(&mut lanes, iter::zip(left, right)) {
            *lane = lane.combine(Op::Sum, term(a, b));
        }
    };
    let (left, right) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    iter::zip(left.0, right.0).for_each(|(left, right)| add(left, right));
    add(left.1, right.1);
    lanes.into_iter().fold(S::zeroed(), |all, lane| all.combine(Op::Sum, lane))
}
