//! Operations that one thread keeps back with plain stores, and that any thread may then make.
//!
//! These files use nothing of this crate but [`crate::shim`], so that `loom-tests` compiles them
//! against loom.

pub(crate) mod updates;
