//! Collectives whose data is too large for the team's rounds.
//!
//! The opening round has shown that all ranks make the same call. So each can work out the same
//! schedule of transfers, and no message needs a header.

#[cfg(test)]
mod counts;
mod exchange;
mod flat;
mod hierarchy;
mod schedule;
mod subgroup;

pub(super) use self::{
    exchange::zeroed,
    flat::{FEW_RANKS, relayed_block},
    schedule::Schedule,
};
