//! The checker of `farside run --check`.
//!
//! Each rank's [`Probe`] describes what the rank does as events. One [`Analyser`] takes the events
//! of all ranks: in the launcher, or in the process itself for a job of one.
//!
//! A rank waits until the analyser has an event that lets another rank go on, and only then acts.
//! So the analyser gets events in an order that respects cause and effect.

mod analyser;
mod element;
mod event;
mod foreign;
mod message;
mod probe;
mod request;
mod watchdog;

use farside_dsm::settings;

pub(crate) use self::watchdog::start;
pub use self::{
    analyser::Analyser,
    element::ElementType,
    event::{Awaited, Right, SiteId, Step, Verb},
    foreign::{ForeignCall, InForeignCall},
    message::{Ending, Fate, Filter, Header, MessageKind, MessageStep, Purpose},
    probe::{Caller, Probe, Waiting, looked},
    request::{Polled, RequestId, Started},
};
use crate::Result;
pub use crate::report::{Fault, Report, Site};

/// The exit status of a job in which the checker found a fault.
pub const EXIT_STATUS: u8 = 66;

/// The seed, if this process is to be checked.
pub(crate) fn seed_from_env() -> Result<Option<u64>> {
    Ok(match settings::CHECK.get()? {
        Some(true) => Some(settings::CHECK_SEED.get()?.unwrap_or_default()),
        _ => None,
    })
}
