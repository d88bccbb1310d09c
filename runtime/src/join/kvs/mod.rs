//! Joining through a key-value store: another launcher's, or one made of the program's allgather.
//!
//! The ranks use the store to find each other, and then let it go. What `farside run` would tell
//! them afterwards, they tell each other: see `gossip`.

mod allgather;
mod directory;
mod environment;
mod exchange;
pub(super) mod gossip;
mod introduction;
mod pmi1;
mod pmix;
mod store;
mod survey;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use farside_dsm::{Address, Config, Node};

pub(super) use self::environment::is_offered;
pub use self::{allgather::Allgather, environment::LAUNCHERS_VARIABLES};
use self::{
    allgather::AllgatherStore,
    exchange::{Decision, KeyValueExchange, garbled},
    gossip::{Gossip, GossipBoard},
    store::Client,
};
use super::bootstrap::Bootstrap;
use crate::{
    Error, Result,
    check::{self, Relay, Unconnected},
    error::argument,
    process_table::{Overseers, ProcessTable},
};

pub(super) struct KvsBootstrap<'a> {
    exchange: KeyValueExchange<'a>,
    board: Option<GossipBoard>,
    relay: Option<Relay>,
}

/// `None` if no other launcher started this process, or if it started no others.
pub(super) fn from_environment() -> Result<Option<KvsBootstrap<'static>>> {
    Ok(environment::connect()?.map(KvsBootstrap::new))
}

pub(super) fn over_allgather<'a>(
    rank: usize,
    size: usize,
    allgather: &'a mut Allgather<'_>,
) -> Result<KvsBootstrap<'a>> {
    let problem = || argument(format!("a process cannot be rank {rank} of {size}"));
    // One with a wrong rank still takes part, to tell the others.
    let client = Client::new(AllgatherStore::new(allgather, size), rank.min(size.max(1) - 1), size);
    let mut bootstrap = KvsBootstrap::new(client.map_err(|_| problem())?);
    if rank < size { Ok(bootstrap) } else { Err(bootstrap.give_up(problem())) }
}

impl<'a> KvsBootstrap<'a> {
    fn new(client: Client<'a>) -> Self {
        Self { exchange: KeyValueExchange::new(client), board: None, relay: None }
    }
}

impl Bootstrap for KvsBootstrap<'_> {
    fn configure(&mut self, config: &mut Config) -> Result<(usize, usize)> {
        let exchange = &mut self.exchange;
        if let Some(leader) = introduction::introduce(exchange, config)? {
            config.interface = survey::choose_interface(exchange, config, leader)?;
        }
        if exchange.size > 1 && check::seed_from_env()?.is_some() {
            self.relay = Some(open_relay(exchange, config)?);
        }
        Ok((exchange.rank, exchange.size))
    }

    fn exchange_addresses(&mut self, node: &Node) -> Result<Vec<Address>> {
        self.board = Some(GossipBoard::export(node, self.exchange.size)?);
        directory::exchange(&mut self.exchange, node)
    }

    fn conclude(&mut self, processes: &Arc<ProcessTable>, connected: Result<()>) -> Result<()> {
        let board = connected.and(self.board.take().ok_or_else(garbled));
        let gossip = board.and_then(|board| Gossip::connect(processes.clone(), board));
        self.exchange.finish(gossip)?.spread()
    }

    fn give_up(&mut self, error: Error) -> Error {
        self.exchange.give_up(error)
    }

    fn overseers(&mut self) -> Result<Overseers> {
        Ok(Overseers { relay: self.relay.take(), ..Overseers::from_env()? })
    }
}

/// Collective.
fn open_relay(exchange: &mut KeyValueExchange<'_>, config: &Config) -> Result<Relay> {
    let relay = Unconnected::open(config.clone(), exchange.rank, exchange.size)?;
    let mut all = Vec::new();
    let first = exchange.round(&relay.address().to_bytes(), |reports| {
        all = reports;
        Ok(Decision::<_> { for_all: all[0].clone(), answers: Vec::new() })
    })?;
    let known = if exchange.rank == 0 { all } else { vec![first] };
    let addresses = known.iter().map(|bytes| Address::from_bytes(bytes));
    relay.connect(&addresses.collect::<Result<Vec<_>, _>>()?)
}
