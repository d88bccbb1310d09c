//! The endpoints that this one has dealt with. The table only grows, so a look-up takes no lock.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, OnceLock},
};

use farside_dsm::{Address, Node, NodeId, Peer};

use crate::{
    Error, Result, control::FastboxSlot, delivery::Delivery, fastbox::FastboxState, limits,
    send_ring::Link, unpoisoned,
};

const BLOCK: usize = 256;
const BLOCKS: usize = 4096;

/// Another endpoint, as one endpoint knows it. It means nothing to any other.
///
/// [Example](crate::Endpoint).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Contact(u32);

impl Contact {
    /// The first that an endpoint makes.
    pub(crate) const OWN: Self = Self(0);

    /// Contacts are numbered from 0 without gaps, so this can index a table.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "endpoint {}", self.0)
    }
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) address: Address,
    pub(crate) peer: Peer,
    /// This endpoint's own, as the other must use it, if that is not the node's.
    pub(crate) return_address: OnceLock<Address>,
    /// Held for the whole of a send, so that the fragments of two messages do not mix.
    pub(crate) link: parking_lot::Mutex<Link>,
    pub(crate) delivery: Delivery,
    /// The pair's, if it lies in this endpoint's control segment.
    pub(crate) fastbox_slot: OnceLock<Option<FastboxSlot>>,
    pub(crate) fastbox_state: Arc<FastboxState>,
}

type Block = Box<[OnceLock<Box<Entry>>]>;

#[derive(Debug)]
pub(crate) struct Contacts {
    blocks: Box<[OnceLock<Block>]>,
    by_node: Mutex<HashMap<NodeId, Contact>>,
}

impl Contacts {
    pub(crate) fn new() -> Self {
        Self { blocks: (0..BLOCKS).map(|_| OnceLock::new()).collect(), by_node: Mutex::default() }
    }

    #[inline(always)]
    pub(crate) fn get(&self, contact: Contact) -> Result<&Entry> {
        let block = self.blocks.get(contact.index() / BLOCK).and_then(OnceLock::get);
        match block.and_then(|block| block[contact.index() % BLOCK].get()) {
            Some(entry) => Ok(entry),
            None => Err(Error::UnknownContact { contact }),
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Entry> {
        (0..).map_while(|index| self.get(Contact(index)).ok())
    }

    pub(crate) fn find(&self, node: NodeId) -> Option<&Entry> {
        self.get(*unpoisoned(self.by_node.lock()).get(&node)?).ok()
    }

    pub(crate) fn add(&self, node: &Node, address: &Address) -> Result<Contact> {
        let by_node = unpoisoned(self.by_node.lock());
        if let Some(&contact) = by_node.get(&address.node()) {
            return Ok(contact);
        }
        limits::allow_descriptors_for(by_node.len());
        drop(by_node);
        // It may wait for the other node, so not under the lock.
        let peer = node.peer(address)?;
        let mut by_node = unpoisoned(self.by_node.lock());
        let index = by_node.get(&address.node()).map_or(by_node.len(), |contact| contact.index());
        let full = Error::TooMany { what: "contacts in its life", limit: BLOCK * BLOCKS };
        let block = self.blocks.get(index / BLOCK).ok_or(full)?;
        let block = block.get_or_init(|| (0..BLOCK).map(|_| OnceLock::new()).collect());
        block[index % BLOCK].get_or_init(|| {
            let (return_address, link, delivery, fastbox_slot, fastbox_state) = Default::default();
            Box::new(Entry {
                address: address.clone(),
                peer,
                return_address,
                link,
                delivery,
                fastbox_slot,
                fastbox_state,
            })
        });
        Ok(*by_node.entry(address.node()).or_insert(Contact(index as u32)))
    }
}
