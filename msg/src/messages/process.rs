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

/// With its job. A process that failed to join one may go on to join another.
static ENDPOINT: Mutex<Option<(Arc<ProcessTable>, &Endpoint)>> = Mutex::new(None);

/// The endpoint of the job's node, with the limit on unreceived messages that the environment sets.
pub fn endpoint(processes: &Arc<ProcessTable>) -> Result<&'static Endpoint> {
    let (limit, endpoint) = (Endpoint::limit_from_env(), open_endpoint(processes)?);
    endpoint.set_limit(limit.map_err(translate)?);
    Ok(endpoint)
}

/// Like [`endpoint`], for messages that do not depend on the limit. It is opened on first use, and
/// stays open like the job. Its label is the rank in the job.
pub fn open_endpoint(processes: &Arc<ProcessTable>) -> Result<&'static Endpoint> {
    let mut opened = unpoisoned(ENDPOINT.lock());
    if let Some((_, endpoint)) = opened.as_ref().filter(|(job, _)| Arc::ptr_eq(job, processes)) {
        return Ok(endpoint);
    }
    let (node, label) = (JobsNode(processes.clone()), processes.rank() as u64);
    let endpoint = Box::leak(Box::new(Endpoint::open(node, label).map_err(translate)?));
    Ok(opened.insert((processes.clone(), endpoint)).1)
}

/// Has the exit wait for the sends that have been started. It takes the endpoint's lock, which a
/// signal handler may have interrupted, so this is asked only once a send is left in flight.
pub(super) fn finish_sends_first() {
    /// With its process, as a forked child has no share in the sends.
    static SENDER: OnceLock<Option<(u32, &Endpoint)>> = OnceLock::new();

    SENDER.get_or_init(|| {
        before_leaving(|| {
            let sender = SENDER.get().copied().flatten().filter(|&(id, _)| id == process::id());
            let Some((_, endpoint)) = sender else { return };
            super::active::send_waiting_calls();
            // Only an exit that fails has a deadline.
            let _ = endpoint.finish_sends(until_deadline());
            let mut failures = std::iter::from_fn(|| endpoint.take_failure(|_, _| true));
            // A receiver that is gone is no news.
            if let Some((_, error)) = failures.find(|it| !matches!(it.1, Error::PeerLost { .. })) {
                warn(format_args!("a send whose request was dropped has failed: {error}"));
            }
        });
        unpoisoned(ENDPOINT.lock()).as_ref().map(|&(_, endpoint)| (process::id(), endpoint))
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
