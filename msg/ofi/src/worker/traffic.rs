//! The line that `FARSIDE_STATS` has an endpoint print when it closes.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Write},
};

use farside_msg::Endpoint;

use super::peers::Peers;
use crate::name::Name;

#[derive(Default)]
pub(super) struct Traffic {
    pub(super) sent: Volume,
    pub(super) received: Volume,
    pub(super) written: Volume,
    pub(super) read: Volume,
    pub(super) updated: Volume,
}

#[derive(Default)]
pub(super) struct Volume {
    operations: u64,
    bytes: u64,
}

impl Volume {
    #[inline]
    pub(super) fn add(&mut self, bytes: usize) {
        self.operations += 1;
        self.bytes += bytes as u64;
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} B)", self.operations, self.bytes)
    }
}

impl Traffic {
    pub(super) fn print(&self, name: &Name, core: &Endpoint, peers: &Peers) {
        let mut transports = BTreeMap::<String, usize>::new();
        let others = peers.lanes().map(|lane| core.address(lane.peer));
        for other in others.filter(|other| other.node() != name.address.node()) {
            let transport = core.node().transport_to(other).ok();
            *transports.entry(transport.map_or("none".into(), |it| it.to_string())).or_default() +=
                1;
        }
        let peers: Vec<_> =
            transports.iter().map(|(it, count)| format!("{count} over {it}")).collect();
        let peers = if peers.is_empty() { "none".into() } else { peers.join(", ") };
        let Self { sent, received, written, read, updated } = self;
        let line = format!(
            "{name}: sends {sent}, receives {received}, writes {written}, reads {read}, atomics \
             {updated}; peers: {peers}\n"
        );
        // In one write, so that it does not mix with other ranks' output.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
