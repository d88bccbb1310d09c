//! What a task needs of its endpoint, beyond sending and receiving.

use std::{net::IpAddr, time::Instant};

use farside_dsm::{Address, Departure, Node};

use crate::{
    Contact, Endpoint, Result, contact::Entry, delivery::Delivery, unexpected::Message, unpoisoned,
};

impl Endpoint {
    /// Like [`Endpoint::flush`], but it goes by the receivers' acknowledgements, which may be
    /// delayed. So it does not wait for one that has its messages, and is stopped.
    pub fn await_arrival(&self) -> Result<()> {
        self.confirm_each(Delivery::await_arrival)
    }

    /// Whether a flush could have to wait. It takes the locks that one does.
    pub fn has_messages_in_flight(&self) -> bool {
        let receivers = unpoisoned(self.own.credit_slots.lock()).clone();
        let entries = receivers.into_iter().flatten().flat_map(|it| self.own.contacts.get(it));
        entries.filter(|entry| entry.delivery.is_pending()).count() > 0
    }

    /// Takes all messages that have arrived, oldest first, however fast more come. They count
    /// against the limit until the next [`Endpoint::set_kept`].
    pub fn take_all(&self) -> Result<impl Iterator<Item = Message> + use<>> {
        self.own.node.drive(Some(Instant::now()), || None::<()>);
        let mut inbox = self.own.inbox();
        inbox.drain_watched(&self.own.control)?;
        Ok(inbox.unexpected.take_all())
    }

    /// Whether the limit and free memory allow for `bytes` more of unreceived messages.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.own.inbox().unexpected.has_room_for(bytes)
    }

    /// Sets the [cost](crate::unexpected::cost) of the taken messages that are still unreceived.
    pub fn set_kept(&self, bytes: usize) {
        let mut inbox = self.own.inbox();
        inbox.unexpected.set_kept(bytes);
        inbox.reopen();
    }
}

/// For a node that is [filtered](farside_dsm::Config::filtered), and learns of other hosts later.
impl Endpoint {
    pub fn node(&self) -> &Node {
        &self.own.node
    }

    /// Like [`Endpoint::contact`], for one that finds this host at `here`.
    pub fn contact_from(&self, here: IpAddr, address: &Address) -> Result<Contact> {
        let contact = self.contact(address)?;
        self.own
            .contacts
            .get(contact)?
            .return_address
            .get_or_init(|| self.node().address().via(here));
        Ok(contact)
    }

    /// Whether a contact on another host went without a goodbye.
    pub fn fell_silent(&self, contact: Contact) -> bool {
        self.own.contacts.get(contact).is_ok_and(|entry| self.has_vanished(entry))
    }

    fn has_vanished(&self, entry: &Entry) -> bool {
        entry.peer.departure() == Some(Departure::Vanished) && self.is_far(entry)
    }

    /// Passes on the news that a node's task has ended, so that what it missed is no loss.
    pub fn report_ended(&self, address: &Address) {
        self.own.contacts.find(address.node()).inspect(|entry| entry.delivery.excuse());
        self.node().report_lost(address);
    }

    /// Like [`Endpoint::take_loss`], for all contacts that fell silent.
    pub fn take_silent_losses(&self) -> bool {
        let silent = self.own.contacts.all().filter(|entry| self.has_vanished(entry));
        silent.filter(|entry| entry.delivery.take_loss()).count() > 0
    }

    pub fn has_far_contacts(&self) -> bool {
        self.own.contacts.all().any(|entry| self.is_far(entry))
    }

    pub fn lose_far_contacts(&self) {
        let present = self.own.contacts.all().filter(|it| self.is_far(it) && !it.peer.is_gone());
        present.for_each(|entry| self.report_ended(&entry.address));
    }

    fn is_far(&self, entry: &Entry) -> bool {
        !entry.address.shares_host_with(self.node().address())
    }
}
