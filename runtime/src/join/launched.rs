//! Joining a job that farside's own launcher started.

use std::sync::Arc;

use farside_dsm::{Address, Config, Node, settings};

use super::bootstrap::Bootstrap;
use crate::{
    Error, Result, check,
    control::{Launcher, MAX_CARD, Welcome},
    error::refusal,
    process_table::ProcessTable,
};

pub(super) struct Launched {
    launcher: Arc<Launcher>,
    welcome: Welcome,
}

impl Launched {
    pub(super) fn new(launcher: Launcher, welcome: Welcome) -> Self {
        Self { launcher: launcher.into(), welcome }
    }
}

impl Bootstrap for Launched {
    fn configure(&mut self, config: &mut Config) -> Result<(usize, usize)> {
        let Welcome { rank, size, key, crowded, interface, .. } = self.welcome.clone();
        (config.key, config.crowded) = (key, crowded);
        config.interface = interface.unwrap_or(config.interface);
        Ok((rank, size))
    }

    fn exchange_addresses(&mut self, node: &Node) -> Result<Vec<Address>> {
        let is_checked = [u8::from(check::seed_from_env()?.is_some())];
        let cards =
            self.launcher.exchange(&[&is_checked, &node.address().to_bytes()[..]].concat())?;
        let address = |(other, card): (usize, &Vec<u8>)| match card.strip_prefix(&is_checked) {
            Some(address) => Ok(Address::from_bytes(address)?),
            None => Err(refusal(format!(
                "ranks {} and {other} differ in {}; set it for all or none",
                self.welcome.rank,
                settings::CHECK
            ))),
        };
        cards.iter().enumerate().map(address).collect()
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

    fn launcher(&self) -> Option<Arc<Launcher>> {
        Some(self.launcher.clone())
    }
}
