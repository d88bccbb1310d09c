//! A relay on loopback between one visitor and one owner, which records and can misbehave.

use std::{
    collections::HashSet,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use farside_dsm::{Address, Node};

/// An address's bytes end with the IP address and the port.
pub fn socket_of(address: &Address) -> SocketAddrV4 {
    let [a, b, c, d, low, high] = *address.to_bytes().last_chunk().unwrap();
    SocketAddrV4::new(Ipv4Addr::new(a, b, c, d), u16::from_le_bytes([low, high]))
}

pub struct Relay {
    /// The owner's address, with the relay's port.
    pub address: Address,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    socket: UdpSocket,
    owner: SocketAddr,
    to_owner: Mutex<Vec<Vec<u8>>>,
    visitor_ports: Mutex<HashSet<u16>>,
    /// Given a datagram's number, how many copies of it to pass on.
    copies: Mutex<fn(usize) -> usize>,
    is_firewall: AtomicBool,
    largest: AtomicUsize,
    stopping: AtomicBool,
}

impl Relay {
    pub fn to(owner: &Node) -> Self {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
        let mut bytes = owner.address().to_bytes();
        *bytes.last_chunk_mut().unwrap() = socket.local_addr().unwrap().port().to_le_bytes();
        let shared = Arc::new(Shared {
            socket,
            owner: socket_of(owner.address()).into(),
            to_owner: Mutex::default(),
            visitor_ports: Mutex::default(),
            copies: Mutex::new(|_| 1),
            is_firewall: false.into(),
            largest: usize::MAX.into(),
            stopping: false.into(),
        });
        let forwarder = shared.clone();
        let thread = Some(thread::spawn(move || forwarder.forward()));
        Self { address: Address::from_bytes(&bytes).unwrap(), shared, thread }
    }

    pub fn pass_copies(&self, copies: fn(usize) -> usize) {
        *self.shared.copies.lock().unwrap() = copies;
    }

    /// From now on, passes only what comes from the port that each end began with.
    pub fn become_firewall(&self) {
        self.shared.is_firewall.store(true, Relaxed);
    }

    pub fn drop_larger_than(&self, len: usize) {
        self.shared.largest.store(len, Relaxed);
    }

    /// What the visitor has sent so far, including what was dropped.
    pub fn recording(&self) -> Vec<Vec<u8>> {
        self.shared.to_owner.lock().unwrap().clone()
    }

    /// How many ports the visitor has sent from.
    pub fn visitor_ports(&self) -> usize {
        self.shared.visitor_ports.lock().unwrap().len()
    }

    pub fn send_to_owner(&self, datagram: &[u8]) {
        self.shared.socket.send_to(datagram, self.shared.owner).unwrap();
    }
}

impl Shared {
    fn forward(&self) {
        let (mut buffer, mut visitor, mut number) = (vec![0; 1 << 16], None, 0);
        while !self.stopping.load(Relaxed) {
            let Ok((len, from)) = self.socket.recv_from(&mut buffer) else { continue };
            // A busy link moves to another port, so ends are told apart by the id in the header.
            let sender = &buffer[2..18];
            let (address, id) = visitor.get_or_insert_with(|| (from, sender.to_vec()));
            let to = if sender == id { self.owner } else { *address };
            if self.is_firewall.load(Relaxed) && from != self.owner && from != *address {
                continue;
            }
            if len > self.largest.load(Relaxed) {
                continue;
            }
            number += 1;
            for to in std::iter::repeat_n(to, self.copies.lock().unwrap()(number)) {
                self.socket.send_to(&buffer[..len], to).unwrap();
            }
            if to == self.owner {
                self.visitor_ports.lock().unwrap().insert(from.port());
                self.to_owner.lock().unwrap().push(buffer[..len].to_vec());
            }
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
