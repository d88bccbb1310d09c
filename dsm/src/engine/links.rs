//! The table of links, which only the worker changes. A link takes the first interface that reaches
//! its peer.

use std::{
    mem,
    ops::Index,
    sync::{Arc, MutexGuard},
    time::Instant,
};

use rustc_hash::FxHashMap;

use super::{
    interfaces::Interfaces,
    keyring::Keyring,
    link::{Link, SharedLink},
    stream::{Rejected, Settings, Shares, Stream},
};
use crate::{
    Address, NodeId, Result, Transport,
    peer::Peers,
    table::Serial,
    transport::driver::{LinkEvent, LinkId, Miss},
    warning::warn,
};

pub(super) struct Links {
    /// Never shrinks: a closed link is what makes its peer's datagrams useless to replay.
    all: Vec<Arc<SharedLink>>,
    by_node: FxHashMap<NodeId, LinkId>,
    pub(super) interfaces: Arc<Interfaces>,
    pub(super) settings: Settings,
    /// If it is set, no link uses the key of the settings.
    pub(super) keyring: Option<Keyring>,
    peers: Arc<Peers>,
    has_warned: bool,
}

impl Links {
    pub(super) fn new(interfaces: Arc<Interfaces>, settings: Settings, peers: Arc<Peers>) -> Self {
        let (all, by_node) = Default::default();
        Self { all, by_node, interfaces, settings, keyring: None, peers, has_warned: false }
    }

    fn settings_for(&self, node: NodeId) -> Settings {
        let key = self.keyring.as_ref().map_or(self.settings.key.clone(), |it| it.key(node));
        Settings { key, ..self.settings.clone() }
    }

    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = LinkId> + use<> {
        (0..self.all.len()).map(LinkId)
    }

