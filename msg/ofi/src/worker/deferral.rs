//! Tagged messages that a full receiver has refused. They go by rendezvous, so later ones can pass.
//!
//! The sender keeps the bytes, and sends an empty *stand-in*, which is matched in the message's
//! place. The receive that gets it fetches the bytes.

use std::borrow::Cow;

use bytemuck::bytes_of;
use farside_msg::{Completion, Contact, Envelope};

use super::{
    Worker,
    lane::{Then, Transmit},
};
use crate::{
    abi::FI_EIO,
    buffer::{Sink, Source},
    completions::Operation,
    error::{Errno, Result},
    limits,
    protocol::{self, Deferral, Header, Read, Verb},
    region::Place,
};

impl Worker {
    /// Defers the oldest in a peer's backlog. Returns false if it cannot be deferred.
    #[cold]
    pub(super) fn defer_oldest(&mut self, peer: Contact) -> bool {
        let lane = self.peers.lane(peer);
        let has_place = lane.deferred.len() < limits::DEFERRED;
        let can = has_place && lane.backlog.front().is_some_and(|it| it.header.can_be_deferred());
        let Some(message) = can.then(|| lane.backlog.pop_front()).flatten() else { return false };
        self.deferrals += 1;
        let [request, stand_in] = message.header.deferral(self.deferrals);
        let body = bytes_of(&Deferral {
            kind: message.header.kind.into(),
            len: message.bytes.len() as u64,
        })
        .to_vec();
        for (header, bytes) in [(stand_in, Cow::Borrowed(&[][..])), (request, body.into())] {
            lane.backlog.push_front(Transmit { header, bytes, then: Then::Nothing });
        }
        lane.deferred.insert(self.deferrals, message);
        true
    }

    /// The envelope of the message that this one is or stands in for.
    #[cold]
    pub(super) fn resolve(&mut self, mut message: Envelope) -> Result<Envelope> {
        let Some(number) = protocol::deferred(&message) else { return Ok(message) };
        // Its description came first, but may not have been reported yet.
        self.run_jobs();
        let described = self.peers.lane(message.from).described.get(&number);
        let &Envelope { kind, len, remote_data, .. } = described.ok_or(Errno(FI_EIO))?;
        (message.kind, message.len, message.remote_data) = (kind, len, remote_data);
        Ok(message)
    }

    /// Fetches the message that a receive's stand-in is for. Without a receive, it is discarded.
    #[cold]
    pub(super) fn fetch(&mut self, stand_in: Envelope, receive: Option<(Operation, Sink)>) {
        let (peer, number) = (stand_in.from, stand_in.remote_data.unwrap_or_default());
        let message = self.resolve(stand_in);
        self.peers.lane(peer).described.remove(&number);
        let mut body = Read { ticket: 0, len: 0 };
        if let Some((operation, sink)) = receive {
            let room = sink.len();
            let awaited = message.and_then(|message| {
                let ticket = self.await_reply(peer, sink, operation)?.0;
                self.fetched.insert(ticket, message);
                Ok(Read { ticket, len: message.len.min(room) as u64 })
            });
            match awaited {
                Ok(awaited) => body = awaited,
                Err(errno) => self.completions.finish(operation, Err(errno)),
            }
        }
        let header = Header::request(Verb::Fetch, Place { key: number, address: 0 });
        self.transmit(peer, header, Source::Fleeting(bytes_of(&body)), Then::Nothing);
    }

    /// For the reply that has a deferred message's bytes.
    #[cold]
    pub(super) fn finish_deferred(
        &mut self,
        message: Envelope,
        (operation, sink): (Operation, Sink),
        result: farside_msg::Result<Completion>,
    ) {
        self.peers.lane(message.from).fetches -= 1;
        match result {
            Ok(Completion::Received(reply)) if protocol::verdict(&reply).is_ok() => {
                self.deliver(operation, sink, &message);
            }
            Ok(_) => self.completions.finish(operation, Err(Errno(FI_EIO))),
            Err(error) => self.completions.finish(operation, Err(error.into())),
        }
    }
}
