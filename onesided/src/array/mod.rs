//! Arrays that span a team, and are reached by global indices.
//!
//! Start at [`Array`]. A [`Distribution`] says how one is to be spread, and its [`Partition`] who
//! owns what. A rank reaches any element through an [`Access`] or an [`OpenArray`], and its own
//! through a [`Part`]. A [`Patch`] is a block of an array as an operand.

mod access;
mod axis;
pub(crate) mod call;
mod distributed;
mod distribution;
mod geometry;
mod ghosts;
pub mod npy;
mod ops;
mod part;
mod partition;
mod scratch;
mod selection;

pub use ndarray;

pub use self::{
    access::{Access, Fetch, Iter, OpenArray, Plan, ReadAccess, Request},
    distributed::Array,
    distribution::{Distribution, Split},
    ops::{Float, Patch, PatchMut},
    part::{Dim, Part, PartMut, Shape},
    partition::Partition,
};
