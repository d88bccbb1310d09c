//! Jobs on several hosts.
//!
//! The launcher starts one agent on each host through a remote shell, whose standard input and
//! output become the link between them. The agent starts that host's ranks and relays their
//! channels, output and statuses, so every decision is still the launcher's. Nothing of the job is
//! on the remote command line, and no port is opened but the ranks' own.

mod agent;
mod config;
mod hosts;
mod input;
mod link;
mod message;
mod pipes;
mod startup;

pub use farside_runtime::hosts::{Hostfile, HostfileError};

pub use self::{agent::serve, config::Cluster};
