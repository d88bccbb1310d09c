//! Joining a job that farside's own launcher started.

use std::sync::Arc;

use farside_dsm::{Address, Config, Node, Transport, probing::Interfaces, settings};
use farside_os::net;
use serde::{Deserialize, Serialize};

use super::bootstrap::Bootstrap;
use crate::{
    Error, Result, check,
    control::{Launcher, MAX_CARD, Welcome, codec},
    error::{failure, refusal},
    process_table::{Overseers, ProcessTable},
};

pub(super) struct Launched {
    launcher: Arc<Launcher>,
    welcome: Welcome,
    /// The network namespace, if the rank listens only on its loopback.
    confined_to: Option<u64>,
}

/// What a rank tells the others.
#[derive(Serialize, Deserialize)]
struct Card<'a> {
    is_checked: bool,
    confined_to: Option<u64>,
    address: &'a [u8],
}

impl Launched {
    pub(super) fn new(launcher: Launcher, welcome: Welcome) -> Self {
        Self { launcher: launcher.into(), welcome, confined_to: None }
    }
}

fn in_a_container(what: String) -> Error {
    refusal(format!(
        "{what}, as in a container. Give the containers the host's network, or name an interface \
         that joins them in {}",
        settings::INTERFACE
    ))
}

impl Bootstrap for Launched {
    fn configure(&mut self, config: &mut Config) -> Result<(usize, usize)> {
        let Welcome { rank, size, key, crowded, mut interface, network, .. } = self.welcome.clone();
        (config.key, config.crowded) = (key, crowded);
        // The launcher knows only the addresses of its own namespace.
        if net::namespace_id() != network && size > 1 {
            if settings::INTERFACE.get()?.is_some() {
                interface = Interfaces::from_env()?.addresses()?.first().copied();
            } else if interface.is_some() {
                let what = format!("rank {rank} has a network namespace of its own");
                return Err(in_a_container(what));
            }
        }
        config.interface = interface.unwrap_or(config.interface);
        self.confined_to = config.interface.is_loopback().then(net::namespace_id);
        Ok((rank, size))
    }

    fn exchange_addresses(&mut self, node: &Node) -> Result<Vec<Address>> {
        let (is_checked, confined_to) = (check::seed_from_env()?.is_some(), self.confined_to);
        let own = Card { is_checked, confined_to, address: &node.address().to_bytes() };
        // Between hosts, the launcher has chosen addresses or the transport needs none.
        let is_one_host = self.welcome.interface.is_none();
        let (rank, mut addresses) = (self.welcome.rank, Vec::new());
        for (other, card) in self.launcher.exchange(&codec::to_bytes(&own))?.iter().enumerate() {
            let card: Card<'_> = codec::from_bytes(card)
                .ok_or_else(|| failure("read another rank's address", codec::malformed()))?;
            let address = Address::from_bytes(card.address)?;
            if card.is_checked != is_checked {
                return Err(check::disagreement(rank, other));
            } else if card.confined_to != confined_to
                && is_one_host
                && needs_loopback(node, &address)
            {
                let what = format!("ranks {rank} and {other} are in different network namespaces");
                return Err(in_a_container(what));
            }
            addresses.push(address);
        }
        Ok(addresses)
    }

    /// A failure gets the same name everywhere.
    fn conclude(&mut self, processes: &Arc<ProcessTable>, connected: Result<()>) -> Result<()> {
        use farside_dsm::Error::{PeerLost, Withdrawn};
        let (mut complaint, mut lost) = (Vec::new(), None);
        match &connected {
            Ok(()) => {}
            // That rank has died, or has a complaint of its own.
            Err(Error::Dsm(PeerLost { node, .. } | Withdrawn { node, .. })) => {
                lost = (0..processes.size()).find(|&rank| processes.address(rank).node() == *node);
            }
            Err(error) => complaint = format!("could not join the job: {error}").into_bytes(),
        }
        complaint.truncate(MAX_CARD);
        let complaints = self.launcher.exchange(&complaint)?;
        if let Some(rank) = complaints.iter().position(|complaint| !complaint.is_empty()) {
            processes.blame(rank);
            let reason = String::from_utf8_lossy(&complaints[rank]).into_owned();
            return Err(Error::Refused { rank, reason });
        }
        lost.map_or(connected, |rank| Err(processes.blame_loss(rank)))
    }

    fn overseers(&mut self) -> Result<Overseers> {
        Ok(Overseers { launcher: Some(self.launcher.clone()), ..Overseers::from_env()? })
    }
}

/// Whether no transport but UDP leads from `node` to `other`.
fn needs_loopback(node: &Node, other: &Address) -> bool {
    node.transport_to(other).ok().is_none_or(|transport| transport == Transport::Udp)
}