    /// Locks each in turn.
    pub(super) fn iter(&self) -> impl Iterator<Item = MutexGuard<'_, Link>> {
        self.all.iter().map(|link| link.lock())
    }

    pub(super) fn to_vec(&self) -> Vec<Arc<SharedLink>> {
        self.all.clone()
    }

    #[inline]
    pub(super) fn find(&self, node: NodeId) -> Option<LinkId> {
        self.by_node.get(&node).copied()
    }

    /// The transport that the link to a node has or would get. Unless it `takes_any`, only that of
    /// the first interface will do for a new link.
    pub(super) fn transport_to(
        &mut self,
        other: &Address,
        takes_any: bool,
    ) -> Result<Transport, Miss> {
        if let Some(id) = self.find(other.node) {
            return self[id].lock().transport.ok_or(Miss::NO_TRANSPORT);
        }
        let (mut choice, count) = (Err(Miss::NO_TRANSPORT), if takes_any { usize::MAX } else { 1 });
        for nth in (0..self.interfaces.len().min(count)).rev() {
            choice = match self.interfaces.lock(nth).reach(other, choice.is_ok()) {
                Err(_) if choice.is_ok() => choice,
                reached => reached.map(|()| self.interfaces.attributes(nth).transport),
            };
        }
        choice
    }

    /// The link to a node, made if there is none.
    pub(super) fn connect(&mut self, other: &Address, takes_any: bool) -> Result<LinkId> {
        let Some(id) = self.find(other.node) else { return self.connect_anew(other, takes_any) };
        // A later handle may be damaged, and must not redirect a link that works.
        let link = self[id].lock();
        if !link.introduced && !link.peer.is_gone() {
            for nth in link.interface.into_iter().chain(link.fallback) {
                self.interfaces.lock(nth).connect(
                    id,
                    other,
                    &link.peer,
                    link.fallback.is_some(),
                )?;
            }
        }
        Ok(id)
    }

    fn connect_anew(&mut self, other: &Address, takes_any: bool) -> Result<LinkId> {
        let (id, peer) = (LinkId(self.all.len()), self.peers.get(other.node));
        let (mut chosen, mut fallback) = (None, None);
        for nth in (0..self.interfaces.len()).rev() {
            let connected = self.interfaces.lock(nth).connect(id, other, &peer, chosen.is_some());
            match connected {
                // Nodes that share memory use no network.
                Ok(true) if self.interfaces.attributes(nth).transport == Transport::Shm => {
                    chosen = Some(nth);
                    break;
                }
                Ok(true) => fallback = chosen.replace(nth),
                Err(error) if chosen.is_none() || !takes_any => {
                    self.interfaces.for_each(|it| it.disconnect(id));
                    return Err(error);
                }
                Ok(false) | Err(_) => {}
            }
        }
        if let Some((keyring, key)) = self.keyring.as_mut().zip(other.public_key.as_ref()) {
            keyring.learn(key);
        }
        self.add(other.node, chosen);
        let link = &mut *self[id].lock();
        (link.fallback, link.may_fall_back) = (fallback, chosen == Some(0));
        Ok(id)
    }

    pub(super) fn add(&mut self, node: NodeId, interface: Option<usize>) -> LinkId {
        let (id, mut settings) = (LinkId(self.all.len()), self.settings_for(node));
        let attributes = interface.map(|nth| self.interfaces.attributes(nth));
        settings.receive_window =
            attributes.iter().fold(settings.receive_window, |most, it| most.min(it.window));
        let mut link =
            Link::new(id, Stream::new(&settings, node, Instant::now()), self.peers.get(node));
        link.introduction = self.keyring.as_ref().and_then(|it| it.introduction(node));
        self.interfaces.attach(&mut link, interface);
        if link.peer.is_gone() {
            link.close();
        }
        self.all.push(Arc::new(SharedLink::new(link)));
        self.by_node.insert(node, id);
        id
    }

    /// The link to a node that has sent its address. If making one fails, a later try may succeed.
    #[cold]
    pub(super) fn welcome(&mut self, from: &Address) -> Option<LinkId> {
        self.find(from.node).or_else(|| {
            let id = (from.node != self.settings.local)
                .then(|| self.connect_anew(from, true).ok())??;
            self[id].lock().may_fall_back = true;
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
        Stream::new(&self.settings_for(node), node, now).receive(
            now,
            &mut datagram.to_vec(),
            &mut [],
            |_| true,
        )?;
        let is_accepted = self.interfaces.lock(interface).accept(LinkId(self.all.len()));
        is_accepted.then(|| self.add(node, Some(interface))).ok_or(Rejected::Replayed)
    }

    /// Handles an interface's events. Returns whether there were any.
    pub(super) fn listen(&mut self, interface: usize, now: Instant) -> bool {
        let events = self.interfaces.lock(interface).listen(now);
        for event in &events {
            match *event {
                LinkEvent::Connect(ref from) if self.peers.get(from.node).is_gone() => {}
                LinkEvent::Connect(ref from) => {
                    let Some(id) = self.welcome(from) else { continue };
                    let link = &mut *self[id].lock();
                    if !self.interfaces.lock(interface).accept(id) {
                        self.interfaces.fall_back(link, interface);
                        link.nudge();
                    }
                    self.interfaces.transmit(link, now);
                }
                LinkEvent::Refused(id) => {
                    let link = &mut *self[id].lock();
                    link.refusals += 1;
                    link.stream.excuse_silence(now);
                }
                LinkEvent::Down(id) => self.interfaces.fall_back(&mut self[id].lock(), interface),
            }
        }
        !events.is_empty()
    }

    /// Follows authentic datagrams that came through `interface`.
    #[inline]
    pub(super) fn answer(
        &mut self,
        id: LinkId,
        interface: usize,
        now: Instant,
        shares: &mut Shares,
    ) {
        self.interfaces.lock(interface).confirm(id);
        let link = &mut *self.all[id.0].lock();
        if self.interfaces.attributes(interface).is_window_shared {
            shares.allot(now, &mut link.stream);
        }
        if interface > 0 && mem::take(&mut link.may_fall_back) {
            self.interfaces.fall_back(link, 0);
            // A dead peer fails a link too, so only now is there anything to warn of. Both ends
            // get here, and the lesser warns, once for all its links.
            if self.settings.local < link.peer.node() && !mem::replace(&mut self.has_warned, true) {
                self.warn_of_fallback(link.peer.node(), interface);
            }
        }
        self.interfaces.transmit(link, now);
    }

    #[cold]
    fn warn_of_fallback(&self, other: NodeId, interface: usize) {
        let [from, to] = [0, interface].map(|nth| self.interfaces.attributes(nth).transport);
        warn(format_args!(
            "the {from} link between nodes {} and {other} failed; their traffic has moved to {to}, \
             and nothing was lost",
            self.settings.local
        ));
    }

    /// Tells the peers that have borrowed a segment that it is withdrawn.
    pub(super) fn announce_withdrawal(&self, serial: Serial) {
        for mut link in self.iter().filter(|link| link.loans.contains_key(&serial)) {
            let has_failed =
                |&nth: &_| self.interfaces.lock(nth).announce_withdrawal(link.id).is_err();
            if let Some(nth) = link.interface.filter(has_failed) {
                self.interfaces.fall_back(&mut link, nth);
            }
        }
    }
}

impl Index<LinkId> for Links {
    type Output = Arc<SharedLink>;

    #[inline(always)]
    fn index(&self, id: LinkId) -> &Arc<SharedLink> {
        &self.all[id.0]
    }
}
