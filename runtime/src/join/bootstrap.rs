//! What a way of starting ranks must offer.

use std::sync::Arc;

use farside_dsm::{Address, Config, Node, settings};

use crate::{Error, Result, check, control::Launcher, error::refusal, process_table::ProcessTable};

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

    /// farside's own launcher, which stays with the job and reports its failures.
    fn launcher(&self) -> Option<Arc<Launcher>> {
        None
    }
}

/// For a job of several that farside's own launcher did not start.
pub(super) fn refuse_checker() -> Result<()> {
    if check::seed_from_env()?.is_some() {
        let name = settings::CHECK;
        let problem = format!("the checker runs in a launcher; unset {name}, or use `farside run`");
        return Err(refusal(problem));
    }
    Ok(())
}
