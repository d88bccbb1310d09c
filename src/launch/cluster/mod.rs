//! Jobs on several hosts.
//!
//! The launcher starts one agent on each host through a remote shell, whose standard input and
//! output become the link between them. The agent starts that host's ranks and relays their
//! channels, output and statuses, so every decision is still the launcher's. Nothing of the job is
//! on the remote command line, and no port is opened but the ranks' own and those of a `tunnel`.

mod agent;
mod allocation;
mod config;
mod environment;
mod hosts;
mod input;
mod link;
mod message;
mod pipes;
mod startup;
mod tunnel;

pub use farside_runtime::hosts::{Hostfile, HostfileError};

pub use self::{
    agent::serve,
    allocation::Allocation,
    config::Cluster,
    tunnel::{open_tunnel, serve_through_tunnel},
};
