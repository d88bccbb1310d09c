//! An endpoint's name: its node's compact address, and its port. Whoever has it can send there.

use std::fmt;

use farside_dsm::{Address, NodeId};
use farside_msg::Port;

use crate::abi::FI_NAME_MAX;

pub(crate) type NameBytes = [u8; FI_NAME_MAX];

const _: () = assert!(Address::COMPACT_LEN + size_of::<Port>() == FI_NAME_MAX);

#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub(crate) address: Address,
    pub(crate) port: Port,
}

impl Name {
    pub(crate) fn from_bytes(bytes: &NameBytes) -> Option<Self> {
        let [address @ .., low, high] = bytes;
        let port = Port(u16::from_le_bytes([*low, *high]));
        Some(Self { address: Address::from_compact(address).ok()?, port })
    }

    pub(crate) fn to_bytes(&self) -> NameBytes {
        let mut bytes = [0; FI_NAME_MAX];
        let [address @ .., low, high] = &mut bytes;
        *address = self.address.to_compact().expect("the provider's nodes have key pairs");
        [*low, *high] = self.port.0.to_le_bytes();
        bytes
    }

    pub(crate) fn id(&self) -> (NodeId, Port) {
        (self.address.node(), self.port)
    }
}

/// It is for logs, so it leaves out the key.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "farside://{}/{}", self.address.node(), self.port.0)
    }
}
