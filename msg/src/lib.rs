#![doc = include_str!("../README.md")]

mod contacts;
mod drive;
mod endpoint;
mod envelope;
mod error;
mod hosts;
mod inbox;
mod limits;
mod matching;
pub mod messages;
mod outbox;
mod payload;
mod progress;
mod receiving;
mod reports;
mod request;
mod rings;
mod sending;
mod shared;
mod table;
mod target;
mod task;
mod wait;
mod wireup;

pub use endpoint::{Endpoint, Start};
pub use envelope::{Contact, Context, Envelope, Message, Outgoing, Pattern, Port};
pub use error::{Error, Result};
use farside_os::sync::{self as shim, unpoisoned};
pub use matching::{MessageQueue, Selector, Ticket, cost};
pub use payload::Payload;
pub use reports::{Report, Reported};
pub use request::Request;
pub use table::Completion;
pub use target::{Choice, Destination, Handler, Target};
pub use wait::Wait;
