//! What an endpoint, its requests and its progress thread share.

use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
    sync::{
        Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use farside_dsm::{Departures, Node, Op, Remote, Segment};
use farside_os::opaque::{Opaque, opaque};
use parking_lot::MutexGuard;

use crate::{
    Contact, Error, Port, Result,
    contacts::{ContactState, Contacts},
    inbox::Inbox,
    matching::Matcher,
    rings::{
        control::{self, CreditSlot, FastboxSlot},
        fastbox::Fastbox,
    },
    unpoisoned,
};

/// Its counters guard no data, so they need no ordering.
pub(crate) struct Shared {
    pub(crate) label: u64,
    pub(crate) port: Port,
    pub(crate) control: Segment,
    pub(crate) contacts: Opaque<Contacts>,
    pub(crate) departures: Departures,
    /// How often a receive looks at one ring, before it looks at all else too.
    pub(crate) polls: u32,
    /// This mutex hands over to a thread that has waited about a millisecond. The standard one lets
    /// the progress thread take it again and again for as long as a sender keeps it busy.
    pub(crate) state: Opaque<parking_lot::Mutex<State>>,
    /// Threads that wait for that lock. One that polls with it gives way.
    pub(crate) contenders: AtomicUsize,
    /// Counts the times that sleepers had to look again. It changes under the lock, and the signal
    /// that follows orders it.
    pub(crate) wakeups: AtomicU64,
    /// Who has each credit slot.
    pub(crate) credit_slots: Mutex<Vec<Option<Contact>>>,
    /// How many have been given out.
    fastbox_slots: AtomicUsize,
    pub(crate) node: Box<dyn Deref<Target = Node> + Send + Sync>,
}

/// All that is under the endpoint's lock.
#[derive(Debug)]
pub(crate) struct State {
    pub(crate) inbox: Inbox,
    pub(crate) matcher: Matcher,
    /// The contacts whose outboxes are not empty, and when each must be looked at.
    pub(crate) sending: BTreeMap<Contact, Instant>,
    /// Whether one of them may have room.
    pub(crate) has_room: bool,
    /// The count of departures when the requests were last checked against them.
    pub(crate) departures_seen: Option<u64>,
    /// Threads that wait on the doorbell.
    pub(crate) sleepers: usize,
    pub(crate) background: Background,
}

/// What the program and the progress thread know of each other.
#[derive(Debug, Default)]
pub(crate) struct Background {
    pub(crate) mode: Mode,
    /// Whether a request has been started since the thread last looked.
    pub(crate) has_started: bool,
    /// How much the program has made progress by itself since then.
    pub(crate) calls: u32,
}

impl Background {
    /// So many tests count as much as one wait.
    pub(crate) const BUSY: u32 = 8;
}

/// What the progress thread does about requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    Idle,
    /// It looks once a tick whether the program has left any.
    Ticking,
    /// It makes progress.
    Attending,
}

impl Shared {
    pub(crate) fn new(
        node: Box<dyn Deref<Target = Node> + Send + Sync>,
        port: Port,
        label: u64,
        limit: usize,
    ) -> Result<Self> {
        let (control, contacts) =
            (node.export_as(control::name(port), control::LEN)?, Contacts::new());
        contacts.add(&node, node.address(), port)?;
        let state = State {
            inbox: Inbox::default(),
            matcher: Matcher::new(limit),
            sending: BTreeMap::new(),
            has_room: false,
            departures_seen: None,
            sleepers: 0,
            background: Background::default(),
        };
        Ok(Self {
            label,
            port,
            control,
            contacts: opaque(contacts),
            departures: node.departures(),
            polls: if node.is_crowded() { 8 } else { 64 },
            state: opaque(parking_lot::Mutex::new(state)),
            contenders: 0.into(),
            wakeups: 0.into(),
            credit_slots: Mutex::default(),
            fastbox_slots: 0.into(),
            node,
        })
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Locked<'_> {
        Locked { shared: self, state: self.state.try_lock().unwrap_or_else(|| self.contend()) }
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<Locked<'_>> {
        Some(Locked { shared: self, state: self.state.try_lock()? })
    }

