//! The endpoint: a send or a receive tries the fastbox, and otherwise goes to a ring.

use std::{
    fmt,
    ops::Deref,
    process,
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use farside_dsm::{Address, Deadline, Node, Op, Peer, settings};

use crate::{
    Choice, Contact, Destination, Envelope, Error, Message, Result, Wait, control,
    delivery::Delivery,
    inbox::Search,
    progress,
    ring::{FastboxCell, MAX_LEN},
    send_ring::Outgoing,
    shared::Shared,
    unpoisoned, wireup,
};

/// Sends messages to other endpoints and receives theirs. Any thread may use it.
/// A child made by `fork` must not use its parent's.
///
/// A node has at most one in its life. Dropping it drops the messages that were not received.
///
/// ```
/// # use farside_dsm::{Config, Key, Node};
/// # use farside_msg::{Choice, Endpoint, Envelope, Wait};
/// # use std::sync::Arc;
/// let node = Arc::new(Node::new(Config::new(Key::random()?))?);
/// let endpoint = Endpoint::open(node.clone(), 0)?;
/// let myself = endpoint.contact(node.address())?;
/// endpoint.send(myself, 1, 0, b"first")?;
/// endpoint.send_parts(myself, 2, 0, &[b"sec", b"ond"], None)?;
/// endpoint.flush()?;
///
/// let second = |it: &Envelope| if it.tag == 2 { Choice::Take } else { Choice::Pass };
/// let mut data: Vec<u8> = Vec::new();
/// let envelope = endpoint.receive(None, second, &mut data, Wait::Forever)?.unwrap();
/// assert_eq!((envelope.from, &data[..]), (myself, &b"second"[..]));
/// assert_eq!(endpoint.receive(None, second, &mut data, Wait::Never)?, None);
/// # Ok::<(), farside_msg::Error>(())
/// ```
pub struct Endpoint {
    pub(crate) shared: Arc<Shared>,
    progress: Option<JoinHandle<()>>,
    process: u32,
}

impl Endpoint {
    /// Bytes of unreceived messages that an endpoint holds: 4 GiB.
    pub const DEFAULT_LIMIT: usize = 4 << 30;

    /// The longest message that [`Endpoint::send_urgent`] gets past the limit. It fits every ring.
    pub const MAX_URGENT: usize = 32 << 10;

    /// Opens the endpoint of `node`. Receivers find `label` in the envelopes of its messages.
    ///
    /// Open it before others learn the node's address: a send to a node that has none fails.
    pub fn open(
        node: impl Deref<Target = Node> + Send + Sync + 'static,
        label: u64,
    ) -> Result<Self> {
        let shared = Arc::new(Shared::new(Box::new(node), label, Self::DEFAULT_LIMIT)?);
        let progress = progress::start(shared.clone()).map_err(Error::Thread)?;
        Ok(Self { shared, progress: Some(progress), process: process::id() })
    }

    /// Sets how many bytes of unreceived messages it holds before sends to it fail. What each
    /// sender's ring holds, at most 2 MiB, may come on top. Sends fail earlier if the process
    /// runs short of memory.
    ///
    /// ```
    /// # use farside_dsm::{Config, Key, Node};
    /// # use farside_msg::{Endpoint, Error};
    /// # use std::sync::Arc;
    /// # let node = Arc::new(Node::new(Config::new(Key::random()?))?);
    /// # let endpoint = Endpoint::open(node.clone(), 0)?;
    /// # let myself = endpoint.contact(node.address())?;
    /// endpoint.set_limit(1 << 10);
    /// let result = endpoint.send(myself, 0, 0, &vec![0; 4 << 20]);
    /// assert!(matches!(result, Err(Error::Full { .. })));
    /// # Ok::<(), farside_msg::Error>(())
    /// ```
    pub fn set_limit(&self, bytes: usize) {
        self.shared.inbox().unexpected.limit = bytes.min(MAX_LEN);
    }

    /// The limit in bytes that `FARSIDE_MESSAGE_LIMIT` gives in MiB, or else the default.
    pub fn limit_from_env() -> Result<usize> {
        Ok(settings::MESSAGE_LIMIT.get()?.map_or(Self::DEFAULT_LIMIT, |mebibytes| mebibytes << 20))
    }

    /// The endpoint of the node at `address`, which may be this one. The same address always gives
    /// the same contact. A node that is gone is no error here.
    pub fn contact(&self, address: &Address) -> Result<Contact> {
        self.shared.contacts.add(&self.shared.node, address)
    }

    /// Where a contact is.
    ///
    /// # Panics
    /// If this endpoint has no contact of that number.
    pub fn address(&self, contact: Contact) -> &Address {
        &self.shared.contacts.get(contact).expect("the contact is of this endpoint").address
    }

    /// Whether a contact's node is gone. All that it sent can be received by then.
    #[inline]
    pub fn is_gone(&self, contact: Contact) -> bool {
        self.shared.contacts.get(contact).map_or(true, |entry| entry.peer.is_gone())
    }

    /// Sends `data`, and returns once it may be reused. `tag` and `kind` are for the receiver.
    ///
    /// A message to this endpoint itself is queued behind all that others have sent to it so far.
    #[inline(always)]
    pub fn send(&self, to: Contact, tag: u64, kind: u8, data: &[u8]) -> Result<()> {
        self.send_fast(to, tag, kind, data).unwrap_or_else(|| self.send_slow(to, tag, kind, data))
    }

    /// The fast path of a send: a tiny reply, by the fastbox. After `None`, nothing has been sent.
    #[inline(always)]
    fn send_fast(&self, to: Contact, tag: u64, kind: u8, data: &[u8]) -> Option<Result<()>> {
        let entry = self.shared.contacts.get(to).ok()?;
        if data.len() > FastboxCell::ROOM || entry.peer.is_gone() {
            return None;
        }
        let send_state = entry.send_state.try_lock()?;
        let sent =
            send_state.send_ring.as_ref()?.send_fast(&self.shared.control, tag, kind, data)?;
        Some(sent.map_err(|error| error.at(to)))
    }

    #[inline(never)]
    fn send_slow(&self, to: Contact, tag: u64, kind: u8, data: &[u8]) -> Result<()> {
        self.dispatch(&Outgoing {
            to,
            tag,
            kind,
            parts: &[data],
            len: data.len(),
            deadline: None,
            is_urgent: false,
        })
    }

    /// Like [`Endpoint::send`] for the bytes of all `parts`, one after the other. If it is still
    /// waiting for the receiver's process at `deadline`, it gives [`Error::TimedOut`].
    #[inline]
    pub fn send_parts(
        &self,
        to: Contact,
        tag: u64,
        kind: u8,
        parts: &[&[u8]],
        deadline: Option<Instant>,
    ) -> Result<()> {
        if let [data] = *parts
            && let Some(sent) = self.send_fast(to, tag, kind, data)
        {
            return sent;
        }
        let len = parts.iter().fold(0, |len, part| part.len().saturating_add(len));
        self.dispatch_in_time(&Outgoing { to, tag, kind, parts, len, deadline, is_urgent: false })
    }

    /// Like [`Endpoint::send_parts`], but a receiver takes the message even if it is full.
    /// That holds for up to [`Endpoint::MAX_URGENT`] bytes.
    pub fn send_urgent(
        &self,
        to: Contact,
        tag: u64,
        kind: u8,
        parts: &[&[u8]],
        deadline: Option<Instant>,
    ) -> Result<()> {
        let len = parts.iter().fold(0, |len, part| part.len().saturating_add(len));
        let is_urgent = len <= Self::MAX_URGENT;
        self.dispatch_in_time(&Outgoing { to, tag, kind, parts, len, deadline, is_urgent })
    }

    /// Imports, puts and flushes obey only the thread's deadline.
    #[inline(always)]
    fn dispatch_in_time(&self, message: &Outgoing<'_>) -> Result<()> {
        match message.deadline {
            Some(at) if Deadline::current().is_none_or(|current| at < current.at) => {
                self.dispatch_within(at.saturating_duration_since(Instant::now()), message)
            }
            _ => self.dispatch(message),
        }
    }

    #[inline(never)]
    fn dispatch_within(&self, limit: Duration, message: &Outgoing<'_>) -> Result<()> {
        Deadline::within(limit, || self.dispatch(message))
    }

    #[inline(always)]
    fn dispatch(&self, message: &Outgoing<'_>) -> Result<()> {
        let (shared, contact) = (&*self.shared, message.to);
        let entry = shared.contacts.get(contact)?;
        if contact == Contact::OWN {
            return shared.send_to_self(message);
        } else if entry.peer.is_gone() {
            return Err(Error::PeerLost { contact });
        } else if message.len > MAX_LEN {
            return Err(message.refusal());
        }
        let mut send_state = match message.deadline {
            None => entry.send_state.lock(),
            Some(deadline) => entry.send_state.try_lock_until(deadline).ok_or(Error::TimedOut)?,
        };
        let send_ring = match &mut send_state.send_ring {
            Some(send_ring) => send_ring,
            None => {
                wireup::open(shared, &mut send_state, message).map_err(|error| error.at(contact))?
            }
        };
        send_ring.send(&shared.control, message).map_err(|error| error.at(contact))
    }

    /// Returns once all that was sent is in the memory of its receivers, or they are gone, of which
    /// [`Endpoint::take_loss`] tells.
    ///
    /// Only on a network does that take time. [`Node::leave`] waits for it too.
    pub fn flush(&self) -> Result<()> {
        self.confirm_each(Delivery::flush)
    }

    /// Like [`Endpoint::flush`], but relies on the receivers' acknowledgements, which may be
    /// delayed. It does not wait for a stopped receiver that already has its messages.
    pub fn await_arrival(&self) -> Result<()> {
        self.confirm_each(Delivery::await_arrival)
    }

    /// Whether a flush could have to wait. It takes the locks that one does.
    pub fn has_messages_in_flight(&self) -> bool {
        let receivers = unpoisoned(self.shared.credit_slots.lock()).clone();
        let entries = receivers.into_iter().flatten().flat_map(|it| self.shared.contacts.get(it));
        entries.filter(|entry| entry.delivery.is_pending()).count() > 0
    }

    /// Takes all messages that have arrived, oldest first, however fast more come. They count
    /// against the limit until the next [`Endpoint::set_taken_cost`].
    pub fn take_all(&self) -> Result<impl Iterator<Item = Message> + use<>> {
        self.shared.node.drive(Some(Instant::now()), || None::<()>);
        let mut inbox = self.shared.inbox();
        inbox.drain_watched(&self.shared.control)?;
        Ok(inbox.unexpected.take_all())
    }

    /// Whether the limit and free memory allow for `bytes` more of unreceived messages.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.shared.inbox().unexpected.has_room_for(bytes)
    }

    /// Sets the [cost](crate::cost) of the taken messages that are still unreceived.
    pub fn set_taken_cost(&self, bytes: usize) {
        let mut inbox = self.shared.inbox();
        inbox.unexpected.set_taken_cost(bytes);
        inbox.announce_room();
    }

    fn confirm_each(&self, confirm: fn(&Delivery) -> Result<()>) -> Result<()> {
        let receivers = unpoisoned(self.shared.credit_slots.lock()).clone();
        for contact in receivers.into_iter().flatten() {
            match confirm(&self.shared.contacts.get(contact)?.delivery)
                .map_err(|error| error.at(contact))
            {
                Err(Error::PeerLost { .. } | Error::NoEndpoint { .. }) => {}
                other => other?,
            }
        }
        Ok(())
    }

    /// Whether `contact` has failed before all that was sent to it was known to have arrived. It is
    /// true at most once.
    pub fn take_loss(&self, contact: Contact) -> bool {
        self.shared
            .contacts
            .get(contact)
            .is_ok_and(|it| it.peer.is_gone() && it.delivery.take_loss())
    }

    /// Drops the messages that have arrived and are `unwanted`, however fast more come.
    ///
    /// ```
    /// # use farside_dsm::{Config, Key, Node};
    /// # use farside_msg::{Choice, Endpoint, Wait};
    /// # use std::sync::Arc;
    /// # let node = Arc::new(Node::new(Config::new(Key::random()?))?);
    /// # let endpoint = Endpoint::open(node.clone(), 0)?;
    /// # let myself = endpoint.contact(node.address())?;
    /// (1..=2).try_for_each(|tag| endpoint.send(myself, tag, 0, &[]))?;
    /// endpoint.discard(|envelope| envelope.tag == 1)?;
    /// let next = endpoint.receive(None, |_| Choice::Take, &mut [][..], Wait::Never)?;
    /// assert_eq!(next.unwrap().tag, 2);
    /// # Ok::<(), farside_msg::Error>(())
    /// ```
    pub fn discard(&self, unwanted: impl FnMut(&Envelope) -> bool) -> Result<()> {
        let mut inbox = self.shared.inbox();
        inbox.drain_watched(&self.shared.control)?;
        inbox.unexpected.discard(unwanted);
        inbox.announce_room();
        Ok(())
    }

    /// The fast path of [`Endpoint::receive`]: a tiny reply that is about to come from one sender.
    /// After `None`, nothing has been received.
    #[inline(always)]
    pub fn receive_fast(
        &self,
        from: Contact,
        choose: impl FnMut(&Envelope) -> Choice,
        into: &mut (impl Destination + ?Sized),
        wait: Wait<'_>,
    ) -> Option<Envelope> {
        let polls = if matches!(wait, Wait::Never) { 0 } else { 8 };
        // It changes nothing that a sleeper could be waiting for.
        self.shared.inbox.try_lock()?.ring_if_oldest(from)?.receive_fast(polls, choose, into)
    }

    /// Shows `choose` the messages of one sender or of all, oldest first, until it takes or leaves
    /// one, and returns that one's envelope. It gives `None` once `wait` is over.
    ///
    /// `choose` may be asked again about a message, and neither it nor `into` may use the endpoint.
    /// If `from` is gone and has left no message that is chosen, it gives [`Error::PeerLost`].
    #[inline(always)]
    pub fn receive(
        &self,
        from: Option<Contact>,
        mut choose: impl FnMut(&Envelope) -> Choice,
        into: &mut (impl Destination + ?Sized),
        wait: Wait<'_>,
    ) -> Result<Option<Envelope>> {
        match from.and_then(|from| self.receive_fast(from, &mut choose, into, wait)) {
            None => self.search(from, choose, into, wait),
            answer => Ok(answer),
        }
    }

    #[inline(never)]
    fn search(
        &self,
        from: Option<Contact>,
        choose: impl FnMut(&Envelope) -> Choice,
        into: &mut (impl Destination + ?Sized),
        wait: Wait<'_>,
    ) -> Result<Option<Envelope>> {
        let shared = &*self.shared;
        let sender = from.map(|from| shared.contacts.get(from)).transpose()?.map(|it| &it.peer);
        let mut search = Search { from, choose, into, since: 0 };
        let (mut over, mut fresh) = (matches!(wait, Wait::Never), true);
        if over {
            shared.node.drive(Some(Instant::now()), || None::<()>);
        }
        let mut inbox = shared.inbox();
        loop {
            // A sender sends before it goes, so look for its loss first.
            let lost = from.filter(|_| sender.is_some_and(Peer::is_gone));
            if let found @ Some(_) = inbox.search(&shared.control, &mut search)? {
                return Ok(found);
            } else if let Some(contact) = lost {
                return Err(Error::PeerLost { contact });
            } else if over {
                return Ok(None);
            }
            over = !fresh && wait.is_over();
            fresh = false;
            if over || inbox.poll(&shared.control, from) {
                // A flood of other messages keeps this loop from ever sleeping.
                inbox.yield_lock();
                continue;
            }
            // Empty the other watched rings too: it can sleep only once none is watched.
            if from.is_some()
                && let found @ Some(_) = inbox.search_watched(&shared.control, &mut search)?
            {
                return Ok(found);
            }
            inbox = shared.sleep(inbox, sender, wait);
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let Some(progress) = self.progress.take() else { return };
        // In a forked child the thread does not exist, and the word is the parent's.
        if process::id() != self.process {
            return std::mem::forget(progress);
        }
        if self.shared.control.signal(control::PROGRESS, Op::Or, control::CLOSE).is_ok() {
            let _ = progress.join();
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, label) = (self.shared.node.address().node(), self.shared.label);
        f.debug_struct("Endpoint").field("node", &node).field("label", &label).finish()
    }
}
