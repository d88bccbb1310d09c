//! What an endpoint and its progress thread share.

use std::{
    ops::{Deref, DerefMut},
    slice,
    sync::{
        Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use farside_dsm::{Node, Op, Peer, Remote, Segment};
use parking_lot::MutexGuard;

use crate::{
    Contact, Envelope, Error, Result, Wait,
    contacts::{ContactState, Contacts},
    control::{self, CreditSlot, FastboxSlot},
    fastbox::Fastbox,
    inbox::Inbox,
    send_ring::{Outgoing, SendState},
    unexpected::Message,
    unpoisoned,
};

pub(crate) struct Shared {
    pub(crate) label: u64,
    pub(crate) control: Segment,
    pub(crate) contacts: Contacts,
    /// This mutex hands over to a thread that has waited about a millisecond. The standard one lets
    /// the progress thread take it again and again for as long as a sender keeps it busy.
    pub(crate) inbox: parking_lot::Mutex<Inbox>,
    /// Counts the times that sleepers had to look again. It changes under the inbox's lock, and the
    /// signal that follows orders it.
    wakeups: AtomicU64,
    /// Who has each credit slot.
    pub(crate) credit_slots: Mutex<Vec<Option<Contact>>>,
    /// How many have been given out.
    fastbox_slots: AtomicUsize,
    pub(crate) node: Box<dyn Deref<Target = Node> + Send + Sync>,
}

impl Shared {
    pub(crate) fn new(
        node: Box<dyn Deref<Target = Node> + Send + Sync>,
        label: u64,
        limit: usize,
    ) -> Result<Self> {
        let (control, contacts) = (node.export_as(control::NAME, control::LEN)?, Contacts::new());
        contacts.add(&node, node.address())?;
        let (inbox, (wakeups, credit_slots, fastbox_slots)) =
            (Inbox::new(limit).into(), Default::default());
        Ok(Self { label, control, contacts, inbox, wakeups, credit_slots, fastbox_slots, node })
    }

    #[inline(always)]
    pub(crate) fn inbox(&self) -> InboxGuard<'_> {
        InboxGuard { shared: self, inbox: self.inbox.lock() }
    }

    /// Lets go of the inbox until there is a reason to search it again.
    #[inline(never)]
    pub(crate) fn sleep<'a>(
        &'a self,
        mut inbox: InboxGuard<'a>,
        sender: Option<&Peer>,
        wait: Wait<'_>,
    ) -> InboxGuard<'a> {
        if !inbox.unwatch_all() {
            drop(inbox);
            return self.inbox();
        }
        inbox.wake_sleepers();
        inbox.sleepers += 1;
        let wakeups = self.wakeups.load(Ordering::Relaxed);
        drop(inbox);
        let until = |bell| {
            bell != 0
                || self.wakeups.load(Ordering::Relaxed) != wakeups
                || matches!(wait, Wait::Unless(give_up) if give_up())
        };
        let senders = sender.map_or(&[][..], slice::from_ref);
        // Whatever ended the wait, the next search finds out.
        let _ = self.control.wait(control::DOORBELL, until, senders, wait.deadline());
        let mut inbox = self.inbox();
        inbox.sleepers -= 1;
        inbox
    }

    #[inline(never)]
    pub(crate) fn send_to_self(&self, message: &Outgoing<'_>) -> Result<()> {
        let &Outgoing { to: from, tag, kind, len, .. } = message;
        let (mut inbox, mut data) = (self.inbox(), Vec::new());
        inbox.drain_watched(&self.control)?;
        let unexpected = &mut inbox.unexpected;
        let has_room = message.is_urgent || !unexpected.is_full() && unexpected.has_room_for(len);
        if !has_room || data.try_reserve_exact(len).is_err() {
            return Err(message.refusal());
        }
        message.parts.iter().for_each(|part| data.extend_from_slice(part));
        unexpected.reserve(len);
        unexpected
            .push(Message { envelope: Envelope { from, label: self.label, tag, kind, len }, data });
        inbox.must_wake = true;
        Ok(())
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
        self.node.address().node() < other.address.node()
    }

    /// The place of the fastbox to `other`, if this endpoint is the one to choose it.
    pub(crate) fn fastbox_slot_for(&self, other: &ContactState) -> Option<FastboxSlot> {
        let next = || FastboxSlot::new(self.fastbox_slots.fetch_add(1, Ordering::Relaxed) + 1);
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
    pub(crate) fn reap_send_states(&self) {
        for holder in unpoisoned(self.credit_slots.lock()).iter_mut() {
            if let Some(entry) = holder.and_then(|contact| self.contacts.get(contact).ok())
                && entry.peer.is_gone()
                && let Some(mut send_state) = entry.send_state.try_lock()
            {
                (*send_state, *holder) = (SendState::default(), None);
                entry.delivery.close();
            }
        }
    }
}

/// The inbox under its lock. Letting go wakes the threads that would miss what happened meanwhile.
pub(crate) struct InboxGuard<'a> {
    shared: &'a Shared,
    inbox: MutexGuard<'a, Inbox>,
}

impl InboxGuard<'_> {
    /// Lets a waiting thread have the inbox first. Search the unexpected queue again afterwards.
    #[inline(always)]
    pub(crate) fn yield_lock(&mut self) {
        self.wake_sleepers();
        MutexGuard::bump(&mut self.inbox);
    }

    #[inline(always)]
    fn wake_sleepers(&mut self) {
        if std::mem::take(&mut self.must_wake) && self.sleepers > 0 {
            self.shared.wakeups.fetch_add(1, Ordering::Relaxed);
            // It cannot fail: the word is in a segment of this node.
            let _ = self.shared.control.signal(control::DOORBELL, Op::Or, 0);
        }
    }
}

impl Deref for InboxGuard<'_> {
    type Target = Inbox;

    #[inline(always)]
    fn deref(&self) -> &Inbox {
        &self.inbox
    }
}

impl DerefMut for InboxGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Inbox {
        &mut self.inbox
    }
}

impl Drop for InboxGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.wake_sleepers();
    }
}
