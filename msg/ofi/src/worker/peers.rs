//! From the program's addresses to the core's contacts, and back.
//!
//! A contact is made on first use, so inserting an address costs nothing. A peer may also send
//! before its address has been inserted.

use std::{sync::Arc, time::Duration};

use farside_dsm::Deadline;
use farside_msg::{Contact, Endpoint};

use super::lane::Lane;
use crate::{
    abi::{FI_ADDR_NOTAVAIL, FI_ENOAV},
    error::{Errno, Result},
    vector::AddressVector,
};

#[derive(Default)]
pub(super) struct Peers {
    pub(super) vector: Option<Arc<AddressVector>>,
    /// The vector's, when the two caches were last cleared.
    removals: u64,
    /// By address.
    contacts: Vec<Option<Contact>>,
    /// By contact.
    addresses: Vec<Option<u64>>,
    lanes: Vec<Option<Box<Lane>>>,
}

impl Peers {
    #[inline]
    fn vector(&mut self) -> Result<&AddressVector> {
        let vector = self.vector.as_deref().ok_or(Errno(FI_ENOAV))?;
        if self.removals != vector.removals() {
            self.removals = vector.removals();
            self.contacts.clear();
            self.addresses.clear();
        }
        Ok(vector)
    }

    #[inline]
    pub(super) fn contact(&mut self, core: &Endpoint, address: u64) -> Result<Contact> {
        self.vector()?;
        match self.contacts.get(address as usize) {
            Some(&Some(contact)) => Ok(contact),
            _ => self.make_contact(core, address),
        }
    }

    #[cold]
    fn make_contact(&mut self, core: &Endpoint, address: u64) -> Result<Contact> {
        let name = self.vector()?.name(address)?;
        // A peer that is stopped is watched later.
        let contact =
            Deadline::within(Duration::ZERO, || core.contact_on(&name.address, name.port))?;
        Ok(*slot(&mut self.contacts, address as usize).insert(contact))
    }

    /// `FI_ADDR_NOTAVAIL` for one that has not been inserted.
    #[inline]
    pub(super) fn address(&mut self, core: &Endpoint, contact: Contact) -> u64 {
        match (self.vector().is_ok(), self.addresses.get(contact.index())) {
            (true, Some(&Some(address))) => address,
            _ => self.look_up(core, contact).unwrap_or(FI_ADDR_NOTAVAIL),
        }
    }

    #[cold]
    fn look_up(&mut self, core: &Endpoint, contact: Contact) -> Option<u64> {
        let id = (core.address(contact).node(), core.port(contact).ok()?);
        let address = Some(self.vector().ok()?.number(id)).filter(|&it| it != FI_ADDR_NOTAVAIL);
        *slot(&mut self.addresses, contact.index()) = address;
        address
    }

    #[inline]
    pub(super) fn lane(&mut self, contact: Contact) -> &mut Lane {
        slot(&mut self.lanes, contact.index()).get_or_insert_with(|| Lane::new(contact).into())
    }

    /// No fewer than the peers that have a lane.
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.lanes.len()
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().flatten().map(Box::as_ref)
    }

    pub(super) fn lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.lanes.iter_mut().flatten().map(Box::as_mut)
    }
}

#[inline]
fn slot<T>(table: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    if table.len() <= index {
        table.resize_with(index + 1, || None);
    }
    &mut table[index]
}
