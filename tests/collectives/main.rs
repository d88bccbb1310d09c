//! Collectives that go wrong, and collectives among many ranks.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod arguments;
mod deadlines;
mod forks;
mod losses;
mod mismatches;
mod scale;
mod started;