    #[cold]
    fn contend(&self) -> MutexGuard<'_, State> {
        let _contending = Contending::new(self);
        self.state.lock()
    }

    pub(crate) fn claim_credit_slot(&self, contact: Contact) -> Result<CreditSlot> {
        let mut credit_slots = unpoisoned(self.credit_slots.lock());
        let number = credit_slots.iter().position(Option::is_none).unwrap_or(credit_slots.len());
        let full = Error::TooMany { what: "live receivers", limit: control::CREDIT_SLOTS };
        let credit_slot = CreditSlot::new(number).ok_or(full)?;
        if number == credit_slots.len() {
            credit_slots.push(None);
        }
        credit_slots[number] = Some(contact);
        Ok(credit_slot)
    }

    fn hosts_fastbox_with(&self, other: &ContactState) -> bool {
        (self.node.address().node(), self.port) < (other.address.node(), other.port)
    }

    /// The place of the fastbox to `other`, if this endpoint is the one to choose it.
    pub(crate) fn fastbox_slot_for(&self, other: &ContactState) -> Option<FastboxSlot> {
        let next = || FastboxSlot::new(self.fastbox_slots.fetch_add(1, Relaxed) + 1);
        self.hosts_fastbox_with(other).then(|| *other.fastbox_slot.get_or_init(next))?
    }

    /// The half of a pair's fastbox that this endpoint reads, or else that which it writes.
    pub(crate) fn fastbox(
        &self,
        other: &ContactState,
        control: &Remote,
        fastbox_slot: FastboxSlot,
        reads: bool,
    ) -> Option<Fastbox> {
        let hosts = self.hosts_fastbox_with(other);
        let control = if hosts { &self.control } else { control };
        Fastbox::new(control, fastbox_slot, hosts == reads, other.fastbox_state.clone())
    }

    /// Frees what was kept for sending to endpoints that are gone.
    pub(crate) fn reap_outboxes(&self) {
        for holder in unpoisoned(self.credit_slots.lock()).iter_mut() {
            if let Some(entry) = holder.and_then(|contact| self.contacts.get(contact).ok())
                && entry.peer.is_gone()
                && let Some(mut outbox) = entry.outbox.try_lock()
                && outbox.is_empty()
                && !outbox.is_connecting
            {
                (*outbox, *holder) = Default::default();
                entry.delivery.close();
            }
        }
    }
}

/// The state under its lock. Letting go wakes all who would miss what happened meanwhile.
pub(crate) struct Locked<'a> {
    pub(crate) shared: &'a Shared,
    state: MutexGuard<'a, State>,
}

impl Locked<'_> {
    /// Runs `body` without the lock.
    pub(crate) fn unlocked<R>(&mut self, body: impl FnOnce() -> R) -> R {
        self.spread_news();
        let (shared, mut contending) = (self.shared, None);
        MutexGuard::unlocked(&mut self.state, || {
            let result = body();
            contending = Some(Contending::new(shared));
            result
        })
    }

    /// Lets a waiting thread have the lock first.
    #[inline(always)]
    pub(crate) fn yield_lock(&mut self) {
        self.spread_news();
        MutexGuard::bump(&mut self.state);
    }

    /// It may let go of the lock for a moment.
    #[inline(always)]
    pub(crate) fn spread_news(&mut self) {
        if self.inbox.has_news | self.matcher.requests.has_news | self.inbox.has_told_full() {
            self.spread();
        }
    }

    #[inline(never)]
    fn spread(&mut self) {
        let State { inbox, matcher, sleepers, .. } = &mut *self.state;
        inbox.announce_room(matcher);
        let has_news =
            std::mem::take(&mut inbox.has_news) | std::mem::take(&mut matcher.requests.has_news);
        if has_news && *sleepers > 0 {
            self.shared.wakeups.fetch_add(1, Relaxed);
            // It cannot fail: the word is in a segment of this node.
            let _ = self.shared.control.signal(control::DOORBELL, Op::Or, 0);
        }
        if !self.matcher.requests.wakers.is_empty() {
            self.wake_futures();
        }
    }

    /// A waker may use the endpoint.
    #[inline(never)]
    fn wake_futures(&mut self) {
        let wakers = std::mem::take(&mut self.matcher.requests.wakers);
        self.unlocked(|| wakers.into_iter().for_each(std::task::Waker::wake));
    }
}

/// Counts a thread among the contenders while it lives.
struct Contending<'a>(&'a Shared);

impl<'a> Contending<'a> {
    fn new(shared: &'a Shared) -> Self {
        shared.contenders.fetch_add(1, Relaxed);
        Self(shared)
    }
}

impl Drop for Contending<'_> {
    fn drop(&mut self) {
        self.0.contenders.fetch_sub(1, Relaxed);
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.spread_news();
    }
}
