//! Joining with no launcher: a job of one, or one whose ranks meet in an aperture.

use std::sync::Arc;

use farside_dsm::{Address, Config, Meeting, Node};

use super::bootstrap::{Bootstrap, refuse_checker};
use crate::{Result, process_table::ProcessTable};

#[derive(Default)]
pub(super) struct Standalone {
    meeting: Option<Meeting>,
}

impl Bootstrap for Standalone {
    fn configure(&mut self, config: &mut Config) -> Result<(usize, usize)> {
        let (rank, size) = config.aperture.as_ref().map_or((0, 1), |it| (it.rank, it.size));
        if size != 1 {
            refuse_checker()?;
            self.meeting = Meeting::join(config)?;
        }
        Ok((rank, size))
    }

    fn exchange_addresses(&mut self, node: &Node) -> Result<Vec<Address>> {
        let Some(meeting) = self.meeting.take() else { return Ok(vec![node.address().clone()]) };
        let cards = meeting.exchange(&node.address().to_bytes())?;
        cards.iter().map(|card| Ok(Address::from_bytes(card)?)).collect()
    }

    fn conclude(&mut self, _: &Arc<ProcessTable>, connected: Result<()>) -> Result<()> {
        connected
    }
}
