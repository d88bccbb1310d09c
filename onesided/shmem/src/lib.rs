//! OpenSHMEM 1.5 on farside's heap, teams and messages.
//!
//! The standard's functions are C, generated from `api/functions`. Each passes its name and its
//! return address, as a [`call::Call`], to one of the untyped functions here. `c/core.h` declares those.
//!
//! | Modules | Their job |
//! |---|---|
//! | [`call`], [`source`] | Entering a call, its line in the program, and its faults |
//! | [`library`], [`setup`], [`ending`], [`environment`], [`mpi`] | The state, from joining to exit |
//! | [`ranges`], [`variables`], [`memory`] | Which addresses are symmetric |
//! | [`rma`], [`atomics`], [`ordering`] | Accesses, and their completion |
//! | [`waits`], [`locks`], [`doorbells`], [`stall`] | Waiting for another PE's write |
//! | [`teams`], [`collectives`], [`active_set`] | Teams, contexts, and what PEs do together |
//!
//! # Safety
//! Every unsafe function that C calls has the contract of the standard's function. A symmetric
//! address is checked; any other pointer must be null, or valid for as many elements as are given.

mod active_set;
mod atomics;
mod call;
mod collectives;
mod doorbells;
mod ending;
mod environment;
mod library;
mod locks;
mod memory;
mod mpi;
mod ordering;
mod private;
mod ranges;
mod rma;
mod setup;
/// Where the lock-free protocols get their primitives, so that `loom-tests` can give them loom's.
mod shim {
    pub(crate) use std::sync::{Mutex, atomic::*};

    pub(crate) use farside_os::sync::fence_after_update;
}
mod source;
mod stall;
mod teams;
mod variables;
mod waits;
