//! Control messages: how they are encoded, the connections that carry them, and those between a
//! launcher and its ranks.
//!
//! A rank's channel is one inherited Unix stream socket, whose end in the rank is [`Launcher`]. The
//! greeting, which carries the job's key, is in the socket before the rank starts. So joining costs
//! no round trip, and the key is never in arguments or the environment.

pub mod codec;
mod connection;
mod launcher;
mod message;

pub use connection::Connection;
pub use launcher::{Launcher, claim};
pub use message::{MAX_BATCH, MAX_CARD, MAX_RANKS, ToLauncher, ToRank, VERSION, Welcome};
