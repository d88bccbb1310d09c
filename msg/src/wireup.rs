//! The sender's side of making a ring. [`control`] has the protocol, and [`crate::progress`] the
//! receiver's side.

use farside_dsm::Op;

use crate::{
    Error, Result,
    control::{self, RingGrant, RingRequest},
    ring::LINE,
    send_ring::{ASK_AGAIN, Outgoing, SendRing, SendState, wait},
    shape::RingMemory,
    shared::Shared,
};

/// Asks the receiver's progress thread for a ring.
#[cold]
pub(crate) fn open<'a>(
    shared: &Shared,
    state: &'a mut SendState,
    message: &Outgoing<'_>,
) -> Result<&'a mut SendRing> {
    let contact = message.to;
    let entry = shared.contacts.get(contact)?;
    let address = &entry.address;
    let control = shared.node.import(&address.segment(control::NAME))?;
    let credit_slot = match state.credit_slot {
        Some(credit_slot) => credit_slot,
        None => {
            let credit_slot = shared.claim_credit_slot(contact)?;
            shared.control.put(credit_slot.credit(), &[0; LINE])?;
            shared.control.flush()?;
            *state.credit_slot.insert(credit_slot)
        }
    };
    let word = loop {
        let ticket = control.fetch_op(control::TICKETS, Op::Sum, 1_u64)?;
        let maps = control.mapping().is_some();
        let fastbox_slot = maps.then(|| shared.fastbox_slot_for(entry)).flatten();
        let back = entry.return_address.get().unwrap_or(shared.node.address());
        let request = RingRequest::new(ticket, shared.label, credit_slot, maps, fastbox_slot, back);
        control.put(request.offset(), bytemuck::bytes_of(&request))?;
        control.signal(control::PROGRESS, Op::Or, control::REQUEST)?;
        let (grant, again) = (credit_slot.grant(), ASK_AGAIN);
        if let Some(word) =
            wait(&shared.control, grant, |word| word != 0, &control, again, message)?
        {
            break word;
        }
        let mut mark = [0; 8];
        control.get(request.offset(), &mut mark)?;
        if mark == request.rejected() {
            return Err(Error::NoEndpoint { contact });
        }
    };
    if word == RingGrant::DENIED {
        shared.control.fetch_op(credit_slot.grant(), Op::Replace, 0_u64)?;
        return Err(Error::NoEndpoint { contact });
    }
    let grant = RingGrant::from_word(word).ok_or(Error::Corrupt { contact })?;
    let ring = shared.node.import(&address.segment(grant.name()))?;
    let ring = RingMemory::new(ring, grant.shape, grant.coherent);
    let (ring, group) = (ring.ok_or(Error::Corrupt { contact })?, grant.group);
    let fastbox = grant.fastbox_slot.and_then(|slot| shared.fastbox(entry, &control, slot, false));
    let track = || entry.delivery.track(ring.remote.clone(), control.clone());
    let in_flight = (!ring.is_coherent()).then(track);
    let send_ring = SendRing::new(ring, fastbox, control, credit_slot, group, in_flight);
    Ok(state.send_ring.insert(send_ring))
}
