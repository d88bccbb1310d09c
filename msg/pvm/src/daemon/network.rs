//! A daemon's node on the network that tasks use, and the detection of lost daemons.
//!
//! The node carries only heartbeats, which show a host whose tasks are cut
//! off although its remote shell is not.

use std::{
    net::{IpAddr, Ipv4Addr},
    slice,
    sync::Arc,
    time::Duration,
};

use farside_dsm::{
    Address, Config, Deadline, Key, Node, Peer, Transport,
    probing::{Interfaces, Prober},
};

use farside_os::socket;
pub(super) use farside_os::socket::for_socket;

use super::protocol::{AddressPair, NetworkInfo};
use crate::{Error, Result};

/// Heartbeats in one time-out. A loss is noticed a beat before that is over.
const BEATS: u32 = 10;

#[derive(Debug)]
pub(super) struct Network {
    node: Node,
    prober: Arc<Prober>,
    has_ipv6: bool,
    timeout: Duration,
    pub(super) interfaces: Interfaces,
}

impl Network {
    pub(super) fn open(
        key: Key,
        timeout: Duration,
        ports: Option<std::ops::RangeInclusive<u16>>,
        interfaces: Interfaces,
    ) -> Result<Self> {
        let prober = Prober::open(&key, &interfaces.addresses()?, ports.clone())?.into();
        let (mut config, has_ipv6) = (Config::new(key), socket::is_dual_stack());
        (config.transport, config.ports, config.crowded) = (Transport::Udp, ports, true);
        configure_node(&mut config, has_ipv6, beat_period(timeout) * (BEATS - 2));
        let node = Node::new(config)?;
        node.remove_filter();
        Ok(Self { node, prober, has_ipv6, timeout, interfaces })
    }

    pub(super) fn info(&self) -> NetworkInfo {
        let (node, card) = (self.node.address().to_bytes(), self.prober.card().clone());
        NetworkInfo { node: node.into(), card, has_ipv6: self.has_ipv6 }
    }

    /// Work that tries another daemon's addresses. It favours the network of `usual`, an address
    /// of this host, so that all hosts meet on one if they can.
    pub(super) fn search(
        &self,
        other: &NetworkInfo,
        usual: Option<IpAddr>,
    ) -> impl FnOnce() -> Result<AddressPair> + Send + use<> {
        let (prober, card) = (self.prober.clone(), other.card.clone());
        let patience = time_to_join(self.timeout) / 2;
        move || {
            let own = prober.card();
            let paths = prober.trial(slice::from_ref(&card), patience).paths(0, own, &card);
            let best = paths.iter().find(|(first, _)| Some(*first) == usual).or(paths.first());
            best.map(|&(first, secondary)| AddressPair { first, secondary }).ok_or_else(|| Error::CantStart {
                reason: format!(
                    "no UDP passes between this host ({own}) and that ({card}); open a range of \
                     ports and give it in FARSIDE_PORTS, or choose a network in FARSIDE_INTERFACE"
                ),
            })
        }
    }

    pub(super) fn watch(&self, other: &NetworkInfo, at: IpAddr) -> Result<Peer> {
        let address = Address::from_bytes(&other.node)?.via(for_socket(at, self.has_ipv6));
        Ok(self.node.peer(&address)?)
    }
}

impl Drop for Network {
    /// There is nothing to deliver, so a daemon that is stopped must not hold this one up.
    fn drop(&mut self) {
        Deadline::within(Duration::from_millis(200), || self.node.leave(0));
    }
}

/// How long the other end of a remote shell has been silent. It counts this daemon's own beats, so
/// the time for which this one was stopped is not held against the other.
#[derive(Debug, Default)]
pub(super) struct Heartbeat {
    missed: u32,
}

impl Heartbeat {
    pub(super) fn reset(&mut self) {
        self.missed = 0;
    }

    /// To be called once a beat.
    pub(super) fn has_stopped(&mut self) -> bool {
        self.missed += 1;
        self.missed >= BEATS - 1
    }

    /// Like [`Heartbeat::has_stopped`], for a daemon whose node is watched too.
    pub(super) fn fault(&mut self, node: &Peer) -> Option<&'static str> {
        let silent = self.has_stopped().then_some("its connection fell silent");
        silent.or(node.is_gone().then_some("its datagrams stopped"))
    }
}

pub(super) fn beat_period(timeout: Duration) -> Duration {
    timeout.clamp(Duration::from_millis(100), Duration::from_secs(1_000_000)) / BEATS
}

/// A short time-out does not make logging in any faster.
pub(super) fn time_to_join(timeout: Duration) -> Duration {
    timeout.max(Duration::from_secs(10))
}

/// Sets up a node whose peers may be on hosts that are added later.
pub(crate) fn configure_node(config: &mut Config, has_ipv6: bool, timeout: Duration) {
    config.interface = for_socket(Ipv4Addr::LOCALHOST.into(), has_ipv6);
    (config.filtered, config.peer_timeout) = (true, timeout);
    // A task cannot tell which networks its messages will cross.
    config.trusted_network = false;
}
