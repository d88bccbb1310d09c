//! Everything that a transport does not do natively, as requests that a segment's owner applies.
//!
//! Each module uses only those below it:
//!
//! | module | its job |
//! |---|---|
//! | [`import`] | chooses the path of each operation on a segment |
//! | [`mapped`], [`queued`] | native puts and gets, kept in order with requests |
//! | [`requester`] | turns operations into frames, and waits for answers |
//! | [`progress`], [`wait`] | the [`Engine`]: which thread runs the worker, and how threads wait |
//! | [`worker`], [`serve`] | receive datagrams, and apply their frames |
//! | [`links`] | the table of links, and the choice of an interface for each |
//! | [`interfaces`], [`link`] | send what a link has ready |
//! | [`frame`], [`stream`] | the requests' format, and reliable, private delivery |
//! | [`keyring`] | a key for each peer, where the job has none |

mod calls;
mod frame;
#[cfg(any(test, feature = "fuzzing"))]
mod fuzzing;
mod import;
mod interfaces;
mod keyring;
mod leave;
mod link;
mod links;
mod mapped;
mod progress;
mod put_log;
mod queued;
mod requester;
mod revoke;
#[cfg(test)]
mod scale;
mod serve;
mod statistics;
mod streak;
mod stream;
mod tick;
mod wait;
mod worker;

pub(crate) use calls::Outcome;
#[cfg(feature = "fuzzing")]
pub use fuzzing::fuzz_datagrams;
pub(crate) use import::{Import, Operation};
pub(crate) use progress::{Engine, Sleep, Urgency};
pub use statistics::Statistics;
pub use wait::with_naps_of;
