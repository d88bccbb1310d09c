//! Finds, by trying them, the addresses at which hosts reach each other.
//!
//! A host's list of addresses says little: container bridges have the same ones everywhere, and a
//! firewall may close any network. So each host opens a [`Prober`] on all of its
//! [addresses](Interfaces::addresses), and gives out its [`Card`] by whatever channel started it.
//! Each then makes a [trial](Prober::trial) of the paths to its [`witnesses`], and one party
//! gathers the [`Findings`] to [`choose`] an address for each host. If that fails, as it may when
//! datagrams are lost, another trial adds to the findings.

mod card;
mod choice;
mod key_exchange;
mod prober;

pub use card::{Card, Findings};
pub use choice::{Impasse, choose, witnesses};
pub use key_exchange::{Recipient, seal};
pub use prober::Prober;

pub use crate::interfaces::Interfaces;

/// How many of a host's addresses are tried.
pub const MAX_ADDRESSES: usize = 16;

/// The same for processes of one user that have the same addresses.
pub fn this_host() -> [u8; 16] {
    crate::address::HostId::current("").0
}
