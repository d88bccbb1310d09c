//! Where a node that has no ring here yet leaves its address, so that no network is needed.
//!
//! Nothing assigns the slots, as that would take an atomic. Callers that collide spoil each other's
//! checksum, and try other slots when their streams next send.

use std::sync::Arc;

use super::{Interconnect, Interrupt};
use crate::{
    Address, NodeId, Result,
    codec::Reader,
    memory::{Memory, Place},
    protocol::ring::checksum,
    transport::{
        driver::Miss,
        rma::{LinkDown, Port, retry},
    },
};

const SLOT_BYTES: usize = 128;
const SLOTS: usize = 32;
/// Before the slots come the owner's id, and its interrupt's number plus one.
const BYTES: usize = (1 + SLOTS) * SLOT_BYTES;

/// An offer of a ring, or the answer that there is no room for one.
#[derive(Debug)]
pub(super) struct Greeting {
    pub(super) from: Address,
    /// Where the sender wants its datagrams.
    pub(super) ring: Option<Place>,
    pub(super) wants_answer: bool,
}

impl Greeting {
    /// `attempt` makes a repeated greeting look new.
    fn write(&self, seed: u64, attempt: u64) -> Vec<u8> {
        let address = self.from.to_bytes();
        let Place { space, offset } = self.ring.unwrap_or(Place { space: 0, offset: 0 });
        let mut slot = [0, attempt, space, offset].map(u64::to_le_bytes).concat();
        slot.extend([self.ring.is_some().into(), self.wants_answer.into(), address.len() as u8]);
        slot.extend(address);
        slot.resize(SLOT_BYTES, 0);
        let sum = checksum(seed, &slot[8..]);
        slot[..8].copy_from_slice(&sum.to_le_bytes());
        slot
    }

    fn read(seed: u64, slot: &[u8; SLOT_BYTES]) -> Option<Self> {
        let mut reader = Reader(slot);
        let mut word = || reader.array().map(u64::from_le_bytes);
        let (sum, _attempt, space, offset) = (word()?, word()?, word()?, word()?);
        if sum != checksum(seed, &slot[8..]) {
            return None;
        }
        let ring = (reader.byte()? != 0).then_some(Place { space, offset });
        let wants_answer = reader.byte()? != 0;
        let from = Address::from_bytes(reader.sized_bytes()?).ok()?;
        Some(Self { from, ring, wants_answer })
    }
}

/// This node's wire-up area.
#[derive(Clone, Debug)]
pub(super) struct Wireup {
    pub(super) memory: Arc<Memory>,
    seed: u64,
    /// The checksum of the latest greeting taken from each slot.
    taken: [[u8; 8]; SLOTS],
}

impl Wireup {
    pub(super) fn open(interconnect: &dyn Interconnect, node: NodeId, seed: u64) -> Result<Self> {
        let memory = Arc::new(Memory::reserve(BYTES, |len| interconnect.reserve(len))?.0);
        let interrupt = interconnect.interrupt().map_or(0, |number| u64::from(number) + 1);
        memory.write_through(0, &[&node.0[..], &interrupt.to_le_bytes()].concat());
        Ok(Self { memory, seed, taken: Default::default() })
    }

    /// The greetings that have come since the last call.
    pub(super) fn collect(&mut self) -> Vec<Greeting> {
        self.memory.refresh(SLOT_BYTES, SLOTS * SLOT_BYTES);
        let mut greetings = Vec::new();
        for (nth, taken) in self.taken.iter_mut().enumerate() {
            let (offset, mut slot) = ((1 + nth) * SLOT_BYTES, [0; SLOT_BYTES]);
            self.memory.read(offset, &mut slot[..8]);
            if slot[..8] != *taken {
                self.memory.read(offset, &mut slot);
                if let Some(greeting) = Greeting::read(self.seed, &slot) {
                    taken.copy_from_slice(&slot[..8]);
                    greetings.push(greeting);
                }
            }
        }
        greetings
    }
}

/// The way into a peer's wire-up area, and to its service thread.
#[derive(Debug)]
pub(super) struct RemoteWireup {
    port: Box<dyn Port>,
    interrupt: Option<Box<dyn Interrupt>>,
    seed: u64,
    attempts: u64,
}

impl RemoteWireup {
    /// Nothing is written before the owner's id is read: another cluster may use the same numbers.
    pub(super) fn find(
        interconnect: &dyn Interconnect,
        (node, place): (NodeId, Place),
        seed: u64,
    ) -> Result<Self, Miss> {
        let (mut port, mut id) = (interconnect.map(place, BYTES)?, [[0; 8]; 3]);
        retry(&mut *port, |port| port.read(0, id.as_flattened_mut()))
            .map_err(|LinkDown| Miss::LINK_DOWN)?;
        if *id[..2].as_flattened() != node.0 {
            return Err(Miss::OTHER_MEMORY);
        }
        let interrupt = u64::from_le_bytes(id[2])
            .checked_sub(1)
            .map(|number| interconnect.connect_interrupt(place, number as u32))
            .transpose()?;
        Ok(Self { port, interrupt, seed, attempts: 0 })
    }

    pub(super) fn greet(&mut self, greeting: &Greeting) -> Result<(), LinkDown> {
        self.attempts += 1;
        let slot = greeting.write(self.seed, self.attempts);
        let offset = (1 + checksum(0, &slot) as usize % SLOTS) * SLOT_BYTES;
        retry(&mut *self.port, |port| port.write(offset, &slot))?;
        self.wake();
        Ok(())
    }

    pub(super) fn wake(&mut self) {
        if let Some(interrupt) = &mut self.interrupt {
            interrupt.trigger();
        }
    }
}
