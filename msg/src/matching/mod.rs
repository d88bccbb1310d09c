//! Matching messages with receives, in MPI's order, at a cost that does not grow with the queues.
//!
//! A receive names a sender or none, and ignores some bits of the tag. That is its *wildcards*.
//! Programs use only a few kinds of wildcards, so each queue has a hash table for each kind that is
//! in use, and a match is one look-up in each.

mod lists;
mod matcher;
mod posted;
mod queue;
mod unexpected;

pub use self::queue::{MessageQueue, Selector, Ticket, cost};
pub(crate) use self::{
    matcher::{Begun, Incoming, Matcher},
    posted::Receive,
};
