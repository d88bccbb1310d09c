//! Starting a send: straight into the ring if that has room, and otherwise by the outbox.

use std::{sync::Arc, time::Duration};

use farside_dsm::Deadline;
use farside_os::thread;

use crate::{
    Contact, Envelope, Error, Outgoing, Result,
    matching::Begun,
    outbox::{Demand, Due, Ended},
    rings::{
        format::MAX_LEN,
        send::{Step, Transfer},
        shape::MAX_URGENT,
    },
    shared::{Mode, Shared, State},
    table::{Operation, RequestId},
    wireup,
};

/// How long a call that must not block waits for a new ring, before it leaves that to a thread.
pub(crate) const BRIEFLY: Duration = Duration::from_millis(5);

/// How a send is started.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Manner {
    pub(crate) demand: Demand,
    /// How long the caller waits for a new ring.
    pub(crate) limit: Duration,
}

impl Shared {
    /// Returns the send's request, unless it is complete.
    ///
    /// # Safety
    /// The request must be complete before the message's borrows end.
    #[inline(never)]
    pub(crate) unsafe fn start_send(
        self: &Arc<Self>,
        message: &Outgoing<'_>,
        manner: Manner,
    ) -> Result<Option<RequestId>> {
        let (contact, entry) = (message.to, self.contacts.get(message.to)?);
        // A blocking send has a core to spare, and two copies side by side beat one. A short urgent
        // message must not be refused, as an offer may be.
        let is_short_and_urgent = message.is_urgent && message.payload.len() <= MAX_URGENT;
        let mut transfer =
            Transfer::new(*message, manner.demand != Demand::Pressing && !is_short_and_urgent);
        if transfer.len > MAX_LEN {
            return Err(transfer.refusal());
        } else if contact == Contact::OWN {
            return self.send_to_self(transfer).map(|()| None);
        } else if entry.peer.is_gone() {
            return Err(Error::PeerLost { contact });
        }
        transfer.is_busy = transfer.is_long() && self.lock().matcher.requests.pending > 0;
        let mut outbox = entry.outbox.lock();
        if let Some(ring) = outbox.free_ring()
            && manner.demand == Demand::Pressing
            && !self.node.is_crowded()
            && ring.send_while_read(&self.control, &mut transfer).map_err(|it| it.at(contact))?
        {
            return Ok(None);
        }
        if let Some(ring) = outbox.free_ring()
            && ring.advance(&self.control, &mut transfer).map_err(|it| it.at(contact))?
                == Step::Done
        {
            return Ok(None);
        }
        let must_connect =
            outbox.ring.is_none() && !std::mem::replace(&mut outbox.is_connecting, true);
        outbox.demand = outbox.demand.max(manner.demand);
        let id = {
            let mut state = self.lock();
            if manner.demand == Demand::None {
                state.leave_to_background(Mode::Ticking);
            }
            state.matcher.requests.insert(Operation::Send {
                to: contact,
                context: message.context,
                number: outbox.next_number(),
            })
        };
        // SAFETY: a transfer leaves the queue before its request is complete.
        unsafe { outbox.push(id, transfer) };
        drop(self.record(contact, outbox, Due::Now, Ended::new()));
        if must_connect && !self.connect(contact, manner.limit) {
            self.connect_in_background(contact);
        }
        Ok(Some(id))
    }

    /// Asks for a ring. Returns false if `limit` passes, and sends still wait for one.
    #[cold]
    fn connect(&self, to: Contact, limit: Duration) -> bool {
        let opened =
            Deadline::within(limit, || wireup::open(self, to)).map_err(|error| error.at(to));
        let mut is_settled = true;
        self.with_outbox(to, |outbox, ended| {
            match opened {
                Ok(ring) => outbox.ring = Some(ring),
                Err(Error::TimedOut) => is_settled = outbox.is_empty(),
                Err(error) => outbox.fail(error, ended),
            }
            outbox.is_connecting = !is_settled;
        });
        is_settled
    }

    /// The progress thread cannot do it: two that waited for each other's grants would never answer.
    #[cold]
    fn connect_in_background(self: &Arc<Self>, to: Contact) {
        let shared = self.clone();
        let body = move || {
            // In slices, so that it ends once the sends have been cancelled.
            let mut limit = Duration::from_millis(200);
            while !shared.connect(to, limit) {
                limit = (2 * limit).min(Duration::from_secs(10));
            }
        };
        if let Err(cause) = thread::spawn("farside-connect", body) {
            self.with_outbox(to, |outbox, ended| {
                outbox.is_connecting = false;
                outbox.fail(Error::Thread(cause), ended);
            });
        }
    }

    /// It is queued behind all that others have sent so far.
    fn send_to_self(&self, transfer: Transfer<'_>) -> Result<()> {
        let (Outgoing { to: from, context, tag, kind, remote_data, mut payload, is_urgent }, len) =
            (transfer.message, transfer.len);
        let mut state = self.lock();
        state.read_doorbell();
        let State { inbox, matcher, .. } = &mut *state;
        inbox.drain(matcher);
        let envelope = Envelope { from, label: self.label, context, tag, kind, remote_data, len };
        match matcher.begin(envelope, true, !is_urgent) {
            Ok(Begun::Accepted(mut incoming)) => {
                let read = |_, out: &mut [u8]| {
                    payload.take_into(out);
                    Ok::<_, Error>(())
                };
                matcher.fill(&mut incoming, len, read).map(|()| matcher.finish(incoming))
            }
            Ok(Begun::Dropped) => Ok(()),
            Ok(Begun::Refused) | Err(_) => Err(transfer.refusal()),
        }
    }
}
