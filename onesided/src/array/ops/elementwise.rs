//! Operations in which each element of the result depends on one of each operand.

use std::{any::type_name, iter};

use bytemuck::Pod;
use farside_dsm::{Op, Scalar};
use farside_runtime::Result;

use crate::array::{Array, call::AbortGuard, selection};

/// Closures run on each element's owner, in the row-major order of its part.
impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// Sets every element to `value`. Collective.
    #[track_caller]
    pub fn fill(&mut self, value: T) -> Result<()> {
        self.change("fill", |element| *element = value)
    }

    /// Sets every element to the value that its index gives. Collective.
    #[track_caller]
    pub fn fill_with(&mut self, mut value: impl FnMut([usize; N]) -> T) -> Result<()> {
        let _reserved = self.team.reserve()?;
        let (team, partition) = (self.team.clone(), self.partition.clone());
        let guard = AbortGuard::after(&team, format_args!("fill {}", self.label), Ok(()))?;
        let mut part = self.local_mut()?;
        let (len, starts) = part.frame.rows();
        let runs: Vec<_> = (0..N).map(|axis| partition.0.runs(team.rank(), axis)).collect();
        let restart = |axis: usize| selection::indices(runs[axis].iter().copied());
        let mut outer: Vec<_> = (0..N - 1).map(restart).collect();
        let mut index = [0; N];
        iter::zip(&mut index, &mut outer).for_each(|(at, axis)| *at = axis.next().unwrap_or(0));
        for start in starts {
            for (element, last) in iter::zip(&mut part.storage[start..][..len], restart(N - 1)) {
                index[N - 1] = last;
                *element = value(index);
            }
            for axis in (0..N - 1).rev() {
                if let Some(next) = outer[axis].next() {
                    index[axis] = next;
                    break;
                }
                outer[axis] = restart(axis);
                index[axis] = outer[axis].next().unwrap_or(0);
            }
        }
        drop(part);
        guard.barrier()
    }

    /// Changes every element in place. Collective.
    #[track_caller]
    pub fn apply(&mut self, change: impl FnMut(&mut T)) -> Result<()> {
        self.change("apply a closure to", change)
    }

    /// A new array [like](Array::like) this one, of what `function` gives for each element.
    /// Collective.
    #[track_caller]
    pub fn map<U: Pod + Send + Sync>(
        &self,
        mut function: impl FnMut(T) -> U,
    ) -> Result<Array<U, N>> {
        let _reserved = self.team.reserve()?;
        let mut mapped = self.like()?;
        mapped.zip_with(self, |to, from| *to = function(from))?;
        Ok(mapped)
    }

    /// Changes every element, given the one of `other` at the same index. Collective.
    ///
    /// The arrays have the same team and shape. If their owners differ, `other` is first copied.
    #[track_caller]
    pub fn zip_with<U: Pod + Send + Sync>(
        &mut self,
        other: &Array<U, N>,
        mut change: impl FnMut(&mut T, U),
    ) -> Result<()> {
        let _reserved = self.team.reserve()?;
        let aligned = self.align(format_args!("zip, with {},", type_name::<U>()), other)?;
        let team = self.team.clone();
        let guard = AbortGuard::begin(&team);
        let (mut ours, theirs) = (self.local_mut()?, aligned.as_ref().unwrap_or(other).local()?);
        for (row, start) in theirs.beside(ours.frame) {
            iter::zip(&mut ours.storage[start..], row).for_each(|(to, from)| change(to, *from));
        }
        drop((ours, theirs));
        guard.barrier()
    }

    #[track_caller]
    fn change(&mut self, verb: &str, mut change: impl FnMut(&mut T)) -> Result<()> {
        let _reserved = self.team.reserve()?;
        let team = self.team.clone();
        let guard = AbortGuard::after(&team, format_args!("{verb} {}", self.label), Ok(()))?;
        let mut part = self.local_mut()?;
        let (len, starts) = part.frame.flattened().rows();
        starts.for_each(|start| part.storage[start..][..len].iter_mut().for_each(&mut change));
        drop(part);
        guard.barrier()
    }
}

/// Integer arithmetic wraps.
impl<T: Scalar, const N: usize> Array<T, N> {
    /// Multiplies every element by `alpha`. Collective.
    #[track_caller]
    pub fn scale(&mut self, alpha: T) -> Result<()> {
        self.change("scale", |element| *element = element.combine(Op::Product, alpha))
    }

    /// Adds `alpha` times `x`, as [`Array::zip_with`] would. Collective.
    #[track_caller]
    pub fn axpy(&mut self, alpha: T, x: &Self) -> Result<()> {
        self.zip_with(x, |y, x| *y = y.combine(Op::Sum, x.combine(Op::Product, alpha)))
    }
}
