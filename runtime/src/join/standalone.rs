//! Joining with no launcher: a job of one, or one whose ranks meet in an aperture.

use std::sync::Arc;

use farside_dsm::{Address, Config, Meeting, Node, Transport, settings};

use super::bootstrap::Bootstrap;
use crate::{
    Result, check,
    error::refusal,
    process_table::{Overseers, ProcessTable},
};

#[derive(Default)]
pub(super) struct Standalone {
    meeting: Option<Meeting>,
}

impl Bootstrap for Standalone {
    fn configure(&mut self, config: &mut Config) -> Result<(usize, usize)> {
        let (rank, size) = config.aperture.as_ref().map_or((0, 1), |it| (it.rank, it.size));
        if size != 1 {
            if check::seed_from_env()?.is_some() {
                let name = settings::CHECK;
                return Err(refusal(format!(
                    "the checker needs a launcher; unset {name}, or use `farside run`"
                )));
            }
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

/// A job of one that a rank has started. It leaves that rank's region, ports and files alone.
pub(super) struct Subprocess;

impl Bootstrap for Subprocess {
    fn configure(&mut self, config: &mut Config) -> Result<(usize, usize)> {
        (config.transport, config.aperture, config.ports) = (Transport::Shm, None, None);
        Ok((0, 1))
    }

    fn exchange_addresses(&mut self, node: &Node) -> Result<Vec<Address>> {
        Ok(vec![node.address().clone()])
    }

    fn conclude(&mut self, _: &Arc<ProcessTable>, connected: Result<()>) -> Result<()> {
        connected
    }

    fn overseers(&mut self) -> Result<Overseers> {
        Ok(Overseers::default())
    }
}
