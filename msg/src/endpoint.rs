//! A node's means to send and receive.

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
    Choice, Contact, Destination, Envelope, Error, Result, Wait, control,
    delivery::Delivery,
    inbox::Search,
    progress,
    ring::{MAX_LEN, Slot},
    send_ring::Outgoing,
    shared::Shared,
    unpoisoned,
};

/// Sends messages to other endpoints and receives theirs. Nothing here is collective, and any
/// thread may use it. A child made by `fork` must not use its parent's.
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
    pub(crate) own: Arc<Shared>,
    progress: Option<JoinHandle<()>>,
    process: u32,
}

impl Endpoint {
    /// Bytes of unreceived messages that an endpoint holds: 4 GiB.
    pub const DEFAULT_LIMIT: usize = 4 << 30;

    /// It fits every ring, and a receiver refuses nothing that does.
    #[doc(hidden)]
    pub const MAX_INSISTENT: usize = 32 << 10;

    /// Opens the endpoint of `node`. Receivers find `label` in the envelopes of its messages.
    ///
    /// Open it before others learn the node's address: a send to a node that has none fails.
    pub fn open(
        node: impl Deref<Target = Node> + Send + Sync + 'static,
        label: u64,
    ) -> Result<Self> {
        let own = Arc::new(Shared::new(Box::new(node), label)?);
        let progress = progress::start(own.clone()).map_err(Error::Thread)?;
        Ok(Self { own, progress: Some(progress), process: process::id() })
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
        self.own.inbox().unexpected.limit = bytes.min(MAX_LEN);
    }

    /// The limit in bytes that `FARSIDE_MESSAGE_LIMIT` gives in MiB, or else the default.
    ///
    /// ```
    /// assert!(farside_msg::Endpoint::limit_from_env()? >= 1 << 20);
    /// # Ok::<(), farside_msg::Error>(())
    /// ```
    pub fn limit_from_env() -> Result<usize> {
        Ok(settings::MESSAGE_LIMIT.get()?.map_or(Self::DEFAULT_LIMIT, |mebibytes| mebibytes << 20))
    }

    /// The endpoint of the node at `address`, which may be this one. The same address always gives
    /// the same contact. A node that is gone is no error here.
    pub fn contact(&self, address: &Address) -> Result<Contact> {
        self.own.contacts.add(&self.own.node, address)
    }

    /// Where a contact is.
    ///
    /// # Panics
    /// If this endpoint has no contact of that number.
    pub fn address(&self, contact: Contact) -> &Address {
        &self.own.contacts.get(contact).expect("the contact is of this endpoint").address
    }

    /// Whether a contact's node is gone. All that it sent can be received by then.
    #[inline]
    pub fn is_gone(&self, contact: Contact) -> bool {
        self.own.contacts.get(contact).map_or(true, |entry| entry.peer.is_gone())
    }

    /// Sends `data`, and returns once it may be reused. `tag` and `kind` are for the receiver.
    ///
    /// A message to this endpoint itself is queued behind all that others have sent to it so far.
    #[inline(always)]
    pub fn send(&self, to: Contact, tag: u64, kind: u8, data: &[u8]) -> Result<()> {
        self.answer(to, tag, kind, data).unwrap_or_else(|| self.send_whole(to, tag, kind, data))
    }

    /// A short way to the commonest send: a tiny answer. After `None`, nothing has been sent.
    #[inline(always)]
    fn answer(&self, to: Contact, tag: u64, kind: u8, data: &[u8]) -> Option<Result<()>> {
        let entry = self.own.contacts.get(to).ok()?;
        if data.len() > Slot::ROOM || entry.peer.is_gone() {
            return None;
        }
        let link = entry.link.try_lock()?;
        let sent = link.send_ring.as_ref()?.answer(&self.own.control, tag, kind, data)?;
        Some(sent.map_err(|error| error.at(to)))
    }

