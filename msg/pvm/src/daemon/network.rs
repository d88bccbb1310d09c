//! A daemon's presence on the network that tasks use, and the verdict that another daemon is gone.
//!
//! Its node carries nothing. It is there for the heartbeats, which show a host whose tasks are cut
//! off although its remote shell is not.

use std::{
    net::{IpAddr, Ipv6Addr, UdpSocket},
    slice,
    sync::Arc,
    time::Duration,
};

use farside_dsm::{
    Address, Config, Deadline, Key, Node, Peer, Transport,
    probing::{Card, Interfaces, Prober},
};

use super::dialogue::{Ends, Presence};
use crate::{Error, Result, task::roam};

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
        let (mut config, has_ipv6) = (Config::new(key), has_ipv6());
        (config.transport, config.ports, config.crowded) = (Transport::Udp, ports, true);
        roam(&mut config, has_ipv6, beat_period(timeout) * (BEATS - 2));
        let node = Node::new(config)?;
        node.remove_filter();
        Ok(Self { node, prober, has_ipv6, timeout, interfaces })
    }

    pub(super) fn presence(&self) -> Presence {
        let (node, card) = (self.node.address().to_bytes(), self.prober.card().to_bytes());
        Presence { node, card, has_ipv6: self.has_ipv6 }
    }

    /// A job that tries another daemon's addresses. It favours the network of `usual`, an address
    /// of this host, so that all hosts meet on one if they can.
    pub(super) fn search(
        &self,
        other: &Presence,
        usual: Option<IpAddr>,
    ) -> impl FnOnce() -> Result<Ends> + Send + use<> {
        let (prober, card) = (self.prober.clone(), Card::from_bytes(&other.card));
        let patience = time_to_join(self.timeout) / 2;
        move || {
            let (own, card) = (prober.card(), card.ok_or(Error::BadVersion)?);
            let paths = prober.trial(slice::from_ref(&card), patience).paths(0, own, &card);
            let best = paths.iter().find(|(first, _)| Some(*first) == usual).or(paths.first());
            best.map(|&(first, far)| Ends { first, far }).ok_or_else(|| Error::CantStart {
                reason: format!(
                    "no UDP passes between this host ({own}) and that ({card}); open a range of \
                     ports and give it in FARSIDE_PORTS, or choose a network in FARSIDE_INTERFACE"
                ),
            })
        }
    }

    pub(super) fn watch(&self, other: &Presence, at: IpAddr) -> Result<Peer> {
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
pub(super) struct Pulse {
    missed: u32,
}

impl Pulse {
    pub(super) fn hear(&mut self) {
        self.missed = 0;
    }

    /// To be called once a beat.
    pub(super) fn has_stopped(&mut self) -> bool {
        self.missed += 1;
        self.missed >= BEATS - 1
    }

    /// Like [`Pulse::has_stopped`], for a daemon whose node is watched too.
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

/// Whether one socket can serve both IPv6 and IPv4 here.
pub(super) fn has_ipv6() -> bool {
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0));
    socket.is_ok_and(|socket| rustix::net::sockopt::ipv6_v6only(socket) == Ok(false))
}

/// An address in the form that a host's sockets take.
pub(super) fn for_socket(ip: IpAddr, has_ipv6: bool) -> IpAddr {
    match ip {
        IpAddr::V4(ip) if has_ipv6 => ip.to_ipv6_mapped().into(),
        ip => ip,
    }
}
