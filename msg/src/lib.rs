#![doc = include_str!("../README.md")]

mod contacts;
mod control;
mod delivery;
mod endpoint;
mod envelope;
mod error;
mod fastbox;
mod hosts;
mod inbox;
mod limits;
pub mod messages;
mod progress;
mod queue;
mod receive_ring;
mod ring;
mod send_ring;
mod shape;
mod shared;
mod stores;
mod unexpected;
mod wireup;

use farside_os::sync as shim;

pub use endpoint::Endpoint;
pub use envelope::{Choice, Contact, Destination, Envelope, Wait};
pub use error::{Error, Result};
use farside_os::sync::unpoisoned;
pub use queue::{MessageQueue, cost};
pub use unexpected::Message;
