//! The table of contacts. It only grows, so a look-up takes no lock.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use farside_dsm::{Address, Node, NodeId, Peer};
use farside_os::opaque::Opaque;

use crate::{
    Contact, Error, Port, Result, limits,
    outbox::Outbox,
    rings::{
        control::{CreditSlot, FastboxSlot},
        delivery::Delivery,
        fastbox::FastboxState,
    },
    unpoisoned,
};

const BLOCK: usize = 256;
const BLOCKS: usize = 4096;

#[derive(Debug)]
pub(crate) struct ContactState {
    pub(crate) address: Address,
    pub(crate) port: Port,
    pub(crate) peer: Peer,
    /// Where the contact finds this endpoint, if not at the node's address.
    pub(crate) return_address: OnceLock<Address>,
    /// No thread sleeps for a peer while it holds this. It is taken before the endpoint's lock.
    pub(crate) outbox: Opaque<parking_lot::Mutex<Outbox>>,
    /// It outlasts a request for a ring that timed out, as the grant may still come.
    pub(crate) credit_slot: OnceLock<CreditSlot>,
    pub(crate) delivery: Delivery,
    /// The pair's fastbox, if that lies in this endpoint's control segment.
    pub(crate) fastbox_slot: OnceLock<Option<FastboxSlot>>,
    pub(crate) fastbox_state: Arc<FastboxState>,
}

type Block = Box<[OnceLock<Box<ContactState>>; BLOCK]>;

#[derive(Debug)]
pub(crate) struct Contacts {
    blocks: Box<[OnceLock<Block>]>,
    by_node: Mutex<HashMap<(NodeId, Port), Contact>>,
}

impl Contacts {
    pub(crate) fn new() -> Self {
        Self { blocks: (0..BLOCKS).map(|_| OnceLock::new()).collect(), by_node: Mutex::default() }
    }

    #[inline(always)]
    pub(crate) fn find_by_number(&self, contact: Contact) -> Option<&ContactState> {
        Some(self.blocks.get(contact.index() / BLOCK)?.get()?[contact.index() % BLOCK].get()?)
    }

    #[inline(always)]
    pub(crate) fn get(&self, contact: Contact) -> Result<&ContactState> {
        match self.find_by_number(contact) {
            Some(entry) => Ok(entry),
            None => Err(Error::UnknownContact { contact }),
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &ContactState> {
        (0..).map_while(|index| self.get(Contact(index)).ok())
    }

    pub(crate) fn find(&self, node: NodeId) -> Option<&ContactState> {
        self.get(*unpoisoned(self.by_node.lock()).get(&(node, Port::default()))?).ok()
    }

    pub(crate) fn add(&self, node: &Node, address: &Address, port: Port) -> Result<Contact> {
        let key = (address.node(), port);
        let by_node = unpoisoned(self.by_node.lock());
        if let Some(&contact) = by_node.get(&key) {
            return Ok(contact);
        }
        limits::allow_descriptors_for(by_node.len());
        drop(by_node);
        // It may wait for the other node, so not under the lock.
        let peer = node.peer(address)?;
        let mut by_node = unpoisoned(self.by_node.lock());
        let index = by_node.get(&key).map_or(by_node.len(), |contact| contact.index());
        let full = Error::TooMany { what: "contacts in its life", limit: BLOCK * BLOCKS };
        let block = self.blocks.get(index / BLOCK).ok_or(full)?;
        let block = block.get_or_init(|| Box::new([const { OnceLock::new() }; BLOCK]));
        block[index % BLOCK].get_or_init(|| {
            Box::new(ContactState {
                address: address.clone(),
                port,
                peer,
                return_address: OnceLock::new(),
                outbox: Default::default(),
                credit_slot: OnceLock::new(),
                delivery: Delivery::default(),
                fastbox_slot: OnceLock::new(),
                fastbox_state: Arc::default(),
            })
        });
        Ok(*by_node.entry(key).or_insert(Contact(index as u32)))
    }
}
