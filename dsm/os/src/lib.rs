//! The platform layer: all of farside that differs between operating systems and processors.
//!
//! No other crate makes a system call that `std` does not offer. Nothing here knows of nodes,
//! ranks or jobs.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("farside needs Linux on a 64-bit little-endian processor");

pub mod affinity;
pub mod bulk_copy;
pub mod channel;
pub mod cpu;
pub mod daemon;
pub mod error;
pub mod fd;
pub mod file;
pub mod foreign;
pub mod fork;
pub mod library;
pub mod lifeline;
pub mod local;
pub mod memory;
pub mod net;
pub mod opaque;
pub mod poll;
pub mod process;
pub mod signal;
pub mod socket;
pub mod sync;
pub mod system;
pub mod thread;
pub mod time;
pub mod udp;
