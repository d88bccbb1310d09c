//! Chooses the interface that carries the datagrams to each peer, and sends them.
//!
//! A link takes the first interface that reaches its peer. A stream does not care what carries it,
//! so falling back to the next loses and repeats nothing. The end that notices a failure moves at
//! once, and the other follows when it hears from there.

use std::{
    ops::{Index, IndexMut},
    sync::Arc,
    time::Instant,
};

use rustc_hash::FxHashMap;

use super::{
    Statistics,
    link::Link,
    stream::{MAX_BATCH_BYTES, Rejected, Settings, Stream, earliest},
};
use crate::{
    Address, NodeId, Result, Transport,
    peer::Peers,
    table::Serial,
    transport::driver::{Attributes, Datagrams, Interface, LinkEvent, LinkId, Miss},
    warning::warn,
};

pub(super) struct Links {
    /// Never shrinks: a closed link is what makes its peer's datagrams useless to replay.
    all: Vec<Link>,
    by_node: FxHashMap<NodeId, LinkId>,
    /// The most preferred first.
    pub(super) interfaces: Vec<(Box<dyn Interface>, Attributes)>,
    /// No link uses an interface with a higher number.
    pub(super) last_in_use: usize,
    pub(super) settings: Settings,
    peers: Arc<Peers>,
    outbox: Vec<u8>,
    /// No link or parked compound has a deadline before this.
    pub(super) alarm: Option<Instant>,
    pub(super) statistics: Statistics,
    has_warned: bool,
}

