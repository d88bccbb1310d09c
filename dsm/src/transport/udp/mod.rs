//! The `udp` transport: datagrams through one socket, and nothing else.

mod connected;
mod filter;
mod path;
mod socket;

use std::{
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, Mutex},
};

pub(crate) use socket::bind_first_free;

use self::{connected::ConnectedSocket, filter::SocketFilter, path::PathState, socket::Socket};
use super::driver::{Arrival, Attributes, Batch, Driver, Interface, LinkId, Miss, PerLink};
use crate::{Address, Config, Error, Peer, Result, Transport, unpoisoned};

pub(super) fn open(config: &Config) -> Result<Arc<dyn Driver>> {
    let failed = |cause| Error::os("open a UDP socket", cause);
    let socket = Socket::bind(filter::interface(config), config.ports.clone()).map_err(failed)?;
    let filter = config.filtered.then(|| SocketFilter::raise(&socket)).transpose()?.into();
    let window = socket.reserve(config.socket_buffer).map_err(failed)?;
    let address = (config.interface, socket.address().port()).into();
    Ok(Arc::new(Udp { socket, filter, address, window }))
}

#[derive(Debug)]
struct Udp {
    socket: Socket,
    filter: Mutex<Option<SocketFilter>>,
    /// Where peers send.
    address: SocketAddr,
    window: usize,
}

impl Driver for Udp {
    fn transport(&self) -> Transport {
        Transport::Udp
    }

    fn advertise(&self, own: &mut Address) {
        own.socket = Some(self.address);
    }

    fn interface(self: Arc<Self>, _: &Address) -> Option<Box<dyn Interface>> {
        Some(Box::new(Datagrams {
            udp: self,
            peers: PerLink::new(),
            sender: None,
            may_read: false,
        }))
    }

    fn event(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn remove_filter(&self) {
        unpoisoned(self.filter.lock()).take().into_iter().for_each(SocketFilter::lower);
    }
}

#[derive(Debug)]
struct Datagrams {
    udp: Arc<Udp>,
    peers: PerLink<Destination>,
    /// Of the last arrival.
    sender: Option<SocketAddr>,
    /// A round is one read.
    may_read: bool,
}

#[derive(Debug)]
struct Destination {
    address: SocketAddr,
    path: PathState,
    connected: ConnectedSocket,
}

impl Datagrams {
    fn find(&self, other: &Address) -> Result<SocketAddr, Miss> {
        let address = other.socket.ok_or(Miss::NO_TRANSPORT)?;
        let mixed = Miss::Unreachable("one is on IPv4 and one on IPv6; bind both to the same kind");
        (address.is_ipv4() == self.udp.address.is_ipv4()).then_some(address).ok_or(mixed)
    }

    fn send_to(&mut self, link: LinkId, address: SocketAddr) {
        let (path, connected) = Default::default();
        self.peers.slot(link).get_or_insert(Destination { address, path, connected }).address =
            address;
    }
}

impl Interface for Datagrams {
    fn attributes(&self) -> Attributes {
        Attributes {
            transport: Transport::Udp,
            datagram_size: self.udp.socket.datagram_size(),
            window: self.udp.window,
            is_window_shared: true,
            is_edge_triggered: false,
        }
    }

    fn reach(&mut self, other: &Address, _: bool) -> Result<(), Miss> {
        self.find(other).map(drop)
    }

    fn connect(&mut self, link: LinkId, to: &Address, _: &Peer, _: bool) -> Result<bool> {
        Ok(self.find(to).map(|address| self.send_to(link, address)).is_ok())
    }

    fn accept(&mut self, link: LinkId) -> bool {
        self.sender.map(|address| self.send_to(link, address)).is_some()
    }

    fn send(&mut self, link: LinkId, batch: Batch<'_>) -> Option<usize> {
        let (Destination { address, path, connected }, main) =
            (self.peers.get_mut(link)?, &self.udp.socket);
        let socket = batch.delivery.map_or(main, |it| connected.choose(main, *address, it));
        path.send(batch.now, socket, *address, batch.bytes, batch.stride)
    }

    fn progress(&mut self) -> bool {
        self.may_read = true;
        false
    }

    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        let len;
        (len, self.sender) =
            std::mem::take(&mut self.may_read).then(|| self.udp.socket.receive(inbox))??;
        Some(Arrival { bytes: 0..len, from: None, has_more: false })
    }

    fn release(&mut self, link: LinkId) {
        self.peers.get_mut(link).into_iter().for_each(|it| it.connected = Default::default());
    }

    fn disconnect(&mut self, link: LinkId) {
        self.peers.slot(link).take();
    }
}
