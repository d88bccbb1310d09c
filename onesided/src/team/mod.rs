//! A fixed group of ranks, and what they do together.
//!
//! From the top: the calls in [`moving`], [`combining`], [`splitting`] and [`shrink`] begin a
//! [`collective`] on a [`Team`]. That uses the barrier in the team's [`channel`] for small data, and
//! [`bulk`] transfers for the rest.

mod agreement;
mod blocks;
mod bulk;
mod call;
mod channel;
mod collective;
mod combining;
mod fold;
mod free_list;
mod handle;
mod members;
mod moving;
mod opening;
mod reduction;
mod shared;
mod shrink;
mod splitting;
mod survivors;

pub use self::handle::Team;
#[cfg(feature = "arrays")]
pub(crate) use self::{agreement::Vote, blocks::cuts};
pub(crate) use self::{
    call::{Call, Tag},
    members::Members,
};
