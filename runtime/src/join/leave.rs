//! Leaving the job when the process exits.

use std::sync::{Arc, OnceLock};

use farside_dsm::{Deadline, warn};

use super::kvs::gossip;
use crate::{error::refusal, process_table::ProcessTable, within};

static JOINED: OnceLock<Arc<ProcessTable>> = OnceLock::new();
static BEFORE_LEAVING: OnceLock<fn()> = OnceLock::new();

/// Has the process call `hook` at exit, within the time that it has for leaving. There is one hook.
pub fn before_leaving(hook: fn()) {
    BEFORE_LEAVING.get_or_init(|| hook);
}

/// Gives farside's launcher the value that this rank returns. It must have joined that one's job.
pub fn return_value(value: &[u8]) -> crate::Result<()> {
    let launcher = JOINED.get().and_then(|processes| processes.launcher.as_ref());
    launcher.ok_or_else(|| refusal("no launcher waits for a value"))?.return_value(value)
}

pub(super) fn at_exit(processes: Arc<ProcessTable>) {
    JOINED.get_or_init(|| processes);
    // The thread's locals are destroyed by then, and a subscriber that reached for its own would
    // abort the process. So nothing is logged.
    farside_os::process::at_exit(|status| {
        tracing::dispatcher::with_default(&tracing::Dispatch::none(), || leave(status == 0));
    });
}

/// In a forked child, which inherits the handler, each step does nothing.
fn leave(has_succeeded: bool) {
    let Some(processes) = JOINED.get() else { return };
    let leave = || {
        BEFORE_LEAVING.get().inspect(|hook| hook());
        gossip::stop(has_succeeded);
        processes.leave();
    };
    // `exit` may have been called inside `within`.
    Deadline::unlimited(|| {
        if has_succeeded {
            leave();
            processes.probe.iter().for_each(|probe| probe.exit());
            report_undelivered(processes);
        } else {
            // The launcher learns of a failure only from the exit, which no peer may hold up.
            within(processes.node.peer_timeout(), leave);
        }
        processes.probe.iter().for_each(|probe| probe.close(has_succeeded));
    });
}

/// Leaves out the losses that the program has been told of.
fn report_undelivered(processes: &ProcessTable) {
    let (undelivered, own) = (processes.node.undelivered(), processes.rank());
    let lacks_data = |&rank: &usize| undelivered.contains(&processes.address(rank).node());
    let is_news = |&rank: &usize| {
        processes.blamed_loss() != Some(rank)
            && !processes.losses().iter().any(|loss| loss.rank == rank && loss.is_written_off)
    };
    for rank in (0..processes.size()).filter(lacks_data).filter(is_news) {
        warn(format_args!("rank {rank} was lost before it confirmed all that rank {own} sent it"));
    }
}
