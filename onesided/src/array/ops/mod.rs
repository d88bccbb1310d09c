//! Collective operations on arrays and their patches.
//!
//! Each begins with a round that compares the ranks' calls, and ends with one that publishes the
//! result. Operands are only read by their owners, who push what others need, so they can be shared.

mod elementwise;
mod float;
mod moving;
mod patch;
mod patchwise;
mod product;
mod reducing;
mod sorting;
mod symmetry;
mod tiles;

use std::{fmt, ptr};

use bytemuck::Pod;
use farside_runtime::{Result, error::argument};

pub use self::{
    float::Float,
    patch::{Patch, PatchMut},
};
use super::{Array, call::AbortGuard};

impl<T: Pod + Send + Sync, const N: usize> Array<T, N> {
    /// Checks that an operand is on this array's team, and has the shape that is `needed`.
    fn check_operand<U>(&self, operand: &Array<U, N>, needed: [usize; N]) -> Result<()> {
        let (ours, theirs) = (self.label, operand.label);
        if !ptr::eq(self.team.members(), operand.team.members()) {
            return Err(argument(format!("{ours} and {theirs} span different teams; use one")));
        }
        if theirs.shape != needed {
            return Err(argument(format!(
                "{theirs} does not suit {ours}; it needs shape {needed:?}"
            )));
        }
        Ok(())
    }

    /// Opens a call that pairs this array's elements with those of `other`. If their owners differ,
    /// it returns a copy of `other` that has this array's.
    #[track_caller]
    fn align<U: Pod + Send + Sync>(
        &self,
        verb: fmt::Arguments<'_>,
        other: &Array<U, N>,
    ) -> Result<Option<Array<U, N>>> {
        let call = format_args!("{verb} {} and {}", self.label, other.label);
        AbortGuard::after(&self.team, call, self.check_operand(other, self.shape()))?.end();
        if self.partition.0.has_same_owners(&other.partition.0) {
            return Ok(None);
        }
        other.copy_into(self.partition.0.bare()).map(Some)
    }
}
