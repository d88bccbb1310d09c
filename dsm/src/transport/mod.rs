//! The transports, and the one list that opens them. Each is a [`Driver`].

pub(crate) mod aperture;
pub(crate) mod driver;
pub(crate) mod fabric;
mod interconnect;
pub(crate) mod rma;
mod sci;
mod shm;
mod udp;

use std::sync::Arc;

use farside_os::poll::Event;

use self::driver::Driver;
use crate::{Config, NodeId, Result, Transport};

/// The most networks of one node: one, and another to fall back on.
const MAX_NETWORKS: usize = 2;
/// Those and shared memory.
pub(crate) const MAX_DRIVERS: usize = MAX_NETWORKS + 1;

/// The drivers that a node's settings and its machine give it: its networks, the most preferred
/// first, and then shared memory, which few links use. A driver may use `waker` to wake the service
/// thread.
pub(crate) fn open(
    config: &Config,
    node: NodeId,
    waker: &Arc<Event>,
) -> Result<Vec<Arc<dyn Driver>>> {
    let key = &config.key;
    let sci = || interconnect::open(sci::Sci::open(config, waker)?, node, key);
    let aperture =
        || aperture::open(config)?.map(|it| interconnect::open(it, node, key)).transpose();
    let fabric = || fabric::open(config);
    let udp = || udp::open(config);
    let networks: [_; MAX_NETWORKS] = match config.transport {
        Transport::Shm => [None, None],
        Transport::Udp => [None, Some(udp()?)],
        // UDP only to fall back on.
        Transport::Sci => [Some(sci()?), optional(udp())],
        Transport::Aperture => [aperture()?, None],
        Transport::Fabric => [Some(fabric()?), None],
        Transport::Auto => [
            aperture()?
                .or_else(|| optional(sci()))
                .or_else(|| optional(fabric::is_worthwhile(config).then(fabric)?)),
            // A container may have no network at all, and one host needs none.
            if config.interface.is_loopback() { optional(udp()) } else { Some(udp()?) },
        ],
    };
    let shares_memory = !matches!(config.transport, Transport::Udp | Transport::Fabric)
        && networks.iter().flatten().all(|driver| driver.is_coherent());
    let shm = shares_memory.then(|| shm::open(config)).transpose()?;
    Ok(networks.into_iter().flatten().chain(shm).collect())
}

/// The transport by which a node reaches its own segments.
pub(crate) fn to_self(drivers: &[Arc<dyn Driver>]) -> Transport {
    drivers.iter().find(|driver| !driver.is_coherent()).map_or(Transport::Shm, |it| it.transport())
}

fn optional<T>(opened: Result<T>) -> Option<T> {
    opened.inspect_err(|error| tracing::debug!(%error, "passing over a transport")).ok()
}
