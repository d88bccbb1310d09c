//! The libfabric provider `farside`. `docs/mpi.md` is its manual.
//!
//! | module | its job |
//! |---|---|
//! | [`calls`] | the C functions: they read libfabric's arguments, and call the rest |
//! | [`domain`], [`waiting`] | progress on a domain's endpoints, and how a caller waits |
//! | [`endpoint`], [`attendant`] | one [`farside_msg::Endpoint`], and its thread |
//! | [`worker`] | turns operations into requests, and their reports into completions |
//! | [`server`], [`protocol`] | the target's side of RMA and atomics, which travel as messages |
//! | [`queue`], [`counter`], [`vector`], [`region`] | libfabric's other objects |
//! | [`node`], [`name`] | the process's node, and where peers find an endpoint |
//!
//! Locks are taken in this order: a domain's list of endpoints, one worker's, its core endpoint's,
//! and then any one of the rest.

mod arithmetic;
mod attendant;
mod buffer;
mod calls;
mod completions;
mod counter;
mod domain;
mod endpoint;
mod error;
mod limits;
mod name;
mod node;
mod protocol;
mod queue;
mod region;
mod server;
mod vector;
mod waiting;
mod worker;

use farside_dsm::libfabric as abi;
