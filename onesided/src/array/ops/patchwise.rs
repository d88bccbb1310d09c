//! Operations on patches. An operand's owners push its elements to the owners of the result.

use bytemuck::{Pod, bytes_of};
use farside_dsm::{Op, Scalar};
use farside_runtime::Result;

use super::{
    float::Float,
    moving::put,
    patch::{Patch, PatchMut},
};
use crate::array::{
    Array,
    call::{AbortGuard, agree},
};

impl<T: Pod + Send + Sync, const N: usize> PatchMut<'_, T, N> {
    /// Sets every element to `value`. Collective.
    #[track_caller]
    pub fn fill(&mut self, value: T) -> Result<()> {
        self.change("fill", &|run| run.fill(value))
    }

    /// Copies `source`, which has the same shape. Collective.
    #[track_caller]
    pub fn copy_from<'b>(&mut self, source: impl Into<Patch<'b, T, N>>) -> Result<()> {
        let _reserved = self.array.team.reserve()?;
        let (ours, source) = (self.as_patch(), source.into());
        let checked = ours.check_operand(&source, ours.shape());
        agree(&self.array.team, format_args!("copy {source} to {ours}"), checked)?;
        self.receive_copy(&source)
    }

    /// Calls `change` with the runs of adjacent elements that this rank owns.
    #[track_caller]
    fn change(&mut self, verb: &str, change: &dyn Fn(&mut [T])) -> Result<()> {
        let _reserved = self.array.team.reserve()?;
        let (team, ours) = (self.array.team.clone(), self.as_patch());
        let guard = AbortGuard::after(&team, format_args!("{verb} {ours}"), ours.check())?;
        let own = self.array.partition.0.owned_of(team.rank(), &self.ranges);
        let mut part = self.array.local_mut()?;
        own.for_each_run(&mut |run| run.ranges().for_each(|it| change(&mut part.storage[it])));
        drop(part);
        guard.barrier()
    }
}

/// Integer arithmetic wraps.
impl<T: Scalar + PartialEq, const N: usize> PatchMut<'_, T, N> {
    /// Multiplies every element by `alpha`. Collective.
    #[track_caller]
    pub fn scale(&mut self, alpha: T) -> Result<()> {
        self.change("scale", &|run| scale(run, alpha))
    }

    /// Adds `alpha` times `x`, which has the same shape. Collective.
    #[track_caller]
    pub fn axpy<'b>(&mut self, alpha: T, x: impl Into<Patch<'b, T, N>>) -> Result<()> {
        let _reserved = self.array.team.reserve()?;
        let (ours, x) = (self.as_patch(), x.into());
        let checked = ours.check_operand(&x, ours.shape());
        agree(&self.array.team, format_args!("add {x} to {ours}"), checked)?;
        self.receive_sum(alpha, &x, T::ONE)
    }

    /// Sets this patch to `alpha` times `a` plus `beta` times `b`. The three have one shape.
    /// Collective.
    #[track_caller]
    pub fn add<'b>(
        &mut self,
        alpha: T,
        a: impl Into<Patch<'b, T, N>>,
        beta: T,
        b: impl Into<Patch<'b, T, N>>,
    ) -> Result<()> {
        let _reserved = self.array.team.reserve()?;
        let (ours, a, b) = (self.as_patch(), a.into(), b.into());
        let checked = [&a, &b].iter().try_for_each(|it| ours.check_operand(it, ours.shape()));
        agree(&self.array.team, format_args!("add {a} and {b} into {ours}"), checked)?;
        self.receive_sum(alpha, &a, T::zeroed())?;
        self.receive_sum(beta, &b, T::ONE)
    }

    /// Sets this patch to `alpha` times `x` plus `beta` times itself. The ranks have agreed on the
    /// patches and on `beta`, which chooses the steps.
    #[track_caller]
    pub(super) fn receive_sum(&mut self, alpha: T, x: &Patch<'_, T, N>, beta: T) -> Result<()> {
        let replaces = beta == T::zeroed();
        if !replaces && beta != T::ONE {
            self.scale(beta)?;
        }
        self.receive(x, &mut |epoch, rank, at, elements| {
            if alpha != T::ONE {
                scale(elements, alpha);
            }
            match replaces {
                true => put(epoch, rank, at, elements),
                false => {
                    epoch.accumulate_layout(rank, 0, at, Op::Sum, elements, &(0..at.len()).into())
                }
            }
        })
    }
}

fn scale<T: Scalar>(elements: &mut [T], alpha: T) {
    elements.iter_mut().for_each(|it| *it = it.combine(Op::Product, alpha));
}

impl<T: Scalar, const N: usize> Patch<'_, T, N> {
    /// [`Array::dot`] with a patch of the same shape. Collective.
    ///
    /// An operand is first copied, unless it is a whole array as it is stored.
    #[track_caller]
    pub fn dot<'b>(&self, other: impl Into<Patch<'b, T, N>>) -> Result<T> {
        let (team, other) = (&self.array.team, other.into());
        let _reserved = team.reserve()?;
        let call = format_args!("take the dot product of {self} and {other}");
        agree(team, call, self.check_operand(&other, self.shape()))?;
        // Each term is the same either way round, so only one operand is copied if one is whole.
        let (first, second) = if other.is_whole() { (&other, self) } else { (self, &other) };
        let copy = first.copy_unless_whole()?;
        let whole = copy.as_ref().unwrap_or(first.array);
        match second.is_whole() {
            true => whole.dot(second.array),
            false => whole.dot(&second.copy_into(whole.partition.0.bare())?),
        }
    }
}

impl<T: Float> PatchMut<'_, T, 2> {
    /// [`Array::matmul`] on patches. Collective.
    ///
    /// Each of the three goes through an array in even blocks, unless it is a whole array as it is
    /// stored. So all ranks share the work, whoever owns the patches.
    #[track_caller]
    pub fn matmul<'b>(
        &mut self,
        alpha: T,
        left: impl Into<Patch<'b, T, 2>>,
        right: impl Into<Patch<'b, T, 2>>,
        beta: T,
    ) -> Result<()> {
        let _reserved = self.array.team.reserve()?;
        let (ours, left, right) = (self.as_patch(), left.into(), right.into());
        let ([rows, columns], inner) = (ours.shape(), left.shape()[1]);
        let checked = ours.check_operand(&left, [rows, inner]);
        let checked = checked.and_then(|()| ours.check_operand(&right, [inner, columns]));
        let bytes = bytes_of(&beta);
        let call = format_args!("multiply {left} by {right} into {ours}, by the bytes {bytes:x?}");
        agree(&self.array.team, call, checked)?;
        let copies = [left.copy_unless_whole()?, right.copy_unless_whole()?];
        let left = copies[0].as_ref().unwrap_or(left.array);
        let right = copies[1].as_ref().unwrap_or(right.array);
        if ours.is_whole() {
            return self.array.matmul(alpha, left, right, beta);
        }
        let mut product = Array::allocate(&self.array.team, ours.even_blocks()?.into())?;
        product.matmul(alpha, left, right, T::zeroed())?;
        self.receive_sum(T::ONE, &product.as_patch(), beta)
    }
}
