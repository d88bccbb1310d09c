//! The process's one endpoint, and the sends that it still has when the process exits.

use std::{
    ops::Deref,
    process,
    sync::{Arc, Mutex, OnceLock},
};

use farside_dsm::{Node, warn};
use farside_runtime::{Result, join::before_leaving, process_table::ProcessTable};

use super::channel::{translate, until_deadline};
use crate::{Endpoint, Error, unpoisoned};

static ENDPOINT: OnceLock<Endpoint> = OnceLock::new();

/// The endpoint of the job's node. It is opened on first use, and stays open like the job. Its
/// label is the rank in the job.
pub fn endpoint(processes: &Arc<ProcessTable>) -> Result<&'static Endpoint> {
    static OPENING: Mutex<()> = Mutex::new(());

    let _one_at_a_time = unpoisoned(OPENING.lock());
    if let Some(endpoint) = ENDPOINT.get() {
        return Ok(endpoint);
    }
    let limit = Endpoint::limit_from_env().map_err(translate)?;
    let (node, label) = (JobsNode(processes.clone()), processes.rank() as u64);
    let endpoint = Endpoint::open(node, label).map_err(translate)?;
    endpoint.set_limit(limit);
    Ok(ENDPOINT.get_or_init(|| endpoint))
}

/// Has the exit wait for the sends that have been started. It takes the endpoint's lock, which a
/// signal handler may have interrupted, so this is asked only once a send is left in flight.
pub(super) fn finish_sends_first() {
    /// A forked child has no share in the sends.
    static PROCESS: OnceLock<u32> = OnceLock::new();

    PROCESS.get_or_init(|| {
        before_leaving(|| {
            let endpoint = ENDPOINT.get().filter(|_| PROCESS.get() == Some(&process::id()));
            endpoint.inspect(|_| super::active::send_waiting_calls());
            match endpoint.map(|endpoint| endpoint.finish_sends(until_deadline())) {
                // A receiver that is gone is no news.
                Some(Ok(Some((_, error)))) if !matches!(error, Error::PeerLost { .. }) => {
                    warn(format_args!("a send whose request was dropped has failed: {error}"));
                }
                _ => {}
            }
        });
        process::id()
    });
}

#[derive(Debug)]
struct JobsNode(Arc<ProcessTable>);

impl Deref for JobsNode {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0.node
    }
}
