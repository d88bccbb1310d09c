//! Datagrams, as the provider's messages.
//!
//! A message starts with its sender's id. Until the peer has answered, it has the sender's whole
//! address there instead, signed with the job's key. So first contact takes no round trip of its
//! own and no other network, and a stranger cannot make a node connect anywhere.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use farside_os::foreign::Close;
use ring::hmac;

use super::{
    Fabric,
    lane::{LaneId, MOST_MESSAGES},
    target::Target,
    traffic::Traffic,
};
use crate::{
    Address, NodeId, Peer, Result, Transport,
    codec::Reader,
    transport::{
        driver::{Arrival, Attributes, Datagrams, Interface, LinkId, Miss, PerLink},
        rma::{Access, LinkDown, Opener},
    },
};

const SIGNATURE_BYTES: usize = 32;

/// Who a message says that it is from. The datagram in it has yet to prove that.
#[derive(Debug, PartialEq, Eq)]
enum Sender {
    Known(NodeId),
    New(Address),
}

impl Sender {
    /// Also gives where the datagram starts.
    fn read(key: &hmac::Key, message: &[u8]) -> Option<(Self, usize)> {
        let mut reader = Reader(message);
        let sender = match reader.byte()? {
            0 => Self::Known(NodeId(reader.array()?)),
            len => {
                let address = reader.bytes(len.into())?;
                hmac::verify(key, address, reader.bytes(SIGNATURE_BYTES)?).ok()?;
                Self::New(Address::from_bytes(address).ok()?)
            }
        };
        Some((sender, message.len() - reader.0.len()))
    }

    fn to_bytes(&self, key: &hmac::Key) -> Vec<u8> {
        match self {
            Self::Known(node) => [&[0][..], &node.0].concat(),
            Self::New(address) => {
                let address = address.to_bytes();
                [&[address.len() as u8][..], &address, hmac::sign(key, &address).as_ref()].concat()
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Messages {
    fabric: Arc<Fabric>,
    /// How a message starts until its receiver has answered, and afterwards.
    prefixes: [Vec<u8>; 2],
    peers: PerLink<PeerState>,
    has_progressed: bool,
}

#[derive(Debug)]
struct PeerState {
    lane: LaneId,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The fallback takes over if the peer has not answered by the deadline. That is half the peer
    /// time-out after the first datagram, as many connections at once are slow to make.
    OnTrial(Option<Instant>),
    /// Nothing else reaches the peer, so only the peer time-out ends it.
    Unanswered,
    Answered,
}

impl Messages {
    pub(super) fn new(fabric: Arc<Fabric>, own: &Address) -> Self {
        let senders = [Sender::New(own.clone()), Sender::Known(own.node)];
        let prefixes = senders.map(|sender| sender.to_bytes(&fabric.key));
        Self { fabric, prefixes, peers: PerLink::new(), has_progressed: false }
    }
}

impl Interface for Messages {
    fn attributes(&self) -> Attributes {
        Attributes {
            transport: Transport::Fabric,
            datagram_size: 1500,
            window: MOST_MESSAGES / 2,
            is_window_shared: false,
            is_edge_triggered: false,
        }
    }

    fn reach(&mut self, other: &Address, _: bool) -> Result<(), Miss> {
        self.fabric.find(other).map(drop)
    }

    fn connect(
        &mut self,
        link: LinkId,
        to: &Address,
        peer: &Peer,
        has_fallback: bool,
    ) -> Result<bool> {
        let connection = self.peers.slot(link);
        if connection.is_none()
            && let Ok(name) = self.fabric.find(to)
        {
            let lane = self.fabric.with_traffic(|traffic| traffic.add_lane(name, peer.clone()));
            let state = if has_fallback { State::OnTrial(None) } else { State::Unanswered };
            *connection = lane.flatten().map(|lane| PeerState { lane, state });
        }
        Ok(connection.is_some())
    }

    fn send(&mut self, link: LinkId, batch: Datagrams<'_>) -> Option<usize> {
        let PeerState { lane, state } = self.peers.get(link)?;
        let prefix = &self.prefixes[usize::from(*state == State::Answered)];
        self.fabric.with_traffic(|traffic| {
            batch.bytes.chunks(batch.stride).for_each(|it| traffic.queue(*lane, &[prefix, it]));
        });
        None
    }

    fn flush(&mut self, link: LinkId) -> Result<(), LinkDown> {
        let Some(PeerState { lane, state }) = self.peers.get_mut(link) else { return Ok(()) };
        if let State::OnTrial(deadline) = state {
            let now = Instant::now();
            if now > *deadline.get_or_insert(now + self.fabric.timeout / 2) {
                self.fabric.with_traffic(|traffic| traffic.drop_messages(*lane));
                return Err(LinkDown);
            }
        }
        self.fabric.with_traffic(|traffic| traffic.push(*lane));
        Ok(())
    }

    fn progress(&mut self) -> bool {
        self.has_progressed = self.fabric.with_traffic(Traffic::progress).unwrap_or(false);
        self.has_progressed
    }

    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        if !self.has_progressed {
            return None;
        }
        loop {
            let len = self.fabric.with_traffic(|traffic| traffic.receive(inbox))??;
            let (from, start) = match Sender::read(&self.fabric.key, &inbox[..len]) {
                Some((Sender::Known(_), start)) => (None, start),
                Some((Sender::New(address), start)) => (Some(address), start),
                None => continue,
            };
            return Some(Arrival { bytes: start..len, from, has_more: true });
        }
    }

    fn confirm(&mut self, link: LinkId) {
        self.peers.get_mut(link).into_iter().for_each(|it| it.state = State::Answered);
    }

    fn arm(&mut self, _: Duration) -> Option<Duration> {
        self.fabric.with_traffic(Traffic::nap)
    }

    fn rma(&self, link: LinkId) -> Option<Opener> {
        let (fabric, lane) = (self.fabric.clone(), self.peers.get(link)?.lane);
        Some(Box::new(move |place, _| {
            Some(Access::Queued(Arc::new(Target::new(fabric, lane, place))))
        }))
    }

    fn disconnect(&mut self, link: LinkId) {
        self.peers.slot(link).take();
    }

    fn close(&mut self) {
        self.fabric.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Key, Node};

    #[test]
    fn a_heading_that_is_cut_or_changed_or_under_another_key_introduces_nobody() {
        let mut config = Config::new(Key::random().unwrap());
        config.transport = Transport::Shm;
        let address = Node::new(config).unwrap().address().clone();
        let [key, other] = [1, 2].map(|byte| hmac::Key::new(hmac::HMAC_SHA256, &[byte]));
        let prefix = Sender::New(address.clone()).to_bytes(&key);
        let message = [&prefix[..], b"datagram"].concat();
        assert_eq!(Sender::read(&key, &message), Some((Sender::New(address), prefix.len())));
        assert_eq!(Sender::read(&other, &message), None);
        for at in 0..prefix.len() {
            assert_eq!(Sender::read(&key, &message[..at]), None);
            let mut changed = message.clone();
            changed[at] ^= 1;
            assert_eq!(Sender::read(&key, &changed), None);
        }
    }
}
