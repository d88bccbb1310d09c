//! The daemon: one thread that spawns and watches tasks, and keeps groups and the mailbox.
//!
//! Each host has a [`local`] daemon, which holds processes and connections. The [`primary`] daemon,
//! on the first host, also has the [`machine`], which knows and decides everything. Any other
//! host's daemon is [`secondary`].

mod event_loop;
mod local;
mod machine;
mod network;
mod primary;
pub(super) mod protocol;
mod secondary;
mod settings;
mod start;
mod variables;

pub(super) use self::{network::configure_node, start::connect};
pub use self::{primary::Daemon, settings::Settings};
