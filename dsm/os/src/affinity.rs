//! The processors that a thread may run on.
