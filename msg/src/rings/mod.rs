//! The rings that carry messages between two endpoints, and how they lie in segments.

pub(crate) mod control;
mod costs;
pub(crate) mod delivery;
pub(crate) mod fastbox;
pub(crate) mod format;
mod offer;
pub(crate) mod receive;
pub(crate) mod send;
pub(crate) mod shape;
