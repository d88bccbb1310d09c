//! Nodes whose settings disagree, and what a node gives away.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, UdpSocket},
    time::Duration,
};

use farside_dsm::{Config, Error, Key, Node, Transport};

use crate::{
    relay::socket_of,
    support::{Fabric, eventually, in_time, key, pattern},
};

/// Checks that an import fails for a reason that has `cause` in it.
fn assert_unreachable(owner: Node, visitor: Node, cause: &'static str) {
    in_time(move || {
        let segment = owner.export(8).unwrap();
        let imported = visitor.import(&segment.handle());
        assert_fails!(imported, Error::Unreachable { reason, .. } if reason.contains(cause));
    });
}

#[test]
fn another_key_is_refused_on_one_host() {
    for fabric in [Fabric::Shm, Fabric::Udp, Fabric::TrustedUdp] {
        assert_unreachable(fabric.node(&key()), fabric.node(&key()), "key");
    }
}

#[test]
fn another_key_gets_no_answer_from_another_host() {
    in_time(|| {
        for trusted_network in [false, true] {
            let [owner, visitor] = [(); 2].map(|()| {
                let mut config = Fabric::EmulatedHosts.config(&key());
                config.trusted_network = trusted_network;
                config.peer_timeout = Duration::from_millis(200);
                Node::new(config).unwrap()
            });
            let segment = owner.export(8).unwrap();
            assert_fails!(visitor.import(&segment.handle()), Error::PeerLost { .. });
            eventually(|| owner.statistics().wrong_key > 0);
            assert_eq!((owner.statistics().received, owner.statistics().sent), (0, 0));
        }
    });
}

#[test]
fn nodes_must_agree_on_trusting_the_network() {
    let key = key();
    assert_unreachable(Fabric::Udp.node(&key), Fabric::TrustedUdp.node(&key), "trusts");
    assert_unreachable(Fabric::TrustedUdp.node(&key), Fabric::Udp.node(&key), "trusts");
}

#[test]
fn nodes_need_a_transport_in_common() {
    let key = key();
    for other in [Fabric::Udp, Fabric::EmulatedHosts] {
        assert_unreachable(Fabric::Shm.node(&key), other.node(&key), "no UDP");
        assert_unreachable(other.node(&key), Fabric::Shm.node(&key), "no UDP");
    }
}

#[test]
fn by_default_a_node_binds_loopback_only() {
    for transport in [Transport::Auto, Transport::Udp] {
        let mut config = Config::new(key());
        config.transport = transport;
        let node = Node::new(config).unwrap();
        let socket = socket_of(node.address());
        assert_eq!(*socket.ip(), Ipv4Addr::LOCALHOST);
        assert_eq!(UdpSocket::bind(socket).unwrap_err().kind(), ErrorKind::AddrInUse);
        // A socket bound to every address would have taken the port here too.
        UdpSocket::bind((Ipv4Addr::new(127, 0, 0, 2), socket.port())).unwrap();
    }
}

#[test]
fn neither_debug_output_nor_a_handle_shows_the_key() {
    let key = Key::from_bytes(pattern(32, 160).try_into().unwrap());
    for fabric in [Fabric::Shm, Fabric::Udp, Fabric::TrustedUdp] {
        let [owner, visitor] = [(); 2].map(|()| fabric.node(&key));
        let segment = owner.export(8).unwrap();
        let (config, handle) = (fabric.config(&key), segment.handle());
        let remote = visitor.import(&handle).unwrap();
        let (flush, bytes) = (remote.start_flush(), handle.to_bytes());
        let shown =
            format!("{:?}", (&key, config, &owner, &segment, &remote, flush, handle, bytes));
        for piece in key.as_bytes().windows(6) {
            let decimal = format!("{piece:?}").replace(['[', ']'], "");
            let hex: String = piece.iter().map(|byte| format!("{byte:02x}")).collect();
            assert!(!shown.contains(&decimal) && !shown.to_lowercase().contains(&hex), "{shown}");
        }
    }
}
