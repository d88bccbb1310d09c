//! What a way of starting ranks must offer.

use std::sync::Arc;

use farside_dsm::{Address, Config, Node};

use crate::{
    Error, Result,
    process_table::{Overseers, ProcessTable},
};

/// How the ranks of a job find each other. Each step is collective, and they come in this order.
pub(super) trait Bootstrap {
    /// Gives `config` the job's key and this host's address. Returns this rank and the job's size.
    fn configure(&mut self, config: &mut Config) -> Result<(usize, usize)>;

    /// Returns every rank's address.
    fn exchange_addresses(&mut self, node: &Node) -> Result<Vec<Address>>;

    /// Waits until every rank has tried to reach its neighbours, so that none leaves while another
    /// is still connecting to it. Fails if `connected` has.
    fn conclude(&mut self, processes: &Arc<ProcessTable>, connected: Result<()>) -> Result<()>;

    /// Tells the others that this rank will take no further step, if its exit would not. Returns
    /// the error for the program.
    fn give_up(&mut self, error: Error) -> Error {
        error
    }

    /// Who hears of what this rank does. It is asked once, after the addresses are exchanged.
    fn overseers(&mut self) -> Result<Overseers> {
        Overseers::from_env()
    }
}
