//! A node's settings.

use std::{
    any::Any,
    net::{IpAddr, Ipv4Addr},
    ops::RangeInclusive,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use crate::{Error, Key, KeyPair, Result, Transport, settings};

/// How a [`Node`](crate::Node) is set up. Start from [`Config::new`] and change the fields.
///
/// ```
/// # use farside_dsm::{Config, Key, Node, Transport};
/// let mut config = Config::new(Key::random()?);
/// config.transport = Transport::Udp;
/// let (owner, importer) = (Node::new(config.clone())?, Node::new(config)?);
///
/// let segment = owner.export(8)?;
/// importer.import(&segment.handle())?.get(0, &mut [0; 8])?;
/// assert!(importer.statistics().received > 0);
/// # Ok::<(), farside_dsm::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Only nodes with the same key reach each other.
    pub key: Key,
    /// For nodes that have no way to share a secret. Each pair of them then derives its own key for
    /// the network, and whoever has a node's [`Address`](crate::Address) can reach it. `key` still
    /// guards access within a host and within an aperture. [`Transport::Fabric`] is not available.
    pub key_pair: Option<KeyPair>,
    /// How to reach peers.
    pub transport: Transport,
    /// Send datagrams in the clear, and let [`Transport::Auto`] use RDMA over Ethernet, which is
    /// never encrypted. All nodes must agree on it.
    pub trusted_network: bool,
    /// The address that UDP binds and peers send to. Loopback by default.
    pub interface: IpAddr,
    /// For a node that may get peers on other hosts later: UDP binds every address of the family of
    /// `interface`, and hears only this host until
    /// [`Node::remove_filter`](crate::Node::remove_filter).
    pub filtered: bool,
    /// The UDP ports to choose from. By default the kernel chooses.
    pub ports: Option<RangeInclusive<u16>>,
    /// The bytes to ask for as each of the UDP socket's buffers. 4 MiB by default. The kernel
    /// grants no more than `net.core.rmem_max` and `wmem_max`.
    pub socket_buffer: usize,
    /// How long a peer on another host may be silent before it is lost. 10 s by default.
    pub peer_timeout: Duration,
    /// Processes outnumber cores, so waiting must not spin.
    pub crowded: bool,
    /// Nodes count as being on one host only if this is the same too. It lets one machine stand
    /// in for several.
    pub host_alias: String,
    /// The SISCI library to load, instead of looking for Dolphin's.
    pub sisci_library: Option<PathBuf>,
    /// The number of the SISCI adapter to use. 0 by default.
    pub sci_adapter: u32,
    /// The libfabric to load, instead of looking for `libfabric.so.1`.
    pub libfabric: Option<PathBuf>,
    /// libfabric's name for the provider to use. By default the best, with RDMA hardware first.
    pub fabric_provider: Option<String>,
    /// libfabric's name for the adapter to use, such as `mlx5_0`. By default the nodes of a host
    /// are dealt out among the best.
    pub fabric_domain: Option<String>,
    /// The region that this node shares with others, if it has one.
    pub aperture: Option<Aperture>,
}

impl Config {
    /// The defaults.
    pub fn new(key: Key) -> Self {
        Self {
            key,
            key_pair: None,
            transport: Transport::Auto,
            trusted_network: false,
            interface: Ipv4Addr::LOCALHOST.into(),
            filtered: false,
            ports: None,
            socket_buffer: 4 << 20,
            peer_timeout: Duration::from_secs(10),
            crowded: false,
            host_alias: String::new(),
            sisci_library: None,
            sci_adapter: 0,
            libfabric: None,
            fabric_provider: None,
            fabric_domain: None,
            aperture: None,
        }
    }

    /// The defaults, changed by the [`settings`] that have the names of these fields.
    pub fn from_env(key: Key) -> Result<Self> {
        let default = Self::new(key);
        Ok(Self {
            transport: settings::TRANSPORT.get()?.unwrap_or(default.transport),
            trusted_network: settings::TRUSTED_NETWORK.get()?.unwrap_or(default.trusted_network),
            peer_timeout: settings::PEER_TIMEOUT.get()?.unwrap_or(default.peer_timeout),
            ports: settings::PORTS.get()?,
            socket_buffer: settings::SOCKET_BUFFER.get()?.unwrap_or(default.socket_buffer),
            host_alias: settings::HOST_ALIAS.get()?.unwrap_or_default(),
            sisci_library: settings::SISCI_LIBRARY.get()?,
            sci_adapter: settings::SCI_ADAPTER.get()?.unwrap_or(default.sci_adapter),
            libfabric: settings::LIBFABRIC.get()?,
            fabric_provider: settings::FABRIC_PROVIDER.get()?,
            fabric_domain: settings::FABRIC_DOMAIN.get()?,
            aperture: Aperture::from_env()?,
            ..default
        })
    }
}

/// The settings of [`Transport::Aperture`].
///
/// Only its file permissions protect the region: whoever can open it can read and change
/// everything that a job keeps there. The last node to be dropped, or to exit, zeroes what the job
/// has used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Aperture {
    /// A DAX device, a PCI device's `resource` file, or an ordinary file.
    pub path: PathBuf,
    /// Take the region even if it holds other data or a live job, whose processes then end.
    pub overwrite: bool,
    /// This node's number, below `size`. No two nodes with one key may use the same.
    pub rank: usize,
    /// The most nodes that will use the region with this key, up to 4096. All must agree on it.
    pub size: usize,
    /// Nodes that meet in the region must have the same name for their job.
    pub job_name: String,
    /// How long they wait for each other. 60 s by default.
    pub join_timeout: Duration,
    /// Set once a [`Meeting`](crate::Meeting) has taken the region.
    pub(crate) tenancy: Option<Arc<dyn Any + Send + Sync>>,
}

impl Aperture {
    /// The settings for the only node of a job.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            overwrite: false,
            rank: 0,
            size: 1,
            job_name: String::new(),
            join_timeout: Duration::from_secs(60),
            tenancy: None,
        }
    }

    /// Reads `FARSIDE_APERTURE`, and if that is set, `FARSIDE_APERTURE_OVERWRITE`, `FARSIDE_RANK`,
    /// `FARSIDE_SIZE`, `FARSIDE_JOB_NAME` and `FARSIDE_JOIN_TIMEOUT` (seconds).
    pub fn from_env() -> Result<Option<Self>> {
        let Some(path) = settings::APERTURE.get()? else { return Ok(None) };
        let mut aperture = Self::new(path);
        aperture.overwrite = settings::APERTURE_OVERWRITE.get()?.unwrap_or_default();
        aperture.job_name = settings::JOB_NAME.get()?.unwrap_or_default();
        aperture.join_timeout = settings::JOIN_TIMEOUT.get()?.unwrap_or(aperture.join_timeout);
        let missing = |name| Error::Setting {
            name,
            value: String::new(),
            expected: "FARSIDE_RANK and FARSIDE_SIZE together",
        };
        (aperture.rank, aperture.size) = match (settings::RANK.get()?, settings::SIZE.get()?) {
            (None, None) => (0, 1),
            (None, _) => return Err(missing(settings::RANK.name)),
            (_, None) => return Err(missing(settings::SIZE.name)),
            (Some(rank), Some(size)) => (rank, size),
        };
        Ok(Some(aperture))
    }
}
