//! Contacts on other hosts, for programs whose hosts come and go.

use std::net::IpAddr;

use farside_dsm::{Address, Departure, Node};

use crate::{Contact, Endpoint, Result, contacts::ContactState};

/// For a node that is [filtered](farside_dsm::Config::filtered), and learns of other hosts later.
impl Endpoint {
    /// The node that it was opened on.
    pub fn node(&self) -> &Node {
        &self.shared.node
    }

    /// Like [`Endpoint::contact`], for one that finds this host at `here`.
    pub fn contact_from(&self, here: IpAddr, address: &Address) -> Result<Contact> {
        let contact = self.contact(address)?;
        self.shared
            .contacts
            .get(contact)?
            .return_address
            .get_or_init(|| self.node().address().via(here));
        Ok(contact)
    }

    /// Whether a contact on another host was lost without leaving.
    pub fn is_unreachable(&self, contact: Contact) -> bool {
        self.shared.contacts.get(contact).is_ok_and(|entry| self.has_vanished(entry))
    }

    fn has_vanished(&self, entry: &ContactState) -> bool {
        entry.peer.departure() == Some(Departure::Vanished) && self.is_remote(entry)
    }

    /// Reports that a node's program has ended. Messages that it missed do not count as lost.
    pub fn report_ended(&self, address: &Address) {
        self.shared.contacts.find(address.node()).inspect(|entry| entry.delivery.forget());
        self.node().report_lost(address);
    }

    /// Like [`Endpoint::take_loss`], for all contacts that are
    /// [unreachable](Endpoint::is_unreachable).
    pub fn take_unreachable_losses(&self) -> bool {
        let silent = self.shared.contacts.all().filter(|entry| self.has_vanished(entry));
        silent.filter(|entry| entry.delivery.take_loss()).count() > 0
    }

    /// Whether it has ever had a contact on another host.
    pub fn has_remote_contacts(&self) -> bool {
        self.shared.contacts.all().any(|entry| self.is_remote(entry))
    }

    /// [Reports](Endpoint::report_ended) that all contacts on other hosts have ended.
    pub fn lose_remote_contacts(&self) {
        let present =
            self.shared.contacts.all().filter(|it| self.is_remote(it) && !it.peer.is_gone());
        present.for_each(|entry| self.report_ended(&entry.address));
    }

    fn is_remote(&self, entry: &ContactState) -> bool {
        !entry.address.shares_host_with(self.node().address())
    }
}
