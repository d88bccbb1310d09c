//! PVM 3.4's C functions, as a thin layer over [`farside_pvm`].
//!
//! # Safety
//!
//! Every function here has the contract of its manual page: pointers are valid for what it says is
//! read or written through them, and only one thread is in the library at a time. The SAFETY
//! comments call that *the C contract*.

mod buffers;
mod errors;
mod extras;
mod foreign;
mod groups;
mod handlers;
mod hosts;
mod mailbox;
mod messages;
mod options;
mod packing;
mod session;
mod tasks;
