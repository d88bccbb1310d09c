//! What the survivors of a loss publish, and how they agree by it. [`shrink`](super::shrink) drives it.

pub(super) mod board;
pub(super) mod consensus;
pub(super) mod deadlock;