    #[inline(never)]
    fn send_whole(&self, to: Contact, tag: u64, kind: u8, data: &[u8]) -> Result<()> {
        self.dispatch(&Outgoing {
            to,
            tag,
            kind,
            parts: &[data],
            len: data.len(),
            deadline: None,
            insists: false,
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
            && let Some(sent) = self.answer(to, tag, kind, data)
        {
            return sent;
        }
        let len = parts.iter().fold(0, |len, part| part.len().saturating_add(len));
        self.dispatch_in_time(&Outgoing { to, tag, kind, parts, len, deadline, insists: false })
    }

    /// Like [`Endpoint::send_parts`], for a last word that a receiver must get even if it is full.
    /// That holds for up to [`Endpoint::MAX_INSISTENT`] bytes.
    #[doc(hidden)]
    pub fn insist(
        &self,
        to: Contact,
        tag: u64,
        kind: u8,
        parts: &[&[u8]],
        deadline: Option<Instant>,
    ) -> Result<()> {
        let len = parts.iter().fold(0, |len, part| part.len().saturating_add(len));
        let insists = len <= Self::MAX_INSISTENT;
        self.dispatch_in_time(&Outgoing { to, tag, kind, parts, len, deadline, insists })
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
        let (own, contact) = (&*self.own, message.to);
        let entry = own.contacts.get(contact)?;
        if contact == Contact::OWN {
            return own.send_to_self(message);
        } else if entry.peer.is_gone() {
            return Err(Error::PeerLost { contact });
        } else if message.len > MAX_LEN {
            return Err(message.refusal());
        }
        let mut link = match message.deadline {
            None => entry.link.lock(),
            Some(deadline) => entry.link.try_lock_until(deadline).ok_or(Error::TimedOut)?,
        };
        let send_ring = match &mut link.send_ring {
            Some(send_ring) => send_ring,
            None => link.open(own, message).map_err(|error| error.at(contact))?,
        };
        send_ring.send(&own.control, message).map_err(|error| error.at(contact))
    }

    /// Returns once all that was sent is in the memory of its receivers, or they are gone, of which
    /// [`Endpoint::take_loss`] tells.
    ///
    /// Only on a network does that take time. [`Node::leave`] waits for it too.
    pub fn flush(&self) -> Result<()> {
        self.confirm_each(Delivery::flush)
    }

    pub(crate) fn confirm_each(&self, confirm: fn(&Delivery) -> Result<()>) -> Result<()> {
        let receivers = unpoisoned(self.own.credit_slots.lock()).clone();
        for contact in receivers.into_iter().flatten() {
            match confirm(&self.own.contacts.get(contact)?.delivery)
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
        self.own.contacts.get(contact).is_ok_and(|it| it.peer.is_gone() && it.delivery.take_loss())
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
        let mut inbox = self.own.inbox();
        inbox.drain_watched(&self.own.control)?;
        inbox.unexpected.discard(unwanted);
        inbox.reopen();
        Ok(())
    }

    /// A short way to the commonest receive: a tiny answer that is about to come from one sender.
    /// After `None`, nothing has been received.
    #[inline(always)]
    pub fn take_answer(
        &self,
        from: Contact,
        choose: impl FnMut(&Envelope) -> Choice,
        into: &mut (impl Destination + ?Sized),
        wait: Wait<'_>,
    ) -> Option<Envelope> {
        let looks = if matches!(wait, Wait::Never) { 0 } else { 8 };
        // It changes nothing that a sleeper could be waiting for.
        self.own.inbox.try_lock()?.foremost(from)?.take_answer(looks, choose, into)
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
        match from.and_then(|from| self.take_answer(from, &mut choose, into, wait)) {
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
        let own = &*self.own;
        let sender = from.map(|from| own.contacts.get(from)).transpose()?.map(|it| &it.peer);
        let mut search = Search { from, choose, into, since: 0 };
        let (mut over, mut fresh) = (matches!(wait, Wait::Never), true);
        if over {
            own.node.drive(Some(Instant::now()), || None::<()>);
        }
        let mut inbox = own.inbox();
        loop {
            // A sender sends before it goes, so look for its loss first.
            let lost = from.filter(|_| sender.is_some_and(Peer::is_gone));
            if let found @ Some(_) = inbox.search(&own.control, &mut search)? {
                return Ok(found);
            } else if let Some(contact) = lost {
                return Err(Error::PeerLost { contact });
            } else if over {
                return Ok(None);
            }
            over = !fresh && wait.is_over();
            fresh = false;
            if over || inbox.poll(&own.control, from) {
                // A flood of other messages keeps this loop from ever sleeping.
                inbox.give_way();
                continue;
            }
            // What others have sent must not stay in the way of the doorbell.
            if from.is_some()
                && let found @ Some(_) = inbox.search_watched(&own.control, &mut search)?
            {
                return Ok(found);
            }
            inbox = own.sleep(inbox, sender, wait);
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
        if self.own.control.signal(control::SUMMONS, Op::Or, control::CLOSE).is_ok() {
            let _ = progress.join();
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, label) = (self.own.node.address().node(), self.own.label);
        f.debug_struct("Endpoint").field("node", &node).field("label", &label).finish()
    }
}
