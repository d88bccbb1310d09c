//! The checker of `farside run --check`.
//!
//! Each rank's [`Probe`] describes what the rank does as events. One [`Analyser`] takes the events
//! of all ranks: in farside's launcher, or else in rank 0.
//!
//! A rank waits until the analyser has an event that lets another rank go on, and only then acts.
//! So the analyser gets events in an order that respects cause and effect.

mod analyser;
mod element;
mod event;
mod foreign;
mod message;
mod probe;
mod relay;
mod request;
mod watchdog;

use farside_dsm::settings;

pub use self::{
    analyser::Analyser,
    element::ElementType,
    event::{Awaited, Indices, Right, SiteId, Step, Verb},
    foreign::{ForeignCall, InForeignCall},
    message::{Ending, Fate, Filter, Header, MessageKind, MessageStep, Purpose},
    probe::{Caller, Probe, Waiting, looked},
    request::{Polled, RequestId, Started},
};
pub(crate) use self::{
    relay::{Relay, Unconnected},
    watchdog::start,
};
pub use crate::report::{Fault, Report, Site};
use crate::{Error, Result, error::refusal};

/// The exit status of a job in which the checker found a fault.
pub const EXIT_STATUS: u8 = 66;

/// The seed, if this process is to be checked.
pub(crate) fn seed_from_env() -> Result<Option<u64>> {
    Ok(match settings::CHECK.get()? {
        Some(true) => Some(settings::CHECK_SEED.get()?.unwrap_or_default()),
        _ => None,
    })
}

/// The error for two ranks of which only one is checked.
pub(crate) fn disagreement(one: usize, other: usize) -> Error {
    refusal(format!(
        "ranks {one} and {other} differ in {}; set it for all or none",
        settings::CHECK
    ))
}
