//! The process's node. It starts with the first endpoint, and leaves when the process exits.

use std::{
    env, mem, process,
    sync::{Arc, LazyLock},
};

use farside_dsm::{Aperture, Config, Deadline, Key, KeyPair, Meeting, Node, Transport, settings};
use farside_msg::Port;
use farside_os::foreign::{Close, close_at_exit};
use parking_lot::Mutex;

use crate::{
    abi::{FI_EINVAL, FI_ENOSPC},
    error::{Result, explained},
    limits,
};

/// No secret. Without a secret of the job's, a host admits any process of the same user.
const HOST_KEY: [u8; 32] = *b"the libfabric provider `farside`";

/// The variables in which MPICH's, Open MPI's and Slurm's launchers give a rank and the job's size.
const PLACES: [[&str; 2]; 3] = [
    ["PMI_RANK", "PMI_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
];

static SLOT: LazyLock<Arc<Slot>> = LazyLock::new(Arc::default);

#[derive(Default)]
struct Slot(Mutex<Option<Started>>);

struct Started {
    node: Arc<Node>,
    process: u32,
    endpoints: usize,
}

impl Close for Slot {
    fn close(&self) {
        if let Some(Started { node, .. }) = &*self.0.lock() {
            Deadline::within(node.peer_timeout(), || node.leave(0));
        }
    }
}

/// The node, and a port that it has never used.
pub(crate) fn next_port() -> Result<(Arc<Node>, Port)> {
    let mut slot = SLOT.0.lock();
    // A forked child needs a node of its own.
    mem::forget(slot.take_if(|it| it.process != process::id()));
    let started = match &mut *slot {
        Some(started) => started,
        empty => {
            // First, so that the node leaves before its transports close.
            close_at_exit(Arc::downgrade(&*SLOT) as _);
            let node = Arc::new(Node::new(config()?)?);
            empty.insert(Started { node, process: process::id(), endpoints: 0 })
        }
    };
    let Ok(port) = started.endpoints.try_into() else {
        let most = limits::ENDPOINTS;
        return Err(explained(FI_ENOSPC, &format_args!("a process can open {most} endpoints")));
    };
    started.endpoints += 1;
    Ok((started.node.clone(), Port(port)))
}

fn config() -> Result<Config> {
    let mut config = Config::from_env(Key::from_bytes(HOST_KEY))?;
    config.key_pair = Some(KeyPair::random()?);
    if config.transport != Transport::Shm {
        config.interface = settings::INTERFACE.get()?.unwrap_or_default().likeliest()?;
    }
    if matches!(config.transport, Transport::Auto | Transport::Aperture)
        && let Some(aperture) = &mut config.aperture
    {
        find_place(aperture)?;
        // Rank 0's tells this job from an earlier one of the same name.
        config.key = Key::random()?;
        Meeting::join(&mut config)?;
    }
    Ok(config)
}

fn find_place(aperture: &mut Aperture) -> Result {
    if aperture.job_name.is_empty() {
        let advice = "ranks find each other in an aperture by name; set FARSIDE_JOB_NAME";
        return Err(explained(FI_EINVAL, &advice));
    }
    let number = |name| env::var(name).ok()?.trim().parse().ok();
    if settings::RANK.get()?.is_none()
        && let Some(place) = PLACES.iter().find_map(|[rank, size]| number(rank).zip(number(size)))
    {
        (aperture.rank, aperture.size) = place;
    }
    Ok(())
}
