//! The thread that makes rings and empties full ones, so that no send waits for the program.

use std::{
    io,
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use bytemuck::Zeroable;
use farside_dsm::{Op, Remote};
use farside_os::thread;

use crate::{
    Contact, Error, Result,
    control::{self, CreditSlot, RingGrant, RingGroup, RingRequest},
    receive_ring::{ReceiveRing, Sender},
    shape::{RingMemory, Shape},
    shared::Shared,
};

/// How often it frees what was kept for peers that are gone.
const ROUND: Duration = Duration::from_secs(1);

pub(crate) fn start(shared: Arc<Shared>) -> io::Result<JoinHandle<()>> {
    let mut progress =
        ProgressThread { shared, seen: [0; control::SLOTS], rings: 0, reaped: Instant::now() };
    // A failure is that of one sender's request, and that sender asks again.
    let work = move || while progress.serve().unwrap_or(true) {};
    thread::spawn("farside-msg", work)
}

struct ProgressThread {
    shared: Arc<Shared>,
    /// The checksum of the last request that was read in each slot.
    seen: [u64; control::SLOTS],
    /// How many have been made.
    rings: u32,
    reaped: Instant,
}

impl ProgressThread {
    /// Sleeps until there is work, and does it. Returns false once the endpoint closes.
    fn serve(&mut self) -> Result<bool> {
        let control = &self.shared.control;
        control.sleep_until_set(control::PROGRESS, ROUND)?;
        let work =
            control.fetch_op(control::PROGRESS, Op::And, control::CLOSE).unwrap_or(control::CLOSE);
        if work & control::CLOSE != 0 {
            return Ok(false);
        }
        if work & control::REQUEST != 0 || self.reaped.elapsed() >= ROUND {
            self.reaped = Instant::now();
            self.shared.inbox().reap()?;
            self.shared.reap_send_states();
        }
        if work & !control::REQUEST != 0 {
            self.shared.inbox().drain_groups(work)?;
        }
        if work & control::REQUEST != 0 {
            self.read_requests()?;
        }
        Ok(true)
    }

    fn read_requests(&mut self) -> Result<()> {
        let mut requests = vec![RingRequest::zeroed(); control::SLOTS];
        self.shared.control.get(control::WIREUP, bytemuck::cast_slice_mut(&mut requests))?;
        for (slot, request) in requests.iter().enumerate() {
            if request.checksum != self.seen[slot]
                && let Some((address, credit_slot)) = request.sender()
            {
                self.seen[slot] = request.checksum;
                if self.answer(request, &address, credit_slot).is_err() {
                    self.shared.control.put(request.offset(), &request.rejected())?;
                    self.shared.control.flush()?;
                }
            }
        }
        Ok(())
    }

    fn answer(
        &mut self,
        request: &RingRequest,
        address: &farside_dsm::Address,
        credit_slot: CreditSlot,
    ) -> Result<()> {
        let contact = self.shared.contacts.add(&self.shared.node, address)?;
        if self.shared.inbox().ring_of(contact).is_some() {
            return Ok(());
        }
        // The address by which it was first known is the one that works from here.
        let address = &self.shared.contacts.get(contact)?.address;
        let control = self.shared.node.import(&address.segment(control::NAME))?;
        let grant = self.make_ring(request, contact, control.clone(), credit_slot);
        let word = grant.map_or(RingGrant::DENIED, RingGrant::to_word);
        Ok(control.signal(credit_slot.grant(), Op::Replace, word)?)
    }

    fn make_ring(
        &mut self,
        request: &RingRequest,
        contact: Contact,
        control: Remote,
        credit_slot: CreditSlot,
    ) -> Result<RingGrant> {
        // Only this thread adds rings, so the number stays free.
        let number = self.shared.inbox().free_number();
        self.rings += 1;
        let (group, shape) = (RingGroup::of(number), Shape::choose(&control, number));
        let mut grant =
            RingGrant { serial: self.rings, group, shape, coherent: false, fastbox_slot: None };
        let segment = self.shared.node.export_as(grant.name(), shape.segment_len())?;
        grant.coherent = request.maps() && segment.mapping().is_some();
        let ring = RingMemory::new(Remote::clone(&segment), shape, grant.coherent);
        let ring = ring.ok_or(Error::Corrupt { contact })?;
        let entry = self.shared.contacts.get(contact)?;
        let slot = || request.fastbox_slot().or_else(|| self.shared.fastbox_slot_for(entry));
        let slot = grant.coherent.then(slot).flatten();
        let fastbox = slot.and_then(|slot| self.shared.fastbox(entry, &control, slot, true));
        grant.fastbox_slot = slot.filter(|_| fastbox.is_some());
        let sender = Sender { contact, label: request.label, control, credit_slot };
        self.shared.inbox().add(number, ReceiveRing::new(sender, ring, segment, fastbox));
        Ok(grant)
    }
}
