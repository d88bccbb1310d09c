//! A fixed group of ranks, and what they do together.
//!
//! From the top: the calls in [`moving`], [`combining`] and [`starting`] make a [`plan`], which an
//! [`execution`] carries out by the [`method`] for its size. Small data rides on the [`opening`]
//! round: one of the barrier in the team's [`channel`], which a blocking [`collective`] holds, or else
//! a [`message_round`]. Among a few ranks it goes [`direct`], and further rounds can carry more. The
//! rest goes by [`bulk`] schedules. All messages belong to a [`transfer`] in the team's [`context`], and
//! the [`alarm`] ends their waits.

mod agreement;
mod alarm;
mod blocks;
mod bulk;
mod call;
mod channel;
mod collective;
mod combining;
mod context;
mod direct;
mod execution;
mod fold;
mod free_list;
mod handle;
mod located;
mod members;
mod message_round;
mod method;
mod moving;
mod opening;
mod plan;
mod reduction;
mod shared;
mod shrink;
mod splitting;
mod starting;
mod survivors;
mod transfer;
mod waits;

pub(crate) use self::waits::noted;
#[cfg(feature = "arrays")]
pub(crate) use self::{agreement::Vote, blocks::cuts};
pub(crate) use self::{
    call::{Call, Tag},
    collective::Collective,
    members::Members,
};
pub use self::{handle::Team, located::Located};