impl Links {
    pub(super) fn new(
        interfaces: Vec<Box<dyn Interface>>,
        settings: Settings,
        peers: Arc<Peers>,
    ) -> Self {
        let interfaces = interfaces.into_iter().map(|it| (it.attributes(), it));
        Self {
            all: Vec::new(),
            by_node: FxHashMap::default(),
            interfaces: interfaces.map(|(attributes, it)| (it, attributes)).collect(),
            last_in_use: 0,
            settings,
            peers,
            outbox: vec![0; MAX_BATCH_BYTES],
            alarm: None,
            statistics: Statistics::default(),
            has_warned: false,
        }
    }

    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = LinkId> + use<> {
        (0..self.all.len()).map(LinkId)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Link> {
        self.all.iter()
    }

    #[inline]
    pub(super) fn find(&self, node: NodeId) -> Option<LinkId> {
        self.by_node.get(&node).copied()
    }

    pub(super) fn statistics(&self) -> Statistics {
        let mut statistics = self.statistics;
        self.iter().for_each(|link| link.stream.count_into(&mut statistics));
        statistics
    }

    /// The transport that the link to a node has or would get. Unless it `takes_any`, only that of
    /// the first interface will do for a new link.
    pub(super) fn transport_to(
        &mut self,
        other: &Address,
        takes_any: bool,
    ) -> Result<Transport, Miss> {
        if let Some(id) = self.find(other.node) {
            return self[id].transport.ok_or(Miss::NO_TRANSPORT);
        }
        let (mut choice, count) = (Err(Miss::NO_TRANSPORT), if takes_any { usize::MAX } else { 1 });
        for (interface, attributes) in self.interfaces.iter_mut().take(count).rev() {
            choice = match interface.reach(other, choice.is_ok()) {
                Err(_) if choice.is_ok() => choice,
                reached => reached.map(|()| attributes.transport),
            };
        }
        choice
    }

    /// The link to a node, made if there is none.
    pub(super) fn connect(&mut self, other: &Address, takes_any: bool) -> Result<LinkId> {
        let Some(id) = self.find(other.node) else { return self.connect_anew(other, takes_any) };
        // A later handle may be damaged, and must not redirect a link that works.
        let link = &self.all[id.0];
        if !link.introduced && !link.peer.is_gone() {
            for nth in link.interface.into_iter().chain(link.fallback) {
                self.interfaces[nth].0.connect(id, other, &link.peer, link.fallback.is_some())?;
            }
        }
        Ok(id)
    }

    fn connect_anew(&mut self, other: &Address, takes_any: bool) -> Result<LinkId> {
        let (id, peer) = (LinkId(self.all.len()), self.peers.get(other.node));
        let (mut chosen, mut fallback) = (None, None);
        for nth in (0..self.interfaces.len()).rev() {
            match self.interfaces[nth].0.connect(id, other, &peer, chosen.is_some()) {
                // Nodes that share memory use no network.
                Ok(true) if self.interfaces[nth].1.transport == Transport::Shm => {
                    chosen = Some(nth);
                    break;
                }
                Ok(true) => fallback = chosen.replace(nth),
                Err(error) if chosen.is_none() || !takes_any => {
                    self.interfaces.iter_mut().for_each(|(it, _)| it.disconnect(id));
                    return Err(error);
                }
                Ok(false) | Err(_) => {}
            }
        }
        self.add(other.node, chosen);
        (self[id].fallback, self[id].may_fall_back) = (fallback, chosen == Some(0));
        Ok(id)
    }

    pub(super) fn add(&mut self, node: NodeId, interface: Option<usize>) -> LinkId {
        let (id, mut settings) = (LinkId(self.all.len()), self.settings.clone());
        let attributes = interface.map(|nth| self.interfaces[nth].1);
        settings.receive_window =
            attributes.iter().fold(settings.receive_window, |most, it| most.min(it.window));
        let mut link =
            Link::new(Stream::new(&settings, node, Instant::now()), self.peers.get(node));
        (link.interface, link.transport) = (interface, attributes.map(|it| it.transport));
        if link.peer.is_gone() {
            link.close();
        }
        self.last_in_use = self.last_in_use.max(interface.unwrap_or(0));
        self.all.push(link);
        self.by_node.insert(node, id);
        id
    }

    /// The link to a node that has sent its address. If making one fails, a later try may succeed.
    #[cold]
    pub(super) fn welcome(&mut self, from: &Address) -> Option<LinkId> {
        self.find(from.node).or_else(|| {
            let id = (from.node != self.settings.local)
                .then(|| self.connect_anew(from, true).ok())??;
            self[id].may_fall_back = true;
            Some(id)
        })
    }

    /// A node that has sent no address gets a link only after a copy of its datagram has proved
    /// authentic.
    #[cold]
    pub(super) fn admit(
        &mut self,
        now: Instant,
        interface: usize,
        node: NodeId,
        datagram: &[u8],
    ) -> Result<LinkId, Rejected> {
        if node == self.settings.local {
            return Err(Rejected::Replayed);
        }
        Stream::new(&self.settings, node, now).receive(
            now,
            &mut datagram.to_vec(),
            &mut [],
            |_| true,
        )?;
        let is_accepted = self.interfaces[interface].0.accept(LinkId(self.all.len()));
        is_accepted.then(|| self.add(node, Some(interface))).ok_or(Rejected::Replayed)
    }

    /// Handles an interface's events. Returns whether there were any.
    pub(super) fn listen(&mut self, interface: usize, now: Instant) -> bool {
        let events = self.interfaces[interface].0.listen(now);
        for event in &events {
            match *event {
                LinkEvent::Connect(ref from) if self.peers.get(from.node).is_gone() => {}
                LinkEvent::Connect(ref from) => {
                    let Some(id) = self.welcome(from) else { continue };
                    if !self.interfaces[interface].0.accept(id) {
                        self.fall_back(id, interface);
                        self[id].nudge();
                    }
                    self.transmit(id, now);
                }
                LinkEvent::Refused(id) => {
                    self[id].refusals += 1;
                    self[id].stream.excuse_silence(now);
                }
                LinkEvent::Down(id) => self.fall_back(id, interface),
            }
        }
        !events.is_empty()
    }

    /// Follows authentic datagrams that came through `interface`.
    #[inline]
    pub(super) fn answer(&mut self, id: LinkId, interface: usize, now: Instant) {
        self.interfaces[interface].0.confirm(id);
        if interface > 0 && self[id].may_fall_back {
            self.follow_peer(id, interface);
        }
        self.transmit(id, now);
    }

    /// Sends what a link has ready, and what its windows allow.
    pub(super) fn transmit(&mut self, id: LinkId, now: Instant) {
        let link = &mut self.all[id.0];
        let mut interface = link.interface.map(|nth| &mut self.interfaces[nth].0);
        let mut has_sent = false;
        loop {
            let wrote = !link.replies.is_empty() && link.write_replies(&mut self.outbox);
            while let Some(batch) = link.stream.transmit(now, &mut self.outbox) {
                let (bytes, stride) =
                    (link.stream.datagrams(batch, &self.outbox), batch.segment_size);
                has_sent = true;
                let delivery = batch.has_data.then(|| link.stream.delivery());
                let batch = Datagrams { bytes, stride, now, delivery };
                if let Some(largest) = interface.as_mut().and_then(|it| it.send(id, batch)) {
                    link.stream.set_largest_datagram(largest);
                }
            }
            if !wrote || link.replies.is_empty() {
                break;
            }
        }
        self.alarm = earliest(self.alarm, link.stream.deadline());
        if has_sent
            && let Some((nth, interface)) = link.interface.zip(interface)
            && interface.flush(id).is_err()
        {
            self.fall_back(id, nth);
        }
    }

    /// Tells the peers that have borrowed a segment that it is withdrawn.
    pub(super) fn announce_withdrawal(&mut self, serial: Serial) {
        for id in self.ids() {
            if let Some(nth) = self[id].interface.filter(|_| self[id].loans.contains_key(&serial))
                && self.interfaces[nth].0.announce_withdrawal(id).is_err()
            {
                self.fall_back(id, nth);
            }
        }
    }

    /// Moves a link off an interface that has failed, unless it has moved already.
    #[cold]
    pub(super) fn fall_back(&mut self, id: LinkId, failed: usize) {
        let link = &mut self.all[id.0];
        if link.interface != Some(failed) {
            return;
        }
        self.interfaces[failed].0.disconnect(id);
        link.interface = link.fallback.take();
        if link.peer.is_gone() {
            return;
        }
        if let Some(nth) = link.interface {
            link.transport = Some(self.interfaces[nth].1.transport);
            self.last_in_use = self.last_in_use.max(nth);
        }
        link.nudge();
        self.transmit(id, Instant::now());
    }

    /// Follows a peer that has fallen back. A dead peer fails a link too, so only now is there
    /// anything to warn of. Both ends get here, and the lesser warns, once for all its links.
    #[cold]
    fn follow_peer(&mut self, id: LinkId, interface: usize) {
        self.fall_back(id, 0);
        self[id].may_fall_back = false;
        let (own, other) = (self.settings.local, self[id].peer.node());
        if own < other && !std::mem::replace(&mut self.has_warned, true) {
            let [from, to] = [0, interface].map(|nth| self.interfaces[nth].1.transport);
            warn(format_args!(
                "the {from} link between nodes {own} and {other} failed; their traffic has moved \
                 to {to}, and nothing was lost"
            ));
        }
    }

    /// Stops sending to a peer that is gone.
    pub(super) fn close(&mut self, id: LinkId) {
        self[id].close();
        self.interfaces.iter_mut().for_each(|(interface, _)| interface.release(id));
    }
}

impl Index<LinkId> for Links {
    type Output = Link;

    #[inline(always)]
    fn index(&self, id: LinkId) -> &Link {
        &self.all[id.0]
    }
}

impl IndexMut<LinkId> for Links {
    #[inline(always)]
    fn index_mut(&mut self, id: LinkId) -> &mut Link {
        &mut self.all[id.0]
    }
}
